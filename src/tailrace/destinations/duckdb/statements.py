"""DuckDB's SQL."""

from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection as Connection

from tailrace.clients.sql import quoted
from tailrace.decode.rows import key_array
from tailrace.destinations import writes
from tailrace.destinations.duckdb.compression import methods_for
from tailrace.destinations.duckdb.key_index import KeyIndexes
from tailrace.destinations.duckdb.memory import RememberedStateTables, SchemaMemory
from tailrace.destinations.duckdb.row_groups import RowGroups
from tailrace.destinations.protocol import STATE_TABLES, Capabilities
from tailrace.destinations.sql.metadata import StateTables
from tailrace.destinations.sql.transaction import CELL_ROWS, SqlTransaction, digest_from, keeping_user_values
from tailrace.model.layout import Column, Limits, Table
from tailrace.model.types import ColumnType, Kind
from tailrace.model.values import encode_json

DECIMAL_DIGITS = 38

_TYPES = {
    Kind.NULL: "VARCHAR",
    Kind.TEXT: "VARCHAR",
    Kind.BINARY: "BLOB",
    Kind.BOOLEAN: "BOOLEAN",
    Kind.JSON: "JSON",
    Kind.DATE: "DATE",
    Kind.TIMESTAMP: "TIMESTAMP",
}
_CELL_FORMS = {
    Kind.BINARY: "base64({})",
    Kind.NUMBER: "{}::VARCHAR",
    Kind.JSON: "{}::VARCHAR",
    # Python has no later time, and no infinity.
    Kind.TIMESTAMP: "CASE WHEN {0}::TIMESTAMP >= '10000-01-01' THEN '9999-12-31 23:59:59' ELSE {0}::TIMESTAMP END",
}
_IS_TABLE = "database_name = ? AND lower(schema_name) = lower(?) AND lower(table_name) = ?"
_LISTED, _MOVED = "_tailrace__listed", "_tailrace__moved"


def _type_name(column_type: ColumnType) -> str:
    return column_type.number_type(DECIMAL_DIGITS) if column_type.kind is Kind.NUMBER else _TYPES[column_type.kind]


class DuckDBTransaction(SqlTransaction):
    """No table has a primary key: its index would have to fit in memory, and would halve the speed of a load."""

    # DuckDB sets no limit on names. This one is DynamoDB's, for tables and key attributes.
    capabilities = Capabilities(
        Limits(name_bytes=255, decimal_digits=DECIMAL_DIGITS, decimal_scale=DECIMAL_DIGITS),
        _type_name,
        default_schema="main",
        remaining_copies="Backups and copies of the DuckDB file, and disk blocks that its earlier version took up.",
    )

    def __init__(
        self,
        connection: Connection,
        schema: str,
        row_groups: RowGroups,
        key_indexes: KeyIndexes,
        memory: SchemaMemory | None = None,
    ) -> None:
        self._connection = connection
        self._row_groups = row_groups
        self._key_indexes = key_indexes
        self._identity = object()  # the connection may serve further transactions
        self._user_columns: dict[str, list[str]] = {}
        self._looked_up: dict[str, tuple[pa.Array, str]] = {}
        """By table, the last keys and their `near`, until a row is added."""
        self._schema = schema
        # Spelled out, since a file and a schema of the same name would otherwise be ambiguous.
        self._database = (memory and memory.database) or self.query("SELECT current_database()")[0][0]
        self._memory = memory
        if memory:
            memory.database = self._database
        self.metadata = RememberedStateTables(self, memory) if memory else StateTables(self)

    def query(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        return self._connection.execute(sql, parameters).fetchall()

    def qualified(self, table: str) -> str:
        return ".".join(map(quoted, (self._database, self._schema, table)))

    def columns(self, table: str) -> dict[str, str]:
        if self._memory and table not in STATE_TABLES:  # DuckDB's list of columns goes through every table
            if (is_table := self._relations(self._memory).get(table)) is None:
                return {}
            if is_table:
                return self._described(table)
        rows = self.query(
            f"SELECT column_name, data_type FROM duckdb_columns() WHERE {_IS_TABLE}",
            self._database,
            self._schema,
            table,
        )
        return dict(rows)

    def tables_with(self, column: str) -> list[str]:
        rows = self.query(
            "SELECT lower(table_name) FROM duckdb_columns() SEMI JOIN duckdb_tables() USING (database_oid, table_oid) "
            "WHERE database_name = ? AND lower(schema_name) = lower(?) AND column_name = ?",
            self._database,
            self._schema,
            column,
        )
        return [name for (name,) in rows]

    def user_columns(self, table: Table) -> list[str]:
        if table.name not in self._user_columns:
            # Far quicker than `columns`, which lists every table first.
            self._user_columns[table.name] = table.layout.others_among(self._described(table.name))
        return self._user_columns[table.name]

    def lock(self, table: str) -> None:
        """The file's own lock keeps every other writer out."""

    def create_schema(self) -> None:
        self.query(f"CREATE SCHEMA IF NOT EXISTS {quoted(self._database)}.{quoted(self._schema)}")

    def create_table(self, table: Table) -> None:
        layout, system = table.layout, table.layout.system
        columns = [
            *map(self.definition, layout.item_columns.values()),
            f"{system.deleted} BOOLEAN NOT NULL, {system.expired} BOOLEAN NOT NULL, {system.synced} TIMESTAMP NOT NULL",
            f"{system.version} VARCHAR NOT NULL, {system.key} UUID NOT NULL, {system.rescued} JSON",
            *map(self.definition, layout.place_columns),
        ]
        self.query(f"CREATE TABLE {self.qualified(table.name)} ({', '.join(columns)})")
        if self._memory:
            self._relations(self._memory)[table.name] = True

    def retype(self, table: str, old: Column, new: Column, *, keep_values: bool) -> None:
        if self.query(f"SELECT 1 FROM duckdb_indexes() WHERE {_IS_TABLE}", self._database, self._schema, table):
            raise duckdb.DependencyException  # as DuckDB would, but only after it has converted every row
        name = value = quoted(new.name)
        if not keep_values:
            value = f"CAST(NULL AS {_type_name(new.type)})"
        elif new.type.kind is Kind.JSON:
            value = _as_json(name, old.type)
        self.query(f"ALTER TABLE {self.qualified(table)} ALTER {name} TYPE {_type_name(new.type)} USING {value}")
        # Left in the write-ahead log, the conversion would be done again each time that the file is opened.
        self.query("PRAGMA enable_checkpoint_on_shutdown")

    def rescued_counts(self, table: Table) -> dict[str, int]:
        system = table.layout.system
        names = (
            f"SELECT unnest(json_keys({system.rescued})) FROM {self.qualified(table.name)} WHERE NOT {system.deleted}"
        )
        return dict(self.query(f"SELECT name, count(*) FROM ({names}) AS rescued (name) GROUP BY name"))

    def write(self, write: writes.Write) -> None:
        super().write(write)
        if isinstance(write, writes.Append) and write.table.layout.path and self._row_groups.cannot_merge:
            self._move_oldest(write.table, len(write.rows))  # they may have taken the place of others

    def upsert(self, table: Table, rows: pa.Table, *, on_tie: bool) -> None:
        target, key = self.qualified(table.name), table.layout.system.key
        place, met, outranked = self._meet(table, rows, on_tie)
        replaced = f"{place} IN (SELECT place FROM met WHERE outranked)"
        wins = f"{key}::UUID NOT IN (SELECT digest FROM met WHERE NOT outranked)" if met > outranked else "TRUE"
        with keeping_user_values(self, table, replaced, keys=rows[key]) if outranked else nullcontext():
            if outranked:
                self.query(f"DELETE FROM {target} WHERE {replaced}")
            self._insert(table, rows, wins)
        self._row_groups.note(table.name, rows, outranked)
        if outranked and self._row_groups.cannot_merge:
            self._move_oldest(table, outranked)

    def tombstone(self, table: Table, rows: pa.Table, *, on_tie: bool) -> None:
        target, system = self.qualified(table.name), table.layout.system
        place, met, outranked = self._meet(table, rows, on_tie)
        if outranked:
            self.query(
                f"UPDATE {target} SET {system.deleted} = met.deleted, "
                f"{system.expired} = met.expired, {system.version} = met.version, {system.synced} = ? "
                f"FROM met WHERE {target}.{place} = met.place AND met.outranked",
                self.synced,
            )
        if met < len(rows):
            self._insert(table, rows, f"{system.key}::UUID NOT IN (SELECT digest FROM met)")

    def append(self, table: Table, rows: pa.Table) -> None:
        self._connection.register("incoming", rows)
        self._insert(table, rows, "TRUE")
        self._row_groups.note(table.name, rows, 0)

    @contextmanager
    def listed(self, rows: pa.Table) -> Iterator[str]:
        self._connection.register("incoming", rows)
        self.query(f"CREATE TEMP TABLE {_LISTED} AS SELECT * REPLACE (digest::UUID AS digest) FROM incoming")
        yield _LISTED
        self.query(f"DROP TABLE temp.{_LISTED}")

    def among(self, table: Table, keys: Collection[bytes]) -> str:
        self._connection.register("wanted", pa.table({"digest": key_array(keys)}))
        return f"{table.layout.system.key} IN (SELECT digest::UUID FROM wanted)"

    def near(self, table: Table, keys: pa.Array) -> str:
        if self._has_own_rowid(table):
            return ""
        if (last := self._looked_up.get(table.name)) and pc.all(pc.is_in(keys, last[0])).as_py():
            return last[1]
        if near := self._key_indexes.of(self.qualified(table.name)).near(self._connection, self._identity, table, keys):
            self._looked_up[table.name] = keys, near
        return near

    def copy_where(self, table: Table, condition: str, path: Path) -> None:
        layout = table.layout
        values = [
            f"{_as_staged(quoted(name), column_type)} AS {quoted(name)}"
            for name, column_type in layout.column_types.items()
        ]
        self.query(
            f"COPY (SELECT {', '.join([*layout.head, *values])} FROM {self.qualified(table.name)} WHERE {condition}) "
            "TO ? (FORMAT parquet, ROW_GROUP_SIZE_BYTES '8MB')",
            str(path),
        )

    def read_cells(self, table: str, columns: Sequence[tuple[str, Kind]]) -> Generator[pa.RecordBatch, None, None]:
        values = ", ".join(_CELL_FORMS.get(kind, "{}").format(column) for column, kind in columns)
        result = self._connection.sql(f"SELECT {values} FROM {self.qualified(table)}")
        try:
            yield from result.to_arrow_reader(CELL_ROWS)
        except OSError as error:  # as which Arrow passes on DuckDB's
            raise duckdb.Error(str(error)) from None

    def _described(self, table: str) -> dict[str, str]:
        described = self._connection.execute(f"SELECT * FROM {self.qualified(table)} LIMIT 0").description
        return {name: str(kind) for name, kind, *_ in described}

    def _relations(self, memory: SchemaMemory) -> dict[str, bool]:
        if memory.is_table is None:
            here = "WHERE database_name = $1 AND lower(schema_name) = lower($2)"
            tables = f"SELECT lower(table_name), TRUE FROM duckdb_tables() {here}"
            views = f"SELECT lower(view_name), FALSE FROM duckdb_views() {here}"
            memory.is_table = dict(self.query(f"{tables} UNION ALL {views}", self._database, self._schema))
        return memory.is_table

    def _has_own_rowid(self, table: Table) -> bool:
        """A column of that name hides the rows' numbers."""
        return "rowid" in map(str.lower, [*table.layout.column_types, *self.user_columns(table)])

    def _meet(self, table: Table, rows: pa.Table, on_tie: bool) -> tuple[str, int, int]:
        """Find the stored rows that share a key with `rows`.

        Returns the column by which they are found again, how many they are, and how many give way.
        """
        target, (key, version, _, deleted, expired) = self.qualified(table.name), table.layout.head
        place = key if self._has_own_rowid(table) else "rowid"
        stored = f"SELECT {place} AS place, {key}, {version} FROM {target} WHERE {self.near(table, rows[key])}TRUE"
        self._connection.register("incoming", rows)
        self.query(
            f"CREATE OR REPLACE TEMP TABLE met AS SELECT stored.place, stored.{key} AS digest, "
            f"incoming.{version} AS version, incoming.{deleted} AS deleted, incoming.{expired} AS expired, "
            f"stored.{version} {'<=' if on_tie else '<'} incoming.{version} AS outranked "
            f"FROM ({stored}) AS stored JOIN incoming ON stored.{key} = incoming.{key}::UUID"
        )
        ((met, outranked),) = self.query("SELECT count(*), count(*) FILTER (outranked) FROM met")
        return place, met, outranked

    def _move_oldest(self, table: Table, count: int) -> None:
        """Unmerged, a row group is freed only with its last row. So while most rows are dead, the oldest move on."""
        target, key = self.qualified(table.name), table.layout.system.key
        if self.query(
            f"SELECT 1 FROM duckdb_tables() WHERE estimated_size > 2 * (SELECT count(*) FROM {target}) AND {_IS_TABLE}",
            self._database,
            self._schema,
            table.name,
        ):
            keys = [digest_from(digest) for (digest,) in self.query(f"SELECT {key} FROM {target} LIMIT {count}")]
            oldest = f"FROM {target} WHERE {self.near(table, key_array(keys))}{self.among(table, keys)}"
            self.query(f"CREATE TEMP TABLE {_MOVED} AS {oldest}")
            self.query(f"DELETE {oldest}")
            self._looked_up.pop(table.name, None)
            self.query(f"INSERT INTO {target} FROM {_MOVED}")
            self.query(f"DROP TABLE temp.{_MOVED}")

    def _insert(self, table: Table, rows: pa.Table, condition: str) -> None:
        # Numbers arrive as text, and their columns are wide enough for the cast to be exact.
        names = ", ".join(map(quoted, rows.column_names))
        self._looked_up.pop(table.name, None)
        if methods := methods_for(rows):
            self.query(methods)
        self.query(
            f"INSERT INTO {self.qualified(table.name)} ({names}, {table.layout.system.synced}) "
            f"SELECT {names}, ? FROM incoming WHERE {condition}",
            self.synced,
        )


def _as_staged(column: str, column_type: ColumnType) -> str:
    """A stored value in the form in which it arrived: a number, a time or JSON as canonical text."""
    if column_type.kind is Kind.NUMBER and column_type.scale:
        # A DECIMAL pads with zeros, and one with no room for whole digits leaves out the zero before its point.
        return rf"regexp_replace(regexp_replace({column}::VARCHAR, '^(-?)\.', '\10.'), '\.?0*$', '')"
    if column_type.kind is Kind.TIMESTAMP:
        return f"strftime({column}, '%Y-%m-%d %H:%M:%S.%f')"
    return f"{column}::VARCHAR" if column_type.kind in (Kind.NUMBER, Kind.JSON, Kind.DATE) else column


def _as_json(column: str, column_type: ColumnType) -> str:
    """A stored value as our encoder writes it. DuckDB's to_json rounds numbers and spells escapes otherwise."""
    if column_type.kind is Kind.BINARY:
        return f"""'"' || base64({column}) || '"'"""
    if column_type.kind is not Kind.TEXT:
        return f"{_as_staged(column, column_type)}::VARCHAR"
    # Each function holds its own copy of up to 2,048 values, so the rare characters do not get one each.
    common = column
    for character in '\\"\n':
        common = f"replace({common}, chr({ord(character)}), {_escape(character)})"
    pieces = rf"regexp_extract_all({common}, '[^\x00-\x1f]+|[\x00-\x1f]')"
    escapes = ", ".join(_escape(chr(code)) for code in range(32))
    rare = f"array_to_string(list_transform({pieces}, lambda piece: coalesce([{escapes}][ord(piece) + 1], piece)), '')"
    has_rare = rf"regexp_matches({column}, '[\x00-\x09\x0b-\x1f]')"
    return f"""'"' || CASE WHEN {has_rare} THEN {rare} ELSE {common} END || '"'"""


def _escape(character: str) -> str:
    return f"'{encode_json(character).decode()[1:-1]}'"
