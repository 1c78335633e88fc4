"""Many tables take few threads and few transactions, and one that is stuck holds up no other."""

import threading
import time
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace

import psycopg
import pytest

from tailrace.destinations.duckdb.file import DatabaseFile
from tailrace.engine import committer
from tailrace.engine.progress import Phase
from tailrace.errors import OvertakenError
from tailrace.lane import Lane, Places
from tailrace.model.rules import Rules
from tailrace.project import jobs, supervisor
from tailrace.replica.replica import Replica
from tailrace.runtime import Runtime
from tailrace.settings import TablePlan
from tests.items import put
from tests.project.conftest import QUICK, Shop, eventually, failures
from tests.project.test_sharing import counted
from tests.rules.masks import SECRET

NAMES = [f"table_{number:02}" for number in range(12)]


@pytest.fixture(params=["duckdb", "postgres"])
def crowd(request, sim, monkeypatch):
    monkeypatch.setattr(committer, "HEARTBEAT_SECONDS", 0.5)
    shop = Shop(sim, request.getfixturevalue(f"{request.param}_warehouse"))
    shop.create(*NAMES)
    return shop


def test_tables_outnumber_their_threads(sim, shop, monkeypatch):
    monkeypatch.setattr(supervisor, "_BEGINNING_AT_ONCE", 2)
    monkeypatch.setattr("tailrace.lane._STANDSTILL_SECONDS", 60)
    names, before = [f"table_{number:02}" for number in range(30)], set(threading.enumerate())
    shop.create(*names)
    with shop.following(shop.connection("*")) as outcomes:
        eventually(lambda: shop.is_in(Phase.LIVE, *names))
        threads = [thread for thread in set(threading.enumerate()) - before if thread.name.startswith("tailrace")]
    assert (failures(outcomes), len(outcomes)) == ({}, 30)
    assert len(threads) < 25


def test_a_small_table_among_many_crosses_its_empty_pages_once(sim, shop, monkeypatch):
    monkeypatch.setattr("tailrace.engine.generation._HEAD_START_SECONDS", 60)
    shop.create(*NAMES)
    assert failures(shop.sync(shop.connection("*"))) == {}
    assert sim.calls["GetRecords"] <= 4 * len(NAMES)  # its record, two empty pages, and one under way at the end


def test_idle_tables_save_their_checkpoints_together(crowd, monkeypatch):
    with crowd.following(crowd.connection("*")) as outcomes:
        eventually(lambda: crowd.is_in(Phase.LIVE, *NAMES))
        together = counted(monkeypatch, Replica, "save_together")
        eventually(lambda: any(len(saved or ()) == len(NAMES) for saved in together))
        alone, rounds = counted(monkeypatch, Replica, "commit"), len(together)
        eventually(lambda: len(together) > rounds + 2)
        assert alone == []
        with closing(crowd.warehouse.destination(NAMES[0])) as replica:
            saved_at = replica.peek().checkpoint.saved_locally_at
            eventually(lambda: replica.peek().checkpoint.saved_locally_at > saved_at)
    assert failures(outcomes) == {}


def test_a_shared_heartbeat_leaves_each_table_to_find_what_became_of_it(crowd, caplog):
    overtaken, emptied, dropped = NAMES[:3]
    with crowd.following(crowd.connection("*")) as outcomes:
        eventually(lambda: crowd.is_in(Phase.LIVE, *NAMES))
        with closing(crowd.warehouse.destination(overtaken)) as rival:
            rival.open()
            rival.destination.transact(lambda sql: sql.query(f"DELETE FROM {sql.qualified(emptied)}"))
            eventually(lambda: crowd.is_in(Phase.FAILED, overtaken) and crowd.rows(emptied) == 1)
            rival.destination.transact(lambda sql: sql.query(f"DROP TABLE {sql.qualified(dropped)}"))
        eventually(lambda: "dropped during the run" in caplog.text and crowd.rows(dropped) == 1)
    assert {table: type(error) for table, error in failures(outcomes).items()} == {overtaken: OvertakenError}
    assert all(Phase.FAILED not in crowd.phases[name] for name in NAMES[3:])


@pytest.mark.parametrize("crowd", ["postgres"], indirect=True)
def test_a_locked_table_stalls_alone(sim, crowd, monkeypatch):
    monkeypatch.setattr("tailrace.health.FAILING_SECONDS", 1)
    locked, *others = NAMES
    with crowd.following(crowd.connection("*")):
        eventually(lambda: crowd.is_in(Phase.LIVE, *NAMES))
        with psycopg.connect(crowd.warehouse.location) as holder:
            holder.execute(f"LOCK TABLE {locked}")
            eventually(lambda: crowd.is_in(Phase.STALLED, locked))
            put(sim.table(others[0]), later=1)
            eventually(lambda: crowd.rows(others[0]) == 2)
        eventually(lambda: crowd.is_in(Phase.LIVE, locked))
    assert all(Phase.STALLED not in crowd.phases[name] for name in others)


@pytest.mark.parametrize("crowd", ["duckdb"], indirect=True)
def test_every_table_learns_that_the_file_is_held(sim, crowd, monkeypatch):
    monkeypatch.setattr("tailrace.health.FAILING_SECONDS", 1)
    monkeypatch.setattr(committer, "_MISSED_HEARTBEAT_SECONDS", 0.5)
    with crowd.following(crowd.connection("*")) as outcomes:
        eventually(lambda: crowd.is_in(Phase.LIVE, *NAMES))

        def hold(_):
            put(sim.table(NAMES[0]), later=1)
            eventually(lambda: crowd.is_in(Phase.STALLED, *NAMES))

        with closing(crowd.warehouse.destination(NAMES[0])) as reader:
            reader.destination.inspect(hold)
        eventually(lambda: crowd.is_in(Phase.LIVE, *NAMES))
    assert (failures(outcomes), crowd.rows(NAMES[0])) == ({}, 2)


def test_a_stuck_destination_holds_up_no_other(sim, shop, monkeypatch):
    monkeypatch.setattr(committer, "_COMMITS_AT_ONCE", 1)
    monkeypatch.setattr("tailrace.lane._STANDSTILL_SECONDS", 600)
    monkeypatch.setattr("tailrace.lane._STUCK_SECONDS", 600)
    shop.create("stuck", "free")
    commit, is_stuck, released = Replica.commit, threading.Event(), threading.Event()

    def hanging(replica, *arguments, **keywords):
        if replica.table == "stuck":
            is_stuck.set()
            released.wait(120)
        commit(replica, *arguments, **keywords)

    with shop.following(shop.connection("stuck", name="other", schema="other"), shop.connection("free")) as outcomes:
        eventually(lambda: [phases[-1:] for phases in list(shop.phases.values())].count([Phase.LIVE]) == 2)
        monkeypatch.setattr(Replica, "commit", hanging)
        try:
            put(sim.table("stuck"), later=1)
            assert is_stuck.wait(60)
            put(sim.table("free"), later=1)
            eventually(lambda: shop.rows("free") == 2)
        finally:
            released.set()
    assert failures(outcomes) == {}


def test_a_table_whose_fetches_are_throttled_holds_up_no_other(sim, shop, monkeypatch):
    monkeypatch.setattr("tailrace.sources.stream_reader._READS_OF_ALL_TABLES", 1)
    shop.create("whole")
    for name in ("throttled", "keyed"):
        put(sim.create_table(name, stream="KEYS_ONLY", partitions=1), first=1)
    is_throttled = threading.Event()

    def throttle(operation, request):
        if operation == "BatchGetItem" and "throttled" in request["RequestItems"]:
            sim.fail_next(operation, "ThrottlingException")
            is_throttled.set()

    with shop.following(shop.connection("*")):
        eventually(lambda: shop.is_in(Phase.LIVE, "whole", "throttled", "keyed"))
        sim.before_request = throttle
        put(sim.table("throttled"), later=1)
        assert is_throttled.wait(60)
        for name in ("whole", "keyed"):
            put(sim.table(name), later=1)
        eventually(lambda: shop.rows("whole") == shop.rows("keyed") == 2)
        assert shop.rows("throttled") == 1


def test_tables_that_hang_while_they_open_let_the_others_begin(sim, shop):
    shop.create(*NAMES)
    released = threading.Event()

    class Hanging(supervisor.Hooks):
        def prepare(self, table, replica, options):
            if table in NAMES[:8]:
                released.wait(60)
            return options

        def ended(self, outcome):
            order.append(outcome.table)
            if len(order) == 4:
                released.set()

    order, connection = [], shop.connection("*", parallel_snapshots=12)
    jobs.sync([connection], (), follow=False, resync=False, stop=None, observe=lambda *_: None, hooks=Hanging())
    assert (sorted(order[:4]), len(order)) == (NAMES[8:], 12)


def test_tables_that_open_slowly_keep_their_places(shop, monkeypatch):
    monkeypatch.setattr(supervisor, "_BEGINNING_AT_ONCE", 1)
    shop.create(*NAMES[:2])
    begun = []

    class Slow(supervisor.Hooks):
        def prepare(self, table, replica, options):
            begun.append(table)
            for _ in range(30 if table == NAMES[0] else 0):
                replica.peek()
                time.sleep(0.05)
            begun.append(table)
            return options

    jobs.sync([shop.connection("*")], (), follow=False, resync=False, stop=None, observe=lambda *_: None, hooks=Slow())
    assert begun == sorted(begun)


def test_a_table_whose_turn_never_came_says_that_it_is_not_loaded(sim, shop):
    shop.create(*NAMES)
    stop = threading.Event()
    sim.before_request = lambda operation, _: operation == "Scan" and stop.set()
    last = shop.sync(shop.connection("*"), stop=stop)[NAMES[-1]].result
    assert "Stopped before catching up" in last.unloaded[0]


def test_a_lane_keeps_to_its_places_until_its_work_stands_still():
    now, gate, started = 0, Future(), []

    def work():
        started.append(1)
        return gate.result()

    with closing(Runtime()) as runtime:
        lane = Lane(runtime, Places(2, lambda: now))
        futures = [lane.start(work) for _ in range(7)]
        lane.tend()
        eventually(lambda: len(started) == 2)
        now = 2
        lane.tend()
        eventually(lambda: len(started) == 4)
        gate.set_result("done")
        assert [future.result(60) for future in futures] == ["done"] * 7


def test_a_crowded_file_is_opened_seldom_and_remembers_only_its_own_writes(duckdb_warehouse, monkeypatch):
    monkeypatch.setattr("tailrace.destinations.duckdb.file._LONGEST_HOLD_SECONDS", 60)
    monkeypatch.setattr("tailrace.destinations.duckdb.file._SHORTEST_LINGER_SECONDS", 1)
    with closing(Runtime()) as runtime:
        replicas = [duckdb_warehouse.destination(name, runtime=runtime) for name in NAMES]
        openings = counted(monkeypatch, DatabaseFile, "_attach")
        for replica in replicas:
            replica.open()
        assert len(openings) == 1
        with closing(duckdb_warehouse.destination(NAMES[0], lock_timeout=30)) as rival:
            rival.open()
        with pytest.raises(OvertakenError):
            replicas[0].open()


@pytest.mark.parametrize("crowd", ["duckdb"], indirect=True)
def test_columns_of_every_type_are_found_intact_in_a_crowded_file(sim, crowd):
    values = {"n": {"N": "1.25"}, "huge": {"N": "1" * 38}, "b": {"B": "eA=="}, "t": {"BOOL": True}, "m": {"M": {}}}
    sim.table(NAMES[-1]).put({"pk": {"S": "all"}, "null": {"NULL": True}, **values})
    crowd.warehouse.execute(f"CREATE VIEW {NAMES[-2]} AS SELECT 1")
    for _ in range(2):
        errors = failures(crowd.sync(crowd.connection("*")))
        assert list(errors) == [NAMES[-2]]
        assert "did not create it" in str(errors[NAMES[-2]])
    assert crowd.rows(NAMES[-1]) == 2


def test_a_new_mask_scrubs_many_tables_and_lasts(sim, crowd, monkeypatch):
    monkeypatch.setenv("TAILRACE_HASH_SECRET", SECRET)
    assert failures(crowd.sync(crowd.connection("*"))) == {}
    hashed = TablePlan(replace(QUICK, rules=Rules(hash=("v",))))
    assert failures(crowd.sync(crowd.connection("*", defaults=hashed))) == {}
    assert {len(row["v"]) for name in NAMES for row in crowd.warehouse.rows(name)} == {64}
    put(sim.table(NAMES[-1]), later=1)
    assert failures(crowd.sync(crowd.connection("*"))) == {}
    assert [len(row["v"]) for row in crowd.warehouse.rows(NAMES[-1])] == [64, 64]


def test_holders_that_wait_for_earlier_ones_are_no_standstill():
    now = 0
    places = Places(1, lambda: now)
    assert places.take("slow")
    now = 2
    assert places.take("behind it")
    now = 4
    places.leave("slow")
    assert not places.take("a third")
