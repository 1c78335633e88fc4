import itertools

import pytest
from msgspec.structs import replace

import tailrace
from tailrace import TailraceError
from tailrace.engine import fingerprints, verify
from tailrace.errors import UsageError
from tailrace.model.checkpoint import Mode
from tests.engine.conftest import Replica
from tests.exports import ExportTree
from tests.items import item, key, put
from tests.sim import Faults

BIG = "123456789012345678901234567890.12345678"


@pytest.fixture
def table(sim):
    table = sim.create_table("orders", partitions=1)
    for pk in "abcd":
        table.put(item(pk, BIG, nested={"M": {"n": {"N": BIG}}}, nothing={"NULL": True}, raw={"B": "AP8="}))
    return table


def problems(result):
    return {difference.key: difference.problem for difference in result.listed}


def pretend_a_sync_runs(sim, replica):
    destination = replica.destination()
    destination.commit([], replace(destination.open().checkpoint, commit_interval=0.25, saved_at=sim.now))


@pytest.mark.parametrize("mode", list(Mode))
@pytest.mark.usefixtures("each_decoder")
def test_an_exact_copy_has_no_differences(replica, table, mode):
    replica.sync(mode=mode)
    table.delete(key("d"))
    replica.sync()
    result = replica.verify()
    assert (result.items, result.differences) == (3, 0)


@pytest.mark.parametrize(
    ("mode", "damage", "problem"),
    [
        (Mode.UNPACKED, "UPDATE orders SET v = v + 0.00000001 WHERE pk = 'a'", "different"),
        (Mode.UNPACKED, "UPDATE orders SET nested = replace(nested, '678}', '679}') WHERE pk = 'a'", "different"),
        (Mode.UNPACKED, "UPDATE orders SET nothing = '' WHERE pk = 'a'", "different"),
        (Mode.UNPACKED, "UPDATE orders SET raw = NULL WHERE pk = 'a'", "different"),
        (Mode.UNPACKED, "UPDATE orders SET pk = 'z' WHERE pk = 'a'", "different"),
        (Mode.UNPACKED, """UPDATE orders SET _tailrace_rescued = '{"x":1}' WHERE pk = 'a'""", "different"),
        (Mode.UNPACKED, "UPDATE orders SET _tailrace_deleted = TRUE WHERE pk = 'a'", "missing"),
        (Mode.UNPACKED, "DELETE FROM orders WHERE pk = 'a'", "missing"),
        (Mode.UNPACKED, "INSERT INTO orders FROM orders WHERE pk = 'a'", "duplicated"),
        (Mode.PACKED, """UPDATE orders SET data = replace(data, '"nothing":null,', '') WHERE pk = 'a'""", "different"),
        (Mode.PACKED, "UPDATE orders SET pk = NULL WHERE pk = 'a'", "different"),
    ],
)
@pytest.mark.usefixtures("each_decoder")
def test_damage_is_found_and_repaired(replica, table, mode, damage, problem):
    replica.sync(mode=mode)
    values = "SELECT * EXCLUDE (_tailrace_synced, _tailrace_version) FROM orders ORDER BY pk"
    intact = replica.sql(values)
    replica.sql(damage)
    assert problems(replica.verify()) == {'{"pk":"a"}': problem}
    assert replica.verify(repair=True).repaired == 1
    assert replica.sql(values) == intact


def test_rows_that_the_source_lacks_are_flagged_and_keep_their_values(replica, table):
    put(table, e=5)
    replica.sync()
    table.delete(key("e"))
    replica.sql("INSERT INTO orders SELECT * REPLACE (uuid() AS _tailrace_key, 6 AS v, 'b' AS pk) FROM orders LIMIT 1")
    assert problems(replica.verify(repair=True)) == {'{"pk":"e"}': "extra", '{"pk":"b"}': "extra"}
    assert replica.deleted() == {"e": 5, "b": 6}
    assert replica.verify().differences == 0


@pytest.mark.usefixtures("each_decoder")
def test_a_repair_can_widen_and_later_changes_still_win(replica, table):
    replica.sync()
    table.put(key("a") | {"v": {"S": "text"}, "fresh": {"BOOL": True}})
    assert replica.verify(repair=True).repaired == 1
    assert replica.sql("SELECT v, fresh FROM orders WHERE pk = 'a'") == [('"text"', True)]
    put(table, a=9)
    replica.sync()
    assert replica.live()["a"] == "9"


def test_a_repair_leaves_a_row_that_changed_after_it_was_read(sim, replica, table):
    replica.sync()
    put(table, a=1)

    def change_the_row(operation, _):
        if operation == "BatchGetItem":
            replica.sql("UPDATE orders SET v = 2, _tailrace_version = _tailrace_version || '0' WHERE pk = 'a'")

    sim.before_request = change_the_row
    result = replica.verify(repair=True)
    assert (result.differences, result.repaired, replica.live()["a"]) == (1, 0, 2)


def test_keys_on_their_way_are_rechecked_and_real_damage_is_still_found(sim, replica, table):
    replica.sync()
    pretend_a_sync_runs(sim, replica)
    replica.sql("UPDATE orders SET v = 0 WHERE pk = 'c'")
    put(table, a=1, new=1)
    table.delete(key("b"))
    follower = Replica(sim, replica.warehouse)
    delivered = []

    def deliver_late():
        if sim.calls["BatchGetItem"] and not delivered:
            delivered.append(follower.sync())

    assert problems(replica.verify(on_step=deliver_late)) == {'{"pk":"c"}': "different"}


def test_a_key_that_never_rests_is_counted_apart(sim, replica, table):
    replica.sync()
    pretend_a_sync_runs(sim, replica)
    values = itertools.count()
    follower = Replica(sim, replica.warehouse)
    sim.before_request = lambda *_: put(table, a=next(values))

    def keep_up():
        if sim.calls["BatchGetItem"]:
            follower.sync()
            pretend_a_sync_runs(sim, replica)

    result = replica.verify(on_step=keep_up)
    assert (result.differences, result.changing) == (0, 1)


def test_many_differences_are_counted_and_repaired_in_pieces(sim, replica, table, monkeypatch):
    monkeypatch.setattr(fingerprints, "CHUNK", 120)
    monkeypatch.setattr(verify, "MAX_LISTED", 10)
    replica.sync()
    put(table, **{f"k{number}": number for number in range(300)})
    sim.faults = Faults(unprocessed_keys=0.3, throttle=0.1)
    result = replica.verify(repair=True)
    assert (result.differences, result.repaired, len(result.listed)) == (300, 300, 10)
    assert replica.verify().differences == 0


def test_an_unfinished_snapshot_is_not_verified(sim, replica, table):
    with pytest.raises(TailraceError, match="Run `tailrace sync` first"):
        replica.verify()
    replica.sync(until=lambda: sim.calls["Scan"])
    with pytest.raises(TailraceError, match="still being loaded"):
        replica.verify()


def test_a_recreated_table_is_no_source_for_repairs(sim, replica, table):
    replica.sync()
    sim.delete_table("orders")
    sim.create_table("orders")
    with pytest.raises(TailraceError, match="cannot be repaired"):
        replica.verify(repair=True)


def test_another_key_than_the_table_was_loaded_with_is_refused(tmp_path):
    ExportTree(tmp_path / "export").full([item("a", 1)], files=1)
    ends = str(tmp_path / "export"), str(tmp_path / "shop.duckdb")
    tailrace.sync(*ends, key="pk")
    assert tailrace.verify(*ends).items == tailrace.verify(*ends, key="pk").items == 1
    with pytest.raises(UsageError, match="with the key pk, not v"):
        tailrace.verify(*ends, key="v")
