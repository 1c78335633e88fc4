"""Transactions on a database server. One that fails in a way that may pass is run again, on a new connection."""

import copy
import logging
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, Protocol, TypeVar

import psycopg

from tailrace.clients.sql.connection import BackendState, ReplyWatch, SqlConnection, StopRequest
from tailrace.clients.sql.login import LoginLimits, UnansweredError, UnreachableError, log_in
from tailrace.errors import End, HeldError, LoginError, SilenceError, StoppedError, TailraceError, TransientError
from tailrace.health import Effort
from tailrace.runtime import FIRST_CONTACT_SECONDS, Gate, Runtime
from tailrace.wording import job, say

log = logging.getLogger(__name__)

T = TypeVar("T")
Backend = tuple[str, ...]
Holder = tuple[int | None, str | None, str | None, datetime | None]

_DEFAULTS = {
    "application_name": "tailrace",
    "connect_timeout": "15",
    # Without these, a connection that was cut silently would hang for hours.
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "120000",
}

_PASSING_STATES = (
    "08",  # the connection
    "25006",  # read-only, as during a failover
    "25P03",  # idle for too long
    "40",  # serialization failures and deadlocks
    "53",  # no disk space, memory or connection is left
    "55P03",  # a lock was not granted in time
    "57P",  # a shutdown
    "58030",  # the disk failed
)
_OWN_LIMIT = "53400"  # a setting such as temp_file_limit, which the same statement would meet again
# Redshift gives these no code of their own, and speaks only English. 1018 is a table newer than the snapshot.
_REDSHIFT_STATES = ("XX000", "57014")
_REDSHIFT_PASSING = re.compile(r"^10(23|18)|conflict with concurrent transaction|in resize mode|^Disk Full")
_DUPLICATES = ("23505", "42P06", "42P07", "42701", "42710")
_LOOK_SECONDS = 5
_HOLDERS_NAMED = 3
_DATA_STATES = ("22", "23")  # their text quotes values


class SqlAddress(Protocol):
    """Its `str` is how errors call the server, and holds no secret."""

    def connect(self, limits: LoginLimits | None = None) -> SqlConnection: ...


class SqlServer(ABC):
    """A subclass says what its kind of server tells of the backend behind a connection, and how to end one."""

    waking_seconds: float | None
    """How long an idle server may take over its first login."""
    locks_time_out: bool

    def __init__(
        self, address: SqlAddress, runtime: Runtime, pool: "ConnectionPool | None" = None, setup: Sequence[str] = ()
    ) -> None:
        """Without a `pool` it has one connection of its own. The `setup` statements run once on each connection."""
        self.address = address
        self._name = str(address)
        self._runtime = runtime
        self._pool = pool or ConnectionPool(1)
        self._setup = setup

    def transact(self, begin: str, work: Callable[[SqlConnection], T]) -> T:
        """After a lost reply to COMMIT, `work` runs again although it took effect, so it must be safe to repeat."""
        if not self._pool.has_answered:
            self.first_contact(self._make_contact)
        return self._runtime.persist(partial(self.attempt, begin, work), end=End.DESTINATION)

    def attempt(self, begin: str, work: Callable[[SqlConnection], T], finish: str = "COMMIT") -> T:
        blockers: list[Holder] = []
        connect = partial(self._connect, LoginLimits(StopRequest(self._runtime.stop)))
        with (
            _reporting() as report,
            self._pool.lend(self, connect) as connection,
            self._explaining(connection, blockers),
        ):
            connection.new_watch = partial(self._watch, connection, report, blockers)
            self._end_strays(connection)
            self._begin(connection, begin)
            result = work(connection)
            connection.execute(finish)
        return result

    def first_contact(self, attempt: Callable[[LoginLimits], T]) -> T:
        """A host that is not there is more likely misspelled than down. One that accepts a connection may be waking."""

        def patiently() -> T:
            return attempt(LoginLimits(StopRequest(self._runtime.stop), seconds_once_accepted=self.waking_seconds))

        def unless_waking() -> list[T]:
            try:
                return [patiently()]
            except UnansweredError:
                if self.waking_seconds:
                    return []
                raise

        if results := self._runtime.persist(unless_waking, FIRST_CONTACT_SECONDS, End.DESTINATION):
            return results[0]
        return self._runtime.persist(patiently, self.waking_seconds, End.DESTINATION)

    def close(self) -> None:
        self._pool.leave(self)

    @abstractmethod
    def _begin(self, connection: SqlConnection, begin: str) -> None:
        """Begin a transaction, and note its backend on the connection."""

    @abstractmethod
    def _is_busy(self, connection: SqlConnection, backend: Backend) -> bool:
        """True as well if the server does not tell."""

    @abstractmethod
    def _end(self, connection: SqlConnection, backend: Backend) -> None:
        """Only if it is still in the transaction that its client has left."""

    @abstractmethod
    def _blockers(self, connection: SqlConnection, backend: Backend) -> list[Holder]: ...

    @abstractmethod
    def _clear_way(self, connection: SqlConnection, backend: Backend) -> None:
        """At each look at a backend that is blocked."""

    def _make_contact(self, limits: LoginLimits) -> None:
        with self._pool.lend(self, partial(self._connect, limits)):
            pass

    def _connect(self, limits: LoginLimits) -> SqlConnection:
        connection = self.address.connect(limits)
        connection.new_watch = lambda: ReplyWatch(
            self._name, StopRequest(self._runtime.stop), seconds=limits.seconds_once_accepted
        )
        with self._explaining(connection):
            for statement in self._setup:
                connection.execute(statement)
        return connection

    def _end_strays(self, connection: SqlConnection) -> None:
        for backend in list(self._pool.strays):
            connection.backend = None
            try:
                self._end(connection, backend)
            except psycopg.Error as error:
                if connection.broken:
                    raise
                log.warning("Cannot end backend %s, whose connection was lost: %s", backend[0], _finding(error))
            self._pool.strays.discard(backend)

    def _watch(
        self, connection: SqlConnection, report: Callable[[TailraceError], None], blockers: list[Holder]
    ) -> ReplyWatch:
        def look() -> BackendState:
            try:
                with self._second_connection() as second:
                    if not self._is_busy(second, backend):
                        return BackendState.IDLE
                    if holders := self._blockers(second, backend):
                        log.warning("%s", held := self._held(holders))
                        report(held)
                        self._clear_way(second, backend)
                    return BackendState.BUSY
            except UnreachableError:
                return BackendState.UNREACHABLE
            except (TailraceError, psycopg.Error):  # as from a server that is full
                return BackendState.BUSY

        def find_blockers() -> None:
            with suppress(TailraceError, psycopg.Error), self._second_connection() as second:
                blockers[:] = self._blockers(second, backend)

        stop = StopRequest(self._runtime.stop)
        if connection.backend is None:  # no transaction has begun, so no work is lost
            return ReplyWatch(self._name, stop)
        backend: Backend = connection.backend
        return ReplyWatch(self._name, stop, look, report, find_blockers if self.locks_time_out else None)

    @contextmanager
    def _second_connection(self) -> Iterator[SqlConnection]:
        stop = StopRequest(self._runtime.stop, 0)
        with closing(self._pool.open(partial(self.address.connect, LoginLimits(stop, _LOOK_SECONDS)))) as connection:
            connection.new_watch = partial(ReplyWatch, self._name, stop, seconds=_LOOK_SECONDS)
            yield connection

    @contextmanager
    def _explaining(self, connection: SqlConnection, blockers: Sequence[Holder] = ()) -> Iterator[None]:
        try:
            yield
        except SilenceError as error:
            if connection.closed:
                self._note_stray(connection)
                log.warning("%s Giving up that connection.", error)
            raise
        except psycopg.Error as error:
            if connection.broken:
                self._note_stray(connection)
            explained = self._explain(error, connection.broken, blockers)
            connection.close()
            raise explained from None

    def _note_stray(self, connection: SqlConnection) -> None:
        if connection.backend:
            self._pool.strays.add(connection.backend)

    def _held(self, holders: Sequence[Holder]) -> HeldError:
        return HeldError(f"Another session holds a lock that Tailrace needs in {self._name}{held_by(holders)}")

    def _explain(self, error: psycopg.Error, broken: bool, blockers: Sequence[Holder]) -> TailraceError:
        state, finding = error.sqlstate or "", _finding(error)
        detail = " ".join((error.diag.message_detail or "").split())
        if state == "55P03":
            return self._held(blockers)
        if broken or may_pass(error):
            return TransientError(f"A transaction in {self._name} did not go through: {finding}")
        if state.startswith(_DATA_STATES):
            culprit = error.diag.constraint_name or error.diag.column_name or "a column"
            return TailraceError(
                f"A value does not fit {culprit} in {self._name} (SQLSTATE {state}).",
                "If a type or constraint of the table was changed by hand, change it back. Nothing is lost.",
            )
        if state == "2BP01" or "depend" in detail or "depend" in finding:
            return TailraceError(
                f"A column must change in {self._name}, but something is built on it: {finding} ({detail}).",
                "Drop that, run again, and then create it anew. Nothing is lost.",
            )
        refusal = f"{self._name} refused: {finding.rstrip('.')}."
        if state == "54011":
            remedy = f"Run {job('resync', mode='packed')}, or unpack into another {say('dest_table')}."
            return TailraceError(f"{refusal} Dropped columns count too.", remedy, setting="mode")
        return TailraceError(refusal, "Grant that to Tailrace's user." if state == "42501" else None)


class ConnectionPool:
    """Not psycopg's, which connects in the background and would repeat a refused login until the user is locked."""

    def __init__(self, size: int) -> None:
        self.has_answered = False
        self.strays: set[Backend] = set()
        """Those whose connection was lost in a transaction. The server may not know, and they keep their locks."""
        self._gate = Gate(size)
        self._lock = threading.Lock()
        self._idle: list[SqlConnection] = []
        self._users: set[object] = set()
        self._refusal: str | None = None
        self._last_silence: TailraceError | None = None

    @contextmanager
    def lend(self, user: object, open_connection: Callable[[], SqlConnection]) -> Iterator[SqlConnection]:
        known_silence = self._last_silence
        with self._gate:
            # Or each table in the queue would wait out a deadline of its own, one after the other.
            if (silence := self._last_silence) and silence is not known_silence:
                raise copy.copy(silence)
            with self._lock:
                self._users.add(user)
                connection = self._idle.pop() if self._idle else None
            try:
                connection = connection or self.open(open_connection)
                yield connection
            except BaseException as error:
                if connection:
                    connection.close()  # rolls back, whatever state the connection is in
                self._learn_from(error)
                raise
            with self._lock:
                self._idle.append(connection)

    def leave(self, user: object) -> None:
        """The last user closes the connections."""
        with self._lock:
            self._users.discard(user)
            while self._idle and not self._users:
                self._idle.pop().close()

    def open(self, open_connection: Callable[[], SqlConnection]) -> SqlConnection:
        if self._refusal:  # one attempt for each table would lock the user as well
            raise LoginError(self._refusal)
        try:
            connection = open_connection()
        except LoginError as error:
            self._refusal = str(error)
            raise
        self.has_answered = True
        return connection

    def _learn_from(self, error: BaseException) -> None:
        if isinstance(error, SilenceError | UnreachableError | StoppedError):
            self._last_silence = error
        if isinstance(error, TransientError) and not isinstance(error, HeldError):
            with self._lock:  # the server's name may point elsewhere by now
                while self._idle:
                    self._idle.pop().close()


def connect(name: str, settings: dict[str, Any], limits: LoginLimits | None = None) -> SqlConnection:
    """`name` is how errors call the server, and holds no secret."""
    connection = SqlConnection(
        log_in(name, _DEFAULTS | settings | {"client_encoding": "utf8"}, limits or LoginLimits())
    )
    connection.autocommit = True
    connection.cursor_factory = psycopg.RawCursor
    connection.prepare_threshold = None  # Redshift and poolers lack what prepared statements need
    return connection


def may_pass(error: psycopg.Error) -> bool:
    state = error.sqlstate or ""
    if state in _REDSHIFT_STATES:
        return bool(_REDSHIFT_PASSING.search(error.diag.message_primary or ""))
    return state.startswith(_PASSING_STATES) and state != _OWN_LIMIT


def lost_race_to_create(error: psycopg.Error) -> bool:
    """IF NOT EXISTS does not see what another transaction is creating. Redshift's codes vary."""
    return error.sqlstate in _DUPLICATES or any(each in _finding(error) for each in ("duplicate key", "already exists"))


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


def _finding(error: psycopg.Error) -> str:
    return error.diag.message_primary or str(error).partition("\n")[0]


@contextmanager
def _reporting() -> Iterator[Callable[[TailraceError], None]]:
    """Tells health of an attempt that is overdue and goes on. Whether it has succeeded is for the caller to say."""
    effort = Effort(End.DESTINATION)
    try:
        yield effort.note
    finally:
        effort.finish(has_succeeded=False)
