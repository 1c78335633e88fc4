"""The tables in which a SQL destination keeps Tailrace's own state."""

from datetime import UTC, datetime
from itertools import zip_longest
from typing import Any, Protocol

import msgspec

from tailrace.destinations.protocol import Roster
from tailrace.errors import TailraceError
from tailrace.model.checkpoint import Checkpoint, Gap, timestamp
from tailrace.model.layout import Table

FORMAT = 2
"""Covers these tables, the JSON in them, and the system columns of a replicated table."""

CHECKPOINTS = "_tailrace_checkpoints"
GAPS = "_tailrace_gaps"
CONNECTIONS = "_tailrace_connections"
DERIVED_TABLES = "_tailrace_derived_tables"
ERASED = "_tailrace_erased"
UNKEYED_ERASURES = "_tailrace_erasures"  # of format 1
MASKS = "_tailrace_masks"
PULSES = "_tailrace_pulses"  # only in Redshift
STATE_TABLES = (CHECKPOINTS, GAPS, CONNECTIONS, DERIVED_TABLES, ERASED, UNKEYED_ERASURES, MASKS, PULSES)

_PARTS_PER_INSERT = 50


class Queries(Protocol):
    text_type: str
    text_length: int | None
    """The most characters that a value of that type is sure to hold."""

    def query(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        """Parameters are written $1, $2…."""

    def qualified(self, table: str) -> str: ...

    def columns(self, table: str) -> dict[str, str]:
        """The type of each column. Empty if there is no such table."""


class Catalog(msgspec.Struct, frozen=True):
    """What the destination knows by itself, and an owner's checkpoint cannot overwrite."""

    tables: tuple[Table, ...] = ()
    erasures: int = 0
    """Grows with each, which tells a running sync to read them again."""
    has_remnants: bool = False
    """Values have been cleared, but may still lie in the destination's files."""
    recorded_gap: Gap | None = None
    receipt: str = ""
    """For the parcels that were committed last, which may be gone by the time that their commit is repeated."""
    must_reopen: bool = False
    """Another table of the source has got a mask, which a sync that is running does not know of."""
    erased_rows: dict[int, int] = {}
    """By the latest generation, how many of its items have no row because they were erased."""

    def with_erased_rows(self, generation: int, more: int) -> "Catalog":
        return msgspec.structs.replace(self, erased_rows={generation: self.erased_rows.get(generation, 0) + more})


class State(msgspec.Struct, frozen=True):
    source_name: str
    owner: int = 0
    """Random, since a counter would repeat itself if the state were dropped under a running sync."""
    commits: int = 0
    """By this owner."""
    checkpoint: Checkpoint | None = None
    catalog: Catalog = Catalog()


class StateTables:
    def __init__(self, sql: Queries) -> None:
        self._sql = sql
        self._checkpoints = sql.qualified(CHECKPOINTS)
        self._gaps = sql.qualified(GAPS)

    def create(self) -> None:
        text = self._sql.text_type
        definitions = {
            CHECKPOINTS: f"table_name {text} NOT NULL, source_name {text} NOT NULL, format INTEGER NOT NULL, "
            f"owner BIGINT NOT NULL, commits BIGINT NOT NULL, part INTEGER NOT NULL, checkpoint {text}, layouts {text}",
            GAPS: f"table_name {text} NOT NULL, window_start TIMESTAMP NOT NULL, window_end TIMESTAMP NOT NULL, "
            f"cause {text} NOT NULL",
            CONNECTIONS: f"connection_name {text} NOT NULL, part INTEGER NOT NULL, roster {text} NOT NULL",
            DERIVED_TABLES: f"table_name {text} NOT NULL, belongs_to {text} NOT NULL",
            ERASED: f"source {text} NOT NULL, seal VARCHAR(128) NOT NULL, digest VARCHAR(32) NOT NULL, "
            "erased_at TIMESTAMP NOT NULL",
            MASKS: f"table_name {text} NOT NULL, source {text} NOT NULL, secret_check VARCHAR(16), "
            f"part INTEGER NOT NULL, record {text} NOT NULL",
        }
        for table, columns in definitions.items():
            self._sql.query(f"CREATE TABLE IF NOT EXISTS {self._sql.qualified(table)} ({columns})")

    def source_names(self) -> dict[str, str]:
        """The name that each table was first asked for under."""
        if not self._sql.columns(CHECKPOINTS):
            return {}
        return dict(self._sql.query(f"SELECT table_name, source_name FROM {self._checkpoints} WHERE part = 0"))

    def load(self, table: str) -> State | None:
        select = f"SELECT source_name, format, owner, commits, checkpoint, layouts FROM {self._checkpoints}"
        rows = self._sql.query(f"{select} WHERE table_name = $1 ORDER BY part", table)
        if not rows:
            return None
        source_name, stored_format, owner, commits, _, _ = rows[0]
        checkpoint, catalog = ("".join(row[column] or "" for row in rows) for column in (-2, -1))
        if stored_format > FORMAT:
            raise TailraceError(
                f"Table {table} was written by a newer Tailrace (format {stored_format}; this one reads {FORMAT}). "
                "Upgrade Tailrace."
            )
        try:
            decoded = msgspec.json.decode(checkpoint, type=Checkpoint) if checkpoint else None
            known = msgspec.json.decode(catalog, type=Catalog)
            if decoded and stored_format == 1:
                decoded = decoded.widened(table.entity for table in known.tables if table.entity)
            return State(source_name, owner, commits, decoded, known)
        except msgspec.DecodeError as error:
            raise TailraceError(
                f"The row of table {table} in {CHECKPOINTS} is damaged: {error}. "
                "Restore it, or delete it and drop the table to start afresh."
            ) from None

    def save(self, table: str, state: State) -> None:
        """Where text is limited, the JSON is spread over several rows."""
        checkpoint = msgspec.json.encode(state.checkpoint).decode() if state.checkpoint else ""
        catalog = msgspec.json.encode(state.catalog).decode()
        parts = list(enumerate(zip_longest(self.pieces(checkpoint), self.pieces(catalog))))
        self._sql.query(f"DELETE FROM {self._checkpoints} WHERE table_name = $1", table)
        for start in range(0, len(parts), _PARTS_PER_INSERT):
            rows = []
            values: list[str | None] = []
            for part, texts in parts[start : start + _PARTS_PER_INSERT]:
                rows.append(f"($1, $2, {FORMAT}, $3, $4, {part}, ${len(values) + 5}, ${len(values) + 6})")
                values += texts
            insert = f"INSERT INTO {self._checkpoints} VALUES {', '.join(rows)}"
            self._sql.query(insert, table, state.source_name, state.owner, state.commits, *values)

    def pieces(self, text: str) -> list[str]:
        length = self._sql.text_length or len(text) or 1
        return [text[start : start + length] for start in range(0, len(text), length)]

    def roster(self, connection: str) -> Roster | None:
        if not self._sql.columns(CONNECTIONS):
            return None
        select = f"SELECT roster FROM {self._sql.qualified(CONNECTIONS)} WHERE connection_name = $1 ORDER BY part"
        text = "".join(piece for (piece,) in self._sql.query(select, connection))
        return msgspec.json.decode(text, type=Roster) if text else None

    def save_roster(self, connection: str, roster: Roster) -> None:
        table = self._sql.qualified(CONNECTIONS)
        self._sql.query(f"DELETE FROM {table} WHERE connection_name = $1", connection)
        for part, piece in enumerate(self.pieces(msgspec.json.encode(roster, order="sorted").decode())):
            self._sql.query(f"INSERT INTO {table} VALUES ($1, {part}, $2)", connection, piece)

    def derived_tables(self) -> dict[str, str]:
        """Those of entities and of history, each with the table of its source."""
        if not self._sql.columns(DERIVED_TABLES):
            return {}
        return dict(self._sql.query(f"SELECT table_name, belongs_to FROM {self._sql.qualified(DERIVED_TABLES)}"))

    def add_derived_table(self, name: str, base: str) -> None:
        table = self._sql.qualified(DERIVED_TABLES)
        self._sql.query(f"DELETE FROM {table} WHERE table_name = $1", name)
        self._sql.query(f"INSERT INTO {table} VALUES ($1, $2)", name, base)

    def record(self, table: str, gap: Gap) -> None:
        window = map(timestamp, (gap.since, gap.until))
        self._sql.query(f"INSERT INTO {self._gaps} VALUES ($1, $2, $3, $4)", table, *window, gap.cause)

    def gaps(self, table: str) -> list[Gap]:
        select = f"SELECT cause, window_start, window_end FROM {self._gaps} WHERE table_name = $1 ORDER BY window_end"
        return [Gap(cause, seconds_of(start), seconds_of(end)) for cause, start, end in self._sql.query(select, table)]


def seconds_of(stored: datetime) -> float:
    return stored.replace(tzinfo=UTC).timestamp()
