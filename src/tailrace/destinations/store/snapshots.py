"""A transaction's reads, answered from snapshots of tables that can only be scanned."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tailrace.decode.rows import Stamp, key_array, members_of
from tailrace.destinations import writes
from tailrace.destinations.protocol import Capabilities, Location, Selection, StoredSpan, Totals, Transaction
from tailrace.model.layout import Layout, Table


class TableSnapshot(Protocol):
    """One table as it was at one moment."""

    mark: str
    """That of its last write."""
    columns: dict[str, str]
    """The type of each."""

    def has_rows(self) -> bool: ...

    def read(self, layout: Layout, columns: Sequence[str], keys: pa.Array | None = None) -> Iterator[pa.Table]:
        """At least one piece, with the values as they arrived, and `synced` as a timestamp."""


def is_empty(snapshot: TableSnapshot | None) -> bool:
    return not (snapshot and snapshot.has_rows())


class SnapshotTransaction(Transaction):
    def __init__(self, capabilities: Capabilities, take: Callable[[str], TableSnapshot | None]) -> None:
        self.capabilities = capabilities
        self._take = take
        self._snapshots: dict[str, TableSnapshot | None] = {}
        self._foreseen: dict[str, dict[str, str]] = {}

    def snapshot(self, table: str) -> TableSnapshot | None:
        if table not in self._snapshots:
            self.renew([table])
        return self._snapshots[table]

    def renew(self, tables: Iterable[str]) -> None:
        self._snapshots |= {table: self._take(table) for table in tables}

    def foresee(self, write: writes.Write) -> None:
        """The table's columns must look as they are going to be after this write."""
        type_name, layout = self.capabilities.type_name, write.table.layout
        self._foreseen[write.table.name] = columns = self.columns(write.table.name)
        match write:
            case writes.Create():
                columns |= dict.fromkeys(layout.head, "")
                columns |= {name: type_name(column_type) for name, column_type in layout.column_types.items()}
            case writes.AddColumn(column=column) | writes.Retype(new=column):
                columns[column.name] = type_name(column.type)
            case writes.DropColumn():
                del columns[write.name]
            case writes.RenameColumn():
                columns[write.new] = columns.pop(write.old)

    def columns(self, table: str) -> dict[str, str]:
        snapshot = self.snapshot(table)
        return dict(self._foreseen.get(table, snapshot.columns if snapshot else {}))

    def with_rows(self, tables: Collection[Table]) -> set[str]:
        return {table.name for table in tables if not is_empty(self.snapshot(table.name))}

    def locate(
        self, keys: pa.Array, tables: Iterable[Table], since: datetime | None = None
    ) -> tuple[list[Location], list[StoredSpan]]:
        locations, spans = [], []
        for table in tables:
            system = table.layout.system
            if not table.layout.history:
                rows = self._cells(table, keys, system.key, system.version)
                locations += [Location(key, table.entity, version) for key, version in rows]
                continue
            names = (system.key, system.start, system.end, system.version, system.content)
            for key, start, end, version, content in self._cells(table, keys, *names):
                start, end = map(datetime.fromisoformat, (start, end))
                if since is None or end >= since:
                    spans.append(StoredSpan(key, table.entity, start, end, version, content))
        return locations, spans

    def stamps(self, table: Table, keys: Collection[bytes]) -> dict[bytes, Stamp]:
        rows = self._cells(table, key_array(keys), *table.layout.head[:3])
        return {key: Stamp.of(version, synced) for key, version, synced in rows}

    def count_by_key(self, table: Table, keys: Collection[bytes], below: str | None = None) -> dict[bytes, int]:
        rows = self._cells(table, key_array(keys), table.layout.system.key, table.layout.system.version)
        return Counter(key for key, version in rows if below is None or version < below)

    def totals(self, table: Table, recent: str) -> Totals:
        system, rows, deleted, recent_rows = table.layout.system, 0, 0, 0
        for piece in self._pieces(table, None, system.deleted, system.version):
            rows += len(piece)
            deleted += pc.sum(piece[system.deleted]).as_py() or 0
            recent_rows += pc.sum(pc.greater_equal(piece[system.version], recent)).as_py() or 0
        return Totals(rows - deleted, deleted, recent_rows)

    def rescued_counts(self, table: Table) -> dict[str, int]:
        pieces = self._pieces(table, None, table.layout.system.deleted, table.layout.system.rescued)
        texts = (piece[1].filter(pc.invert(piece[0])).drop_null().to_pylist() for piece in pieces)
        return Counter(attribute for text in chain.from_iterable(texts) for attribute in members_of(text))

    def copy_out(self, table: Table, selection: Selection, path: Path) -> None:
        layout, keys = table.layout, None if selection.keys is None else key_array(selection.keys)
        system, pieces = layout.system, self._pieces(table, keys, *layout.head, *layout.column_types)
        left, first = selection.limit, next(pieces)
        with pq.ParquetWriter(path, first.schema) as writer:
            for piece in chain([first], pieces):
                if selection.below:
                    piece = piece.filter(pc.less(piece[system.version], selection.below))
                if selection.only_gone:
                    piece = piece.filter(pc.or_(piece[system.deleted], piece[system.expired]))
                if left is not None:
                    piece = piece.slice(0, left)
                    left -= len(piece)
                writer.write_table(piece)
                if left == 0:
                    break

    def _pieces(self, table: Table, keys: pa.Array | None, *columns: str) -> Iterator[pa.Table]:
        snapshot = self.snapshot(table.name)
        return snapshot.read(table.layout, columns, keys) if snapshot else iter(())

    def _cells(self, table: Table, keys: pa.Array, *columns: str) -> Iterator[tuple[Any, ...]]:
        for piece in self._pieces(table, keys, *columns):
            yield from zip(*(values.to_pylist() for values in piece.columns), strict=True)
