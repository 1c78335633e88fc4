"""What is in a table already. A file's entry is written in the transaction that loads it, and nothing else counts."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from tailrace.backfill.database import Database, Sql
from tailrace.backfill.names import TableName, listed
from tailrace.errors import TailraceError

LEDGER = "_tailrace_backfill_ledger"
FORMAT = 2


class Kind(StrEnum):
    FILE = "file"
    MANIFEST = "manifest"
    """One with nothing left to load, which need not be read again."""
    ADOPTION = "adoption"
    """A manifest that an earlier script lists in the history table."""
    NAME = "name"
    """A name that the table has had."""


class Way(StrEnum):
    """How a file's rows came into the table."""

    LOADED = "loaded"
    DELIVERED = "delivered"
    """By someone else's COPY, as Redshift's load logs prove."""
    ADOPTED = "adopted"
    ASSUMED = "assumed"
    """As the user has said."""


class Entry(NamedTuple):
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


_URL = "VARCHAR(2048)"
_ID = "VARCHAR(64)"
_FORMER = ".former"  # after the id, in the rows from before a reload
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


class _Share(NamedTuple):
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

    def select(self, sql: Sql, kind: Kind, urls: Iterable[str] | None) -> Iterator[Entry]:
        select = f"SELECT {listed(Entry._fields)} FROM {self.ledger.sql} WHERE {self.rows} AND kind = $3"
        given = self.table_id, self.name, kind
        if urls is None:
            return map(Entry._make, sql.query(select, *given))
        wanted = dict.fromkeys(urls)
        entries = map(Entry._make, sql.among(f"{select} AND url IN", wanted, *given))
        return (entry for entry in entries if entry.url in wanted)  # Redshift ignores trailing blanks


class Ledger:
    """It follows a table through renames by its OID.

    An earlier table is one whose rows may or may not have been copied into this one: it had this name, or is gone.
    """

    def __init__(self, target: TableName, database: Database) -> None:
        """Only reads."""
        # Always beside the target, so that no option can lead two runs to two ledgers.
        self._table = TableName(target.schema, LEDGER)
        self._target = target
        self._database = database
        self._own: list[_Share] = []
        self._earlier: list[_Share] = []
        self._id = ""
        self.unreadable: list[TableName] = []
        """Other schemas' ledgers whose owners may load the table."""
        self.was_empty = self.is_empty()
        self._oid = database.transact(lambda sql: _oid(sql, target))
        select = f"SELECT n.nspname, c.oid {_TABLES} AND c.relname = $1"
        for schema, oid in database.transact(lambda sql: sql.query(select, LEDGER)):
            self._survey(TableName(schema, LEDGER), oid)

    @property
    def knows_table(self) -> bool:
        return bool(self._own)

    @property
    def knows_earlier_table(self) -> bool:
        return bool(self._earlier)

    def is_empty(self) -> bool:
        """False too if the user may not read the table."""
        return bool(self._database.if_allowed(self._has_no_rows))

    def open(self) -> None:
        """For writing."""
        self._id = self._database.transact(self._create)
        self._database.transact(self._claim)
        self._own = [_Share(self._table, True, self._id, self._target.name)]
        self._earlier = list({*self._earlier, _Share(self._table, True, self._id + _FORMER, "")})

    def lock(self, sql: Sql) -> None:
        """First in a transaction, so that Redshift takes its snapshot after the last writer is done.

        A primary key would not do: Redshift does not enforce one.
        """
        sql.query(f"LOCK {self._table.sql}")
        _require_known_format(sql, self._table)

    def start_over(self, *, only_if_empty: bool) -> None:
        """From now on, what the table has got counts as an earlier table's."""

        def disown(sql: Sql) -> None:
            self.lock(sql)
            if not only_if_empty or self._has_no_rows(sql):  # asked again, since another run may have begun to reload
                sql.query(
                    f"UPDATE {self._table.sql} SET table_id = $2 WHERE table_id = $1", self._id, self._id + _FORMER
                )
                self.add(sql, Kind.NAME, [Entry(self._target.name)])

        if self._id:
            self._database.transact(disown)
        else:  # a dry run
            self._own, self._earlier = [], self._earlier + self._own

    def find(self, sql: Sql, kind: Kind, urls: Iterable[str] | None = None) -> list[Entry]:
        return _select(sql, self._own, kind, urls)

    def find_earlier(self, sql: Sql, kind: Kind, urls: Iterable[str] | None = None) -> list[Entry]:
        return _select(sql, self._earlier, kind, urls)

    def files(self, sql: Sql, urls: Iterable[str]) -> dict[str, Entry]:
        return {entry.url: entry for entry in self.find(sql, Kind.FILE, urls)}

    def has_rows_by(self, sql: Sql, ending: str) -> bool:
        """Whether a COPY whose text ends so has ever put rows into the table."""
        condition = f"load_rows > 0 AND RIGHT(copy_command, {len(ending)}) = $3 LIMIT 1"
        return any(
            sql.query(
                f"SELECT 1 FROM {own.ledger.sql} WHERE {own.rows} AND {condition}", own.table_id, own.name, ending
            )
            for own in self._own
        )

    def add(self, sql: Sql, kind: Kind, entries: Sequence[Entry]) -> None:
        if entries and _oid(sql, self._target) != self._oid:  # after a COPY, whose lock keeps the name from moving
            raise TailraceError(f"Table {self._target} was renamed or replaced during the run. Run again.")
        now = utc_now()
        sql.insert(self._table, _TYPES, [(FORMAT, self._target.name, kind, now, *each, self._id) for each in entries])

    def add_unknown_files(self, sql: Sql, entries: Sequence[Entry]) -> None:
        known = self.files(sql, (entry.url for entry in entries))
        self.add(sql, Kind.FILE, [entry for entry in entries if entry.url not in known])

    def _survey(self, ledger: TableName, oid: int) -> None:
        shares = partial(self._shares, ledger, oid)
        found = self._database.transact(shares) if ledger == self._table else self._database.if_allowed(shares)
        for share, is_own in (found or {}).items():
            (self._own if is_own else self._earlier).append(share)
        if found is None and not self._database.redshift:  # where a table cannot change its schema
            select = "SELECT has_table_privilege(relowner, $2::oid, 'INSERT') FROM pg_catalog.pg_class WHERE oid = $1"
            if self._database.transact(lambda sql: sql.query(select, oid, self._oid)) == [(True,)]:
                self.unreadable.append(ledger)

    def _shares(self, ledger: TableName, oid: int, sql: Sql) -> dict[_Share, bool]:
        """The table's own, with True, and those of earlier tables."""
        is_beside, own_id, has_ids = ledger == self._table, f"{oid}.{self._oid}", "table_id" in sql.columns(ledger)
        if is_beside:
            _require_known_format(sql, ledger)
        tables = sql.query(f"SELECT DISTINCT {_id_column(has_ids)}, table_name FROM {ledger.sql}")
        found = {}
        for table_id, name in tables:
            share = _Share(ledger, has_ids, table_id or "", "" if table_id else name)
            is_namesake = is_beside and name == self._target.name
            if is_namesake and not table_id:
                # OIDs grow, and a ledger is made after the first table that it serves.
                found[share] = len(tables) > 1 or self._oid < oid
            elif table_id == own_id:
                found[share] = True
            elif is_namesake or table_id == own_id + _FORMER or (not self.was_empty and self._is_gone(sql, share, oid)):
                found[share] = False
        return found

    def _is_gone(self, sql: Sql, share: _Share, ledger_oid: int) -> bool:
        if not share.table_id:  # its name may have passed to a newer table
            namesake = _oid(sql, TableName(share.ledger.schema, share.name))
            return not namesake or namesake > max(ledger_oid, self._oid)
        named = re.match(rf"{ledger_oid}\.(\d+)", share.table_id)
        return not (named and sql.query(f"SELECT 1 {_TABLES} AND c.oid = {named[1]}"))

    def _has_no_rows(self, sql: Sql) -> bool:
        return not sql.query(f"SELECT 1 FROM {self._target.sql} LIMIT 1")

    def _create(self, sql: Sql) -> str:
        if not sql.columns(self._table):
            sql.create(self._table, _TYPES)
        return f"{_oid(sql, self._table)}.{self._oid}"

    def _claim(self, sql: Sql) -> None:
        """Bring the table's rows into this ledger, and into this format."""
        self.lock(sql)
        if "table_id" not in sql.columns(self._table):
            sql.query(f"ALTER TABLE {self._table.sql} ADD COLUMN table_id {_ID}")
        names, name = listed(tuple(_TYPES)[:-1]), self._target.name
        for moved in (share for share in self._own if share.ledger != self._table):
            rows = f"FROM {moved.ledger.sql} WHERE table_id = $1"
            insert = f"INSERT INTO {self._table.sql} ({names}, table_id) SELECT {names}, CAST($2 AS {_ID})"
            sql.query(f"{insert} {rows}", moved.table_id, self._id)
            sql.query(f"DELETE {rows}", moved.table_id)
        for shares, table_id in ((self._own, self._id), (self._earlier, self._id + _FORMER)):
            if any(share.ledger == self._table and share.name == name for share in shares):
                stamp = f'UPDATE {self._table.sql} SET "format" = {FORMAT}, table_id = $1'
                sql.query(f"{stamp} WHERE table_id IS NULL AND table_name = $2", table_id, name)
        select = f"SELECT 1 FROM {self._table.sql} WHERE table_id = $1 AND table_name = $2 LIMIT 1"
        if not sql.query(select, self._id, name):
            self.add(sql, Kind.NAME, [Entry(name)])


def _select(sql: Sql, shares: Sequence[_Share], kind: Kind, urls: Iterable[str] | None) -> list[Entry]:
    wanted = None if urls is None else list(urls)
    return [entry for share in shares for entry in share.select(sql, kind, wanted)]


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
