"""Every destination changes a table's mode in place, and keeps its deleted rows."""

import json
from decimal import Decimal

import pytest

from tailrace.model.checkpoint import Mode
from tests.destinations.replica import Replica

LIVE = {"id": 1, "data": "mine", "blob": b"\xff", "price": Decimal("1.5")}
GONE = {"id": 2, "data": "gone", "blob": b"\0", "price": Decimal("0.25"), "tags": ["a", {"b": None}]}
UNPACKED_ROWS = [LIVE | {"tags": None}, GONE | {"tags": '["a",{"b":null}]'}]
PACKED_ROWS = [
    {"id": 1, "data": '{"id":1,"blob":"/w==","data":"mine","price":1.5}'},
    {"id": 2, "data": '{"id":2,"blob":"AA==","data":"gone","price":0.25,"tags":["a",{"b":null}]}'},
]


def begin_change(replica, mode, *snapshot):
    replica.advance(generation=replica.checkpoint.generation + 1, next_mode=mode)
    replica.commit()
    replica.write(*snapshot)
    replica.destination.sweep(replica.checkpoint, {})


def end_change(replica):
    replica.revise(mode=replica.checkpoint.next_mode, next_mode=None)


@pytest.mark.usefixtures("each_decoder")
def test_to_packed_and_back(orders):
    orders.write(LIVE, GONE)

    begin_change(orders, Mode.PACKED, LIVE)
    assert [row["data"] for row in orders.rows()] == ["mine", "gone"]
    end_change(orders)
    assert orders.rows() == PACKED_ROWS

    begin_change(orders, Mode.UNPACKED, LIVE)
    assert [row["data"] for row in orders.rows()] == [row["data"] for row in PACKED_ROWS]
    end_change(orders)
    assert orders.rows() == UNPACKED_ROWS
    assert [deleted for *_, deleted in orders.values()] == [False, True]


def test_a_change_may_be_called_off(orders):
    orders.write(LIVE, GONE)
    begin_change(orders, Mode.PACKED, LIVE)
    orders.advance(generation=3, next_mode=None)
    orders.write(LIVE)
    assert orders.rows() == UNPACKED_ROWS


def test_a_row_deleted_during_the_change_keeps_its_nulls(orders):
    orders.write({"id": 1})
    begin_change(orders, Mode.PACKED, {"id": 1, "note": None})
    orders.remove({"id": 1})
    end_change(orders)
    assert orders.values() == [(1, '{"id":1,"note":null}', True)]


@pytest.mark.usefixtures("each_decoder")
def test_a_key_called_data(warehouse):
    replica = Replica(warehouse, key=("data",), mode=Mode.PACKED)
    replica.write({"data": b"\xff", "v": 1}, {"data": b"\0", "v": 2})
    assert replica.rows()[1] == {"data_2": b"\xff", "data": '{"data":"/w==","v":1}'}
    begin_change(replica, Mode.UNPACKED, {"data": b"\xff", "v": 1})
    end_change(replica)
    assert replica.rows() == [{"data": b"\0", "v": 2}, {"data": b"\xff", "v": 1}]


@pytest.mark.usefixtures("each_decoder")
def test_packing_gathers_rescued_attributes(orders, monkeypatch):
    monkeypatch.setattr("tailrace.replica.tables.MAX_COLUMNS", 2)
    items = [{"id": key, "a": 1, "b": 2} for key in (1, 2)]
    orders.write(*items)
    begin_change(orders, Mode.PACKED, items[0])
    end_change(orders)
    rows = orders.rows("_tailrace_rescued")
    assert [(json.loads(row["data"]), row["_tailrace_rescued"]) for row in rows] == [(item, None) for item in items]
