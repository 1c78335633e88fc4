"""Transactions on a database server. One that fails in a way that may pass is run again, on a new connection."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import psycopg

from tailrace.destinations.server.pool import Pool
from tailrace.errors import End, HeldError, LoginError, TailraceError, TransientError
from tailrace.runtime import FIRST_CONTACT_SECONDS, Runtime

T = TypeVar("T")
Connection = psycopg.Connection[Any]

_DEFAULTS = {
    "application_name": "tailrace",
    "connect_timeout": "15",
    # Without these, a connection that was cut silently would hang for hours.
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "120000",
}

# A failed connection has no SQLSTATE. Only what is known to pass is tried again: failed logins can lock a user out.
_REFUSED = ("authentication", "password", "certificate", "is locked", "pg_hba.conf", "does not exist")
_UNAVAILABLE = (
    "connection refused",
    "connection reset",
    "eof detected",
    "failed to resolve",
    "no route to host",
    "no such file or directory",
    "remaining connection slots",
    "server closed the connection",
    "terminating connection",
    "the database system is",
    "timed out",
    "timeout expired",
    "too many c",
    "unreachable",
)
# Connection failures, shutdowns, serialization failures and deadlocks, and a lock that was not granted in time.
_PASSING_STATES = ("08", "57P", "40", "55P03", "25P03")
_REDSHIFT_CONFLICTS = ("1023", "1018")  # a serialization failure, and a table newer than the snapshot
_DATA_STATES = ("22", "23")  # their text quotes values
_REMEDIES = {
    "42501": " Grant that to Tailrace's user.",
    "53100": " Free some disk space and run again.",
    "54011": " Dropped columns count too. Run `tailrace resync --mode packed`, or unpack into another --dest-table.",
}


def connect(name: str, settings: dict[str, Any]) -> Connection:
    """`name` is how errors call the server, and holds no secret."""
    parameters: dict[str, Any] = _DEFAULTS | settings | {"client_encoding": "utf8"}
    try:
        return psycopg.connect(
            **parameters,
            autocommit=True,
            cursor_factory=psycopg.RawCursor,
            prepare_threshold=None,  # Redshift and poolers lack what prepared statements need
        )
    except psycopg.Error as error:
        finding = " ".join(str(error).split("\nMultiple connection attempts")[0].split())
        text = str(error).lower()
        if any(phrase in text for phrase in _UNAVAILABLE) and not any(phrase in text for phrase in _REFUSED):
            raise TransientError(f"Cannot reach {name}: {finding}") from None
        raise LoginError(f"Cannot log in to {name}: {finding}. Mend that and run again.") from None


def may_pass(error: psycopg.Error) -> bool:
    finding = error.diag.message_primary or ""
    return (error.sqlstate or "").startswith(_PASSING_STATES) or finding.startswith(_REDSHIFT_CONFLICTS)


class Server:
    def __init__(
        self,
        name: str,
        open_connection: Callable[[], Connection],
        pool: Pool,
        runtime: Runtime,
        setup: Sequence[str] = (),
    ) -> None:
        """The `setup` statements run once on each connection."""
        self._name = name
        self._open_connection = open_connection
        self._pool = pool
        self._runtime = runtime
        self._setup = setup

    def transact(self, begin: str, work: Callable[[Connection], T]) -> T:
        """After a lost reply to COMMIT, `work` runs again although it took effect, so it must be safe to repeat."""
        if not self._pool.has_answered:
            self._runtime.persist(self._make_contact, FIRST_CONTACT_SECONDS, End.DESTINATION)
        return self._runtime.persist(partial(self.attempt, begin, work), end=End.DESTINATION)

    def attempt(self, begin: str, work: Callable[[Connection], T]) -> T:
        with self._pool.lend(self, self._connect) as connection, self._explaining(connection):
            connection.execute(begin)
            result = work(connection)
            connection.execute("COMMIT")
        return result

    def close(self) -> None:
        self._pool.leave(self)

    def _make_contact(self) -> None:
        with self._pool.lend(self, self._connect):
            pass

    def _connect(self) -> Connection:
        connection = self._open_connection()
        with self._explaining(connection):
            for statement in self._setup:
                connection.execute(statement)
        return connection

    @contextmanager
    def _explaining(self, connection: Connection) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            explained = self._explain(error, connection.broken)
            connection.close()
            raise explained from None

    def _explain(self, error: psycopg.Error, broken: bool) -> TailraceError:
        state = error.sqlstate or ""
        finding = error.diag.message_primary or str(error).partition("\n")[0]
        detail = " ".join((error.diag.message_detail or "").split())
        if state == "55P03":
            return HeldError(f"Another session holds a lock that Tailrace needs in {self._name}.")
        if broken or may_pass(error):
            return TransientError(f"A transaction in {self._name} did not go through: {finding}")
        if state.startswith(_DATA_STATES):
            culprit = error.diag.constraint_name or error.diag.column_name or "a column"
            return TailraceError(
                f"A value does not fit {culprit} in {self._name} (SQLSTATE {state}). "
                "If a type or constraint of the table was changed by hand, change it back. Nothing is lost."
            )
        if "depend" in detail or "depend" in finding:
            return TailraceError(
                f"A column must change in {self._name}, but something is built on it: {finding} ({detail}). "
                "Drop that, run again, and then create it anew. Nothing is lost."
            )
        return TailraceError(f"{self._name} refused: {finding.rstrip('.')}.{_REMEDIES.get(state, '')}")
