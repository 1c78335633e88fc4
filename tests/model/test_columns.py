"""A page that is shaped column by column must give the very batch that it gives item by item."""

import json
import pickle
import uuid

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw

from tailrace.decode import columns as transposing
from tailrace.decode.batch import to_batch
from tailrace.decode.columns import Transposer
from tailrace.errors import TailraceError
from tailrace.model.changes import Change, RawChanges, version
from tailrace.model.checkpoint import Checkpoint
from tailrace.model.values import Value
from tailrace.sources.table import decode_item
from tests import strategies
from tests.model.oracle import item_of

SPELLINGS = [msgspec.json.encode, lambda item: json.dumps(msgspec.to_builtins(item), indent=1).encode()]


@pytest.fixture
def any_size(monkeypatch):
    """Small pages go by column too."""
    monkeypatch.setattr(transposing, "_CELL_BYTES", 1e-9)
    monkeypatch.setattr(transposing, "_MAX_WIDTH", 10_000)


def checkpoint(*key):
    return Checkpoint(source=str(uuid.uuid4()), source_id="1", key=key, generation=1, started_at=0)


class Page(RawChanges):
    went_by_item = False

    def __init__(self, texts):
        blanks = [Change({}, version(1, 2, row), deleted=row % 3 == 1, time=row) for row in range(len(texts))]
        super().__init__(list(map(Raw, texts)), blanks, decode_item)

    def __iter__(self):
        self.went_by_item = True
        return super().__iter__()


def page_of(items, spell=msgspec.json.encode):
    return Page([spell(item_of(item)) for item in items])


def assert_same_by_column(page, table):
    batch = pickle.loads(pickle.dumps(to_batch(page, table)))
    assert not page.went_by_item
    expected = to_batch(list(page), table)
    assert batch == expected
    assert list(batch.groups[""].attributes) == list(expected.groups[""].attributes)


@pytest.mark.usefixtures("any_size")
@settings(max_examples=25)
@given(strategies.tables(), st.sampled_from(SPELLINGS))
def test_any_table(items, spell):
    table = checkpoint("id")
    # Later pages have paths that are new, and lack some that were learned.
    for part in (items[:1], items, items[:0:-1]):
        assert_same_by_column(page_of(part, spell), table)


@pytest.mark.usefixtures("any_size")
@settings(max_examples=25)
@given(st.lists(strategies.values, min_size=2, max_size=6), st.sampled_from(SPELLINGS))
def test_any_values_side_by_side_at_any_depth(values, spell):
    items = [
        {"id": 1, "v": value, "m": {"a": value, "S": values[0]}, "l": values[row:]} for row, value in enumerate(values)
    ]
    assert_same_by_column(page_of([*items, {"id": 2, "m": {}, "l": []}], spell), checkpoint("id"))


@settings(max_examples=50)
@given(st.lists(strategies.numbers, min_size=1, max_size=3))
def test_many_numbers_are_spelled_and_measured_as_few_are(numbers):
    def cells(repeats):
        changes = [Change({"id": Value(S="a"), "v": Value(N=number)}, "") for number in numbers] * repeats
        (found,) = to_batch(changes, checkpoint("id")).groups[""].attributes["v"]
        return found.type, found.values.to_pylist()[: len(numbers)]

    assert cells(200) == cells(1)


@pytest.mark.usefixtures("any_size")
def test_two_keys_times_and_the_deepest_nesting():
    deep = "2024-01-01"
    for level in range(32):
        deep = [deep] if level % 2 else {"M": deep}
    items = [{"b": "größe", "a": Value(N=number), "at": "2024-01-01 00:00:00", "v": deep} for number in ("1.50", "2")]
    assert_same_by_column(page_of(items), checkpoint("b", "a"))


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize(
    "text",
    [
        b'{"v":{"S":"no key"}}',
        b'{"id":{"BOOL":true}}',
        b'{"id":{"S":"b"},"v":{"S":1}}',
        b'{"id":{"S":"b"},"v":{"X":"1"}}',
        b'{"id":{"S":"b"},"v":{"S":"\\udc00"}}',
        b'{"id":{"S":"b"},"v":{"S":"\xff"}}',
        b'{"id":{"S":"b"},"v":{"B":"?"}}',
        b'{"id":{"S":"b"},"v":{"NULL":false}}',
        b'{"id":{"S":"b"},"v":null}',
        b'{"id":{"S":"b"},"v":{"M":{"a\\\\" : null}}}',
        b'{"id":{"S":"b"},"v":{"L":[null]}}',
        b'{"id":{"S":"b"},"v":{"L":[{"N":"1,2"}]}}',
        b'{"id":{"S":"b"},"v":{"L":[{"N":"1\\n"}]}}',
        b'{"id":{"S":"b"},"v":{"L":[{"N":"%s"}]}}' % (b"1" * 39),
        b"",
    ],
)
def test_a_faulty_item_is_refused_in_the_same_words(text):
    values = ('{"a":null}', b"a", None, [1], {"a\\": 1})
    sound = [msgspec.json.encode(item_of({"id": "a", "v": value})) for value in values]
    table, page = checkpoint("id"), Page([*sound, text])
    assert_same_by_column(Page(sound), table)
    with pytest.raises(TailraceError) as by_item:
        to_batch(iter(page), table)
    with pytest.raises(by_item.type) as by_column:
        to_batch(page, table)
    assert str(by_column.value) == str(by_item.value)


@pytest.mark.usefixtures("any_size")
def test_a_value_with_two_types_does_not_make_up_for_one_with_none():
    values = (b'{"S":"a"}', b'{"N":"1"}', b'{"S":"a","N":"1"}', b"{}")
    table, page = checkpoint("id"), Page([b'{"id":{"S":"a"},"v":%s}' % value for value in values])
    assert_same_by_column(Page(page.items[:2]), table)
    assert to_batch(page, table) == to_batch(iter(page), table)


def test_only_pages_of_many_like_items_go_by_column():
    def is_transposed(items):
        return Transposer().transposed(page_of(items).items) is not None

    alike = [{"id": key, "m": {"name": "x" * 20}} for key in range(400)]
    assert is_transposed(alike)
    assert not is_transposed(alike[:5])
    assert not is_transposed([*alike, {"id": 0, "m": dict.fromkeys(map(str, range(300)), 1)}])
    wide = msgspec.json.encode(item_of({"l": [dict.fromkeys(map(str, range(40)), 1)]}))
    long = b'{"l":{"L":[%s]}}' % b",".join([b'{"M":{}}'] * 1000)
    assert Transposer().transposed([wide, *[long] * 300]) is None
