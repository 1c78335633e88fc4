"""Short digests by which items and rows are compared, after the mapping to columns."""

from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

from tailrace.model.checkpoint import Mode
from tailrace.model.keys import Key
from tailrace.model.rules import REST
from tailrace.model.types import TIME_KINDS, ColumnType, as_time
from tailrace.model.values import Item, encode_json, plain


def fingerprint(item: Item, key: Key, mode: Mode, pins: Mapping[str, ColumnType] = {}, entity: str = REST) -> bytes:
    whole = {name: plain(value) for name, value in item.items()}
    if mode is Mode.PACKED:
        return of_row(_in_columns({name: whole[name] for name in key}, pins), whole, entity)
    return of_row(_in_columns(whole, pins), {}, entity)


def content_of(item: Item, pins: Mapping[str, ColumnType]) -> str:
    """The same in both modes. History rows store it, so it can never change."""
    return fingerprint(item, (), Mode.UNPACKED, pins).hex()


def of_row(attributes: dict[str, Any], packed: dict[str, Any], entity: str) -> bytes:
    return blake2b(encode_json((attributes, packed, entity)), digest_size=16).digest()


def _in_columns(values: dict[str, Any], pins: Mapping[str, ColumnType]) -> dict[str, Any]:
    cells = {name: value for name, value in values.items() if value is not None}
    for name, column_type in pins.items():
        if column_type.kind in TIME_KINDS and (time := as_time(column_type, cells.get(name))):
            cells[name] = time
    return cells
