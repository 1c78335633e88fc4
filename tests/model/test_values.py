from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tailrace.decode.decoder import decode
from tailrace.decode.transform import Transform
from tailrace.model.changes import Change
from tailrace.model.checkpoint import Checkpoint, Mode
from tailrace.model.layout import Layout, Limits
from tailrace.model.values import Value, validate
from tailrace.replica.tables import evolved
from tests import strategies
from tests.decode.pages import as_raw
from tests.model import oracle

CHECKPOINT = Checkpoint(source="orders", source_id="1", key=("id",), generation=1, started_at=0)

pytestmark = pytest.mark.usefixtures("each_decoder")


def decoded(items, **fields):
    transform = Transform(replace(CHECKPOINT, **fields), b"")
    return decode(as_raw([Change(item, "") for item in items]), transform).groups[""]


@given(strategies.items)
def test_any_legal_item_is_accepted_and_packed_exactly(body):
    item = body | {"id": Value(S="a")}
    validate(item)
    assert decoded([item], mode=Mode.PACKED).packed.to_pylist() == [oracle.packed_text(item, ("id",))]


@given(st.lists(strategies.numbers.map(lambda number: Value(N=number)) | strategies.values, min_size=2, max_size=4))
def test_a_column_type_depends_on_neither_order_nor_batches(values):
    def column_after(batches):
        layout = Layout()
        for batch in batches:
            group = decoded({"id": Value(S="a"), "v": value} for value in batch)
            layout = evolved(layout, CHECKPOINT, group.column_types(), Limits(63, 38, 38))
        return layout.columns["v"]

    assert {column_after([value] for value in order) for order in permutations(values)} == {column_after([values])}
