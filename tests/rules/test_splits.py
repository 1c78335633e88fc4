import json
from collections import defaultdict

import pytest

import tailrace
from tailrace.errors import TailraceError, UsageError
from tailrace.model.names import snake_case
from tailrace.model.rules import Split


@pytest.mark.usefixtures("each_decoder")
def test_an_item_that_changes_entity_leaves_the_old_table(shop):
    shop.put("a", kind="Cart", items=1)
    shop.put("b", kind="Cart", items=2)
    shop.put("c")
    shop.sync(split=Split("kind"), history=True)
    shop.put("a", kind="PaidOrder", total=5)
    shop.delete("b")
    shop.sync()
    assert shop.rows("pk") == [("c",)]
    assert shop.rows("pk", "items", "_tailrace_deleted", table="orders_cart") == [("b", 2, True)]
    assert shop.rows("pk", "total", table="orders_paid_order") == [("a", 5)]
    assert "items" not in shop.warehouse.types("orders_paid_order")
    assert shop.rows("pk", "_tailrace_active", table="orders_cart_history") == [("a", False), ("b", False)]
    assert shop.verify().differences == 0


@pytest.mark.usefixtures("each_decoder")
def test_verify_moves_a_row_that_is_in_the_wrong_table(duck):
    duck.put("a", kind="cart")
    duck.sync(split=Split("kind"))
    duck.put("a", kind="order")
    assert duck.verify(repair=True).repaired == 1
    assert (duck.rows("pk", table="orders_cart"), duck.rows("pk", table="orders_order")) == ([], [("a",)])


def test_splitting_by_key_prefix_later_takes_a_resync(duck):
    for pk in ("o#1", "oi#1", "other"):
        duck.put(pk)
    duck.sync()
    with pytest.raises(UsageError, match="split otherwise"):
        duck.sync(split=Split("pk", prefixes={"order": "o#", "line": "oi#"}))
    duck.sync(resync=True)
    tables = ("orders_order", "orders_line", "orders")
    assert [duck.rows("pk", table=table) for table in tables] == [[("o#1",)], [("oi#1",)], [("other",)]]


def test_an_entitys_table_does_not_take_a_name_that_is_in_use(duck):
    duck.warehouse.execute("CREATE TABLE orders_cart AS SELECT 1 AS mine")
    duck.put("cart#1")
    duck.put("Cart#2")
    duck.sync(split=Split("pk", separator="#"))
    assert duck.rows("mine", table="orders_cart") == [(1,)]
    assert {*duck.rows("pk", table="orders_cart_2"), *duck.rows("pk", table="orders_cart_3")} == {
        ("cart#1",),
        ("Cart#2",),
    }


def test_another_split_takes_over_the_tables_of_its_entities(shop):
    shop.put("USER#1", Type="User")
    shop.put("ORDER#1", Type="Sale")
    shop.sync(split=Split("pk", separator="#"), history=True)
    shop.sync(split=Split("Type"), resync=True)
    tables = [table.name for table in shop.warehouse.destination().peek().tables if not table.layout.history]
    assert {table: shop.rows("pk", table=table) for table in tables} == {
        "orders": [],
        "orders_user": [("USER#1",)],
        "orders_order": [],
        "orders_sale": [("ORDER#1",)],
    }
    assert shop.rows("_tailrace_active", table="orders_user_history") == [(True,)]
    assert shop.verify().differences == 0
    shop.warehouse.execute("DROP TABLE orders_order; DROP TABLE orders_order_history")
    assert shop.sync().gaps == []


@pytest.mark.usefixtures("each_decoder")
def test_a_value_without_the_separator_names_no_table_unless_it_is_listed(duck):
    for pk in ("ann@x.com", "PROFILE", "ORDER#1"):
        duck.put(pk)
    duck.sync(split=Split("pk", separator="#", whole=("PROFILE",)))
    tables = sorted(table.name for table in duck.warehouse.destination().peek().tables)
    assert (tables, duck.rows("pk")) == (["orders", "orders_order", "orders_profile"], [("ann@x.com",)])


def test_a_split_into_too_many_tables_is_refused(duck):
    for number in range(101):
        duck.put(f"user{number}")
    with pytest.raises(TailraceError, match="gives more than 100 tables"):
        duck.sync(split=Split("pk"))


@pytest.mark.in_a_file
@pytest.mark.parametrize("model", ["AnOnlineShop_14.json", "AnOnlineShop_facets.json"])
def test_a_workbench_model_is_split_by_entity(shop, samples, tmp_path, monkeypatch, model):
    path = samples / "workbench-design-patterns" / model
    monkeypatch.setenv("DEST", shop.warehouse.location)
    (tmp_path / "tailrace.toml").write_text(
        f'[connections.shop]\nsource = "{path}"\ndestination = "${{DEST}}"\nsplit = {{ by = "EntityType" }}\n'
        + (f'staging = "{shop.warehouse.staging}"' if hasattr(shop.warehouse, "staging") else "")
    )
    config = tailrace.Config(tmp_path / "tailrace.toml")
    assert [outcome.error for outcome in config.sync()] == [None]
    (table,) = json.loads(path.read_text())["DataModel"]
    items = [item for part in [table, *table.get("TableFacets", [])] for item in part.get("TableData", [])]
    expected = defaultdict(set)
    for item in items:
        expected[item["EntityType"]["S"]].add((item["PK"]["S"], item["SK"]["S"]))
    assert len(expected) > 5
    for entity, keys in expected.items():
        assert shop.rows("pk", "sk", table=f"online_shop_{snake_case(entity)}") == sorted(keys)
    assert config.verify()[0].result.differences == 0


def test_a_misspelled_split_moves_no_row(duck):
    duck.put("a", Type="user")
    duck.sync(split=Split("Type"))
    with pytest.raises(TailraceError, match="Split by Type"):
        duck.sync(split=Split("type"), resync=True)
    assert duck.rows("pk", table="orders_user") == [("a",)]
