"""Shaping: changes become Arrow columns under the source's own names. It needs nothing from the destination."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.model.changes import Change
from tailrace.model.checkpoint import Checkpoint, Mode
from tailrace.model.fingerprints import content_of
from tailrace.model.headers import Header, header_table
from tailrace.model.keys import Key, key_digest, key_of
from tailrace.model.numbers import SHORT_CANONICAL, canonical
from tailrace.model.rules import Rules
from tailrace.model.types import Kind, Shape
from tailrace.model.values import Item, encode_json, plain

_VALUE_KINDS = (Kind.TEXT, Kind.NUMBER, Kind.BOOLEAN, Kind.BINARY, Kind.JSON)
_ROW_OVERHEAD = 250  # bytes of key, version and flags
_ATTRIBUTE_OVERHEAD = 1000  # bytes of Python and Arrow objects around an attribute's values


def arrow_type(kind: Kind) -> pa.DataType:
    """Numbers, times and JSON travel as text."""
    return pa.binary() if kind is Kind.BINARY else pa.bool_() if kind is Kind.BOOLEAN else pa.string()


@dataclass(frozen=True)
class Cells:
    """The values of one attribute that are of one kind."""

    shape: Shape
    values: pa.Array
    rows: pa.Array | None
    """The row of each value, or None if every row has one."""


@dataclass(frozen=True)
class Group:
    """The changes of one entity."""

    headers: pa.Table
    """With the fields of `Header`."""
    attributes: dict[str, list[Cells]]
    """The most frequent kind first. An attribute that is only ever NULL has none."""
    packed: pa.Array | None

    def shapes(self) -> Iterator[tuple[str, Shape]]:
        for attribute, kinds in self.attributes.items():
            yield attribute, Shape()
            yield from ((attribute, cells.shape) for cells in kinds)

    @property
    def bytes(self) -> int:
        arrays = [cells.values for kinds in self.attributes.values() for cells in kinds]
        size = sum(array.nbytes + _ATTRIBUTE_OVERHEAD for array in arrays) + (self.packed.nbytes if self.packed else 0)
        return int(size + len(self.headers) * _ROW_OVERHEAD)


@dataclass(frozen=True)
class Batch:
    generation: int
    rules: Rules
    groups: dict[str, Group]
    """By entity."""
    timed_keys: dict[str, Item] = field(default_factory=dict)
    """By version, the plain keys of changes that may be tied. They are never stored."""

    def __len__(self) -> int:
        return sum(len(group.headers) for group in self.groups.values())

    @property
    def keys(self) -> list[bytes]:
        return [key for group in self.groups.values() for key in group.headers["key"].to_pylist()]

    @property
    def attributes(self) -> set[str]:
        return {attribute for group in self.groups.values() for attribute in group.attributes}

    @cached_property
    def bytes(self) -> int:
        """Roughly the memory that it holds."""
        return sum(group.bytes for group in self.groups.values())


def shape(changes: Iterable[Change], checkpoint: Checkpoint, digests: list[bytes] | None = None) -> Batch:
    """`digests` address stored rows directly, whose key columns may have been altered.

    Each item is used up before the next is asked for. So a page that is decoded lazily is never in memory as a whole,
    and its items are still in the processor's cache.
    """
    key, unpacked, packed = checkpoint.key, Mode.UNPACKED in checkpoint.modes, Mode.PACKED in checkpoint.modes
    rules = checkpoint.rules
    gathered: dict[str, tuple[list[Header], _Attributes, list[bytes | None]]] = defaultdict(
        lambda: ([], _Attributes(), [])
    )
    for place, change in enumerate(changes):
        item = change.item
        headers, attributes, wholes = gathered[change.entity]
        attributes.add(len(headers), item if unpacked else key_of(item, key))
        if packed:
            wholes.append(pack(item, key) if item else None)
        headers.append(
            Header(
                digests[place] if digests else key_digest(item, key),
                change.version,
                change.deleted,
                change.key_only,
                change.time,
                change.expired,
                change.plain_digest,
                content_of(item, rules.types) if rules.history else None,
            )
        )
    groups = {
        entity: Group(
            header_table(headers), attributes.cells(len(headers)), pa.array(wholes, pa.string()) if packed else None
        )
        for entity, (headers, attributes, wholes) in gathered.items()
    }
    return Batch(checkpoint.generation, rules, groups)


def pack(item: Item, key: Key) -> bytes:
    """The whole item as plain JSON: its key first, then the other attributes by name."""
    rest = {name: plain(value) for name, value in item.items()}
    head = {name: rest.pop(name) for name in key if name in rest}
    return encode_json(head)[:-1] + b"," + encode_json(rest)[1:] if head and rest else encode_json(head or rest)


class _Attributes:
    """Values gathered by kind, then by attribute, then by row."""

    def __init__(self) -> None:
        self._names: Item = {}  # in order of arrival; one that is only ever NULL still gets its column
        self._by_kind: dict[Kind, dict[str, dict[int, Any]]] = {kind: defaultdict(dict) for kind in _VALUE_KINDS}
        self._gatherers = tuple(self._by_kind.values())

    def add(self, row: int, item: Item) -> None:
        texts, numbers, booleans, binaries, documents = self._gatherers
        self._names.update(item)
        for name, value in item.items():
            if value.S is not None:
                texts[name][row] = value.S
            elif value.N is not None:
                numbers[name][row] = value.N
            elif value.BOOL is not None:
                booleans[name][row] = value.BOOL
            elif value.B is not None:
                binaries[name][row] = value.B
            elif value.NULL is None:
                documents[name][row] = encode_json(plain(value))

    def cells(self, row_count: int) -> dict[str, list[Cells]]:
        return {name: self._cells(name, row_count) for name in self._names}

    def _cells(self, name: str, row_count: int) -> list[Cells]:
        found = []
        for kind, gathered in self._by_kind.items():
            if values := gathered.get(name):
                rows = None if len(values) == row_count else pa.array(list(values), pa.int32())
                array = pa.array(list(values.values()), arrow_type(kind))
                found.append(Cells(*(_numbers(array) if kind is Kind.NUMBER else (Shape(kind), array)), rows))
        return sorted(found, key=lambda cells: -len(cells.values))


def _numbers(numbers: pa.Array) -> tuple[Shape, pa.Array]:
    if not pc.all(pc.match_substring_regex(numbers, f"^(?:{SHORT_CANONICAL})$")).as_py():
        numbers = pa.array(list(map(canonical, numbers.to_pylist())), pa.string())
    significant = pc.ascii_ltrim(numbers, "-0")
    length, point = pc.binary_length(significant), pc.find_substring(significant, ".")
    digits = pc.if_else(pc.less(point, 0), length, point)
    point_and_fraction = pc.max(pc.subtract(length, digits)).as_py()
    return Shape(Kind.NUMBER, pc.max(digits).as_py(), max(0, point_and_fraction - 1)), numbers
