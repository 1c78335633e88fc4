"""What a server tells of the process behind a connection, and how to end one that has lost its client."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Protocol

from tailrace.clients.sql.connection import Connection

log = logging.getLogger(__name__)

Backend = tuple[str, ...]
Holder = tuple[int | None, str | None, str | None, datetime | None]

HOLDER_COLUMNS = "pid, application_name, usename, xact_start"
_HOLDERS_NAMED = 3


class Backends(Protocol):
    waking_seconds: float | None
    """How long an idle server may take over its first login."""
    locks_time_out: bool

    def begin(self, connection: Connection, begin: str) -> None:
        """Begin a transaction, and note its backend on the connection."""

    def is_busy(self, connection: Connection, backend: Backend) -> bool:
        """True as well if the server does not tell."""

    def end(self, connection: Connection, backend: Backend) -> None:
        """Only if it is still in the transaction that its client has left."""

    def blockers(self, connection: Connection, backend: Backend) -> list[Holder]: ...

    def clear_way(self, connection: Connection, backend: Backend) -> None:
        """At each look at a backend that is blocked."""


class PostgresBackends:
    """Behind a pooler, each transaction may have another backend."""

    waking_seconds: float | None = None
    locks_time_out = True

    def begin(self, connection: Connection, begin: str) -> None:
        connection.backend = None
        cursor = connection.execute(f"{begin}; SELECT pg_backend_pid()::TEXT, extract(epoch FROM now())::TEXT")
        while cursor.nextset():
            pass
        connection.backend = cursor.fetchone()

    def is_busy(self, connection: Connection, backend: Backend) -> bool:
        select = (
            "SELECT 1 FROM pg_catalog.pg_stat_activity WHERE pid = $1::INTEGER AND (backend_start IS NULL "
            "OR extract(epoch FROM backend_start) <= $2::NUMERIC AND state NOT LIKE 'idle%' "
            "AND wait_event_type IS DISTINCT FROM 'Client')"
        )
        return bool(connection.execute(select, backend).fetchall())

    def end(self, connection: Connection, backend: Backend) -> None:
        connection.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_catalog.pg_stat_activity "
            "WHERE pid = $1::INTEGER AND extract(epoch FROM xact_start)::TEXT = $2",
            backend,
        )

    def blockers(self, connection: Connection, backend: Backend) -> list[Holder]:
        select = f"SELECT {HOLDER_COLUMNS} FROM pg_catalog.pg_stat_activity WHERE pid = ANY (pg_blocking_pids($1))"
        return connection.execute(f"{select} ORDER BY xact_start", backend[:1]).fetchall()

    def clear_way(self, connection: Connection, backend: Backend) -> None:
        """A successor has ended a frozen owner before it waits."""


class RedshiftBackends:
    """Its pg_stat_activity is that of PostgreSQL 8.0."""

    waking_seconds: float | None = 180
    locks_time_out = False

    def __init__(self) -> None:
        self._lock_table: str | None = None
        self._idle: set[tuple[object, ...]] = set()

    @contextmanager
    def succeeding(self, lock_table: str) -> Iterator[None]:
        """Meanwhile a frozen writer is ended. It is known by its user, and by the table that only writers lock."""
        self._lock_table, self._idle = lock_table, set()
        try:
            yield
        finally:
            self._lock_table = None

    def begin(self, connection: Connection, begin: str) -> None:
        # Not within the transaction, whose snapshot must not be taken before its lock.
        backend = connection.backend or (str(connection.execute("SELECT pg_backend_pid()").fetchall()[0][0]),)
        connection.backend = None
        connection.execute(begin)
        connection.backend = backend

    def is_busy(self, connection: Connection, backend: Backend) -> bool:
        select = "SELECT procpid, procpid = pg_backend_pid() FROM pg_stat_activity WHERE current_query NOT LIKE $1"
        busy = connection.execute(select, ["<IDLE>%"]).fetchall()
        # A view that misses this very query proves nothing.
        return not any(is_own for _, is_own in busy) or any((str(pid),) == backend for pid, _ in busy)

    def end(self, connection: Connection, backend: Backend) -> None:
        select = "SELECT procpid FROM pg_stat_activity WHERE usename = current_user AND current_query LIKE $1"
        for (pid,) in connection.execute(select, ["<IDLE> in transaction%"]).fetchall():
            if (str(pid),) == backend:
                connection.execute(f"SELECT pg_terminate_backend({int(pid)})")

    def blockers(self, connection: Connection, backend: Backend) -> list[Holder]:
        select = (
            "SELECT DISTINCT held.pid, held.txn_owner, held.txn_start FROM svv_transactions AS held "
            "JOIN svv_transactions AS wanted ON held.relation = wanted.relation AND held.pid <> wanted.pid "
            f"WHERE wanted.pid = {int(backend[0])} AND held.granted AND NOT wanted.granted"
        )
        rows = connection.execute(select).fetchall()
        return [(pid, None, user.strip(), since.replace(tzinfo=UTC)) for pid, user, since in rows]

    def clear_way(self, connection: Connection, backend: Backend) -> None:
        """Frozen is what two looks in a row find idle after the same statement."""
        if self._lock_table is None:
            return
        select = (
            "SELECT DISTINCT held.pid, held.txn_owner, held.txn_start, a.query_start FROM svv_transactions AS held "
            "JOIN svv_transactions AS wanted ON held.relation = wanted.relation "
            "JOIN pg_catalog.pg_class AS c ON held.relation = c.oid JOIN pg_stat_activity AS a ON held.pid = a.procpid "
            f"WHERE wanted.pid = {int(backend[0])} AND held.granted AND NOT wanted.granted AND c.relname = $1 "
            "AND held.lock_mode = 'AccessExclusiveLock' AND a.usename = current_user AND a.current_query LIKE $2"
        )
        idle = connection.execute(select, [self._lock_table, "<IDLE> in transaction%"]).fetchall()
        earlier, self._idle = self._idle, set(idle)
        for pid, user, since, _ in (row for row in idle if row in earlier):
            connection.execute(f"SELECT pg_terminate_backend({int(pid)})")
            holder = (pid, None, user.strip(), since.replace(tzinfo=UTC))
            log.warning("Ended the session of a former sync, frozen in a commit%s", held_by([holder]))


def held_by(holders: Iterable[Holder]) -> str:
    """The end of a sentence. It has no query, whose text may hold anything."""
    named = [_described(*holder) for holder in holders]
    more = f" and {len(named) - _HOLDERS_NAMED} more" if len(named) > _HOLDERS_NAMED else ""
    return f": {', '.join(named[:_HOLDERS_NAMED])}{more}." if named else "."


def _described(pid: int | None, application: str | None, user: str | None, since: datetime | None) -> str:
    facts = [
        application and f"application {application}",
        user and f"user {user}",
        f"in a transaction since {since.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
        if since
        else None,  # hidden from other roles
    ]
    return f"backend {pid} ({', '.join(filter(None, facts))})".removesuffix(" ()") if pid else "a prepared transaction"
