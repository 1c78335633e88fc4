"""A column that a user has added keeps its values, whatever Tailrace does to the row."""

import pytest

from tailrace.model.checkpoint import Mode


@pytest.fixture
def annotated(shop):
    for pk in ("a", "b"):
        shop.put(pk, v=1, card="PLAIN")
    shop.sync(history=True)
    for table in ("orders", "orders_history"):
        shop.warehouse.execute(f"ALTER TABLE {table} ADD COLUMN \"my note\" VARCHAR(20) DEFAULT 'none'")
        shop.warehouse.execute(f'UPDATE {table} SET "my note" = pk')
    shop.sim.advance(2)
    return shop


def notes(shop, table="orders"):
    return sorted(note for (note,) in shop.warehouse.query(f'SELECT "my note" FROM {table}'))


def test_it_outlasts_changes_deletes_and_a_resync(annotated):
    annotated.put("a", v=2)
    annotated.delete("b")
    annotated.put("c", v=3)
    annotated.sync()
    annotated.sync(resync=True)
    assert annotated.rows("pk", "v", "my note") == [("a", 2, "a"), ("b", 1, "b"), ("c", 3, "none")]


@pytest.mark.parametrize(
    "change", [{"block": ("card",)}, {"hash": ("pk",)}, {"mode": Mode.PACKED, "resync": True}], ids=str
)
def test_it_outlasts_a_rewrite(annotated, change):
    annotated.put("a", v=2, card="PLAIN")
    annotated.sync()
    annotated.sync(**change)
    assert (notes(annotated), notes(annotated, "orders_history")) == (["a", "b"], ["a", "b", "none"])
