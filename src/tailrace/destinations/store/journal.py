"""A destination made from a store that has no transactions: each write changes one table, at once and for good.

A crash can then fall between two writes of one commit, as between a history table and its current table. Merely
repeating the commit would not be enough: a scrub would hash a value twice, and a resync would record a change again
under another version. So the writes are first made durable, then the state moves together with a journal that lists
them, and only then are they carried out. Whoever next looks at the table finishes them before anything else.
"""

import secrets
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa
from msgspec import msgpack
from msgspec.structs import replace

from tailrace.destinations import writes
from tailrace.destinations.protocol import Destination, Patience, Target, Transaction
from tailrace.destinations.store.documents import ConcurrentWriteError, Documents, DocumentStore, JournalEntry
from tailrace.destinations.store.snapshots import SnapshotTransaction, TableSnapshot, is_empty
from tailrace.errors import End, TailraceError
from tailrace.model.layout import Table
from tailrace.runtime import Runtime

T = TypeVar("T")

_ADDING_ROWS = writes.Upsert | writes.Tombstone | writes.Append | writes.LoadStaged | writes.Rewrite
_REMOVING_ROWS = writes.Delete | writes.Erase | writes.DeleteSpans | writes.Rewrite


class TableStore(Destination, DocumentStore):
    """A subclass has `capabilities`, `load` and `swap` for documents, and these five. Any may raise TransientError."""

    def __init__(self, target: Target, runtime: Runtime) -> None:
        super().__init__(target)
        self._runtime = runtime

    @abstractmethod
    def documents(self, prefix: str) -> list[str]: ...

    @abstractmethod
    def tables(self) -> list[str]: ...

    @abstractmethod
    def snapshot(self, table: str) -> TableSnapshot | None: ...

    @abstractmethod
    def write(self, write: writes.Write, synced: datetime, after: str | None, mark: str) -> None:
        """If the table's mark is still `after`, make the whole write and give it the new mark. Otherwise do nothing."""

    @abstractmethod
    def vacuum(self, tables: Sequence[Table]) -> None:
        """Remove the earlier versions of these tables, and of all documents."""

    def check(self, find_tables: Callable[[], Sequence[Table]]) -> None:
        find_tables()

    def inspect(self, work: Callable[[Transaction], T]) -> T:
        return self._runtime.persist(lambda: work(_JournalTransaction(self)), end=End.DESTINATION)

    def transact(self, work: Callable[[Transaction], T], patience: Patience = Patience.UNBOUNDED) -> T:
        attempt = partial(self._attempt, work)
        return attempt() if patience is Patience.ONCE else self._runtime.persist(attempt, end=End.DESTINATION)

    def purge(self, find_tables: Callable[[Transaction], Sequence[Table]]) -> None:
        # Writes that crashed before their commit. Any that still could commit lose to the transaction that follows.
        leftovers = self._runtime.persist(lambda: self.documents(f"{self.table}/"), end=End.DESTINATION)
        tables = self.transact(find_tables)
        self._runtime.persist(lambda: _remove(self, leftovers), end=End.DESTINATION)
        self._runtime.persist(lambda: self.vacuum(tables), end=End.DESTINATION)

    def close(self) -> None:
        pass

    def _attempt(self, work: Callable[[Transaction], T]) -> T:
        tx = _JournalTransaction(self)
        try:
            result = work(tx)
        except TailraceError:
            _remove(self, tx.written)
            if not tx.metadata.is_current():  # it may have seen half of another's commit
                raise ConcurrentWriteError from None
            raise
        try:
            tx.metadata.commit()
        except ConcurrentWriteError:
            _remove(self, tx.written)
            raise
        if tx.written:
            _finish(self, self.table)
        return result


class _JournalTransaction(SnapshotTransaction):
    metadata: Documents

    def __init__(self, store: TableStore) -> None:
        super().__init__(store.capabilities, store.snapshot)
        self.metadata = Documents(store, self._take_snapshots)
        self.written: list[str] = []
        """The documents that hold its writes."""
        self._store = store
        self._marks: dict[str, str] = {}
        self._may_be_empty: set[str] = set()

    def lock(self, table: str) -> None:
        self.metadata.touch(table)

    def tables_with(self, column: str) -> list[str]:
        return [table for table in self._store.tables() if column in self.columns(table)]

    def write(self, write: writes.Write) -> None:
        name, snapshot = write.table.name, self.snapshot(write.table.name)
        if isinstance(write, writes.Rewrite):  # piece by piece, since it may be of any size
            documents = [self._keep(replace(write, replacements=())), *map(self._keep, write.replacements)]
        else:
            documents = [self._keep(write)]
        after = self._marks.get(name, snapshot.mark if snapshot else None)
        self._marks[name] = mark = secrets.token_hex(8)
        expects_rows = write.table.has_rows and name not in self._may_be_empty
        entry = JournalEntry(name, after, mark, self.synced, documents, expects_rows)
        self.metadata.of(self._store.table).journal.append(entry)
        self.metadata.touch(self._store.table)
        if isinstance(write, _REMOVING_ROWS):
            self._may_be_empty.add(name)
        self.foresee(write)

    def _keep(self, content: object) -> str:
        self.written.append(name := f"{self._store.table}/{secrets.token_hex(16)}")
        self._store.swap(name, _encode(content), None)
        return name

    def _take_snapshots(self, table: str) -> None:
        """Of all its tables, as one commit has left them."""
        document = self.metadata.of(table)
        if document.journal:
            _finish(self._store, table)
            self.metadata.reload(table)
            return
        self.renew([table, *(each.name for each in (document.state.catalog.tables if document.state else ()))])
        if not self.metadata.is_current(table):
            raise ConcurrentWriteError


def _finish(store: TableStore, table: str) -> None:
    """Carry out a table's journal. Any number of processes may do so at once, and each write is made once."""
    while (document := (documents := Documents(store)).of(table)).journal:
        journal, emptied = document.journal, set()
        for index, entry in enumerate(journal):
            snapshot = store.snapshot(entry.table)
            mark = snapshot.mark if snapshot else None
            # Any other mark is of a later write, or of a table that a user has dropped or made since.
            if mark not in (earlier.after for earlier in journal[: index + 1] if earlier.table == entry.table):
                continue
            if not documents.is_current(table):
                break
            if snapshot and entry.expects_rows and is_empty(snapshot):
                emptied.add(entry.table)
            write = _loaded(store, entry, partial(documents.is_current, table))
            if _can_be_made(write, store, snapshot, entry.table in emptied):
                store.write(write, entry.synced, mark, entry.mark)
        if state := document.state:  # the commit could not see which tables it would leave empty
            written = {entry.table for entry in journal} - emptied
            tables = (
                replace(each, has_rows=not is_empty(store.snapshot(each.name))) if each.name in written else each
                for each in state.catalog.tables
            )
            documents.save(table, state.noting(tables=tuple(tables)))
        document.journal = []
        documents.touch(table)
        try:
            documents.commit()
        except ConcurrentWriteError:
            continue
        _remove(store, (name for entry in journal for name in entry.documents))


def _can_be_made(write: writes.Write, store: TableStore, snapshot: TableSnapshot | None, was_emptied: bool) -> bool:
    """After a crash, a user may have dropped or emptied a table. The replica must find it so, and fill it anew."""
    if isinstance(write, writes.CloseActive) and write.unless_live_in and not store.snapshot(write.unless_live_in.name):
        return False
    if snapshot is None:
        return isinstance(write, writes.Create)
    return not (was_emptied and isinstance(write, _ADDING_ROWS))


def _loaded(store: TableStore, entry: JournalEntry, is_current: Callable[[], bool]) -> writes.Write:
    def content(name: str) -> bytes:
        if found := store.load(name)[0]:
            return found
        if is_current():
            raise TailraceError(f"Someone has removed {name}, which a commit needs.", f"Drop table {entry.table}.")
        raise ConcurrentWriteError

    write = _decode_write(content(entry.documents[0]))
    pieces = (_decode_replacement(content(name)) for name in entry.documents[1:])
    return replace(write, replacements=pieces) if isinstance(write, writes.Rewrite) else write


def _remove(store: TableStore, documents: Iterable[str]) -> None:
    for name in documents:
        store.swap(name, None, store.load(name)[1])


def _to_plain(rows: pa.Table) -> bytes:
    with pa.ipc.new_stream(buffer := pa.BufferOutputStream(), rows.schema) as stream:
        stream.write_table(rows)
    return bytes(buffer.getvalue())


def _from_plain(kind: type, value: Any) -> object:
    return pa.ipc.open_stream(value).read_all() if kind is pa.Table else value


_encode = msgpack.Encoder(enc_hook=_to_plain).encode
_decode_write: Callable[[bytes], writes.Write] = msgpack.Decoder(writes.Write, dec_hook=_from_plain).decode
_decode_replacement = msgpack.Decoder(writes.Replacement, dec_hook=_from_plain).decode
