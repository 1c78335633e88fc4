"""Short digests by which items and rows are compared, after the mapping to columns."""

from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import Any

from msgspec import Raw, json

from tailrace.model.checkpoint import Mode
from tailrace.model.keys import Key
from tailrace.model.rules import REST
from tailrace.model.types import TIME_KINDS, ColumnType, as_time
from tailrace.model.values import Item, encode_json, parse_members, plain

_BYTES = 16


def fingerprint(item: Item, key: Key, mode: Mode, pins: Mapping[str, ColumnType] = {}, entity: str = REST) -> bytes:
    whole = {name: plain(value) for name, value in item.items()}
    if mode is Mode.PACKED:
        return of_row(_in_columns({name: whole[name] for name in key}, pins), whole, entity)
    return of_row(_in_columns(whole, pins), {}, entity)


def content_of(item: Item, pins: Mapping[str, ColumnType]) -> str:
    """The same in both modes. History rows store it, so it can never change."""
    return fingerprint(item, (), Mode.UNPACKED, pins).hex()


def of_row(attributes: dict[str, Any], packed: dict[str, Any], entity: str) -> bytes:
    return blake2b(encode_json((attributes, packed, entity)), digest_size=_BYTES).digest()


def of_documents(documents: Iterable[bytes], entity: str = REST, pins: Mapping[str, ColumnType] = {}) -> list[bytes]:
    """The fingerprints of unpacked rows, each given as a plain JSON object without its NULL attributes."""
    if any(column_type.kind in TIME_KINDS for column_type in pins.values()):
        return [of_row(_with_times(parse_members(document), pins), {}, entity) for document in documents]
    rest = b",{},%b]" % encode_json(entity)
    return [blake2b(b"[" + document + rest, digest_size=_BYTES).digest() for document in documents]


def of_packed(packed: Iterable[str], key: Key, entity: str, pins: Mapping[str, ColumnType]) -> list[bytes]:
    """The fingerprints of packed rows, from their packed column."""
    items = map(parse_members, packed)
    return [of_row(_with_times({name: item[name] for name in key}, pins), item, entity) for item in items]


def _with_times(members: dict[str, Raw], pins: Mapping[str, ColumnType]) -> dict[str, Any]:
    """Like `_in_columns`, for values that are JSON already."""
    texts = {name: bytes(members[name]) for name in pins if name in members}
    scalars = {name: json.decode(text) for name, text in texts.items() if text.startswith(b'"')}
    scalars |= {name: Raw(text) for name, text in texts.items() if text[-1:].isdigit()}
    return members | _in_columns(scalars, pins)


def _in_columns(values: dict[str, Any], pins: Mapping[str, ColumnType]) -> dict[str, Any]:
    cells = {name: value for name, value in values.items() if value is not None}
    for name, column_type in pins.items():
        if column_type.kind in TIME_KINDS and (time := as_time(column_type, cells.get(name))):
            cells[name] = time
    return cells
