from itertools import groupby

from tailrace.engine.progress import Phase
from tailrace.project.permits import PermitQueue
from tailrace.settings import Options, TablePlan
from tests.items import put
from tests.project.conftest import eventually
from tests.sim import Faults


def test_snapshots_come_one_at_a_time_in_the_order_that_is_set(sim, shop):
    shop.create("aaa", "bbb", "log_1", "users")
    sim.faults = Faults(scan_page_items=1)
    shop.sync(shop.connection("*", snapshot_order=("users", "log_*")))
    assert [table for table, _ in groupby(sim.tables_asked("Scan"))] == ["users", "log_1", "aaa", "bbb"]


def test_changes_arrive_while_a_snapshot_is_under_way_or_awaited(sim, shop):
    shop.create("large", "waiting")
    put(sim.table("large"), **{f"k{number}": 1 for number in range(10)})
    crawl = TablePlan(Options(max_rcu=0.001, workers=1, interval=0))
    with shop.following(shop.connection("*", tables={"large": crawl})):
        eventually(lambda: shop.is_in(Phase.WAITING, "waiting") and shop.rows("large"))
        for table in ("large", "waiting"):
            put(sim.table(table), fresh=1)
        eventually(lambda: shop.rows("large") == 12 and shop.rows("waiting") == 2)
        assert (shop.phases["large"][-1], shop.phases["waiting"]) == (Phase.SNAPSHOTTING, [Phase.WAITING])
    assert set(sim.tables_asked("Scan")) == {"large"}


def test_as_many_turns_are_given_as_were_asked_for():
    permits = PermitQueue(2, clock=lambda: 0)
    first, second, third = (permits.expect((place, "")) for place in range(3))
    assert [third.ask(), second.ask(), first.ask(), third.ask()] == [False, True, True, False]
    second.leave()
    assert [third.ask(), second.ask()] == [True, False]


def test_a_table_that_never_opens_loses_its_place():
    now = 0
    permits = PermitQueue(1, clock=lambda: now)
    stuck, ready = (permits.expect((place, "")) for place in range(2))
    assert not ready.ask()
    now = 31
    assert [ready.ask(), stuck.ask()] == [True, False]
