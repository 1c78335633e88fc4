"""Staged rows as PostgreSQL takes them: within its row size, and as CSV."""

from collections.abc import Iterator
from functools import partial, reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from tailrace.decode.batch import DIGEST_TYPE
from tailrace.decode.rows import members_of, plain_cell
from tailrace.destinations.server.rewriting import Row, rewrite, warn_once
from tailrace.model.layout import Layout
from tailrace.model.values import encode_json

MAX_VALUES = 280
"""Of one row, which must fit in 8,160 bytes. A value takes up to 27 there, even if it is moved out of line."""

_CSV = csv.WriteOptions(include_header=False, quoting_style="all_valid")  # only NULL goes unquoted
_PIECE_BYTES = 2**20


def narrowed(rows: pa.Table, layout: Layout, table: str) -> pa.Table:
    """Values past a row's limit are rescued. They are counted, not measured, so that widening always has room."""
    present = set(rows.column_names)
    names = [column.name for column in layout.columns.values() if column.name in present]
    if len(names) <= MAX_VALUES:
        return rows
    counts = reduce(pc.add, (pc.is_valid(rows[name]).cast(pa.int32()) for name in names))
    return rewrite(rows, layout, pc.greater(counts, MAX_VALUES), partial(_narrow, layout, table))


def as_csv(rows: pa.Table) -> Iterator[memoryview]:
    for piece in rows.to_batches(max(1, len(rows) * _PIECE_BYTES // max(1, rows.nbytes))):
        buffer = pa.BufferOutputStream()
        csv.write_csv(pa.table(list(map(_as_text, piece.columns)), rows.column_names), buffer, _CSV)
        yield memoryview(buffer.getvalue())


def _narrow(layout: Layout, table: str, row: Row) -> Row:
    system = layout.system
    warn_once(
        f"A row of PostgreSQL has room for {MAX_VALUES} values, so table {table} keeps the rest of wider items as JSON "
        f"in {system.rescued}. Packed mode suits such items better: `tailrace resync --mode packed`."
    )
    rescued = members_of(row[system.rescued])
    present = [(attribute, column) for attribute, column in layout.columns.items() if row.get(column.name) is not None]
    for attribute, column in present[MAX_VALUES:]:
        rescued[attribute] = plain_cell(row.pop(column.name), column.type.kind)
    return row | {system.rescued: encode_json(rescued)}


def _as_text(values: pa.Array) -> pa.Array:
    if values.type not in (DIGEST_TYPE, pa.binary()):
        return values
    prefix = "" if values.type == DIGEST_TYPE else "\\x"
    return pa.array([None if value is None else prefix + value.hex() for value in values.to_pylist()], pa.string())
