import pytest

from tailrace.clients.aws.limiter import Limiter
from tailrace.errors import OvertakenError
from tailrace.transfer.definition import Definition, Index, create_like
from tailrace.transfer.writer import Writer
from tests.sim import Faults
from tests.transfer.tables import AWKWARD, delete, item, put, table_named


def writer_of(runtime, rate=0, **options):
    return Writer(table_named("target"), ("pk",), Limiter(rate, runtime.now), runtime, **options)


def by_key(items):
    return {each["pk"]["S"]: each for each in items}


def test_items_arrive_exactly_without_replication_attributes(sim, runtime):
    target = sim.create_table("target")
    mention = item("mention", note="aws:rep:deleting")
    writer_of(runtime).write([put(AWKWARD | {"aws:rep:updatetime": {"N": "1"}}), put(mention)])
    assert by_key(target.items()) == by_key([AWKWARD, mention])


def test_requests_are_cut_by_their_size_on_the_wire(sim, runtime):
    target = sim.create_table("target", stream=None)
    items = [item(number, escaped="\1" * 409_000) for number in range(8)]  # six bytes each, in JSON
    writer_of(runtime).write(map(put, items))
    assert by_key(target.items()) == by_key(items)


def test_the_last_change_of_a_key_wins_however_it_is_spelled(sim, runtime):
    target = sim.create_table("target", {"pk": "N"})
    one, two = {"pk": {"N": "1"}}, {"pk": {"N": "2"}, "v": {"S": "kept"}}
    writer_of(runtime).write([put(one), delete(two), delete({"pk": {"N": "1.0"}, "v": {"S": "old"}}), put(two)])
    assert target.items() == [two]


def test_everything_is_written_despite_faults(sim, runtime):
    target = sim.create_table("target")
    sim.faults = Faults(throttle=0.2, server_error=0.1, dropped_connection=0.1, unprocessed_items=0.6)
    writer = writer_of(runtime)
    writer.write(put(item(number)) for number in range(200))
    writer.write(delete(item(number)) for number in range(100))
    assert by_key(target.items()) == by_key(map(item, range(100, 200)))


def test_an_unknown_outcome_is_told_and_throttling_is_not(sim, runtime):
    sim.create_table("target")
    sim.fail_next("BatchWriteItem", "ThrottlingException")
    sim.fail_next("BatchWriteItem", "InternalServerError")
    doubts = []
    writer_of(runtime, on_doubt=doubts.append).write([put(item("a")), delete(item("b"))])
    assert [[key["pk"].S for key in keys] for keys in doubts] == [["a", "b"]]


def test_the_guard_can_stop_a_retry(sim, runtime):
    target = sim.create_table("target")
    sim.fail_next("BatchWriteItem", "ThrottlingException")

    def guard():
        if sim.calls["BatchWriteItem"]:
            raise OvertakenError

    with pytest.raises(OvertakenError):
        writer_of(runtime).write([put(item("a"))], guard)
    assert target.items() == []


@pytest.mark.parametrize("indexes", [[], [Index("by_state", ["state"], [], "ALL")]])
def test_the_cap_holds_with_indexes_and_unprocessed_items(sim, runtime, indexes):
    definition = Definition(key=("pk",), types={"pk": "S", "state": "S"}, indexes=indexes)
    create_like(table_named("target"), definition, runtime)
    sim.faults.unprocessed_items = 0.2
    writer_of(runtime, rate=40).write(put(item(number, 2500, state="new")) for number in range(200))
    assert sim.table("target").consumed_write_units == 600 * (1 + len(indexes))
    assert sim.table("target").consumed_write_units / runtime.now() == pytest.approx(40, rel=0.1)
