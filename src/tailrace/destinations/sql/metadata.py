"""The tables in which a SQL destination keeps Tailrace's own state."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import zip_longest
from typing import Any

import msgspec

from tailrace.clients.sql import quoted
from tailrace.destinations.protocol import (
    CHECKPOINTS,
    CONNECTIONS,
    DERIVED_TABLES,
    ERASED,
    GAPS,
    MASKS,
    UNKEYED_ERASURES,
    Metadata,
)
from tailrace.destinations.sql.facts import SchemaFacts
from tailrace.destinations.sql.transaction import SqlTransaction, placeholders
from tailrace.errors import TailraceError
from tailrace.model.checkpoint import Checkpoint, Gap, timestamp
from tailrace.model.keys import in_chunks
from tailrace.model.layout import Table
from tailrace.model.state import Catalog, KnownTables, MaskRecord, State

FORMAT = 2
"""Covers these tables, the JSON in them, and the system columns of a replicated table."""

_PARTS_PER_INSERT = 50


_CHECK = '"secret_check":"'
_CHECK_AT = f"POSITION('{_CHECK}' IN checkpoint)"


class StateTables(Metadata):
    def __init__(self, sql: SqlTransaction, facts: SchemaFacts | None = None) -> None:
        self._sql = sql
        self._facts = facts or SchemaFacts()
        self._checkpoints = sql.qualified(CHECKPOINTS)
        self._gaps = sql.qualified(GAPS)
        self._masks = sql.qualified(MASKS)
        self._erased = sql.qualified(ERASED)

    def is_created(self) -> bool:
        return self._has(CHECKPOINTS)

    def create(self) -> None:
        if not self._facts.knows("created"):
            self._create()
            self._facts.note("created")

    def _create(self) -> None:
        self._sql.create_schema()
        self.create_tables()

    def create_tables(self) -> None:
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
        if not self.is_created():
            return {}
        return dict(self._sql.query(f"SELECT table_name, source_name FROM {self._checkpoints} WHERE part = 0"))

    def load(self, table: str) -> State | None:
        select = f"SELECT source_name, format, owner, commits, checkpoint, layouts FROM {self._checkpoints}"
        rows = self._sql.query(f"{select} WHERE table_name = $1 ORDER BY part", table)
        return self._decoded(table, rows) if rows else None

    def load_all(self, tables: Sequence[str]) -> dict[str, State]:
        parts = defaultdict(list)
        select = f"SELECT table_name, source_name, format, owner, commits, checkpoint, layouts FROM {self._checkpoints}"
        select += f" WHERE table_name IN ({placeholders(tables)}) ORDER BY part"
        for table, *row in self._sql.query(select, *tables) if tables else ():
            parts[table].append(row)
        return {table: self._decoded(table, rows) for table, rows in parts.items()}

    def _decoded(self, table: str, rows: Sequence[Sequence[Any]]) -> State:
        source_name, stored_format, owner, commits, _, _ = rows[0]
        checkpoint, catalog = ("".join(row[column] or "" for row in rows) for column in (-2, -1))
        if stored_format > FORMAT:
            raise TailraceError(
                f"Table {table} was written by a newer Tailrace (format {stored_format}; this one reads {FORMAT}).",
                "Upgrade Tailrace.",
            )
        try:
            decoded = msgspec.json.decode(checkpoint, type=Checkpoint) if checkpoint else None
            known = msgspec.json.decode(catalog, type=Catalog)
            if decoded and stored_format == 1:
                decoded = decoded.widened(table.entity for table in known.tables if table.entity)
            return State(source_name, owner, commits, decoded, known)
        except msgspec.DecodeError as error:
            raise TailraceError(
                f"The row of table {table} in {CHECKPOINTS} is damaged: {error}.",
                "Restore it, or delete it and drop the table to start afresh.",
            ) from None

    def save(self, table: str, state: State) -> None:
        """Where text is limited, the JSON is spread over several rows."""
        checkpoint = msgspec.json.encode(state.checkpoint).decode() if state.checkpoint else ""
        catalog = msgspec.json.encode(state.catalog).decode()
        parts = list(enumerate(zip_longest(self._pieces(checkpoint), self._pieces(catalog))))
        self._sql.query(f"DELETE FROM {self._checkpoints} WHERE table_name = $1", table)
        for start in range(0, len(parts), _PARTS_PER_INSERT):
            rows = []
            values: list[str | None] = []
            for part, texts in parts[start : start + _PARTS_PER_INSERT]:
                rows.append(f"($1, $2, {FORMAT}, $3, $4, {part}, ${len(values) + 5}, ${len(values) + 6})")
                values += texts
            insert = f"INSERT INTO {self._checkpoints} VALUES {', '.join(rows)}"
            self._sql.query(insert, table, state.source_name, state.owner, state.commits, *values)

    def save_all(self, states: Mapping[str, State]) -> None:
        if self._sql.text_length or not states:
            super().save_all(states)
            return
        names, rows = list(states), []
        values: list[object] = []
        for table, state in states.items():
            at = len(values)
            rows.append(
                f"(${at + 1}, ${at + 2}, {FORMAT}, {state.owner:d}, {state.commits:d}, 0, ${at + 3}, ${at + 4})"
            )
            checkpoint = msgspec.json.encode(state.checkpoint).decode() if state.checkpoint else None
            values += table, state.source_name, checkpoint, msgspec.json.encode(state.catalog).decode()
        self._sql.query(f"DELETE FROM {self._checkpoints} WHERE table_name IN ({placeholders(names)})", *names)
        self._sql.query(f"INSERT INTO {self._checkpoints} VALUES {', '.join(rows)}", *values)

    def known_tables(self, connection: str) -> KnownTables | None:
        if not self._has(CONNECTIONS):
            return None
        select = f"SELECT roster FROM {self._sql.qualified(CONNECTIONS)} WHERE connection_name = $1 ORDER BY part"
        text = "".join(piece for (piece,) in self._sql.query(select, connection))
        return msgspec.json.decode(text, type=KnownTables) if text else None

    def save_known_tables(self, connection: str, known: KnownTables) -> None:
        table = self._sql.qualified(CONNECTIONS)
        self._sql.query(f"DELETE FROM {table} WHERE connection_name = $1", connection)
        for part, piece in enumerate(self._pieces(msgspec.json.encode(known, order="sorted").decode())):
            self._sql.query(f"INSERT INTO {table} VALUES ($1, {part}, $2)", connection, piece)

    def derived_tables(self) -> dict[str, str]:
        if not self._has(DERIVED_TABLES):
            return {}
        return dict(self._sql.query(f"SELECT table_name, belongs_to FROM {self._sql.qualified(DERIVED_TABLES)}"))

    def add_derived_table(self, name: str, base: str) -> None:
        table = self._sql.qualified(DERIVED_TABLES)
        self._sql.query(f"DELETE FROM {table} WHERE table_name = $1", name)
        self._sql.query(f"INSERT INTO {table} VALUES ($1, $2)", name, base)

    def add_gap(self, table: str, gap: Gap) -> None:
        window = map(timestamp, (gap.since, gap.until))
        self._sql.query(f"INSERT INTO {self._gaps} VALUES ($1, $2, $3, $4)", table, *window, gap.cause)

    def gaps(self, table: str) -> list[Gap]:
        select = f"SELECT cause, window_start, window_end FROM {self._gaps} WHERE table_name = $1 ORDER BY window_end"
        return [Gap(cause, _seconds(start), _seconds(end)) for cause, start, end in self._sql.query(select, table)]

    def mask_records(self, source: str, table: str) -> list[MaskRecord]:
        texts: dict[tuple[str, str], str] = defaultdict(str)
        if self._has(MASKS):
            select = f"SELECT table_name, source, record FROM {self._masks} WHERE source = $1 OR table_name = $2"
            for *names, piece in self._sql.query(f"{select} ORDER BY table_name, source, part", source, table):
                texts[names[0], names[1]] += piece
        try:
            records = [msgspec.json.decode(text, type=MaskRecord) for text in texts.values()]
        except msgspec.DecodeError as error:
            raise TailraceError(f"The masks of {source} in {MASKS} are damaged: {error}.", "Restore them.") from None
        mention = msgspec.json.encode(source).decode()
        unrecorded = self._unrecorded("(table_name = $1 OR POSITION($2 IN checkpoint) > 0)", table, mention)
        return records + [each for each in unrecorded if each.source == source or each.table == table]

    def save_mask_record(self, record: MaskRecord) -> None:
        sql, names = self._sql, (record.table, record.source)
        sql.query(f"DELETE FROM {self._masks} WHERE table_name = $1 AND source = $2", *names)
        if not record.is_purged:
            sql.query(f"UPDATE {self._masks} SET secret_check = NULL WHERE table_name = $1", record.table)
        for part, piece in enumerate(self._pieces(msgspec.json.encode(record).decode())):
            sql.query(f"INSERT INTO {self._masks} VALUES ($1, $2, $3, {part}, $4)", *names, record.secret_check, piece)

    def hashed_tables(self) -> list[tuple[str, str]]:
        hashed = self._from_unrecorded(
            f"SUBSTRING(checkpoint, {_CHECK_AT} + {len(_CHECK)}, 16), table_name", f"{_CHECK_AT} > 0"
        )
        if self._has(MASKS):
            select = f"SELECT secret_check, table_name FROM {self._masks} WHERE secret_check IS NOT NULL AND part = 0"
            hashed += self._sql.query(f"{select} ORDER BY table_name")
        return [(check, table) for check, table in hashed if check]

    def seals(self, sources: Sequence[str]) -> list[str]:
        return sorted(seal for (seal,) in self._select(ERASED, "DISTINCT seal", "source", sources))

    def erased(self, sources: Sequence[str]) -> list[tuple[str, bytes, float]]:
        rows = self._select(ERASED, "seal, digest, erased_at", "source", sources)
        return [(seal, bytes.fromhex(digest), _seconds(time)) for seal, digest, time in rows]

    def add_erased(self, source: str, seal: str, times: Sequence[tuple[bytes, float]]) -> None:
        for some in in_chunks(times):
            rows = (f"($1, $2, '{digest.hex()}', CAST('{timestamp(time)}' AS TIMESTAMP))" for digest, time in some)
            self._sql.query(f"INSERT INTO {self._erased} VALUES {', '.join(rows)}", source, seal)

    def replace_seal(self, old: str, new: str | None) -> None:
        if new is None:
            self._sql.query(f"DELETE FROM {self._erased} WHERE seal = $1", old)
        else:
            self._sql.query(f"UPDATE {self._erased} SET seal = $1 WHERE seal = $2", new, old)

    def _has(self, table: str) -> bool:
        if table == UNKEYED_ERASURES:  # it can only go, and the others only come
            return not self._facts.holds(f"no {table}", lambda: not self._sql.columns(table))
        return self._facts.holds(table, lambda: self._sql.columns(table))

    def _pieces(self, text: str) -> list[str]:
        length = self._sql.text_length or len(text) or 1
        return [text[start : start + length] for start in range(0, len(text), length)]

    def _select(self, table: str, columns: str, by: str, values: Sequence[str]) -> list[tuple[Any, ...]]:
        if not self._has(table):
            return []
        select = f"SELECT {columns} FROM {self._sql.qualified(table)} WHERE {by} IN ({placeholders(values)})"
        return self._sql.query(select, *values)

    # What format 1 has left

    def complete_mask_records(self) -> None:
        if not self._facts.knows("recorded"):
            for record in self._unrecorded():
                self.save_mask_record(record)
            self._facts.note("recorded")

    def unkeyed_erasures(self, tables: Sequence[str]) -> list[tuple[bytes, float]]:
        rows = self._select(UNKEYED_ERASURES, "digest, erased_at", "table_name", tables)
        return [(bytes.fromhex(digest), _seconds(time)) for digest, time in rows]

    def take_unkeyed_erasures(
        self, table: str, checkpoint: Checkpoint, current: Iterable[Table]
    ) -> list[tuple[bytes, float]]:
        sql = self._sql
        if not self._has(UNKEYED_ERASURES):
            return []
        times, unkeyed = self.unkeyed_erasures([table]), sql.qualified(UNKEYED_ERASURES)
        if times:
            sql.query(f"DELETE FROM {unkeyed} WHERE table_name = $1", table)
        # Only the last table drops it: SQL that still consults it must fail, and not find it empty.
        if not sql.query(
            f"SELECT 1 FROM {self._checkpoints} WHERE format = 1 UNION ALL SELECT 1 FROM {unkeyed} LIMIT 1"
        ):
            sql.query(f"DROP TABLE {unkeyed}")
        for each in current:
            layout = each.layout
            is_bare = " AND ".join(f"{quoted(layout.columns[name].name)} IS NULL" for name in checkpoint.key)
            delete = f"DELETE FROM {sql.qualified(each.name)} WHERE {layout.system.deleted} AND {is_bare}"
            for some in in_chunks([digest for digest, _ in times]):
                sql.query(f"{delete} AND {layout.system.rescued} IS NULL AND {sql.among(each, some)}")
        return times

    def _unrecorded(self, condition: str = "TRUE", *parameters: str) -> list[MaskRecord]:
        states = {name: self.load(name) for (name,) in self._from_unrecorded("table_name", condition, *parameters)}
        return [MaskRecord.of(name, state.checkpoint) for name, state in states.items() if state and state.checkpoint]

    def _from_unrecorded(self, columns: str, condition: str, *parameters: str) -> list[tuple[Any, ...]]:
        """The database sifts them, since each of a thousand tables would otherwise load every other."""
        if self._facts.knows("recorded") or not self.is_created():
            return []
        if self._has(MASKS):
            condition += f" AND table_name NOT IN (SELECT table_name FROM {self._masks})"
        select = f"SELECT {columns} FROM {self._checkpoints} WHERE part = 0 AND checkpoint IS NOT NULL"
        return self._sql.query(f"{select} AND {condition}", *parameters)


def _seconds(stored: datetime) -> float:
    return stored.replace(tzinfo=UTC).timestamp()
