"""Pinned types, the policy for the other columns, and which attributes get one."""

import json
import logging
import re
from datetime import date, datetime
from decimal import Decimal

import pytest

from tailrace.engine.status import status
from tailrace.errors import TailraceError, UsageError
from tailrace.model.rules import TypeChange
from tailrace.model.types import pin

NOON = datetime.fromisoformat("2024-01-31 12:00:00.250")
CASES = {  # attribute: its pin, a value that fits, its cell, and a value that does not
    "iso": ("timestamp", "2024-01-31T13:00:00.25+01:00", NOON, "2024-01-31T12:00:00.0000001Z"),
    "seconds": ("timestamp", Decimal("1706702400.25"), NOON, 1706702400250),
    "millis": ("timestamp(ms)", 1706702400250, NOON, "soon"),
    "day": ("date", "2024-01-31", date(2024, 1, 31), "2024-02-30"),
    "price": ("decimal(4,2)", Decimal("12.5"), Decimal("12.50"), Decimal("0.125")),
    "count": ("integer", 2**31 - 1, 2**31 - 1, 2**31),
    "label": ("text", "7", "7", 7),
    "paid": ("boolean", True, True, "true"),
}


@pytest.mark.parametrize("from_the_start", [True, False], ids=["pinned", "pinned later"])
@pytest.mark.usefixtures("each_decoder")
def test_a_value_that_does_not_fit_its_pin_is_rescued(shop, from_the_start):
    types = {name: pin(case[0]) for name, case in CASES.items()} | {"extra": pin("json")}
    shop.put("fits", extra="7", **{name: case[1] for name, case in CASES.items()})
    shop.put("strays", extra=7, **{name: case[3] for name, case in CASES.items()})
    shop.sync(types=types if from_the_start else {})
    shop.sync(types=types)
    strays = {name: case[3] for name, case in sorted(CASES.items())}
    rescued = json.dumps(strays, separators=(",", ":"), default=float)
    assert shop.rows("pk", *CASES, "extra", "_tailrace_rescued") == [
        ("fits", *(case[2] for case in CASES.values()), '"7"', None),
        ("strays", *[None] * len(CASES), "7", rescued),
    ]
    assert shop.verify().differences == 0


@pytest.mark.usefixtures("each_decoder")
def test_values_that_a_pin_leaves_null_are_reported_and_can_be_rounded(shop):
    shop.put("a", total=Decimal("59.970000000000006"), at="2024-01-31T12:00:00.249999501Z")
    shop.put("b", total=Decimal("-0.125"), at=Decimal("1706702400.2500004"))
    shop.put("c", total=1, at="2024-01-31T12:00:00.25Z")
    (unloaded,) = shop.sync(types={"total": pin("decimal(12,2)"), "at": pin("timestamp")}).unloaded
    assert "the pin of at and total" in unloaded
    assert shop.sync().unloaded == []
    assert status(shop.ends()[1], 0).rescued == shop.verify().rescued == {"at": 2, "total": 2}

    assert shop.sync(types={"total": pin("decimal(12,2) rounded"), "at": pin("Timestamp Rounded")}).unloaded == []
    shop.put("d", total=Decimal("0.004"), at="2024-01-31T13:00:00.250000499+01:00")
    assert shop.sync().unloaded == []
    assert shop.rows("pk", "total") == list(zip("abcd", map(Decimal, ("59.97", "-0.13", "1", "0")), strict=True))
    assert set(shop.rows("at")) == {(NOON,)}
    assert (shop.verify().differences, shop.verify().rescued) == (0, {})
    with pytest.raises(UsageError, match="is no longer pinned as it was"):
        shop.sync(types={"at": pin("timestamp rounded")})


def test_a_pin_that_is_added_later_reports_what_it_leaves_null(duck):
    duck.put("a", total=Decimal("0.125"))
    duck.sync()
    assert "the pin of total" in duck.sync(types={"total": pin("decimal(12,2)")}).unloaded[0]


@pytest.mark.parametrize("is_empty_at_first", [False, True])
@pytest.mark.parametrize(("wrong", "number", "right"), [("(ms)", 1706702400, ""), ("", 1706702400000, "(ms)")])
def test_a_pin_in_the_wrong_unit_stores_nothing(duck, wrong, number, right, is_empty_at_first):
    if is_empty_at_first:
        duck.sync(types={"at": pin(f"timestamp{wrong}")})
    duck.put("a", at=number)
    duck.put("never", at=0)
    with pytest.raises(UsageError, match=re.escape(f"Pin it as timestamp{right},")):
        duck.sync(types={"at": pin(f"timestamp{wrong}")})
    duck.sync(types={"at": pin(f"timestamp{right}")})
    assert duck.rows("pk", "at")[0] == ("a", NOON.replace(microsecond=0))


@pytest.mark.usefixtures("each_decoder")
def test_times_in_text_do_not_vouch_for_the_unit(duck):
    duck.put("a", at="2024-01-01")
    duck.sync(types={"at": pin("timestamp(ms)")})
    duck.put("b", at=1706702400)
    with pytest.raises(UsageError, match="Pin it as timestamp,"):
        duck.sync()
    duck.sync(types={"at": pin("timestamp")}, resync=True)
    assert [at.year for (at,) in duck.rows("at")] == [2024, 2024]


def test_a_rare_early_time_is_no_wrong_unit(duck):
    duck.put("a", born=631152000000)
    duck.sync(types={"born": pin("timestamp(ms)")})
    duck.put("b", born=1706702400)
    duck.sync()
    assert [born.year for (born,) in duck.rows("born")] == [1970, 1990]


@pytest.mark.in_sql
def test_every_widening_is_logged(duck, caplog):
    caplog.set_level(logging.INFO, "tailrace.replica")
    for age in (1, Decimal("1.5"), "n/a"):
        duck.put("a", age=age)
        duck.sync()
    records = [record for record in caplog.records if record.name.startswith("tailrace.replica")]
    assert [(record.levelname, record.getMessage().partition(". ")[0]) for record in records] == [
        ("INFO", "Column age of table orders changes from BIGINT to DECIMAL(38,1)."),
        ("WARNING", "Column age of table orders changes from DECIMAL(38,1) to JSON"),
    ]


@pytest.mark.in_sql
@pytest.mark.usefixtures("each_decoder")
def test_pins_are_the_types_that_they_name(duck):
    duck.put("a", price=1, count=1, at=1, day="2024-01-31")
    pins = {"price": "decimal(10,2)", "count": "integer", "at": "timestamp", "day": "date"}
    duck.sync(types={name: pin(kind) for name, kind in pins.items()})
    described = {name: kind.lower() for name, kind, *_ in duck.warehouse.query("DESCRIBE orders")}
    assert pins.items() <= described.items()


def test_without_its_pin_a_column_takes_its_rescued_values_back(shop):
    shop.put("a", v=1)
    shop.put("b", v=Decimal("0.5"))
    shop.sync(types={"v": pin("integer")})
    shop.sync(types={})
    assert shop.rows("pk", "v", "_tailrace_rescued") == [("a", 1, None), ("b", Decimal("0.5"), None)]


@pytest.mark.usefixtures("each_decoder")
def test_rescue_keeps_a_columns_type(shop):
    shop.put("a", v=1)
    shop.sync(on_type_change=TypeChange.RESCUE)
    shop.put("b", v="n/a")
    shop.put("c", v=10**17)
    shop.sync()
    assert shop.rows("pk", "v", "_tailrace_rescued") == [
        ("a", 1, None),
        ("b", None, '{"v":"n/a"}'),
        ("c", 10**17, None),
    ]
    assert shop.verify().differences == 0


def test_fail_stops_and_loses_nothing(duck):
    duck.put("a", v=1)
    duck.sync(on_type_change=TypeChange.FAIL)
    duck.put("b", v="n/a")
    with pytest.raises(TailraceError, match="the number column v got a text value"):
        duck.sync()
    assert duck.rows("pk", "v") == [("a", 1)]
    duck.sync(on_type_change=TypeChange.WIDEN)
    assert duck.rows("pk", "v") == [("a", "1"), ("b", '"n/a"')]


@pytest.mark.usefixtures("each_decoder")
def test_new_attributes_can_be_kept_out(duck, caplog):
    duck.put("a", v=1)
    duck.sync(allow_new_attributes=False)
    duck.put("b", v=2, note="new")
    duck.sync()
    assert "The new attribute 'note' is not synced" in caplog.text
    assert list(duck.warehouse.types("orders")) == ["pk", "v"]
    assert duck.verify().differences == 0
    with pytest.raises(UsageError, match="note has not been synced so far"):
        duck.sync(attributes=("note",))
    duck.sync(resync=True)
    assert duck.rows("pk", "note") == [("a", None), ("b", "new")]


@pytest.mark.in_sql
def test_columns_take_fivetrans_names_and_the_users_own(shop):
    shop.put("a", GSI1PK="x")
    shop.sync(history=True)
    shop.delete("a")
    shop.sync(system_prefix="_fivetran", rename={"GSI1PK": "gsi_1_pk"})
    query = shop.warehouse.query
    assert query("SELECT gsi_1_pk, _fivetran_deleted, _fivetran_synced IS NOT NULL FROM orders") == [("x", True, True)]
    assert query("SELECT gsi_1_pk, _fivetran_active, _fivetran_start <= _fivetran_end FROM orders_history") == [
        ("x", False, True)
    ]
    assert shop.verify().differences == 0
