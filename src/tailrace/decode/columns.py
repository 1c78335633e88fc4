"""Reading a page of items straight into Arrow, with no Python object for any value.

The result must be the same as item by item. Arrow's JSON reader gives each path in the items an array of its own.
Left to find the paths itself, it would take texts for times, and gigabytes for maps whose names are data. So it is
told them, as learned from the pages so far.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from msgspec import Raw

from tailrace.model.numbers import CANONICAL, MAX_DIGITS, canonical
from tailrace.model.types import Kind
from tailrace.model.values import Item, Value, encode_json, plain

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


_Path = tuple[str, ...]
"""To a value, by names and type tags, as in ("lines", "L", "M", "price", "N")."""

_LEAF_TYPES = {
    **dict.fromkeys(["S", "N", "B"], pa.string()),
    **dict.fromkeys(["BOOL", "NULL"], pa.bool_()),
    **dict.fromkeys(["SS", "NS", "BS"], pa.list_(pa.string())),
}

_MAX_WIDTH = 200  # which bounds the memory for cells that are empty
_LIST_WEIGHT = 4  # a path through a list has a cell for each element
# Measured against decoding item by item: an empty cell costs as much as so many bytes save, and an array so many cells.
_CELL_BYTES = 4
_ARRAY_CELLS = 800
_SAMPLE_STEP = 64
_MAX_LIST_CELLS = 5_000_000  # a page can hold 500,000 elements, and a cell takes about 12 bytes
_FEW_LIST_PATHS = 10  # which cannot exceed that

# After a quote that is not escaped, so that JSON inside a text does not count.
_NULL_MEMBER = r'[^\\](?:\\\\)*"\s*:\s*null'

_decode_item = msgspec.json.Decoder(Item).decode


class Transposer:
    """For the pages of one table. What it has learned decides how fast a page is read, never what comes of it."""

    def __init__(self) -> None:
        self._paths: frozenset[_Path] = frozenset()

    def transposed(self, items: Sequence[Raw]) -> pa.Table | None:
        """A column of tagged values for each attribute. None if the items are too few or too varied, or not valid."""
        affordable = min(_MAX_WIDTH, sum(map(len, items)) // (_CELL_BYTES * (len(items) + _ARRAY_CELLS)))
        for lesson in ((), items[::_SAMPLE_STEP], items):
            if _width(self._paths) >= affordable:
                break
            with suppress(pa.ArrowInvalid, msgspec.DecodeError):  # Arrow's, as for a path that it was not told
                self._paths = paths = _widened(self._paths, lesson)
                if 0 < _width(paths) < affordable:
                    return _read(b"\n".join([*items, b""]), paths)
        return None


def _read(lines: bytes, paths: frozenset[_Path]) -> pa.Table | None:
    if _has_null_member(lines) or _has_too_many_cells(lines, paths):
        return None
    table = pa.json.read_json(
        pa.BufferReader(lines),
        pa.json.ReadOptions(use_threads=False, block_size=len(lines) + 1),
        pa.json.ParseOptions(explicit_schema=pa.schema(_members(paths)), unexpected_field_behavior="error"),
    )
    table.validate(full=True)  # the reader lets broken UTF-8 through
    return table


def _has_null_member(lines: bytes) -> bool:
    """It is no value, but the reader would take it for an absent one."""
    text = pa.scalar(lines)
    # The plain word is found many times faster, and most pages lack it.
    return all(pc.match_substring_regex(text, pattern).as_py() for pattern in ("null", _NULL_MEMBER))


def _has_too_many_cells(lines: bytes, paths: Iterable[_Path]) -> bool:
    """As from long lists of small elements, where a few elements have many members."""
    list_paths = sum("L" in path for path in paths)
    return list_paths > _FEW_LIST_PATHS and list_paths * lines.count(b"{") > _MAX_LIST_CELLS


def _width(paths: Iterable[_Path]) -> int:
    return sum(_LIST_WEIGHT if "L" in path else 1 for path in paths)


def _widened(paths: frozenset[_Path], items: Iterable[Raw]) -> frozenset[_Path]:
    wider = set(paths)
    for item in items:
        for path in _paths_in(_decode_item(item), ()):
            wider.add(path)
            if len(wider) > _MAX_WIDTH:
                return frozenset(wider)
    return frozenset(wider)


def _paths_in(members: Item, above: _Path) -> Iterator[_Path]:
    for name, value in members.items():
        yield from _paths_of(value, (*above, name))


def _paths_of(value: Value, above: _Path) -> Iterator[_Path]:
    if value.M is not None:
        yield (*above, "M")
        yield from _paths_in(value.M, (*above, "M"))
    elif value.L is not None:
        yield (*above, "L")
        for element in value.L:
            yield from _paths_of(element, (*above, "L"))
    else:
        yield from ((*above, tag) for tag in msgspec.to_builtins(value))


def _members(paths: Iterable[_Path]) -> list[tuple[str, pa.DataType]]:
    return [(name, _value_type(below)) for name, below in _branches(paths)]


def _value_type(paths: Iterable[_Path]) -> pa.DataType:
    return pa.struct([(tag, _content_type(tag, below)) for tag, below in _branches(paths)])


def _content_type(tag: str, paths: Iterable[_Path]) -> pa.DataType:
    if tag == "M":
        return pa.struct(_members(paths))
    return pa.list_(_value_type(paths)) if tag == "L" else _LEAF_TYPES[tag]


def _branches(paths: Iterable[_Path]) -> list[tuple[str, list[_Path]]]:
    """Each first step, in order, with what follows it."""
    branches = defaultdict(list)
    for path in filter(None, paths):
        branches[path[0]].append(path[1:])
    return sorted(branches.items())
