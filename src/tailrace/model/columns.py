"""What `values` does to one value, done to a whole column of tagged values. The results must be the same."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.model.numbers import CANONICAL, MAX_DIGITS, canonical
from tailrace.model.types import Kind
from tailrace.model.values import Value, encode_json, plain

_ESCAPED = bytes(range(32)) + b'"\\'
_SCALAR_TAGS = {"S", "N", "BOOL", "B", "NULL"}


def by_kind(values: pa.StructArray) -> dict[Kind, pa.Array]:
    """Each array is NULL where the value is of another kind. Raises ValidationError for what is not a value."""
    contents = _by_tag(values)
    kinds = {Kind.TEXT: contents.get("S"), Kind.NUMBER: contents.get("N"), Kind.BOOLEAN: contents.get("BOOL")}
    if "B" in contents:
        kinds[Kind.BINARY] = pa.array(msgspec.convert(contents["B"].to_pylist(), list[bytes | None]), pa.binary())
    if documents := [_json(tag, content) for tag, content in contents.items() if tag not in _SCALAR_TAGS]:
        kinds[Kind.JSON] = pc.coalesce(*documents)
    return {kind: array for kind, array in kinds.items() if array is not None}


def canonical_numbers(numbers: pa.Array) -> pa.Array:
    is_short = (pc.max(pc.binary_length(numbers)).as_py() or 0) <= MAX_DIGITS  # and so within DynamoDB's limits
    if is_short and pc.all(pc.match_substring_regex(numbers, CANONICAL)).as_py():
        return numbers
    return _one_by_one(numbers, canonical)


def _fields(structs: pa.StructArray) -> dict[str, pa.Array]:
    """Those that any row has."""
    fields = zip(structs.type.names, structs.flatten(), strict=True)
    return {name: array for name, array in fields if array.null_count < len(array)}


def _by_tag(values: pa.StructArray) -> dict[str, pa.Array]:
    contents = _fields(values)
    tag_count = sum(len(content) - content.null_count for content in contents.values())
    tagged_count = reduce(pc.or_, map(pc.is_valid, contents.values())).true_count if len(contents) > 1 else tag_count
    if not tag_count == tagged_count == len(values) - values.null_count:
        raise msgspec.ValidationError("a value needs exactly one type")
    if "NULL" in contents and contents["NULL"].false_count:
        raise msgspec.ValidationError("NULL can only be true")
    return contents


def _json_of(values: pa.StructArray) -> pa.Array:
    texts = [_json(tag, content) for tag, content in _by_tag(values).items()]
    return pc.coalesce(*texts) if texts else pa.nulls(len(values), pa.string())


def _json(tag: str, contents: pa.Array) -> pa.Array:
    match tag:
        case "S":
            return _one_by_one(contents, encode_json) if _needs_escapes(contents) else _joined('"', contents, '"')
        case "N":
            return canonical_numbers(contents)
        case "BOOL":
            return contents.cast(pa.string())
        case "NULL":
            return pc.if_else(contents, "null", None)
        case "M":
            return _objects(contents)
        case "L":
            return _arrays(contents)
    return _one_by_one(contents, lambda content: encode_json(plain(msgspec.convert({tag: content}, Value))))


def _objects(maps: pa.StructArray) -> pa.Array:
    members = [
        _joined(f",{encode_json(name).decode()}:", _json_of(values)) for name, values in sorted(_fields(maps).items())
    ]
    listed = pc.binary_join_element_wise(pa.repeat("", len(maps)), *members, "", null_handling="replace")
    return _joined(pc.if_else(maps.is_valid(), "{", None), pc.ascii_ltrim(listed, ","), "}")


def _arrays(lists: pa.ListArray) -> pa.Array:
    if lists.values.null_count:
        raise msgspec.ValidationError("an element is not a value")
    elements = pa.ListArray.from_arrays(lists.offsets, _json_of(lists.values), mask=lists.is_null())
    return _joined("[", pc.binary_join(elements, ","), "]")


def _joined(*parts: str | pa.Array) -> pa.Array:
    """NULL where any part is."""
    return pc.binary_join_element_wise(*parts, "")


def _needs_escapes(texts: pa.Array) -> bool:
    characters = bytes(texts.buffers()[-1] or b"")
    return len(characters.translate(None, _ESCAPED)) < len(characters)


def _one_by_one(contents: pa.Array, spell: Callable[[Any], str | bytes]) -> pa.Array:
    return pa.array([None if content is None else spell(content) for content in contents.to_pylist()], pa.string())
