"""Values that Redshift would refuse or round. They go to S3 whole, and their row points there."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.decode.rows import members_of, plain_cell
from tailrace.destinations.sql.escapes import escaped_bytes
from tailrace.destinations.sql.server import Row, rewrite
from tailrace.model.layout import Layout
from tailrace.model.types import Kind
from tailrace.model.values import encode_json

TEXT_BYTES = 65_535
"""Of a VARCHAR, and of a string inside SUPER."""
BINARY_BYTES = TEXT_BYTES // 4 * 3
"""So that the column can always widen to SUPER, which holds binary as a string of base64."""
JSON_BYTES = 1_024_000
"""JSON travels as VARBYTE, which older warehouses limit to this."""
DECIMAL_DIGITS = 38
DECIMAL_SCALE = 37

_ROW_BYTES = 3_900_000  # COPY takes rows of up to 4 MB
_GROWTH = 4  # escaping makes four bytes of a NUL
_LONG_NUMBER = f"[0-9.]{{{DECIMAL_DIGITS + 1}}}"


class _Number(str):
    """A number's literal, told apart from a string."""


_decode = msgspec.json.Decoder(float_hook=_Number).decode


def set_aside(rows: pa.Table, layout: Layout, keep: Callable[[bytes, bytes], str]) -> pa.Table:
    """`keep(digest, json)` returns the URL of a row's values. Only rows that may be too large are looked into."""
    present = set(rows.column_names)
    kinds = {name: kind for name, kind in layout.kinds.items() if name in present and kind is not Kind.BOOLEAN}
    sizes = [pc.binary_length(rows[name]).fill_null(0) for name in kinds]
    signs = [pc.greater(size, TEXT_BYTES // _GROWTH) for size in sizes]
    signs += [
        pc.match_substring_regex(rows[name], _LONG_NUMBER).fill_null(False)
        for name, kind in kinds.items()
        if kind is Kind.JSON
    ]
    if not signs:
        return rows
    signs.append(pc.greater(reduce(pc.add, sizes), _ROW_BYTES // _GROWTH))
    return rewrite(rows, layout, reduce(pc.or_, signs), partial(_fitted, layout, keep))


def restore(row: Row, layout: Layout, read: Callable[[str], bytes | None]) -> Row:
    """A stored row with the values that it points to. If they are lost, `verify` finds them missing and can repair."""
    rescued = layout.system.rescued
    if not row.get(rescued, "").startswith('"s3://'):
        return row
    try:
        kept = members_of(read(msgspec.json.decode(row[rescued])))
    except (msgspec.DecodeError, UnicodeDecodeError):
        kept = {}
    if layout.packed and layout.packed in row:
        row[layout.packed] = encode_json(members_of(row[layout.packed]) | kept)
    # Only a packed item holds its NULLs.
    values = {name: value for name, value in kept.items() if bytes(value) != b"null"}
    attributes = {name: value for name, value in values.items() if layout.unpacked or name in layout.columns}
    return row | {rescued: encode_json(attributes)}


def _fitted(layout: Layout, keep: Callable[[bytes, bytes], str], row: Row) -> Row:
    aside: dict[str, Any] = {}
    room = _ROW_BYTES - 2 * JSON_BYTES  # what the packed and rescued columns cannot take
    for attribute, column in layout.columns.items():
        if (cell := row.get(column.name)) is not None:
            size = _size_if_it_fits(cell, column.type.kind)
            if size is None or size > room:
                aside[attribute] = plain_cell(row.pop(column.name), column.type.kind)
            else:
                room -= size
    if layout.packed and row[layout.packed] and _size_if_it_fits(row[layout.packed], Kind.JSON) is None:
        fitting, unfit = _split(members_of(row[layout.packed]))
        row[layout.packed] = encode_json(fitting)
        aside |= unfit
    key, rescued = layout.system.key, layout.system.rescued
    if aside or (row[rescued] and _size_if_it_fits(row[rescued], Kind.JSON) is None):
        row[rescued] = encode_json(keep(row[key], encode_json(members_of(row[rescued]) | aside)))
    return row


def _split(members: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    fitting, unfit, room = {}, {}, JSON_BYTES
    for name, value in members.items():
        size = _size_if_it_fits(encode_json({name: value}).decode(), Kind.JSON)
        if size is None or size > room:
            unfit[name] = value
        else:
            fitting[name] = value
            room -= size
    return fitting, unfit


def _size_if_it_fits(cell: Any, kind: Kind) -> int | None:
    match kind:
        case Kind.BINARY:
            size, limit = len(cell), BINARY_BYTES
        case Kind.JSON:
            size, limit = escaped_bytes(cell), JSON_BYTES if _super_holds(_decode(cell)) else -1
        case _:
            size, limit = escaped_bytes(str(cell)), TEXT_BYTES
    return size if size <= limit else None


def _super_holds(value: Any) -> bool:
    """SUPER turns a number that no DECIMAL holds into a float."""
    match value:
        case dict():
            return all(map(_super_holds, value)) and all(map(_super_holds, value.values()))
        case list():
            return all(map(_super_holds, value))
        case _Number() | int():
            # The zero before a point counts, since the scale is at most one less than the precision.
            return sum(map(str.isdigit, str(value))) <= DECIMAL_DIGITS
        case str():
            return escaped_bytes(value) <= TEXT_BYTES
    return True
