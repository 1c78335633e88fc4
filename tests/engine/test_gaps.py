import pytest

from tailrace import ResyncNeededError
from tailrace.engine.status import status
from tailrace.settings import OnGap
from tests.items import key, put
from tests.sim import Faults

HOUR = 3600


def trimmed(sim, table):
    table.trim()


def away_for_a_day(sim, table):
    sim.advance(25 * HOUR)


def vanished(sim, table):
    table.vanish(table.open_shards()[0])


def expired_then_vanished(sim, table):
    sim.fail_next("GetRecords", "ExpiredIteratorException")
    sim.fail_next("GetRecords", "ResourceNotFoundException")


def never_listed(sim, table):
    table.rollover()
    put(table, c=1)
    table.delete(key("c"))
    table.vanish(table.open_shards()[0])


def new_stream(sim, table):
    table.disable_stream()
    table.enable_stream()


def no_stream(sim, table):
    table.disable_stream()


CAUSES = {
    trimmed: "were trimmed",
    away_for_a_day: "trimmed|unread for too long",
    vanished: "vanished",
    expired_then_vanished: "vanished",
    never_listed: "follows a shard that was never read",
    new_stream: "stream was replaced",
    no_stream: "stream was turned off",
}


@pytest.fixture
def table(sim, replica):
    """Synced with a and b; since then b has been deleted."""
    table = sim.create_table("orders", partitions=1)
    put(table, a=1, b=1)
    replica.sync()
    table.delete(key("b"))
    return table


@pytest.mark.parametrize("cause", CAUSES)
def test_a_gap_is_reported_recorded_and_mended(sim, replica, table, cause, caplog):
    synced_at = sim.now
    cause(sim, table)
    result = replica.sync()
    [gap] = result.gaps
    assert str(gap) in caplog.text
    assert synced_at - 310 <= gap.since <= gap.until <= sim.now
    assert replica.sql("SELECT cause FROM _tailrace_gaps") == [(gap.cause,)]
    assert (result.generation, replica.live(), replica.deleted()) == (2, {"a": 1}, {"b": 1})


@pytest.mark.parametrize("cause", CAUSES)
def test_on_gap_fail_stops_every_run_until_a_resync(sim, replica, table, cause):
    cause(sim, table)
    sim.calls.clear()
    for _ in range(2):
        with pytest.raises(ResyncNeededError, match=f"may be missing: .*({CAUSES[cause]}).*tailrace resync"):
            replica.sync(on_gap=OnGap.FAIL)
    stands = status(replica.destination(), sim.now)
    assert (sim.calls["Scan"], stands.phase, len(stands.gaps)) == (0, "needs-resync", 1)

    replica.sync(resync=True, on_gap=OnGap.FAIL)
    assert replica.live() == {"a": 1}
    assert replica.sync(on_gap=OnGap.FAIL).gaps == []


@pytest.mark.parametrize(("hours", "gaps"), [(22, 0), (23.5, 1)])
def test_a_shard_with_no_saved_sequence_is_a_gap_once_it_and_the_generation_are_old(sim, replica, hours, gaps):
    table = sim.create_table("orders", partitions=1)
    sim.advance(30 * HOUR)
    replica.sync()
    put(table, a=1)
    sim.advance(hours * HOUR)
    assert len(replica.sync().gaps) == gaps
    assert replica.live() == {"a": 1}


def test_a_young_shard_is_no_gap_in_an_old_generation(sim, replica, table):
    for value in range(3):
        sim.advance(20 * HOUR)
        table.rollover()
        put(table, a=value)
        assert replica.sync().gaps == []


def test_a_table_over_100_gb_waits_to_be_asked(sim, replica, table):
    table.reported_size = 150 * 10**9
    table.trim()
    with pytest.raises(ResyncNeededError, match="holds 150 GB"):
        replica.sync()
    replica.sync(resync=True)
    assert replica.live() == {"a": 1}


def test_a_recreated_table_waits_to_be_asked_and_may_have_another_key(sim, replica, table):
    sim.delete_table("orders")
    sim.create_table("orders", key={"id": "N"}).put({"id": {"N": "5"}})
    with pytest.raises(ResyncNeededError, match="deleted and created again"):
        replica.sync()
    assert replica.live() == {"a": 1, "b": 1}
    replica.sync(resync=True)
    assert (replica.live("id"), replica.deleted()) == ({None: 5}, {"a": 1, "b": 1})


def test_a_table_recreated_during_its_scan_sweeps_nothing(sim, replica, table):
    def recreate(operation, _):
        if operation == "Scan":
            sim.before_request = None
            sim.delete_table("orders")
            sim.create_table("orders")

    table.disable_stream()
    sim.before_request = recreate
    with pytest.raises(ResyncNeededError, match="deleted and created again"):
        replica.sync()
    assert replica.deleted() == {}


def test_a_follower_notices_a_new_stream_and_stops_if_there_is_none(sim, replica, table):
    def meddle():
        if replica.runtime.now() > 5 and len(table.streams) == 1:
            table.disable_stream()
            put(table, unseen=1)
            table.enable_stream()
        if replica.runtime.now() > 30 and table.streaming:
            table.disable_stream()

    with pytest.raises(ResyncNeededError, match=r"turned off.*--enable-stream"):
        replica.sync(follow=True, on_step=meddle)
    assert replica.live() == {"a": 1, "unseen": 1}


def test_rows_stay_live_until_the_new_snapshot_is_complete(sim, replica, table):
    put(table, **{f"k{number}": 1 for number in range(20)})
    table.trim()
    sim.faults = Faults(scan_page_items=1)
    sim.calls.clear()
    replica.sync(until=lambda: sim.calls["Scan"] > 4)
    assert (replica.checkpoint.generation, replica.deleted()) == (2, {})
    replica.sync()
    assert replica.deleted() == {"b": 1}


def test_gaps_that_never_end_do_not_scan_for_ever(sim, replica, table):
    sim.fail_next("GetRecords", "ResourceNotFoundException", times=1000)
    with pytest.raises(ResyncNeededError, match="6 gaps without catching up"):
        replica.sync()
