"""Metadata in documents that a store swaps one at a time: one for the schema, and one for each source table.

Most transactions change only one table's document, so tables do not hold each other up. One that changes several first
adds a proposal to each table's document. It then swaps the schema's, which names the proposals that count.
"""

import secrets
from collections.abc import Callable, Sequence
from copy import deepcopy
from datetime import datetime
from typing import NamedTuple, Protocol, TypeVar

from msgspec import Struct, msgpack

from tailrace.destinations.protocol import CHECKPOINTS, Metadata
from tailrace.errors import TailraceError, TransientError
from tailrace.model.checkpoint import Gap
from tailrace.model.state import KnownTables, MaskRecord, State

T = TypeVar("T")

_FORMAT = 1


class DocumentStore(Protocol):
    def load(self, name: str) -> tuple[bytes | None, object]:
        """A document, and a token that changes whenever it does."""

    def swap(self, name: str, content: bytes, token: object) -> bool:
        """Replace a document, unless it has changed since the token. That of a missing one is None."""

    def remove(self, names: Sequence[str]) -> None:
        """Only those with a slash in their name are removed, and they are never replaced."""

    def names(self, prefix: str) -> list[str]:
        """The prefix ends in a slash."""


class ConcurrentWriteError(TransientError):
    def __init__(self) -> None:
        super().__init__("Another process has written to the destination meanwhile.")


class JournalEntry(Struct, frozen=True):
    """A write that has been committed, and may not have been carried out yet."""

    table: str
    after: str | None
    """The table's mark before it. None if it creates the table."""
    mark: str
    synced: datetime
    replacements: list[str]
    """The documents that hold those of a rewrite."""
    expects_rows: bool


class TableDocument(Struct):
    state: State | None = None
    gaps: list[Gap] = []
    journal: list[JournalEntry] = []
    writes: str = ""
    """The document that holds the write of each entry."""
    marks: dict[str, str] = {}
    """By table, that of its last write that was committed."""


class _Versioned(Struct):
    format: int = _FORMAT


class _Proposal(Struct):
    number: int
    """That of the schema's document, should it accept this."""
    name: str
    document: TableDocument


class _Proposals(_Versioned):
    proposals: list[_Proposal] = []


class _SchemaDocument(_Versioned):
    number: int = 0
    accepted: dict[str, str] = {}
    """By table, the name of the proposal that counts."""
    source_names: dict[str, str] = {}
    derived_tables: dict[str, str] = {}
    known_tables: dict[str, KnownTables] = {}
    mask_records: list[MaskRecord] = []
    hashed_tables: dict[str, str | None] = {}
    erased: list[tuple[str, str, bytes, float]] = []
    """The source, seal, digest and time of each."""


class _Loaded(NamedTuple):
    token: object
    accepted: _Proposal
    """A copy, which the transaction changes."""
    live: list[_Proposal]
    """As they are stored: the accepted one, and those that may yet be."""

    @property
    def is_undisputed(self) -> bool:
        return [each.name for each in self.live] == [self.accepted.name]


class Documents(Metadata):
    """Those that one transaction has loaded, with its changes."""

    def __init__(self, store: DocumentStore, on_load: Callable[[str], None] = lambda _: None) -> None:
        self._store = store
        self._on_load = on_load
        self._schema, self._token = self._decoded(CHECKPOINTS, _SchemaDocument)
        self._unchanged_schema = msgpack.encode(self._schema)
        self._tables: dict[str, _Loaded] = {}
        self._changed: set[str] = set()

    def of(self, table: str) -> TableDocument:
        if table not in self._tables:
            stored, token = self._decoded(table, _Proposals)
            name = self._schema.accepted.get(table)
            accepted = next((each for each in stored.proposals if each.name == name), None)
            if name and not accepted and self._store.load(CHECKPOINTS)[1] != self._token:
                raise ConcurrentWriteError
            live = [each for each in stored.proposals if each is accepted or each.number > self._schema.number]
            self._tables[table] = _Loaded(token, deepcopy(accepted) or _Proposal(0, "", TableDocument()), live)
            self._on_load(table)
        return self._tables[table].accepted.document

    def has_loaded(self, table: str) -> bool:
        return table in self._tables

    def reload(self, table: str) -> None:
        del self._tables[table]
        self.of(table)

    def touch(self, table: str) -> None:
        """The commit is to swap this document, and so fails if anyone else has."""
        self._changed.add(table)

    def is_current(self, table: str | None = None) -> bool:
        """Whether nobody has changed this table's document since it was loaded, or else any that was."""
        tokens = {name: each.token for name, each in self._tables.items()} | {CHECKPOINTS: self._token}
        return all(self._store.load(name)[1] == token for name, token in tokens.items() if table in (None, name))

    def commit(self) -> None:
        schema, tables = self._schema, sorted(self._changed - {CHECKPOINTS})
        documents = {table: self.of(table) for table in tables}
        changes_schema = CHECKPOINTS in self._changed or msgpack.encode(schema) != self._unchanged_schema
        is_undisputed = all(self._tables[table].is_undisputed for table in tables)
        if not changes_schema and len(tables) < 2 and is_undisputed:
            for table in tables:
                self._swap(table, _Proposals(proposals=[self._tables[table].accepted]), self._tables[table].token)
            return
        schema.number += 1
        for table, document in documents.items():
            loaded, own = self._tables[table], _Proposal(schema.number, secrets.token_hex(8), document)
            self._swap(table, _Proposals(proposals=[*loaded.live, own]), loaded.token)
            schema.accepted[table] = own.name
        self._swap(CHECKPOINTS, schema, self._token)

    def _decoded(self, name: str, kind: type[T]) -> tuple[T, object]:
        content, token = self._store.load(name)
        if content and msgpack.decode(content, type=_Versioned).format > _FORMAT:
            raise TailraceError(f"The state in {name} was written by a newer Tailrace.", "Upgrade Tailrace.")
        return msgpack.decode(content, type=kind) if content else kind(), token

    def _swap(self, name: str, document: Struct, token: object) -> None:
        if not self._store.swap(name, msgpack.encode(document), token):
            raise ConcurrentWriteError

    def load(self, table: str) -> State | None:
        return self.of(table).state

    def save(self, table: str, state: State) -> None:
        self.of(table).state = state
        self._schema.source_names[table] = state.source_name
        self.touch(table)

    def source_names(self) -> dict[str, str]:
        return dict(self._schema.source_names)

    def derived_tables(self) -> dict[str, str]:
        return dict(self._schema.derived_tables)

    def add_derived_table(self, name: str, base: str) -> None:
        self._schema.derived_tables[name] = base

    def gaps(self, table: str) -> list[Gap]:
        return sorted(self.of(table).gaps, key=lambda gap: gap.until)

    def add_gap(self, table: str, gap: Gap) -> None:
        self.of(table).gaps.append(gap)
        self.touch(table)

    def known_tables(self, connection: str) -> KnownTables | None:
        return self._schema.known_tables.get(connection)

    def save_known_tables(self, connection: str, known: KnownTables) -> None:
        self._schema.known_tables[connection] = known

    def mask_records(self, source: str, table: str) -> list[MaskRecord]:
        return [record for record in self._schema.mask_records if record.source == source or record.table == table]

    def save_mask_record(self, record: MaskRecord) -> None:
        by_names = {(each.table, each.source): each for each in (*self._schema.mask_records, record)}
        self._schema.mask_records = [by_names[names] for names in sorted(by_names)]
        if not record.is_purged:
            self._schema.hashed_tables[record.table] = record.secret_check

    def hashed_tables(self) -> list[tuple[str, str]]:
        return [(check, table) for table, check in sorted(self._schema.hashed_tables.items()) if check]

    def seals(self, sources: Sequence[str]) -> list[str]:
        return sorted({seal for seal, _, _ in self.erased(sources)})

    def erased(self, sources: Sequence[str]) -> list[tuple[str, bytes, float]]:
        return [(seal, digest, time) for source, seal, digest, time in self._schema.erased if source in sources]

    def add_erased(self, source: str, seal: str, times: Sequence[tuple[bytes, float]]) -> None:
        self._schema.erased += [(source, seal, digest, time) for digest, time in times]

    def replace_seal(self, old: str, new: str | None) -> None:
        self._schema.erased = [
            (source, kept, digest, time)
            for source, seal, digest, time in self._schema.erased
            if (kept := new if seal == old else seal)
        ]
