"""Reading a page of items straight into Arrow, with no Python object for any value.

Arrow's JSON reader gives each path in the items an array of its own. Left to find the paths itself, it would take
texts for times, and gigabytes for maps whose names are data. So it is told them, as learned from the pages so far.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from msgspec import Raw

from tailrace.model.values import Item, Value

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
