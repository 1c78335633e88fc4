"""A destination made from a store that has no transactions: each write changes one table, at once and for good.

A crash can then fall between two writes of one commit, as between a history table and its current table. Merely
repeating the commit would not be enough: a scrub would hash a value twice, and a resync would record a change again
under another version. So a commit is first written down, in the same compare-and-swap that moves the state, and only
then carried out. Whoever comes next finishes it before anything else.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar, cast

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec import Struct, convert, msgpack
from msgspec.structs import replace

from tailrace.decode.rows import Stamp, members_of, stored_rows
from tailrace.destinations import writes
from tailrace.destinations.protocol import (
    Destination,
    Location,
    Metadata,
    Patience,
    Selection,
    StoredSpan,
    Target,
    Totals,
    Transaction,
)
from tailrace.errors import End, TailraceError, TransientError
from tailrace.model.checkpoint import Gap
from tailrace.model.layout import Table
from tailrace.model.state import KnownTables, MaskRecord, State
from tailrace.runtime import Runtime

T = TypeVar("T")

_FORMAT = 1


class TableStore(Destination):
    """A subclass has `capabilities`, these five methods, `purge` and `close`. Any may raise TransientError."""

    def __init__(self, target: Target, runtime: Runtime) -> None:
        super().__init__(target)
        self._runtime = runtime

    @abstractmethod
    def load(self) -> tuple[bytes | None, object]:
        """The schema's document, and a token that changes whenever it does."""

    @abstractmethod
    def swap(self, document: bytes, token: object) -> bool:
        """Replace the document, unless it has changed since the token."""

    @abstractmethod
    def describe(self) -> dict[str, dict[str, str]]:
        """For each table of the schema, the type of each column."""

    @abstractmethod
    def read(self, table: str, keys: Collection[bytes] | None = None) -> Iterator[pa.Table]:
        """At least one piece, with the values as they arrived, and `synced` as a timestamp."""

    @abstractmethod
    def write(self, write: writes.Write, synced: datetime, step: int) -> None:
        """All of it or none, and none if the table has had this step or a later one. That also stops a late writer."""

    def check(self, find_tables: Callable[[], Sequence[Table]]) -> None:
        find_tables()

    def inspect(self, work: Callable[[Transaction], T]) -> T:
        return self._runtime.persist(lambda: self._attempt(work, commits=False), end=End.DESTINATION)

    def transact(self, work: Callable[[Transaction], T], patience: Patience = Patience.UNBOUNDED) -> T:
        if patience is Patience.ONCE:
            return self._attempt(work, commits=True)
        return self._runtime.persist(lambda: self._attempt(work, commits=True), end=End.DESTINATION)

    def _attempt(self, work: Callable[[Transaction], T], commits: bool) -> T:
        document, token = self._settled()
        conflict = TransientError(f"Another process has written to schema {self.schema} meanwhile.")
        try:
            result = work(_JournalTransaction(self, document))
        except TailraceError:
            if self.load()[1] != token:  # it may have seen half of that
                raise conflict from None
            raise
        if commits and not self.swap(_encode(document), token):
            raise conflict
        if document.journal:
            self._settled()
        return result

    def _settled(self) -> tuple["_Document", object]:
        """The document, once the tables agree with it."""
        while True:
            encoded, token = self.load()
            if encoded and msgpack.decode(encoded, type=_Versioned).format > _FORMAT:
                raise TailraceError(f"Schema {self.schema} was written by a newer Tailrace. Upgrade Tailrace.")
            document = msgpack.decode(encoded, type=_Document) if encoded else _Document()
            if not document.journal:
                return document, token
            self._carry_out(document)
            self.swap(_encode(document), token)

    def _carry_out(self, document: "_Document") -> None:
        present, written = set(self.describe()), set()
        for synced, encoded in document.journal:
            write = _decode_write(encoded)
            document.steps += 1
            if isinstance(write, writes.Create):
                present.add(write.table.name)
            if write.table.name in present:  # or a user has dropped it since
                self.write(write, synced, document.steps)
                written.add(write.table.name)
        document.journal = []
        for name, state in document.states.items():  # the commit could not see which tables it would leave empty
            tables = [
                replace(table, has_rows=any(map(len, self.read(table.name)))) if table.name in written else table
                for table in state.catalog.tables
            ]
            document.states[name] = state.noting(tables=tuple(tables))


class _Versioned(Struct):
    format: int = _FORMAT


class _Document(_Versioned):
    states: dict[str, State] = {}
    derived_tables: dict[str, str] = {}
    gaps: dict[str, list[Gap]] = {}
    known_tables: dict[str, KnownTables] = {}
    mask_records: list[MaskRecord] = []
    hashed_tables: dict[str, str | None] = {}
    erased: list[tuple[str, str, bytes, float]] = []
    """The source, seal, digest and time of each."""
    steps: int = 0
    """How many writes have been carried out."""
    journal: list[tuple[datetime, bytes]] = []
    """Those that are still to be."""


class _JournalTransaction(Transaction):
    def __init__(self, store: TableStore, document: _Document) -> None:
        self.metadata = _DocumentMetadata(document)
        self.capabilities = store.capabilities
        self._store = store
        self._journal = document.journal
        self._columns = store.describe()
        self._stored = set(self._columns)

    def lock(self, table: str) -> None:
        """If another writer commits first, the swap fails and the work is run again."""

    def write(self, write: writes.Write) -> None:
        self._journal.append((self.synced, _encode(write)))
        type_name, layout = self.capabilities.type_name, write.table.layout
        columns = self._columns.setdefault(write.table.name, {})
        match write:  # the columns must look as they are going to be
            case writes.Create():
                columns |= dict.fromkeys(layout.head, "") | {
                    name: type_name(column_type) for name, column_type in layout.column_types.items()
                }
            case writes.AddColumn(column=column) | writes.Retype(new=column):
                columns[column.name] = type_name(column.type)
            case writes.DropColumn():
                del columns[write.name]
            case writes.RenameColumn():
                columns[write.new] = columns.pop(write.old)

    def columns(self, table: str) -> dict[str, str]:
        return dict(self._columns.get(table, {}))

    def tables_with(self, column: str) -> list[str]:
        return [table for table, columns in self._columns.items() if column in columns]

    def with_rows(self, tables: Collection[Table]) -> set[str]:
        return {table.name for table in tables if any(map(len, self._pieces(table)))}

    def locate(
        self, keys: pa.Array, tables: Iterable[Table], since: datetime | None = None
    ) -> tuple[list[Location], list[StoredSpan]]:
        locations, spans = [], []
        for table in tables:
            system = table.layout.system
            if not table.layout.history:
                rows = self._cells(table, keys.to_pylist(), system.key, system.version)
                locations += [Location(key, table.entity, version) for key, version in rows]
                continue
            names = (system.key, system.start, system.end, system.version, system.content)
            for key, start, end, version, content in self._cells(table, keys.to_pylist(), *names):
                start, end = map(datetime.fromisoformat, (start, end))
                if since is None or end >= since:
                    spans.append(StoredSpan(key, table.entity, start, end, version, content))
        return locations, spans

    def stamps(self, table: Table, keys: Collection[bytes]) -> dict[bytes, Stamp]:
        rows = (row for piece in self._pieces(table, keys) for row in stored_rows(piece, table))
        return {row.key: row.stamp for row in rows}

    def count_by_key(self, table: Table, keys: Collection[bytes], below: str | None = None) -> dict[bytes, int]:
        rows = self._cells(table, keys, table.layout.system.key, table.layout.system.version)
        return Counter(key for key, version in rows if below is None or version < below)

    def totals(self, table: Table, recent: str) -> Totals:
        system, totals = table.layout.system, [0, 0, 0]
        for deleted, version in self._cells(table, None, system.deleted, system.version):
            totals[deleted] += 1
            totals[2] += version >= recent
        return Totals(*totals)

    def rescued_counts(self, table: Table) -> dict[str, int]:
        rows = self._cells(table, None, table.layout.system.deleted, table.layout.system.rescued)
        return Counter(attribute for deleted, rescued in rows if not deleted for attribute in members_of(rescued))

    def copy_out(self, table: Table, selection: Selection, path: Path) -> None:
        system, pieces = table.layout.system, self._store.read(table.name, selection.keys)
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

    def _pieces(self, table: Table, keys: Collection[bytes] | None = None) -> Iterable[pa.Table]:
        return self._store.read(table.name, keys) if table.name in self._stored else ()

    def _cells(self, table: Table, keys: Collection[bytes] | None, *columns: str) -> Iterator[tuple[Any, ...]]:
        for piece in self._pieces(table, keys):
            yield from zip(*(piece[name].to_pylist() for name in columns), strict=True)


class _DocumentMetadata(Metadata):
    def __init__(self, document: _Document) -> None:
        self._document = document

    def load(self, table: str) -> State | None:
        return self._document.states.get(table)

    def save(self, table: str, state: State) -> None:
        self._document.states[table] = state

    def source_names(self) -> dict[str, str]:
        return {table: state.source_name for table, state in self._document.states.items()}

    def derived_tables(self) -> dict[str, str]:
        return dict(self._document.derived_tables)

    def add_derived_table(self, name: str, base: str) -> None:
        self._document.derived_tables[name] = base

    def gaps(self, table: str) -> list[Gap]:
        return sorted(self._document.gaps.get(table, []), key=lambda gap: gap.until)

    def add_gap(self, table: str, gap: Gap) -> None:
        self._document.gaps.setdefault(table, []).append(gap)

    def known_tables(self, connection: str) -> KnownTables | None:
        return self._document.known_tables.get(connection)

    def save_known_tables(self, connection: str, known: KnownTables) -> None:
        self._document.known_tables[connection] = known

    def mask_records(self, source: str, table: str) -> list[MaskRecord]:
        return [record for record in self._document.mask_records if record.source == source or record.table == table]

    def save_mask_record(self, record: MaskRecord) -> None:
        document = self._document
        by_names = {(each.table, each.source): each for each in (*document.mask_records, record)}
        document.mask_records = [by_names[names] for names in sorted(by_names)]
        if not record.is_purged:
            document.hashed_tables[record.table] = record.secret_check

    def hashed_tables(self) -> list[tuple[str, str]]:
        return [(check, table) for table, check in sorted(self._document.hashed_tables.items()) if check]

    def seals(self, sources: Sequence[str]) -> list[str]:
        return sorted({seal for seal, _, _ in self.erased(sources)})

    def erased(self, sources: Sequence[str]) -> list[tuple[str, bytes, float]]:
        return [(seal, digest, time) for source, seal, digest, time in self._document.erased if source in sources]

    def add_erased(self, source: str, seal: str, times: Sequence[tuple[bytes, float]]) -> None:
        self._document.erased += [(source, seal, digest, time) for digest, time in times]

    def replace_seal(self, old: str, new: str | None) -> None:
        self._document.erased = [
            (source, kept, digest, time)
            for source, seal, digest, time in self._document.erased
            if (kept := new if seal == old else seal)
        ]


def _to_plain(value: object) -> object:
    if not isinstance(value, pa.Table):  # the replacements of a rewrite
        return list(cast(Iterable[object], value))
    with pa.ipc.new_stream(buffer := pa.BufferOutputStream(), value.schema) as stream:
        stream.write_table(value)
    return buffer.getvalue().to_pybytes()


def _from_plain(kind: type, value: Any) -> object:
    if kind is pa.Table:
        return pa.ipc.open_stream(value).read_all()
    return convert(value, list[writes.Replacement], dec_hook=_from_plain)


_encode = msgpack.Encoder(enc_hook=_to_plain).encode
_decode_write: Callable[[bytes], writes.Write] = msgpack.Decoder(writes.Write, dec_hook=_from_plain).decode
