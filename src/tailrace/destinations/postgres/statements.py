"""PostgreSQL's SQL."""

import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from hashlib import blake2b
from pathlib import Path

import pyarrow as pa

from tailrace.clients.sql import quoted
from tailrace.clients.sql.connection import Connection, Length, expecting
from tailrace.clients.sql.publication import identification, needs_identity
from tailrace.decode.batch import DIGEST_TYPE
from tailrace.destinations.parcel import Parcel
from tailrace.destinations.postgres.locks import Alterations, advisory_key
from tailrace.destinations.postgres.rows import as_csv, narrowed
from tailrace.destinations.postgres.views import views_set_aside
from tailrace.destinations.server import nul
from tailrace.destinations.server.statements import COMMON_TYPES, ServerStatements, filled_types, write_parquet
from tailrace.destinations.sql.parcels import ParcelsLostError
from tailrace.destinations.sql.state import CHECKPOINTS, STATE_TABLES, StateTables
from tailrace.errors import TransientError
from tailrace.model.changes import INCREMENTAL_RANK, version
from tailrace.model.layout import Column, Table
from tailrace.model.types import ColumnType, Kind

_TYPES = COMMON_TYPES | {Kind.NULL: "TEXT", Kind.TEXT: "TEXT", Kind.BINARY: "BYTEA", Kind.JSON: "JSONB"}
_LISTED_TYPES = {DIGEST_TYPE: "UUID", pa.string(): "TEXT", pa.bool_(): "BOOLEAN"}
_STAGED = "pg_temp._tailrace_staged"
_LISTED = "_tailrace__listed"
_DROPS_AT_ONCE = 100  # each takes several of the server's few thousand locks
# A new version of a row then fits on the page of the old one, so an update writes one page and none of the index.
_ROOM_FOR_UPDATES = "WITH (fillfactor = 90)"
# Only a bitmap scan asks for many pages at once. A concurrency of 0 says that the server's system cannot do that.
_READ_IN_PARALLEL = (
    "SET LOCAL enable_seqscan = off; SET LOCAL enable_indexscan = off; SET LOCAL enable_bitmapscan = on; "
    "SET LOCAL jit = off; SET LOCAL work_mem = '16MB'; SELECT set_config('effective_io_concurrency', '64', TRUE) "
    "WHERE current_setting('effective_io_concurrency')::INTEGER BETWEEN 1 AND 64"
)
_KEYS_READ_AHEAD = 100_000  # their bitmap fits that work_mem


class Statements(ServerStatements):
    text_type = "TEXT"
    text_length: int | None = None

    def __init__(self, connection: Connection, schema: str, alterations: Alterations | None = None) -> None:
        super().__init__(connection, schema)
        self._alterations = alterations or Alterations()

    def lock(self, table: str) -> None:
        # Advisory, so that it keeps out other Tailrace processes and no reader.
        self.query("SELECT pg_advisory_xact_lock($1::BIGINT)", advisory_key(self.qualified(table)))

    def create_schema(self) -> None:
        self.lock(CHECKPOINTS)  # IF NOT EXISTS fails when two sessions both find nothing
        super().create_schema()

    def create_state_tables(self) -> None:
        self.create_schema()
        new = [table for table in STATE_TABLES if not self.columns(table)]
        StateTables(self).create()
        for table in STATE_TABLES:
            if needs_identity(self.query, self.qualified(table), table in new):
                self.prepare_to_replace(table)
                self.query(identification(self.qualified(table)))

    def rehearse(self) -> None:
        """Do what a sync does, to a table that nobody else sees. The transaction must be rolled back."""
        if not self.has_schema():
            self.create_schema()
        table = self.qualified(f"_tailrace__trial_{secrets.token_hex(8)}")
        self.query(f"CREATE TABLE {table} (id INTEGER PRIMARY KEY)")
        self.query(f"CREATE TEMP TABLE {_STAGED} AS SELECT id FROM {table} WITH NO DATA")
        self._copy(_STAGED, pa.table({"id": ["1"]}))
        self.query(f"INSERT INTO {table} SELECT id FROM {_STAGED}; UPDATE {table} SET id = 2; DELETE FROM {table}")

    def lacking_rights(self, table: str, rights: Sequence[str]) -> list[str]:
        """Asked and not tried, since a write would wait for a sync that is running. None for a missing table."""
        lacks = "SELECT NOT has_table_privilege(to_regclass($1), $2)"
        return [right for right in rights if self.query(lacks, self.qualified(table), right)[0][0]]

    def cannot_identify(self, table: str) -> bool:
        """Whether the table needs a replica identity, which only its owner can give it."""
        owns = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_catalog.pg_class WHERE oid = $1::REGCLASS"
        name = self.qualified(table)
        return needs_identity(self.query, name, is_new=False) and not self.query(owns, name)[0][0]

    def prepare_to_replace(self, table: str) -> None:
        self._alterations.make_way(self, self.qualified(table))

    def add_column(self, table: str, column: Column) -> None:
        self.prepare_to_replace(table)
        super().add_column(table, column)

    def user_columns(self, table: Table) -> list[str]:
        names = super().user_columns(table)
        computed = (
            "SELECT attname FROM pg_attribute WHERE attrelid = $1::REGCLASS "
            "AND (attgenerated <> '' OR attidentity = 'a')"
        )
        unwritable = self.query(computed, self.qualified(table.name)) if names else []
        return [name for name in names if (name,) not in unwritable]

    def create_table(self, table: Table) -> None:
        # The index is on the digest, because an index entry holds under 2,704 bytes and a key up to 3,072.
        # Its name is given, or it would take one that a source table could want. A renamed table keeps its own.
        layout = table.layout
        index = f"_tailrace_pk_{secrets.token_hex(8)}"
        identity = f"{layout.system.key}, {layout.system.end}" if layout.history else layout.system.key
        columns = self._column_list(layout, version='TEXT COLLATE "C"', key="UUID")
        self.query(
            f"CREATE TABLE {self.qualified(table.name)} ({columns}, CONSTRAINT {index} PRIMARY KEY ({identity})) "
            f"{'' if layout.history else _ROOM_FOR_UPDATES}"
        )

    def retype(self, table: str, old: Column, new: Column, *, keep_values: bool) -> None:
        name = quoted(new.name)
        value = _widened(name, old.type, new.type) if keep_values else "NULL"
        self.prepare_to_replace(table)
        with expecting(Length.ANY), views_set_aside(self, table, new.name, kind := self.type_name(new.type)):
            self.query(f"ALTER TABLE {self.qualified(table)} ALTER {name} TYPE {kind} USING {value}")

    def rescued_counts(self, table: Table) -> dict[str, int]:
        system = table.layout.system
        names = f"{self.qualified(table.name)}, jsonb_object_keys({system.rescued}) AS _tailrace__name"
        return dict(self.query(f"SELECT _tailrace__name, count(*) FROM {names} WHERE NOT {system.deleted} GROUP BY 1"))

    def clear_rescued(self, table: Table) -> None:
        rescued = table.layout.system.rescued
        with expecting(Length.ANY):
            self.query(f"UPDATE {self.qualified(table.name)} SET {rescued} = NULL WHERE {rescued} IS NOT NULL")

    def put(self, table: Table, rows: pa.Table, synced: datetime, *, on_tie: bool) -> None:
        self._insert(table, rows, synced, _on_conflict(table, on_tie, replacing=table.layout.kinds))

    def flag(self, table: Table, rows: pa.Table, synced: datetime, *, on_tie: bool) -> None:
        self._insert(table, rows, synced, _on_conflict(table, on_tie, replacing=()))

    def append(self, table: Table, rows: pa.Table, synced: datetime) -> None:
        self._insert(table, rows, synced)

    def store_parcel(self, table: Table, parcel: Parcel, rows: pa.Table) -> None:
        layout, name = parcel.layout, self.qualified(_parcel_table(table.name, parcel.place))
        system, rows = layout.system, nul.escape(narrowed(rows, layout, table.name), layout)
        columns = ", ".join(self._definition(Column(*column)) for column in filled_types(layout).items())
        self.query(
            f'CREATE UNLOGGED TABLE {name} ({system.key} UUID, {system.version} TEXT COLLATE "C", '
            f"{system.deleted} BOOLEAN, {system.expired} BOOLEAN, {columns}) WITH (autovacuum_enabled = FALSE)"
        )
        self._copy(f"{name} ({', '.join(map(quoted, rows.column_names))})", rows)

    def unload(self, table: Table, parcels: Sequence[Parcel], synced: datetime) -> None:
        layout, system = table.layout, table.layout.system
        if not {parcel.place for parcel in parcels} <= set(self._parcel_places(table.name)):
            raise ParcelsLostError(table.name)
        for parcel in parcels:
            source = self.qualified(_parcel_table(table.name, parcel.place))
            if self.query(f"SELECT count(*) FROM {source}")[0][0] != parcel.rows:  # a crash of the server empties it
                raise ParcelsLostError(table.name)
            self._read_ahead(table, source)
            values = {name: name for name in (system.key, system.version, system.deleted, system.expired)}
            for name, column_type in filled_types(parcel.layout).items():
                values[quoted(name)] = _widened(quoted(name), column_type, layout.column_types[name])
            self.query(
                f"INSERT INTO {self.qualified(table.name)} AS stored ({', '.join(values)}, {system.synced}) "
                f"SELECT DISTINCT ON ({system.key}) {', '.join(values.values())}, $1::TIMESTAMP FROM {source} "
                f"ORDER BY {system.key}, {system.version} DESC {_on_conflict(table, False, layout.kinds)}",
                synced,
            )

    def drop_parcels(self, table: str, places: Sequence[str]) -> None:
        names = (self.qualified(_parcel_table(table, place)) for place in places)
        self.query(f"DROP TABLE IF EXISTS {', '.join(names)}")

    def drop_some_parcels(self, table: str, beginning: str = "") -> bool:
        """Of those whose place has this beginning. Returns whether more are left."""
        self.lock(table)  # or a commit could lose a parcel between finding and reading it
        places = [place for place in self._parcel_places(table) if place.startswith(beginning)]
        if places:
            self.drop_parcels(table, places[:_DROPS_AT_ONCE])
        return len(places) > _DROPS_AT_ONCE

    def is_crowded(self) -> bool:
        """Whether more than half of the connections that the server allows are in use."""
        crowded = "SELECT 2 * sum(numbackends) > current_setting('max_connections')::INTEGER FROM pg_stat_database"
        return bool(self.query(crowded)[0][0])

    @contextmanager
    def listed(self, rows: pa.Table) -> Iterator[str]:
        columns = ", ".join(f"{field.name} {_LISTED_TYPES[field.type]}" for field in rows.schema)
        self.query(f"CREATE TEMP TABLE {_LISTED} ({columns})")
        self._copy(_LISTED, rows)
        self.query(f"ANALYZE {_LISTED}")  # or a few keys would be joined by reading the whole table
        yield _LISTED
        self.query(f"DROP TABLE {_LISTED}")

    def copy_out(self, table: Table, condition: str, path: Path) -> None:
        # A widening rewrites the table, which then looks empty to a transaction that began before it.
        self.query(f"LOCK TABLE {self.qualified(table.name)} IN ACCESS SHARE MODE")
        rewritten = "SELECT relfilenode <> pg_relation_filenode(oid) FROM pg_class WHERE oid = $1::REGCLASS"
        if self.query(rewritten, self.qualified(table.name))[0][0]:
            raise TransientError(f"Table {table.name} was rewritten while it was being read.")
        write_parquet(self._rows(table, condition), table.layout, path)

    def resample(self, table: Table) -> None:
        """Statistics hold samples of the values. ANALYZE keeps those of an empty table, so that is lent a row."""
        target, layout = self.qualified(table.name), table.layout
        is_empty = not self.query(f"SELECT 1 FROM {target} LIMIT 1")
        if is_empty:
            blank = dict(zip(layout.head, ("md5('')::UUID", "''", "'epoch'", "TRUE", "FALSE"), strict=True))
            blank |= {layout.system.end: "'epoch'"} if layout.history else {}
            self.query(f"INSERT INTO {target} ({', '.join(blank)}) VALUES ({', '.join(blank.values())})")
        self.query(f"ANALYZE {target}")
        if is_empty:
            self.query(f"DELETE FROM {target} WHERE {layout.system.version} = ''")

    def type_name(self, column_type: ColumnType) -> str:
        if column_type.kind is not Kind.NUMBER:
            return _TYPES[column_type.kind]
        return column_type.pin.upper().replace("DECIMAL", "NUMERIC") or (
            "BIGINT" if column_type.is_bigint else "NUMERIC"
        )

    def _parcel_places(self, table: str) -> list[str]:
        prefix = _parcel_table(table, "")
        names = self.query(
            "SELECT c.relname FROM pg_catalog.pg_class AS c JOIN pg_catalog.pg_namespace AS n "
            "ON c.relnamespace = n.oid WHERE n.nspname = $1 AND c.relname ~ $2 AND c.relkind = 'r'",
            self._schema,
            f"^{prefix}",
        )
        return [name.removeprefix(prefix) for (name,) in names]

    def _insert(self, table: Table, rows: pa.Table, synced: datetime, on_conflict: str = "") -> None:
        rows = nul.escape(narrowed(rows, table.layout, table.name), table.layout)
        target, names = self.qualified(table.name), ", ".join(map(quoted, rows.column_names))
        self.query(f"CREATE TEMP TABLE {_STAGED} AS SELECT {names} FROM {target} WITH NO DATA")
        self._copy(_STAGED, rows)
        if on_conflict:
            self._read_ahead(table, _STAGED)
        self.query(
            f"INSERT INTO {target} AS stored ({names}, {table.layout.system.synced}) "
            f"SELECT *, $1::TIMESTAMP FROM {_STAGED} {on_conflict}",
            synced,
        )
        self.query(f"DROP TABLE {_STAGED}")

    def _read_ahead(self, table: Table, staged: str) -> None:
        """In a table that has outgrown memory, the upsert would wait for the disk once for each row."""
        system = table.layout.system
        # Rows of the first snapshot are new, so they have no page to read.
        may_be_stored = f"{system.version} >= '{version(1, INCREMENTAL_RANK)}'"
        keys = f"SELECT {system.key} FROM {staged} WHERE {may_be_stored} LIMIT {_KEYS_READ_AHEAD}"
        self.query(
            f"SAVEPOINT settings; {_READ_IN_PARALLEL}; "
            f"SELECT count({system.version}) FROM {self.qualified(table.name)} "
            f"WHERE {system.key} = ANY (ARRAY({keys})); ROLLBACK TO settings; RELEASE settings"
        )

    def _copy(self, target: str, rows: pa.Table) -> None:
        with self._connection.cursor().copy(f"COPY {target} FROM STDIN (FORMAT csv)".encode()) as copy:
            for piece in as_csv(rows):
                copy.write(piece)

    def _selected(self, column: str, kind: Kind) -> str:
        if kind is Kind.BINARY:
            return f"encode({column}, 'base64')"
        return column if kind in COMMON_TYPES else f"{column}::TEXT"


def _parcel_table(table: str, place: str) -> str:
    return f"_tailrace__parcel_{blake2b(table.encode(), digest_size=5).hexdigest()}_{place}"


def _widened(column: str, old: ColumnType, new: ColumnType) -> str:
    """The column's value, for a column of the new type."""
    if old.kind is Kind.NULL:
        return "NULL"
    if old.kind is new.kind or new.kind is not Kind.JSON:
        return column
    if old.kind is Kind.BINARY:
        return f"to_jsonb(translate(encode({column}, 'base64'), chr(10), ''))"
    return f"to_jsonb({column})"


def _on_conflict(table: Table, on_tie: bool, replacing: Collection[str]) -> str:
    """It always goes by the index, so the cost does not depend on the size of the table."""
    key, version, *flags = table.layout.head
    replaced = ", ".join(f"{name} = excluded.{name}" for name in map(quoted, [version, *flags, *replacing]))
    outranked = f"stored.{version} {'<=' if on_tie else '<'} excluded.{version}"
    return f"ON CONFLICT ({key}) DO UPDATE SET {replaced} WHERE {outranked}"
