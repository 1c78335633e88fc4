"""Staged rows as COPY takes them from Parquet."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.decode.batch import DIGEST_TYPE
from tailrace.decode.rows import with_columns
from tailrace.destinations.redshift import oversize
from tailrace.destinations.server import nul
from tailrace.model.layout import Layout
from tailrace.model.types import Kind

Columns = dict[str, tuple[str, int]]
"""The type and width of each column of a file. Parquet columns map by position, so a table is made to match."""


def loadable(rows: pa.Table, layout: Layout, keep: Callable[[bytes, bytes], str]) -> pa.Table:
    rows = nul.escape(oversize.set_aside(rows, layout, keep), layout)
    # JSON goes as bytes, since JSON_PARSE takes only 65,535 bytes of text.
    documents = [name for name in rows.column_names if layout.kinds.get(name) is Kind.JSON]
    return with_columns(rows, {name: rows[name].cast(pa.binary()) for name in documents})


def spelled_out(rows: pa.Table) -> tuple[pa.Table, str]:
    """With the digests in hex digits, and the name of their column."""
    key = next(field.name for field in rows.schema if field.type == DIGEST_TYPE)
    return with_columns(rows, {key: [digest.hex() for digest in rows[key].to_pylist()]}), key


def columns_of(rows: pa.Table) -> Columns:
    """No wider than needed, since Redshift sets memory aside by the declared width."""
    columns = {}
    for name, values in zip(rows.column_names, rows.columns, strict=True):
        if values.type == pa.bool_():
            columns[name] = "BOOLEAN", 0
        else:
            kind = "VARBYTE" if values.type == pa.binary() else "VARCHAR"
            columns[name] = kind, pc.max(pc.binary_length(values)).as_py() or 1
    return columns
