"""Every destination stores each type exactly, and keeps it exact as its column widens."""

from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.model.checkpoint import Mode
from tailrace.model.fingerprints import fingerprint
from tailrace.model.values import Value
from tests import strategies
from tests.destinations.replica import Replica, put
from tests.model import oracle
from tests.model.oracle import item_of, value_of

pytestmark = [
    pytest.mark.in_a_file,
    pytest.mark.usefixtures("each_decoder"),
]  # values must also outlast DuckDB's compression

AWKWARD_TEXTS = [
    *map(chr, range(32)),
    "".join(map(chr, range(256))),
    *["", " ", '"', "'", "\\", '\\"', "\\n", "\\u0000", "/", "\x7f", "\u2028\u2029", "😀", "\ufeff\uffff"],
    *["null", "7", '{"a": 1}', "a\0b", "a\n\\", "␀", "␀0", "␀1\0", "\\\0", "\\.", "a\n\\.\nb", "\\N"],
]
NINES = "9" * 38


def numbers(*spellings):
    return [Value(N=spelling) for spelling in spellings]


def assert_holds(warehouse, replica, items):
    """The table has the types and values that the oracle expects of `items`, and `verify` would agree."""
    key, mode = replica.checkpoint.key, replica.checkpoint.mode
    layout = replica.destination.peek().tables[0].layout
    attributes = {name for item in items for name in item} if mode is Mode.UNPACKED else key
    decimals = warehouse.decimal_digits, warehouse.decimal_scale
    types = {name: oracle.type_name([item[name] for item in items if name in item], *decimals) for name in attributes}
    expected = [
        {layout.columns[name].name: oracle.cell(item.get(name), types[name]) for name in types} for item in items
    ]
    column_types = {layout.columns[name].name: kind for name, kind in types.items()}
    if mode is Mode.PACKED:
        column_types["data"] = "json"
        expected = [row | {"data": oracle.packed_text(item, key)} for row, item in zip(expected, items, strict=True)]

    assert warehouse.spelled(replica.types()) == warehouse.spelled(column_types)
    stored = warehouse.rows(replica.destination.table)  # a server spells a widened key its own way, and may move it
    assert ([row for row in expected if row not in stored], len(stored)) == ([], len(expected))
    live = {digest: found for digest, found in replica.fingerprints().items() if found}
    assert live.items() <= {(replica.digest(item), fingerprint(item, key, mode)) for item in items}


@pytest.mark.parametrize(
    ("mode", "row"),
    [
        (Mode.UNPACKED, {"foo": 1, "bar": 2, "nested": '{"baz":3}'}),
        (Mode.PACKED, {"foo": 1, "data": '{"foo":1,"bar":2,"nested":{"baz":3}}'}),
    ],
)
def test_an_item_in_each_mode(warehouse, mode, row):
    replica = Replica(warehouse, key=("foo",), mode=mode)
    replica.write({"bar": 2, "nested": {"baz": 3}, "foo": 1})
    assert replica.rows() == [row]


def test_every_type(warehouse, orders):
    attributes = {
        "id": ("a", "text", "a"),
        "empty": ("", "text", ""),
        "looks_like_a_date": ("2024-01-02", "text", "2024-01-02"),
        "whole": (-(10**18) + 1, "bigint", -(10**18) + 1),
        "price": (Value(N="19.90"), "decimal(1)", Decimal("19.9")),
        "nines": (Value(N=NINES), "decimal(0)", Decimal(NINES)),
        "blob": (b"\0\xff\\x00", "binary", b"\0\xff\\x00"),
        "flag": (False, "boolean", False),
        "nothing": (None, "text", None),
        "map": ({"c": {}, "a": None, "b": []}, "json", '{"a":null,"b":[],"c":{}}'),
        "list": ([2, "1", b"\xff", Value(N="7E60")], "json", f'[2,"1","/w==",7{"0" * 60}]'),
        "texts": (Value(SS=["b", "é", "B"]), "json", '["B","b","é"]'),
        "numbers": (Value(NS=["10", "9.0", "-1E-2"]), "json", "[-0.01,9,10]"),
        "blobs": (Value(BS=[b"\xff", b"\0"]), "json", '["AA==","/w=="]'),
    }
    orders.write({name: value for name, (value, _, _) in attributes.items()})
    assert warehouse.spelled(orders.types()) == warehouse.spelled(
        {name: kind for name, (_, kind, _) in attributes.items()}
    )
    assert orders.rows() == [{name: stored for name, (_, _, stored) in attributes.items()}]


# Each attribute's values for three commits in a row.
WIDENINGS = {
    "growing_scale": [numbers("0", "-7", "100"), numbers("1.5", "-0.5"), numbers("-0.00125")],
    "growing_digits": [numbers("9" * 18, "-" + "9" * 18), numbers("9223372036854775808"), numbers(NINES, "-" + NINES)],
    "all_digits_used": [numbers("9" * 18), numbers("0." + "9" * 20), numbers("-" + "9" * 18 + "." + "9" * 20)],
    "only_a_fraction": [numbers("0"), numbers("-0.5", "0.25"), numbers("0." + NINES, "-1E-38")],
    "fraction_outgrown": [numbers("0"), numbers("0." + NINES, "-0." + NINES, "1E-38", "-0.5", "0.1"), numbers("1")],
    "ending_in_zeros": [numbers("10", "-1000", "0"), numbers("100.01", "-0.10", "20.0"), numbers("7E60")],
    "whole_outgrown": [numbers("100", "0"), numbers(NINES, "1E37", "-1E30"), numbers("0.1")],
    "extremes": [numbers("1", "-10", "0"), numbers("1E-130", f"9.{'9' * 37}E125"), numbers("1.50")],
    "number_then_text": [[7], ["7", "n/a"], [7]],
    "text_then_number": [AWKWARD_TEXTS, [7], AWKWARD_TEXTS],
    "binary_then_text": [[b"", b"\0", b"\xfb\xff", bytes(range(256))], ["AA=="], [b"\0"]],
    "boolean_then_map": [[True, False], [{"a": True}], [False]],
    "map_then_scalars": [[{"n": Value(N="0." + NINES)}], ["a", 1, b"a", True], [None]],
    "null_then_text": [[None], ["a"], [1]],
    "null_then_bigint": [[None], [1], [None]],
    "null_then_decimal": [[None], numbers("-0.5"), [None]],
    "null_then_binary": [[None], [b"\xff"], [None]],
    "null_then_boolean": [[None], [True], [None]],
    "null_then_json": [[None], [[]], [None]],
    "new_in_second": [[], [1], ["a"]],
    "new_in_third": [[], [], [b"a"]],
}


def widening_items(step):
    items = {}
    for name, steps in WIDENINGS.items():
        for number, value in enumerate(steps[step]):
            for copy in ("live", "gone"):
                key = f"{copy}-{step}-{number}"
                items.setdefault(key, item_of({"id": key}))[name] = value_of(value)
    return list(items.values())


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 0, 2)], ids=str)
def test_widening_keeps_live_and_deleted_rows_as_if_they_had_arrived_after_it(warehouse, orders, order):
    written = []
    for step in order:
        items = widening_items(step)
        orders.write(*items)
        orders.remove(*({"id": item["id"]} for item in items if item["id"].S.startswith("gone")))
        written += items
        assert_holds(warehouse, orders, written)


def test_batches_of_one_commit_may_disagree_on_every_type(warehouse, orders):
    steps = [widening_items(step) for step in range(3)]
    orders.destination.commit([orders.batch(*(put(item, 1) for item in items)) for items in steps], orders.checkpoint)
    assert_holds(warehouse, orders, [item for items in steps for item in items])


@pytest.mark.parametrize("mode", Mode)
def test_rows_still_match_after_their_key_column_has_widened(warehouse, mode):
    replica = Replica(warehouse, mode=mode)
    keys = []
    for key in numbers("10", "0.5", "7E60"):
        keys.append(key)
        items = [item_of({"id": known, "round": len(keys)}) for known in keys]
        replica.write(*items)
        assert_holds(warehouse, replica, items)


@pytest.mark.parametrize("mode", Mode)
@settings(max_examples=6)
@given(items=strategies.tables(), data=st.data())
def test_any_items_come_back_exactly_in_any_order_and_any_commits(warehouse, mode, items, data):
    warehouse.execute("DROP TABLE IF EXISTS orders")
    replica = Replica(warehouse, mode=mode)
    stale = [put({"id": item["id"]}, 1) for item in items]
    changes = data.draw(st.permutations([*stale, *(put(item, 2) for item in items)]))
    commits = [[[], []] for _ in range(3)]
    for change in changes:
        data.draw(st.sampled_from([batch for batches in commits for batch in batches])).append(change)
    for batches in commits:
        replica.destination.commit([replica.batch(*batch) for batch in batches], replica.checkpoint)
    assert_holds(warehouse, replica, items)
    assert replica.destination.summary().live_rows == len(items)
