"""A table that someone has emptied is filled again, and one that Tailrace has emptied is not."""

import pytest

from tailrace.model.checkpoint import timestamp
from tailrace.model.rules import Split
from tests.engine.virtual import run_sync


@pytest.mark.parametrize("table", ["orders", "orders_history"])
def test_between_runs(shop, table):
    shop.put("a", v=1)
    shop.sim.advance(3600)
    shop.sync(history=True)
    shop.warehouse.execute(f"TRUNCATE {table}")
    shop.put("b", v=2)
    assert [gap.cause for gap in shop.sync().gaps] == [f"table {table} was emptied"]
    assert shop.rows("pk") == shop.rows("pk", table="orders_history") == [("a",), ("b",)]
    assert shop.sync().gaps == []


@pytest.mark.parametrize("is_erased_meanwhile", [False, True])
def test_while_following(duck, is_erased_meanwhile):
    duck.put("a", v=1)
    duck.sim.advance(3600)
    duck.sync()
    runtime, destination = duck.ends()

    def observe(progress):
        if progress.phase == "live" and len(duck.table.items()) == 1:
            duck.warehouse.execute("TRUNCATE orders")
            if is_erased_meanwhile:
                duck.erase("unknown")
            duck.put("b", v=2)
        elif len(duck.rows("pk")) == 2 or runtime.now() > 300:
            runtime.stop.set()

    assert len(run_sync(runtime, destination, observe, follow=True).gaps) == 1
    assert duck.rows("pk") == [("a",), ("b",)]


def test_moves_and_erasures_raise_no_alarm(duck):
    duck.put("a", kind="cart")
    duck.sync(split=Split("kind"), history=True)
    duck.put("a", kind="order")
    duck.sync()
    duck.delete("a")
    duck.erase("a")
    assert (duck.sync().gaps, duck.sync().generation) == ([], 1)


def test_the_history_holds_up_to_the_last_sync_before_its_table_was_emptied(duck):
    for pk in "abc":
        duck.put(pk, v=1)
    duck.sync(history=True)
    duck.sim.advance(600)
    moment = timestamp(duck.sim.now)
    duck.sim.advance(60)
    duck.sync()
    duck.warehouse.execute("TRUNCATE orders")
    duck.put("a", v=2)
    duck.delete("b")
    duck.sync()
    spans = duck.rows("pk", "v", "_tailrace_start", "_tailrace_end", table="orders_history")
    assert [(pk, v) for pk, v, start, end in spans if start <= moment <= end] == [("a", 1), ("b", 1), ("c", 1)]
