"""PostgreSQL: where a database is, what it tells of its backends, and what its publications need."""

from collections.abc import Callable
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from tailrace.clients.sql.connection import SqlConnection
from tailrace.clients.sql.login import LoginLimits
from tailrace.clients.sql.server import Backend, Holder, SqlServer, connect
from tailrace.errors import TailraceError, UsageError

HOLDER_COLUMNS = "pid, application_name, usename, xact_start"
# Each statement must see what the last holder of a lock committed. A wait for one gives way, to notice a stop.
# The idle timeout frees the table of a writer that hangs, where no successor may end it.
BEGIN_WRITE = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '5s'; "
    "SET LOCAL idle_in_transaction_session_timeout = '5min'"
)

# PostgreSQL refuses to update or delete rows of a published table that has no replica identity.
_UNIDENTIFIED = (
    "SELECT EXISTS (SELECT 1 FROM pg_catalog.pg_publication_tables WHERE (schemaname, tablename) = (nspname, relname)) "
    "FROM pg_catalog.pg_class AS c JOIN pg_catalog.pg_namespace AS n ON n.oid = relnamespace "
    "WHERE c.oid = to_regclass($1) AND relreplident = 'd' "
    "AND NOT EXISTS (SELECT 1 FROM pg_catalog.pg_index WHERE indrelid = c.oid AND indisprimary)"
)


class PostgresAddress:
    def __init__(self, url: str, *, needs_utf8: bool = True) -> None:
        self._needs_utf8 = needs_utf8
        try:
            self.settings = conninfo_to_dict(url)
        except psycopg.Error:  # its text would quote the URL, password and all
            raise _malformed() from None
        # A password with an unescaped @ or / spills into these, which errors would then print.
        if "@" in f"{self.settings.get('host')}{self.settings.get('dbname')}{self.settings.get('port')}":
            raise _malformed()

    def __str__(self) -> str:
        place = "/".join(str(self.settings.get(part) or "") for part in ("host", "dbname")).rstrip("/")
        return f"PostgreSQL at {place}" if place else "PostgreSQL"

    def connect(self, limits: LoginLimits | None = None) -> SqlConnection:
        connection = connect(str(self), self.settings, limits)
        if self._needs_utf8 and (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
            connection.close()
            raise TailraceError(f"{self} has the encoding {encoding}, which cannot hold all text. It needs UTF8.")
        return connection


class PostgresServer(SqlServer):
    """Behind a pooler, each transaction may have another backend."""

    waking_seconds = None
    locks_time_out = True

    def _begin(self, connection: SqlConnection, begin: str) -> None:
        connection.backend = None
        cursor = connection.execute(f"{begin}; SELECT pg_backend_pid()::TEXT, extract(epoch FROM now())::TEXT")
        while cursor.nextset():
            pass
        connection.backend = cursor.fetchone()

    def _is_busy(self, connection: SqlConnection, backend: Backend) -> bool:
        select = (
            "SELECT 1 FROM pg_catalog.pg_stat_activity WHERE pid = $1::INTEGER AND (backend_start IS NULL "
            "OR extract(epoch FROM backend_start) <= $2::NUMERIC AND state NOT LIKE 'idle%' "
            "AND wait_event_type IS DISTINCT FROM 'Client')"
        )
        return bool(connection.execute(select, backend).fetchall())

    def _end(self, connection: SqlConnection, backend: Backend) -> None:
        connection.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_catalog.pg_stat_activity "
            "WHERE pid = $1::INTEGER AND extract(epoch FROM xact_start)::TEXT = $2",
            backend,
        )

    def _blockers(self, connection: SqlConnection, backend: Backend) -> list[Holder]:
        select = f"SELECT {HOLDER_COLUMNS} FROM pg_catalog.pg_stat_activity WHERE pid = ANY (pg_blocking_pids($1))"
        return connection.execute(f"{select} ORDER BY xact_start", backend[:1]).fetchall()

    def _clear_way(self, connection: SqlConnection, backend: Backend) -> None:
        """A successor has ended a frozen owner before it waits."""


def needs_identity(query: Callable[[str, str], list[tuple[Any, ...]]], table: str, is_new: bool) -> bool:
    """Giving one takes an exclusive lock, so a table that is in use gets it only once it is published."""
    return any(is_new or is_published for (is_published,) in query(_UNIDENTIFIED, table))


def identification(table: str) -> str:
    return f"ALTER TABLE {table} REPLICA IDENTITY FULL"


def _malformed() -> UsageError:
    return UsageError(
        "The destination is not a valid PostgreSQL URL.",
        "Write postgresql://USER@HOST:PORT/DATABASE, and put the password in PGPASSWORD or percent-encode it.",
    )
