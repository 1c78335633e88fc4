"""Redshift's SQL. It has no TRUNCATE, which would commit, and no key, which would be trusted but not enforced."""

import base64
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import TypeVar, cast

import msgspec
import psycopg
import pyarrow as pa

from tailrace import deadline
from tailrace.clients.sql import quoted
from tailrace.clients.sql.connection import SqlConnection
from tailrace.clients.sql.server import lost_race_to_create, may_pass
from tailrace.decode.batch import DIGEST_TYPE
from tailrace.decode.rows import key_array
from tailrace.destinations.protocol import CHECKPOINTS, Capabilities
from tailrace.destinations.redshift import failures, oversize
from tailrace.destinations.redshift.bucket import StagingFolder
from tailrace.destinations.redshift.locks import lock_for_altering
from tailrace.destinations.redshift.staging import Columns, RedshiftFile, columns_of, loadable, spelled_out
from tailrace.destinations.sql.server import (
    COMMON_TYPES,
    Row,
    ServerTransaction,
    filled_types,
    row_of,
    warn_once,
    write_parquet,
)
from tailrace.destinations.sql.transaction import UserValues
from tailrace.destinations.staging import StagedFile, StagingLostError
from tailrace.errors import TailraceError, TransientError
from tailrace.model.layout import Column, Layout, Limits, Table
from tailrace.model.types import TIME_KINDS, ColumnType, Kind

T = TypeVar("T")

_TEXT = f"VARCHAR({oversize.TEXT_BYTES})"
_DIGEST = "VARCHAR(32)"
_TYPES = COMMON_TYPES | {Kind.NULL: _TEXT, Kind.TEXT: _TEXT, Kind.BINARY: "VARBYTE", Kind.JSON: "SUPER"}
# No table or attribute gets a name with a doubled underscore there.
_STAGED = "_tailrace__staged"
_WIDER = "_tailrace__wider"
_RANK = "_tailrace__rank"
_ROW, _SIZE, _PART = "_tailrace__row", "_tailrace__size", "_tailrace__part"
_SYSTEM_COLUMNS = frozenset({"oid", "tableoid", "xmin", "cmin", "xmax", "cmax", "ctid", "insertxid", "deletexid"})
_GRANTEES = {"user": "{}", "role": "ROLE {}", "group": "GROUP {}", "public": "PUBLIC"}


def _type_name(column_type: ColumnType) -> str:
    is_number = column_type.kind is Kind.NUMBER
    return column_type.number_type(oversize.DECIMAL_DIGITS) if is_number else _TYPES[column_type.kind]


class RedshiftTransaction(ServerTransaction):
    capabilities = Capabilities(
        Limits(127, oversize.DECIMAL_DIGITS, oversize.DECIMAL_SCALE, _SYSTEM_COLUMNS, scale_steps=(6, 18, 28)),
        _type_name,
        default_schema="public",
        remaining_copies=(
            "Redshift's deleted rows until VACUUM, its snapshots, and old versions of objects in the staging bucket."
        ),
        # A commit costs seconds and waits in the warehouse's one commit queue, so each should carry much.
        default_interval=60.0,
        commit_bytes=64 * 2**20,
        commit_files=2000,
    )
    text_type = _TEXT  # TEXT would mean VARCHAR(256)
    text_length: int | None = oversize.TEXT_BYTES // 4  # in characters, of up to four bytes

    def __init__(
        self,
        connection: SqlConnection,
        schema: str,
        iam_role: str | None,
        folder: Callable[[], StagingFolder],
        read_kept: Callable[[str], bytes | None],
    ) -> None:
        super().__init__(connection, schema)
        self._iam_role = f"'{iam_role}'" if iam_role else "default"
        self._folder = folder
        self._read_kept = read_kept
        self.is_locked = False
        self._altered: set[str] = set()

    @contextmanager
    def explaining_failures(self, table: str) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            if failures.has_dependents(error):
                raise failures.blocked_by_views(self, error, self._schema, table) from None
            if not self.is_locked and lost_race_to_create(error):  # the lock's own table, or its schema
                raise TransientError(f"Another process is setting up schema {self._schema}.") from None
            raise

    def lock(self, table: str) -> None:
        # First in the transaction, so that its snapshot is taken after the last writer is done. All tables of a schema
        # share this lock, because locking a replicated table would keep its readers out.
        if not self.is_locked:
            self.query(f"LOCK {self.qualified(CHECKPOINTS)}")
            self.is_locked = True

    def meanwhile(self, work: Callable[[], T]) -> T:
        """Do work in S3, with signs of life. A session that idles with the lock is taken for frozen, and ended."""
        with ThreadPoolExecutor(1) as thread:
            future = thread.submit(copy_context().run, work)
            while not wait([future], deadline.SILENCE_SECONDS / 3).done:
                self.keep_alive()
        return future.result()

    def columns(self, table: str) -> dict[str, str]:
        return {name: _as_declared(kind) for name, kind in super().columns(table).items()}

    def create_table(self, table: Table) -> None:
        # Neither key is an attribute's column, since those could then not be dropped to widen them. Rows arrive in the
        # order of the sort key, and it serves the usual query for what has changed lately.
        system = table.layout.system
        self.query(
            f"CREATE TABLE {self.qualified(table.name)} ({self._column_list(table.layout, 'VARCHAR(64)', _DIGEST)}) "
            f"DISTKEY ({system.key}) SORTKEY ({system.synced})"
        )

    def retype(self, table: str, old: Column, new: Column, *, keep_values: bool) -> None:
        """ALTER TYPE only resizes a VARCHAR. The table itself stays, and its grants with it."""
        target, name = self.qualified(table), quoted(new.name)
        self.prepare_to_replace(table)
        grants = self._column_grants(table, new.name)
        self.add_column(table, Column(_WIDER, new.type))
        if keep_values and old.type.kind is not Kind.NULL:
            converted = self._widened(name, old.type, new.type)
            self.query(f"UPDATE {target} SET {_WIDER} = {converted} WHERE {name} IS NOT NULL")
        self.query(f"ALTER TABLE {target} DROP COLUMN {name}")
        self.query(f"ALTER TABLE {target} RENAME COLUMN {_WIDER} TO {name}")
        for privilege, kind, grantee in grants:
            self.query(f"GRANT {privilege} ({name}) ON {target} TO {_GRANTEES[kind].format(quoted(grantee))}")

    def prepare_to_replace(self, table: str) -> None:
        """A materialized view does not block that, but can never be refreshed again. Only its text names its tables."""
        name = rf'(?:"?{re.escape(self._schema)}"?\.)?"?{re.escape(table)}"?'
        mention = re.compile(rf'(?:\bfrom|\bjoin|[,(]|\bfrom\s+\w+\.(?=\w+\.))\s*{name}(?![\w."])', re.IGNORECASE)
        select = "SELECT schemaname, viewname, definition FROM pg_views WHERE definition ILIKE $1"
        views = self.query(select, "%create materialized view%")
        if names := sorted(f"{schema}.{view}" for schema, view, definition in views if mention.search(definition)):
            raise TailraceError(
                f"A column of table {table} must be replaced, after which the materialized view {', '.join(names)} "
                "could never be refreshed again.",
                "Drop that, run again, and then create it anew. Nothing is lost.",
            )
        self._make_way(table)

    def add_column(self, table: str, column: Column) -> None:
        self._make_way(table)
        super().add_column(table, column)

    def _make_way(self, table: str) -> None:
        if table not in self._altered:
            lock_for_altering(self, self._schema, table)
            self._altered.add(table)

    def rescued_counts(self, table: Table) -> dict[str, int]:
        system = table.layout.system
        return dict(
            self.query(
                f"SELECT _tailrace__name, count(*) FROM {self.qualified(table.name)} AS stored, "
                f"UNPIVOT stored.{system.rescued} AS _tailrace__value AT _tailrace__name "
                f"WHERE NOT {system.deleted} AND JSON_TYPEOF(stored.{system.rescued}) = 'object' "
                "GROUP BY _tailrace__name"
            )
        )

    def clear_rescued(self, table: Table) -> None:
        # A string is the URL of values that the packed column cannot hold either.
        rescued = table.layout.system.rescued
        self.query(f"UPDATE {self.qualified(table.name)} SET {rescued} = NULL WHERE JSON_TYPEOF({rescued}) = 'object'")

    def kept_urls(self, table: Table) -> list[str]:
        rescued = table.layout.system.rescued
        select = f"SELECT {rescued} FROM {self.qualified(table.name)} WHERE JSON_TYPEOF({rescued}) = 'string'"
        return [msgspec.json.decode(url) for (url,) in self.query(select)]

    def upsert(self, table: Table, rows: pa.Table, *, on_tie: bool) -> None:
        # MERGE takes no further condition, so it cannot compare versions.
        with self._staged(table, rows, only_new_keys=True):
            values = self._delete_outranked(table, on_tie)
        values.put_back()

    def tombstone(self, table: Table, rows: pa.Table, *, on_tie: bool) -> None:
        system = table.layout.system
        taken = ", ".join(f"{name} = {_STAGED}.{name}" for name in (system.deleted, system.expired, system.version))
        with self._staged(table, rows, only_new_keys=True):
            self.query(
                f"UPDATE {self.qualified(table.name)} SET {taken}, {system.synced} = CAST($1 AS TIMESTAMP) "
                f"FROM {_STAGED} WHERE {self._outranked(table, on_tie)}",
                self.synced,
            )

    def append(self, table: Table, rows: pa.Table) -> None:
        with self._staged(table, rows, only_new_keys=False):
            pass

    def load_staged(self, table: Table, files: Sequence[StagedFile]) -> None:
        key, version = table.layout.system.key, table.layout.system.version
        files = cast(Sequence[RedshiftFile], files)
        while files:
            layout = files[0].layout
            alike = [file for file in files if file.layout == layout]
            files = [file for file in files if file.layout != layout]
            self._load_files(table, alike)
            users = self._delete_outranked(table, on_tie=False)
            values = {name: self._parsed(name, layout) for name in alike[0].columns}
            for name, column_type in filled_types(layout).items():
                if _type_name(column_type) != _type_name(table.layout.column_types[name]):
                    values[name] = self._widened(values[name], column_type, table.layout.column_types[name])
            rank = f"ROW_NUMBER() OVER (PARTITION BY {key} ORDER BY {version} DESC)"
            ranked = f"(SELECT *, {rank} AS {_RANK} FROM {_STAGED}) AS {_STAGED}"
            self._insert(table, values, f"{ranked} WHERE {_RANK} = 1 AND {self._is_new(table)}")
            users.put_back()

    @contextmanager
    def listed(self, rows: pa.Table) -> Iterator[str]:
        self._load(rows)
        yield _STAGED
        self.query(f"DROP TABLE {_STAGED}")

    def copy_where(self, table: Table, condition: str, path: Path) -> None:
        rows = (oversize.restore(row, table.layout, self._read_kept) for row in self._rows(table, condition))
        write_parquet(rows, table.layout, path)

    def _rows(self, table: Table, condition: str) -> Iterator[Row]:
        """A SUPER value is only known to come back whole if a VARCHAR could hold it, so a larger one comes in parts."""
        sizes = [f"JSON_SIZE({quoted(name)})" for name, kind in table.layout.kinds.items() if kind is Kind.JSON]
        size, source = f"GREATEST({', '.join(['0', *sizes])})", self.qualified(table.name)
        ((largest,),) = self.query(f"SELECT COALESCE(MAX({size}), 0) FROM {source} WHERE {condition}")
        yield from super()._rows(table, f"({condition}) AND {size} <= {oversize.TEXT_BYTES}")
        if largest > oversize.TEXT_BYTES:
            numbered = f"SELECT *, ROW_NUMBER() OVER () AS {_ROW}, {size} AS {_SIZE} FROM {source}"
            large = f"{numbered} WHERE ({condition}) AND {size} > {oversize.TEXT_BYTES}"
            yield from self._rows_in_parts(table.layout, large, largest)

    def _rows_in_parts(self, layout: Layout, large: str, largest: int) -> Iterator[Row]:
        step = oversize.BINARY_BYTES  # a multiple of three, so the parts' base64 can simply be joined
        starts = " UNION ALL ".join(f"SELECT {start} AS {_PART}" for start in range(0, largest, step))
        values = [
            f"FROM_VARBYTE(SUBSTRING(JSON_SERIALIZE_TO_VARBYTE({quoted(name)}), {_PART} + 1, {step}), 'base64')"
            if kind is Kind.JSON
            else f"CASE WHEN {_PART} = 0 THEN {self._selected(quoted(name), kind)} END"
            for name, kind in layout.kinds.items()
        ]
        select = (
            f"SELECT {', '.join([_ROW, *layout.head, *values])} FROM ({large}) AS large "
            f"JOIN ({starts}) AS parts ON {_PART} < {_SIZE} ORDER BY {_ROW}, {_PART}"
        )
        is_json = [False] * len(layout.head) + [kind is Kind.JSON for kind in layout.kinds.values()]
        for _, parts in groupby(self._connection.cursor().stream(select.encode()), key=itemgetter(0)):
            _, *columns = zip(*parts, strict=True)
            cells = [
                base64.b64decode("".join(filter(None, pieces))).decode() or None if joined else pieces[0]
                for joined, pieces in zip(is_json, columns, strict=True)
            ]
            yield row_of(layout, cells)

    def try_loading(self) -> None:
        """COPY one row into a temporary table."""
        self._load(pa.table({"digest": key_array([bytes(DIGEST_TYPE.byte_width)])}))
        self.query(f"DROP TABLE {_STAGED}")

    def _column_grants(self, table: str, column: str) -> list[tuple[str, str, str]]:
        is_superuser = "SELECT usename FROM pg_catalog.pg_user WHERE usename = current_user AND usesuper"
        sees_all = "SELECT identity_name FROM svv_system_privileges WHERE system_privilege = 'ACCESS SYSTEM TABLE'"
        if not (self.query(is_superuser) or self.query(sees_all)):
            warn_once(
                f"Column {column} of table {table} is replaced by a wider one. Grants on the table stay, but any on "
                "this column alone must be given again: to see them, Tailrace's user needs ACCESS SYSTEM TABLE."
            )
        return self.query(
            "SELECT privilege_type, identity_type, identity_name FROM svv_column_privileges "
            "WHERE namespace_name = $1 AND relation_name = $2 AND column_name = $3",
            self._schema,
            table,
            column,
        )

    def _outranked(self, table: Table, on_tie: bool) -> str:
        # On the digest: Redshift ignores trailing blanks, and would match the keys "a" and "a ".
        stored, key, version = self.qualified(table.name), table.layout.system.key, table.layout.system.version
        return f"{stored}.{key} = {_STAGED}.{key} AND {stored}.{version} {'<=' if on_tie else '<'} {_STAGED}.{version}"

    @contextmanager
    def _staged(self, table: Table, rows: pa.Table, only_new_keys: bool) -> Iterator[None]:
        """Load rows into a temporary table, and insert them at the end."""
        rows = loadable(rows, table.layout, self._folder().keep)
        self._load(rows)
        yield
        values = {name: self._parsed(name, table.layout) for name in rows.column_names}
        self._insert(table, values, f"{_STAGED} WHERE {self._is_new(table) if only_new_keys else 'TRUE'}")

    def _delete_outranked(self, table: Table, on_tie: bool) -> UserValues:
        key = table.layout.system.key
        values = UserValues(self, table, f"{key} IN (SELECT {key} FROM {_STAGED})", "_tailrace__replaced")
        self.query(f"DELETE FROM {self.qualified(table.name)} USING {_STAGED} WHERE {self._outranked(table, on_tie)}")
        return values

    def _is_new(self, table: Table) -> str:
        target, key = self.qualified(table.name), table.layout.system.key
        return f"NOT EXISTS (SELECT 1 FROM {target} AS stored WHERE stored.{key} = {_STAGED}.{key})"

    def _insert(self, table: Table, values: Mapping[str, str], source: str) -> None:
        """That ends the temporary table."""
        self.query(
            f"INSERT INTO {self.qualified(table.name)} ({', '.join(map(quoted, values))}, "
            f"{table.layout.system.synced}) SELECT {', '.join(values.values())}, CAST($1 AS TIMESTAMP) FROM {source}",
            self.synced,
        )
        self.query(f"DROP TABLE {_STAGED}")

    def _parsed(self, name: str, layout: Layout) -> str:
        """A loaded value, as its column in the layout takes it."""
        value, kind = f"{_STAGED}.{quoted(name)}", layout.kinds.get(name)
        if kind is Kind.JSON:
            return f"JSON_PARSE({value})"
        return (
            f"CAST({value} AS {_type_name(layout.column_types[name])})" if kind in (Kind.NUMBER, *TIME_KINDS) else value
        )

    def _widened(self, value: str, old: ColumnType, new: ColumnType) -> str:
        text = self._selected(value, Kind.BINARY) if old.kind is Kind.BINARY else value
        return f"CAST({text} AS {_type_name(new)})"

    def _load(self, rows: pa.Table) -> None:
        rows, key = spelled_out(rows)
        self._copy(self.meanwhile(partial(self._folder().stage, rows)), columns_of(rows), key)

    def _load_files(self, table: Table, files: Sequence[RedshiftFile]) -> None:
        """They have one layout."""
        sizes = {file.name: file.bytes for file in files}
        widest = {name: max(file.columns[name] for file in files) for name in files[0].columns}
        try:
            self._copy(self._folder().list_staged(sizes), widest, table.layout.system.key)
        except TailraceError:
            if not self._folder().has_staged(sizes):
                raise StagingLostError(table.name) from None
            raise
        if self.query(f"SELECT count(*) FROM {_STAGED}")[0][0] != sum(map(len, files)):
            raise StagingLostError(table.name)

    def _copy(self, manifest: str, columns: Columns, key: str) -> None:
        types = {name: f"{kind}({width})" if width else kind for name, (kind, width) in columns.items()}
        definitions = ", ".join(f"{quoted(name)} {kind}" for name, kind in types.items())
        self.query(f"CREATE TEMP TABLE {_STAGED} ({definitions}) DISTKEY ({key})")
        try:
            self.query(f"COPY {_STAGED} FROM '{manifest}' IAM_ROLE {self._iam_role} FORMAT AS PARQUET MANIFEST")
        except psycopg.Error as error:
            if self._connection.broken or may_pass(error):
                raise
            raise failures.load_failure(self, error, manifest) from None

    def _selected(self, column: str, kind: Kind) -> str:
        # SUPER arrives as JSON by itself. A cast would give NULL, and JSON_SERIALIZE stops at 65,535 bytes.
        if kind is Kind.BINARY:
            return f"FROM_VARBYTE({column}, 'base64')"
        return f"CAST({column} AS VARCHAR(64))" if kind is Kind.NUMBER else column


def _as_declared(catalog_type: str) -> str:
    if catalog_type.startswith(("BINARY VARYING", "VARBYTE", "VARBINARY")):
        return _TYPES[Kind.BINARY]
    return catalog_type.replace("CHARACTER VARYING", "VARCHAR").replace("NUMERIC", "DECIMAL")
