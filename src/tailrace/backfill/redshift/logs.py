"""Redshift's load logs. They last only days and hide other users' rows, so they can prove but not disprove."""

import logging
from collections.abc import Callable, Collection
from datetime import datetime
from functools import cached_property, partial

import psycopg

from tailrace.backfill.database import Database, Sql
from tailrace.backfill.names import TableName
from tailrace.backfill.redshift.failures import is_interruption
from tailrace.backfill.settings import STAGING_FOLDER

log = logging.getLogger(__name__)

_LOADS = "sys_load_detail AS d JOIN sys_load_history AS h ON d.query_id = h.query_id"
_COMMITS = "JOIN sys_transaction_history AS t ON h.transaction_id = t.transaction_id AND TRIM(t.status) = 'committed' "
_NAME_BYTES = 256  # a longer name is cut, and could be another file's


class LoadLogs:
    def __init__(self, database: Database, table: TableName, *, is_needed: bool) -> None:
        self._database = database
        self._table = table
        self._is_needed = is_needed
        # Tried now, because a failure in a load's transaction would undo the load.
        self._has_counts = self._answers(lambda sql: _rows_by_file(sql, "") is not None)

    def committed(self, urls: Collection[str], since: datetime | None) -> set[str]:
        """That a COPY read a file proves nothing: it must have completed, and its transaction have committed."""
        if not (urls and self._can_prove):
            return set()
        return self._database.transact(partial(self._read, urls, committed=True, since=since))

    def possibly_committed(self, urls: Collection[str], since: datetime | None) -> set[str]:
        """Where nothing can be proved, the files that a completed COPY read into a table of this name."""
        if not urls or self._can_prove or not self._answers(self._sees_loads):
            return set()
        committed = self._answers(self._sees_commits)
        return self._database.transact(partial(self._read, urls, committed=committed, since=since))

    def rows_by_file(self, sql: Sql, manifest: str) -> dict[str, int]:
        return _rows_by_file(sql, manifest) if self._has_counts else {}

    def _read(self, urls: Collection[str], sql: Sql, *, committed: bool, since: datetime | None = None) -> set[str]:
        short = {url for url in urls if len(url.encode()) < _NAME_BYTES and url == url.rstrip()}
        [(database,)] = sql.query("SELECT current_database()")
        select = (
            f"SELECT DISTINCT TRIM(d.file_name) FROM {_LOADS} {_COMMITS if committed else ''}"
            "WHERE TRIM(h.status) = 'completed' AND h.loaded_rows > 0 "
            "AND TRIM(h.database_name) = $1 AND TRIM(h.table_name) IN ($2, $3) "
            "AND h.end_time >= CAST($5 AS TIMESTAMP) "
            "AND POSITION($4 IN h.data_source) = 0 AND TRIM(d.file_name) IN"  # of its own loads, the ledger tells
        )
        names = self._table.name, f"{self._table.schema}.{self._table.name}"
        given = database, *names, f"/{STAGING_FOLDER}", since or "1970-01-01"
        return {url for (url,) in sql.among(select, short, *given)} & short

    @cached_property
    def _can_prove(self) -> bool:
        if not self._answers(self._sees_commits):
            obstacle = "only a superuser sees which transactions committed"
        elif not self._answers(self._has_unique_name):
            obstacle = f"they name no schema, and several have a table {self._table.name}"
        else:
            return True
        if self._is_needed:
            log.warning(
                "The load logs cannot tell whether Firehose loaded a file that it reported as failed: %s. "
                "--dedupe-key guards against that.",
                obstacle,
            )
        return False

    def _sees_loads(self, sql: Sql) -> bool:
        self._read([""], sql, committed=False)
        return True

    def _sees_commits(self, sql: Sql) -> bool:
        self._read([""], sql, committed=True)
        return bool(sql.query("SELECT transaction_id FROM sys_transaction_history LIMIT 1"))

    def _has_unique_name(self, sql: Sql) -> bool:
        select = "SELECT COUNT(*) FROM pg_catalog.pg_class WHERE relname = $1 AND relkind = 'r'"
        return bool(sql.query(select, self._table.name)[0][0] == 1)

    def _answers(self, question: Callable[[Sql], bool]) -> bool:
        def ask(sql: Sql) -> bool:
            try:
                return question(sql)
            except psycopg.Error as error:
                if is_interruption(sql, error):
                    raise
                sql.start_afresh()
                return False

        return self._database.transact(ask)


def _rows_by_file(sql: Sql, manifest: str) -> dict[str, int]:
    select = f"SELECT TRIM(d.file_name), SUM(d.lines_scanned) FROM {_LOADS} WHERE TRIM(h.data_source) = $1 GROUP BY 1"
    return {url: int(lines or 0) for url, lines in sql.query(select, manifest)}
