"""Getting a table to oneself without keeping its readers waiting, and getting it from an owner that is frozen."""

import logging
import time
from hashlib import blake2b

import psycopg

from tailrace.clients.sql.postgres import HOLDER_COLUMNS
from tailrace.clients.sql.server import held_by
from tailrace.destinations.sql.server import ServerTransaction
from tailrace.errors import HeldError

log = logging.getLogger(__name__)

WAIT_SECONDS = 5.0
_QUEUE_SECONDS = 0.1
_POLL_SECONDS = 0.05
_FROZEN_SECONDS = 5
_LOCKS = (
    "pg_catalog.pg_locks LEFT JOIN pg_catalog.pg_stat_activity USING (pid) WHERE granted "
    "AND database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database()) "
    "AND pid IS DISTINCT FROM pg_backend_pid()"
)


def advisory_key(subject: str) -> int:
    return int.from_bytes(blake2b(f"tailrace {subject}".encode(), digest_size=8).digest(), signed=True)


def owners_mark(table: str) -> int:
    """The key of a shared lock that keeps nobody out. It tells the transactions of a table's sync from all others."""
    return advisory_key(f"owner of {table}")


def end_frozen_owner(sql: ServerTransaction, table: str) -> None:
    """Its transaction waits for a client that has fallen silent. One that is at work is left to finish."""
    select = (
        f"SELECT {HOLDER_COLUMNS}, pg_terminate_backend(pid) FROM {_LOCKS} AND locktype = 'advisory' "
        "AND objsubid = 1 AND classid::BIGINT << 32 | objid::BIGINT = $1::BIGINT AND wait_event_type = 'Client' "
        f"AND state_change < clock_timestamp() - INTERVAL '{_FROZEN_SECONDS} seconds'"
    )
    sql.query("SAVEPOINT ending")
    try:
        if ended := [row[:-1] for row in sql.query(select, owners_mark(table))]:
            log.warning("Ended the session of the former sync of %s, frozen in a commit%s", table, held_by(ended))
    except psycopg.errors.InsufficientPrivilege:  # it is another role's, and ends by its own timeout
        sql.query("ROLLBACK TO ending")
    sql.query("RELEASE ending")


class Alterations:
    """The attempts of one transaction to alter tables.

    A request for an exclusive lock holds up every query that comes after it. So none is made until the queries that are
    running have ended, and it then waits only as long as those that have begun meanwhile are likely to take.
    """

    def __init__(self) -> None:
        self._tables: set[str] = set()
        self._transaction: ServerTransaction | None = None
        self._has_queued = False

    def make_way(self, sql: ServerTransaction, table: str) -> None:
        self._tables.add(table)
        if sql is self._transaction:  # it must not linger with a lock, so its next attempt waits for this table too
            return
        self._transaction, has_queued, self._has_queued = sql, self._has_queued, False
        tables = [name for name in sorted(self._tables) if sql.query("SELECT to_regclass($1)", name)[0][0]]
        # Readers pass this one, and autovacuum gives way to it.
        sql.query(f"LOCK TABLE {', '.join(tables)} IN SHARE UPDATE EXCLUSIVE MODE")
        waited = _outlast_readers(sql, tables)
        seconds = min(_QUEUE_SECONDS + 2 * waited, WAIT_SECONDS) if has_queued else _QUEUE_SECONDS
        self._has_queued = True
        # If this process freezes from here on, every reader waits with it.
        sql.query(
            f"SET LOCAL lock_timeout = {seconds * 1000:.0f}; SET LOCAL idle_in_transaction_session_timeout = '45s'"
        )


def _outlast_readers(sql: ServerTransaction, tables: list[str]) -> float:
    """Returns how long that took."""
    relations = ", ".join(f"${number}::REGCLASS" for number in range(1, len(tables) + 1))
    select = f"SELECT DISTINCT virtualtransaction, {HOLDER_COLUMNS} FROM {_LOCKS} AND relation IN ({relations})"
    began, readers = time.monotonic(), sql.query(f"{select} ORDER BY xact_start", *tables)
    while readers:
        if time.monotonic() - began > WAIT_SECONDS:
            holders = held_by(reader[1:] for reader in readers)
            raise HeldError(f"{' and '.join(tables)} must be altered, which waits for a long transaction{holders}")
        time.sleep(_POLL_SECONDS)
        running = {reader[0] for reader in sql.query(select, *tables)}
        readers = [reader for reader in readers if reader[0] in running]
    return time.monotonic() - began
