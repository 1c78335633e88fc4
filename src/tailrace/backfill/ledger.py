"""What is in a table already. A file's entry is written in the transaction that loads it, and nothing else counts."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from enum import Enum, StrEnum, auto
from functools import partial
from typing import NamedTuple

from tailrace.backfill.database import Database, Row, Sql, TableName, listed
from tailrace.clients.sql.postgres import identification, needs_identity
from tailrace.errors import TailraceError

LEDGER = "_tailrace_backfill_ledger"
FORMAT = 2

_URL = "VARCHAR(2048)"
_ID = "VARCHAR(64)"
_FORMER = ".former"  # after the id, in the rows from before the table was emptied
_TYPES = {
    "format": "INTEGER",
    "table_name": "VARCHAR(127)",
    "kind": "VARCHAR(16)",
    "recorded_at": "TIMESTAMP",
    "url": _URL,
    "way": "VARCHAR(16)",
    "manifest": "VARCHAR(4096)",
    "etag": "VARCHAR(256)",
    "row_count": "BIGINT",
    "load_id": "VARCHAR(32)",
    "load_rows": "BIGINT",
    "copy_command": "VARCHAR(65535)",
    "table_id": _ID,
}
_TABLES = (
    "FROM pg_catalog.pg_class AS c JOIN pg_catalog.pg_namespace AS n ON c.relnamespace = n.oid "
    "WHERE c.relkind IN ('r', 'p')"
)

_KIN = (
    "WITH RECURSIVE up(id) AS (SELECT $1::oid UNION SELECT inhparent FROM pg_catalog.pg_inherits, up "
    "WHERE inhrelid = id), down(id) AS (SELECT $1::oid UNION SELECT inhrelid FROM pg_catalog.pg_inherits, down "
    "WHERE inhparent = id) SELECT id FROM up UNION SELECT id FROM down"
)


class EntryKind(StrEnum):
    FILE = "file"
    MANIFEST = "manifest"
    """One with nothing left to load, which need not be read again."""
    ADOPTION = "adoption"
    """A manifest that an earlier script lists in the history table."""
    NAME = "name"
    """A name that the table has had."""
    EMPTY = "empty"
    """When the table was last seen to have no rows, so that it began with no other table's."""
    RELOAD = "reload"
    """A reload began while the table was empty."""
    STORAGE = "storage"
    """Where PostgreSQL kept the table's rows."""


class TableRelation(Enum):
    """Of a table in a ledger to the one that is being loaded."""

    OWN = auto()
    FORMER = auto()
    """The same table, before it was emptied."""
    NAMESAKE = auto()
    GONE = auto()
    KIN = auto()
    """A partition or a parent of it, so they have rows in common however either began."""
    OTHER = auto()


PREDECESSORS = (TableRelation.FORMER, TableRelation.NAMESAKE)
EARLIER = (*PREDECESSORS, TableRelation.GONE)


class LoadMethod(StrEnum):
    """How a file's rows came into the table."""

    LOADED = "loaded"
    DELIVERED = "delivered"
    """By someone else's COPY, as Redshift's load logs prove."""
    ADOPTED = "adopted"
    ASSUMED = "assumed"
    """As the user has said."""


class LedgerEntry(NamedTuple):
    url: str
    way: str | None = None
    manifest: str | None = None
    """Where the file was named. For an adoption, where the manifest was last looked for."""
    etag: str | None = None
    row_count: int | None = None
    load_id: str | None = None
    load_rows: int | None = None
    """Of all the files of its load."""
    copy_command: str | None = None


class _TableEntries(NamedTuple):
    """The rows of one table in one ledger."""

    ledger: TableName
    has_ids: bool
    table_id: str
    """The ledger's OID and the table's. A restore changes the first too, so an OID is never taken for another's."""
    name: str
    """Of the rows that have no id, as in format 1."""

    @property
    def rows(self) -> str:
        """Takes `table_id` and `name` as its parameters."""
        column = _id_column(self.has_ids)
        return f"({column} = $1 OR ({column} IS NULL AND table_name = $2))"

    @property
    def source(self) -> str:
        return f"FROM {self.ledger.sql} WHERE {self.rows}"

    def rows_loaded(self, condition: str = "TRUE") -> str:
        loads = f"SELECT MAX(load_rows) AS n {self.source} AND {condition} GROUP BY load_id"
        return f"(SELECT COALESCE(SUM(n), 0) FROM ({loads}) AS loads)"

    def query(self, sql: Sql, statement: str, *more: object) -> list[Row]:
        return sql.query(statement, self.table_id, self.name, *more)

    def select(
        self, sql: Sql, kind: EntryKind, urls: Iterable[str] | None, after: datetime | None
    ) -> Iterator[LedgerEntry]:
        select = f"SELECT {listed(LedgerEntry._fields)} {self.source} AND kind = $3"
        given: tuple[object, ...] = self.table_id, self.name, kind
        if after:
            select, given = f"{select} AND recorded_at > CAST($4 AS TIMESTAMP)", (*given, after)
        if urls is None:
            return map(LedgerEntry._make, sql.query(select, *given))
        wanted = dict.fromkeys(urls)
        entries = map(LedgerEntry._make, sql.among(f"{select} AND url IN", wanted, *given))
        return (entry for entry in entries if entry.url in wanted)  # Redshift ignores trailing blanks


class LoadLedger:
    """What is known of a table, which it follows through renames by its OID.

    That is the files it has got, whether it began empty, and how the ledgers' other tables relate to it. Once a
    table is known to have lost its rows it begins anew, and what it had got counts as a former table's.
    """

    def __init__(self, target: TableName, database: Database) -> None:
        """Only reads."""
        # Always beside the target, so that no option can lead two runs to two ledgers.
        self._table = TableName(target.schema, LEDGER)
        self._target = target
        self._database = database
        self._parts: dict[_TableEntries, TableRelation] = {}
        self._id = ""
        self._ignored_to: datetime | None = None
        self.unreadable: list[TableName] = []
        """Other schemas' ledgers whose owners may load the table."""
        self.empty_at: datetime | None = None
        """When the table was last seen empty. None if it had rows before its first file."""
        began = utc_now()
        self.was_empty = self.is_empty()
        self._oid = database.transact(lambda sql: _oid(sql, target))
        self._kin = [] if database.redshift else database.transact(lambda sql: sql.query(_KIN, self._oid))
        select = f"SELECT n.nspname, c.oid {_TABLES} AND c.relname = $1"
        for schema, oid in database.transact(lambda sql: sql.query(select, LEDGER)):
            self._read_ledger(TableName(schema, LEDGER), oid)
        self._own_at_start = self._of(TableRelation.OWN)
        self._was_truncated = not (self.was_empty or database.redshift) and database.if_allowed(self._is_truncated)
        if self._was_truncated:
            self._suppose_disowned()
        self.empty_at = began if self.was_empty else database.transact(self._empty_at)
        self.is_reloading = bool(database.transact(lambda sql: self.find(sql, EntryKind.RELOAD)))
        """A reload began while the table was empty, so the files that it lacks an entry for are not in it."""

    def knows(self, *relations: TableRelation) -> bool:
        return bool(self._of(*relations))

    def is_empty(self) -> bool:
        """False too if the user may not read the table."""
        return bool(self._database.if_allowed(self._has_no_rows))

    def accounts_for_all_rows(self) -> bool:
        """The table was seen empty, and has no more rows than were loaded since. So nothing else writes to it."""

        def compare(sql: Sql) -> bool:
            count, since = f"SELECT (SELECT COUNT(*) FROM {self._target.sql})", "recorded_at > CAST($3 AS TIMESTAMP)"
            return any(
                own.query(sql, f"{count} <= {own.rows_loaded(since)}", self.empty_at) == [(True,)]
                for own in self._of(TableRelation.OWN)
            )

        return self.was_empty or bool(self.empty_at and self._database.if_allowed(compare))

    def emptied_of(self, sql: Sql) -> dict[str, int]:
        """The manifests of the files that the table got before it was last seen empty, and not since; with how many."""

        def got(condition: str, *more: object) -> dict[str, int]:
            found: dict[str, int] = {}
            for own in self._of(TableRelation.OWN):
                files = f"{own.source} AND kind = $3 AND COALESCE(load_rows, 1) > 0 GROUP BY url {condition}"
                select = f"SELECT m, COUNT(*) FROM (SELECT MAX(manifest) AS m {files}) AS files GROUP BY m"
                found |= dict(own.query(sql, select, EntryKind.FILE, *more))
            return found

        if self.was_empty and (every := got("")) and self._has_no_rows(sql):  # another run may have loaded it since
            return every
        moment = self._empty_at(sql)
        return got("HAVING MAX(recorded_at) < CAST($4 AS TIMESTAMP)", moment) if moment else {}

    def open(self) -> None:
        """For writing."""
        self._id = self._database.transact(self._create)
        self._database.transact(self._claim)
        self._parts = {part: relation for part, relation in self._parts.items() if part not in self._own_at_start}
        self._parts[_TableEntries(self._table, True, self._id, self._target.name)] = TableRelation.OWN
        self._parts[_TableEntries(self._table, True, self._id + _FORMER, "")] = TableRelation.FORMER
        self._database.transact(self._note_state)

    def lock(self, sql: Sql) -> None:
        """First in a transaction, so that Redshift takes its snapshot after the last writer is done.

        A primary key would not do: Redshift does not enforce one.
        """
        sql.query(f"LOCK {self._table.sql}")
        _require_known_format(sql, self._table)

    def start_over(self) -> None:
        """For a reload into an empty table: what it has got counts as a former table's from now on."""

        def disown(sql: Sql) -> None:
            self.lock(sql)
            if self._has_no_rows(sql):  # asked again, since another run may have begun to reload
                self._disown(sql)
                self.add(sql, EntryKind.RELOAD, [LedgerEntry("")])
                self._note_state(sql)

        if self._id:
            self._database.transact(disown)
        else:  # a dry run
            self._suppose_disowned()

    def ignore_entries(self) -> None:
        """Those that the table has so far, and only for this run."""

        def latest(sql: Sql) -> list[datetime]:
            rows = (own.query(sql, f"SELECT MAX(recorded_at) {own.source}") for own in self._of(TableRelation.OWN))
            return [moment for [(moment,)] in rows if moment]

        self._ignored_to = max(self._database.transact(latest), default=None)

    def ignore_emptied(self, sql: Sql) -> None:
        """The entries from before the table was last seen empty, and only for this run."""
        self._ignored_to = self._empty_at(sql)

    def find(self, sql: Sql, kind: EntryKind, urls: Iterable[str] | None = None) -> list[LedgerEntry]:
        return _select(sql, self._of(TableRelation.OWN), kind, urls, self._ignored_to)

    def find_of(
        self, sql: Sql, relations: Iterable[TableRelation], kind: EntryKind, urls: Iterable[str] | None = None
    ) -> list[LedgerEntry]:
        return _select(sql, self._of(*relations), kind, urls)

    def files(self, sql: Sql, urls: Iterable[str]) -> dict[str, LedgerEntry]:
        return {entry.url: entry for entry in self.find(sql, EntryKind.FILE, urls)}

    def inheritance(self, sql: Sql, urls: Sequence[str]) -> list[LedgerEntry]:
        """The files of the table's predecessors, and of any dropped table that got one of `urls`."""
        gone = [part for part in self._of(TableRelation.GONE) if _select(sql, [part], EntryKind.FILE, urls)]
        return [] if self.empty_at else _select(sql, self._of(*PREDECESSORS) + gone, EntryKind.FILE, None)

    def has_rows_by(self, sql: Sql, ending: str) -> bool:
        """Whether a COPY whose text ends so has ever put rows into the table."""
        condition = f"load_rows > 0 AND RIGHT(copy_command, {len(ending)}) = $3 LIMIT 1"
        parts = self._of(TableRelation.OWN, TableRelation.FORMER)
        return any(part.query(sql, f"SELECT 1 {part.source} AND {condition}", ending) for part in parts)

    def add(self, sql: Sql, kind: EntryKind, entries: Sequence[LedgerEntry]) -> None:
        if not entries:
            return
        if _oid(sql, self._target) != self._oid:  # after a COPY, whose lock keeps the name from moving
            raise TailraceError(f"Table {self._target} was renamed or replaced during the run. Run again.")
        # Their order tells which files came after the table was seen empty, so it must not depend on a host's clock.
        [(latest,)] = sql.query(f"SELECT MAX(recorded_at) FROM {self._table.sql} WHERE table_id = $1", self._id)
        now = max([utc_now(), *(moment + timedelta.resolution for moment in (latest, self._ignored_to) if moment)])
        sql.insert(self._table, _TYPES, [(FORMAT, self._target.name, kind, now, *each, self._id) for each in entries])

    def add_unknown_files(self, sql: Sql, entries: Sequence[LedgerEntry]) -> None:
        known = self.files(sql, (entry.url for entry in entries))
        self.add(sql, EntryKind.FILE, [entry for entry in entries if entry.url not in known])

    def _read_ledger(self, ledger: TableName, oid: int) -> None:
        parts = partial(self._relations, ledger, oid)
        found = self._database.transact(parts) if ledger == self._table else self._database.if_allowed(parts)
        self._parts |= found or {}
        if found is None and not self._database.redshift:  # where a table cannot change its schema
            select = "SELECT has_table_privilege(relowner, $2::oid, 'INSERT') FROM pg_catalog.pg_class WHERE oid = $1"
            if self._database.transact(lambda sql: sql.query(select, oid, self._oid)) == [(True,)]:
                self.unreadable.append(ledger)

    def _relations(self, ledger: TableName, oid: int, sql: Sql) -> dict[_TableEntries, TableRelation]:
        is_beside, own_id, has_ids = ledger == self._table, f"{oid}.{self._oid}", "table_id" in sql.columns(ledger)
        if is_beside:
            _require_known_format(sql, ledger)
        tables = sql.query(f"SELECT DISTINCT {_id_column(has_ids)}, table_name FROM {ledger.sql}")
        found = {}
        for table_id, name in tables:
            part = _TableEntries(ledger, has_ids, table_id or "", "" if table_id else name)
            is_namesake = is_beside and name == self._target.name
            if is_namesake and not table_id:
                # OIDs grow, and a ledger is made after the first table that it serves.
                found[part] = TableRelation.OWN if len(tables) > 1 or self._oid < oid else TableRelation.NAMESAKE
            elif table_id == own_id:
                found[part] = TableRelation.OWN
            elif table_id == own_id + _FORMER:
                found[part] = TableRelation.FORMER
            elif is_namesake:
                found[part] = TableRelation.NAMESAKE
            elif any(table_id == f"{oid}.{kin}" for (kin,) in self._kin):
                found.setdefault(part, TableRelation.KIN)
            elif part not in found:
                found[part] = TableRelation.GONE if self._is_gone(sql, part, oid) else TableRelation.OTHER
        return found

    def _is_gone(self, sql: Sql, part: _TableEntries, ledger_oid: int) -> bool:
        if not part.table_id:  # its name may have passed to a newer table
            namesake = _oid(sql, TableName(part.ledger.schema, part.name))
            return not namesake or namesake > max(ledger_oid, self._oid)
        named = re.match(rf"{ledger_oid}\.(\d+)", part.table_id)
        return not (named and sql.query(f"SELECT 1 {_TABLES} AND c.oid = {named[1]}"))

    def _has_no_rows(self, sql: Sql) -> bool:
        return not sql.query(f"SELECT 1 FROM {self._target.sql} LIMIT 1")

    def _create(self, sql: Sql) -> str:
        if is_new := not sql.columns(self._table):
            sql.create(self._table, _TYPES)
        if not self._database.redshift and needs_identity(sql.query, self._table.sql, is_new):
            sql.query(identification(self._table.sql))
        return f"{_oid(sql, self._table)}.{self._oid}"

    def _claim(self, sql: Sql) -> None:
        """Bring the table's rows into this ledger, and into this format."""
        self.lock(sql)
        if "table_id" not in sql.columns(self._table):
            sql.query(f"ALTER TABLE {self._table.sql} ADD COLUMN table_id {_ID}")
        names, name = listed(tuple(_TYPES)[:-1]), self._target.name
        for moved in (part for part in self._own_at_start if part.ledger != self._table):
            rows = f"FROM {moved.ledger.sql} WHERE table_id = $1"
            insert = f"INSERT INTO {self._table.sql} ({names}, table_id) SELECT {names}, CAST($2 AS {_ID})"
            sql.query(f"{insert} {rows}", moved.table_id, self._id)
            sql.query(f"DELETE {rows}", moved.table_id)
        for parts, table_id in ((self._own_at_start, self._id), (self._of(TableRelation.NAMESAKE), self._id + _FORMER)):
            if any(part.ledger == self._table and part.name == name for part in parts):
                stamp = f'UPDATE {self._table.sql} SET "format" = {FORMAT}, table_id = $1'
                sql.query(f"{stamp} WHERE table_id IS NULL AND table_name = $2", table_id, name)

    def _note_state(self, sql: Sql) -> None:
        """Under the lock, so that no other run's load comes between a look and its note."""
        self.lock(sql)
        if self._was_truncated and self._is_truncated(sql):
            self._disown(sql)
        rows, name = f"{self._table.sql} WHERE table_id = $1", self._target.name
        if not sql.query(f"SELECT 1 FROM {rows} AND table_name = $2 LIMIT 1", self._id, name):
            self.add(sql, EntryKind.NAME, [LedgerEntry(name)])
        is_empty = self.was_empty and self._has_no_rows(sql)
        if is_empty or not self._empty_at(sql):
            sql.query(f"DELETE FROM {rows} AND kind = $2", self._id, EntryKind.EMPTY)
        if is_empty:
            self.add(sql, EntryKind.EMPTY, [LedgerEntry("")])
        if not self._database.redshift:
            noted, now = self.find(sql, EntryKind.STORAGE), [LedgerEntry(_storage_of(sql, self._oid))]
            if noted != now and not (noted and is_empty):  # kept while empty, for when other rows have arrived
                sql.query(f"DELETE FROM {rows} AND kind = $2", self._id, EntryKind.STORAGE)
                self.add(sql, EntryKind.STORAGE, now)

    def _disown(self, sql: Sql) -> None:
        sql.query(f"UPDATE {self._table.sql} SET table_id = $2 WHERE table_id = $1", self._id, self._id + _FORMER)

    def _is_truncated(self, sql: Sql) -> bool:
        noted = [entry.url for entry in self.find(sql, EntryKind.STORAGE)]
        return noted not in ([], [_storage_of(sql, self._oid)]) and any(
            own.query(sql, _truncation_query(self._target, own.source, own.rows_loaded())) == [(True,)]
            for own in self._of(TableRelation.OWN)
        )

    def _empty_at(self, sql: Sql) -> datetime | None:
        """It no longer counts if rows came before any file did, since they may be a copy of another table's."""
        for own in self._of(TableRelation.OWN):
            [(moment,)] = own.query(sql, f"SELECT MAX(recorded_at) {own.source} AND kind = $3", EntryKind.EMPTY)
            begun = f"SELECT 1 {own.source} AND kind IN ($3, $4) LIMIT 1"
            if isinstance(moment, datetime) and own.query(sql, begun, EntryKind.FILE, EntryKind.RELOAD):
                return moment
        return None

    def _of(self, *relations: TableRelation) -> list[_TableEntries]:
        """A table that began empty is no copy, so only those whose place it has taken matter to it."""
        wanted = set(relations) - ({TableRelation.GONE, TableRelation.OTHER} if self.empty_at else set())
        return [part for part, relation in self._parts.items() if relation in wanted]

    def _suppose_disowned(self) -> None:
        self._parts |= dict.fromkeys(self._of(TableRelation.OWN), TableRelation.FORMER)


def _select(
    sql: Sql, parts: Sequence[_TableEntries], kind: EntryKind, urls: Iterable[str] | None, after: datetime | None = None
) -> list[LedgerEntry]:
    wanted = None if urls is None else list(urls)
    return [entry for part in parts for entry in part.select(sql, kind, wanted, after)]


def _id_column(has_ids: bool) -> str:
    return "table_id" if has_ids else f"CAST(NULL AS {_ID})"


def _oid(sql: Sql, table: TableName) -> int:
    """0 if there is no such table."""
    rows = sql.query(f"SELECT c.oid {_TABLES} AND n.nspname = $1 AND c.relname = $2", table.schema, table.name)
    return int(rows[0][0]) if rows else 0


def _require_known_format(sql: Sql, ledger: TableName) -> None:
    [(found,)] = sql.query(f'SELECT MAX("format") FROM {ledger.sql}')
    if (found or FORMAT) > FORMAT:
        raise TailraceError(
            f"The ledger {ledger} has format {found}, and this release knows only {FORMAT}. Upgrade Tailrace."
        )


def utc_now() -> datetime:
    """Without a zone, which no session setting can shift."""
    return datetime.now(UTC).replace(tzinfo=None)


def _storage_of(sql: Sql, oid: int) -> str:
    """TRUNCATE changes it, and so does whatever rewrites the table or changes its partitions."""
    [(storage,)] = sql.query(
        "SELECT md5(string_agg(relfilenode::text, ',' ORDER BY oid)) FROM pg_catalog.pg_class "
        "WHERE oid = $1::oid OR oid IN (SELECT relid::oid FROM pg_partition_tree($1::oid::regclass))",
        oid,
    )
    return str(storage)


def _truncation_query(table: TableName, entries: str, rows_loaded: str) -> str:
    """Whether a PostgreSQL table whose storage has changed was truncated, although it has rows again.

    `entries` is the FROM and WHERE of its entries in the ledger.

    VACUUM FULL and CLUSTER keep each row's transaction ID, even after deletes. ALTER TABLE keeps the number of rows.
    """
    latest = f"SELECT MIN(age(xmin)) {entries} AND kind IN ('file', 'manifest')"
    survivor = f"SELECT 1 FROM {table.sql} WHERE age(xmin) >= ({latest})"
    return f"SELECT NOT EXISTS ({survivor}) AND (SELECT COUNT(*) FROM {table.sql}) < {rows_loaded}"
