"""Changes become rows under the destination's column names. A value that fits no column is rescued."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Raw, json

from tailrace.model.batch import Cells, Group, arrow_type
from tailrace.model.headers import DIGEST_TYPE
from tailrace.model.layout import Layout
from tailrace.model.pins import TIME_KINDS, as_time, holds_number
from tailrace.model.types import Kind, Shape
from tailrace.model.values import encode_json

_LITERAL_KINDS = (Kind.NUMBER, Kind.JSON)
_decode_members = json.Decoder(dict[str, Raw]).decode


def stage(groups: Sequence[Group], layout: Layout) -> pa.Table:
    """A row for each change, in order. Columns in which no row has a value are left out."""
    return pa.concat_tables([_rows(group, layout) for group in groups], promote_options="default")


def bare_rows(headers: pa.Table, layout: Layout) -> pa.Table:
    """Rows with no value at all, not even their key's."""
    return pa.table(_system_columns(headers, layout))


def only(rows: pa.Table, places: pa.Array) -> pa.Table:
    """The rows stay in their order."""
    return rows if len(places) == len(rows) else rows.filter(pc.is_in(pa.arange(0, len(rows)), places))


def with_columns(rows: pa.Table, columns: Mapping[str, pa.Array]) -> pa.Table:
    return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | dict(columns))


def plain_cells(values: pa.Array, kind: Kind) -> list[Any]:
    """A column's values as `plain` would give them, with None for NULL."""
    natives: list[Any] = values.to_pylist()
    if kind in _LITERAL_KINDS:
        return [None if text is None else Raw(text) for text in natives]
    return natives


def plain_cell(cell: Any, kind: Kind) -> Any:
    return Raw(cell) if kind in _LITERAL_KINDS else cell


def members_of(text: str | bytes | None) -> dict[str, Raw]:
    """Of a JSON object, each left as it is spelled."""
    return _decode_members(text) if text else {}


def key_array(keys: Collection[bytes]) -> pa.Array:
    return pa.array(keys, DIGEST_TYPE)


def _system_columns(headers: pa.Table, layout: Layout) -> dict[str, pa.Array]:
    system = layout.system
    return {
        system.key: headers["key"],
        system.version: headers["version"],
        system.deleted: headers["deleted"],
        system.expired: headers["expired"],
    }


def _rows(group: Group, layout: Layout) -> pa.Table:
    columns, row_count = _system_columns(group.headers, layout), len(group.headers)
    rescued: dict[int, dict[str, Any]] = defaultdict(dict)
    for attribute, kinds in group.attributes.items():
        column = layout.columns.get(attribute)
        for cells in kinds if column or layout.unpacked else ():
            values = _fitted(cells, column.shape) if column else pa.nulls(len(cells.values))
            if values.null_count:
                rows = range(row_count) if cells.rows is None else cells.rows.to_pylist()
                misfits = zip(rows, plain_cells(cells.values, cells.shape.kind), values.to_pylist(), strict=True)
                for row, value, _ in (misfit for misfit in misfits if misfit[2] is None):
                    rescued[row][attribute] = value
            if column and values.null_count < len(values):
                spread = values if cells.rows is None else pc.scatter(values, cells.rows, max_index=row_count - 1)
                columns[column.name] = pc.coalesce(columns[column.name], spread) if column.name in columns else spread
    if rescued:
        texts = [encode_json(rescued[row]) if row in rescued else None for row in range(row_count)]
        columns[layout.system.rescued] = pa.array(texts, pa.string())
    if layout.packed:
        columns[layout.packed] = group.packed
    return pa.table(columns)


def _fitted(cells: Cells, shape: Shape) -> pa.Array:
    """The values as a column of this shape takes them, with NULL for each that it does not."""
    kind = cells.shape.kind
    if shape.covers(cells.shape):
        return cells.values
    fitted: list[Any] = [None] * len(cells.values)
    if shape.kind is Kind.JSON:
        fitted = [encode_json(value) for value in plain_cells(cells.values, kind)]
    elif shape.kind in TIME_KINDS and kind is not Kind.JSON:
        fitted = [as_time(shape, value) for value in plain_cells(cells.values, kind)]
    elif shape.kind is kind:
        fitted = [number if holds_number(shape, number) else None for number in cells.values.to_pylist()]
    return pa.array(fitted, arrow_type(shape.kind))
