"""What many tables would each ask of a file again. Their own writes keep the answers up to date."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tailrace.destinations.protocol import ERASED
from tailrace.destinations.sql.facts import SchemaFacts
from tailrace.destinations.sql.metadata import StateTables
from tailrace.destinations.sql.transaction import SqlTransaction
from tailrace.model.state import MaskRecord, State


@dataclass
class SchemaMemory:
    """It is dropped when a transaction fails or someone else has written. None has not been asked yet."""

    facts: SchemaFacts = field(default_factory=lambda: SchemaFacts(is_shared=True))
    database: str | None = None
    is_table: dict[str, bool] | None = None
    """By the name of each table and view, in lower case."""
    states: dict[str, State | None] = field(default_factory=dict)
    source_names: dict[str, str] | None = None
    derived_tables: dict[str, str] | None = None
    mask_records: dict[tuple[str, str], list[MaskRecord]] = field(default_factory=dict)
    last_saved: dict[str, MaskRecord] = field(default_factory=dict)
    """By table."""
    hashed_tables: list[tuple[str, str]] | None = None
    has_erasures: bool | None = None


class RememberedStateTables(StateTables):
    def __init__(self, sql: SqlTransaction, memory: SchemaMemory) -> None:
        super().__init__(sql, memory.facts)
        self._memory = memory

    def load(self, table: str) -> State | None:
        if table not in self._memory.states:
            self._memory.states[table] = super().load(table) if table in self.source_names() else None
        return self._memory.states[table]

    def save(self, table: str, state: State) -> None:
        super().save(table, state)
        self._remember(table, state)

    def save_all(self, states: Mapping[str, State]) -> None:
        super().save_all(states)
        for table, state in states.items():
            self._remember(table, state)

    def source_names(self) -> dict[str, str]:
        if self._memory.source_names is None:
            self._memory.source_names = super().source_names()
        return self._memory.source_names

    def derived_tables(self) -> dict[str, str]:
        if self._memory.derived_tables is None:
            self._memory.derived_tables = super().derived_tables()
        return self._memory.derived_tables

    def add_derived_table(self, name: str, base: str) -> None:
        super().add_derived_table(name, base)
        self.derived_tables()[name] = base

    def mask_records(self, source: str, table: str) -> list[MaskRecord]:
        if (source, table) not in self._memory.mask_records:
            self._memory.mask_records[source, table] = super().mask_records(source, table)
        return list(self._memory.mask_records[source, table])

    def hashed_tables(self) -> list[tuple[str, str]]:
        if self._memory.hashed_tables is None:
            self._memory.hashed_tables = super().hashed_tables()
        return self._memory.hashed_tables

    def save_mask_record(self, record: MaskRecord) -> None:
        memory = self._memory
        if memory.last_saved.get(record.table) == record:
            return
        super().save_mask_record(record)
        memory.last_saved[record.table] = record
        memory.mask_records = {
            (source, table): records
            for (source, table), records in memory.mask_records.items()
            if source != record.source and table != record.table
        }
        if record.secret_check or memory.hashed_tables:
            memory.hashed_tables = None

    def seals(self, sources: Sequence[str]) -> list[str]:
        return super().seals(sources) if self._has_erasures() else []

    def add_erased(self, source: str, seal: str, times: Sequence[tuple[bytes, float]]) -> None:
        super().add_erased(source, seal, times)
        self._memory.has_erasures = True

    def _has_erasures(self) -> bool:
        if self._memory.has_erasures is None:
            self._memory.has_erasures = self._has(ERASED) and bool(self._sql.query(f"FROM {self._erased} LIMIT 1"))
        return self._memory.has_erasures

    def _remember(self, table: str, state: State) -> None:
        self._memory.states[table] = state
        self.source_names()[table] = state.source_name
