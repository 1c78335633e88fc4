"""Getting a table to oneself without keeping its readers waiting. Redshift has no lock_timeout."""

from datetime import UTC

import psycopg

from tailrace.clients.sql.server import held_by, may_pass
from tailrace.destinations.sql.server import ServerTransaction
from tailrace.errors import HeldError

WAIT_SECONDS = 10.0
_UNSEEN_SECONDS = 1.0
_CANCELED = "57014"
_READERS = (
    "SELECT DISTINCT held.pid, held.txn_owner, held.txn_start, own.txn_start FROM svv_transactions AS held "
    "JOIN pg_catalog.pg_class AS c ON held.relation = c.oid "
    "JOIN pg_catalog.pg_namespace AS n ON c.relnamespace = n.oid "
    "JOIN svv_transactions AS own ON held.pid <> own.pid AND held.txn_db = own.txn_db "
    "WHERE own.pid = pg_backend_pid() AND held.granted AND n.nspname = $1 AND c.relname = $2"
)


def lock_for_altering(sql: ServerTransaction, schema: str, table: str) -> None:
    """A request for the lock holds up every query that comes after it. So none is made behind a long one."""
    readers = sql.query(_READERS, schema, table)
    holders = held_by((pid, None, user.strip(), since.replace(tzinfo=UTC)) for pid, user, since, _ in readers)
    held = HeldError(f"Table {table} must be altered, which waits for a long transaction{holders}")
    if any((now - since).total_seconds() > WAIT_SECONDS for *_, since, now in readers):
        raise held
    sql.query(f"SET LOCAL statement_timeout TO {(WAIT_SECONDS if readers else _UNSEEN_SECONDS) * 1000:.0f}")
    try:
        sql.query(f"LOCK {sql.qualified(table)}")
    except psycopg.Error as error:
        if error.sqlstate == _CANCELED and not may_pass(error):
            raise held from None
        raise
    sql.query("SET LOCAL statement_timeout TO DEFAULT")
