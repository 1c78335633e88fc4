"""Waiting for a server's reply: for as long as its backend works, and no longer."""

import fcntl
import logging
import selectors
import struct
import termios
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from enum import Enum, auto
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen
from psycopg.waiting import Ready

from tailrace.deadline import SIGN_OF_LIFE_BYTES, Deadline
from tailrace.errors import SilenceError, StoppedError, TailraceError

log = logging.getLogger(__name__)

T = TypeVar("T")

STOP_SECONDS = 4
"""What a statement has left after a request to stop, which lets a last commit through."""
_CANCEL_SECONDS = 1
_REPLY_SECONDS = 0.5
_UNWATCHED_SECONDS = 0.05
_BLOCKED_SECONDS = 3  # before a wait for a lock times out, after which nobody can tell who held it
_UNREACHABLE_LOOKS = 3  # before work that may be long is given up


class StatementLength(Enum):
    """Of a statement. Nothing else tells a busy backend from one that was frozen in the middle of its work."""

    BRIEF = auto()
    """It is given up at the deadline."""
    BOUNDED = auto()
    """It is reported at the deadline, and goes on. A frozen backend keeps its locks, so no new attempt would pass."""
    ANY = auto()


class BackendState(Enum):
    """What a second connection finds of a backend."""

    BUSY = auto()
    """Or the server answers, and does not tell."""
    IDLE = auto()
    """Or gone. Either way, no reply will come."""
    UNREACHABLE = auto()


_length = ContextVar("length", default=StatementLength.ANY)


@contextmanager
def expecting(length: StatementLength) -> Iterator[None]:
    token = _length.set(length)
    try:
        yield
    finally:
        _length.reset(token)


class StopRequest:
    """A request to stop, as one wait sees it."""

    def __init__(self, event: threading.Event, seconds: float | None = None) -> None:
        self._event = event
        self._seconds = STOP_SECONDS if seconds is None else seconds
        self._seen_at: float | None = None

    def raise_if_due(self) -> None:
        if self._event.is_set():
            self._seen_at = self._seen_at or time.monotonic()
            if time.monotonic() - self._seen_at >= self._seconds:
                raise StoppedError("Stopped while waiting for the database.")


class ReplyWatch:
    """Over one wait."""

    def __init__(
        self,
        name: str,
        stop: StopRequest,
        look: Callable[[], BackendState] = lambda: BackendState.IDLE,
        report: Callable[[TailraceError], None] = lambda _: None,
        find_blockers: Callable[[], None] | None = None,
        seconds: float | None = None,
    ) -> None:
        self._name = name
        self._stop = stop
        self._look = look
        self._report = report
        self._find_blockers = find_blockers
        self._deadline = Deadline(name, seconds, self._is_alive)
        self._heard_at = time.monotonic()
        self._unreachable_looks = 0
        self._socket = -1
        self._unrewarded = 0
        self._is_arriving = False

    def note_reply(self, socket: int) -> None:
        """Its beginning is a sign of life. After that a few bytes are none, or a trickle would last for ever."""
        (count,) = struct.unpack("i", fcntl.ioctl(socket, termios.FIONREAD, bytes(4)))
        if not self._is_arriving or self._unrewarded + count >= SIGN_OF_LIFE_BYTES:
            self._is_arriving = True
            self.note_progress()
        else:
            self._unrewarded += count
            self.note_silence(socket)

    def note_progress(self) -> None:
        self._unrewarded = 0
        self._heard_at = time.monotonic()
        self._deadline.renew()

    def note_silence(self, socket: int) -> None:
        self._socket = socket
        self._stop.raise_if_due()
        if self._find_blockers and time.monotonic() - self._heard_at > _BLOCKED_SECONDS:
            find, self._find_blockers = self._find_blockers, None
            find()
        self._deadline.remaining()

    def _is_alive(self) -> bool:
        if (length := _length.get()) is StatementLength.BRIEF:
            return False
        sign = self._look()
        self._unreachable_looks = self._unreachable_looks + 1 if sign is BackendState.UNREACHABLE else 0
        if sign is BackendState.IDLE or self._unreachable_looks >= (
            _UNREACHABLE_LOOKS if length is StatementLength.ANY else 1
        ):
            return not self._unrewarded and self._has_reply()  # it may have finished just now
        silence = f"{self._name} has not answered a statement for {time.monotonic() - self._heard_at:.0f} seconds"
        if sign is BackendState.BUSY and length is StatementLength.ANY:
            log.info("%s, and is still at work on it.", silence)
        else:
            cause = (
                "Its backend is overloaded or frozen" if sign is BackendState.BUSY else "No new connection gets through"
            )
            log.warning("%s. %s.", silence, cause)
            self._report(SilenceError(f"{silence}. {cause}."))
        return True

    def _has_reply(self) -> bool:
        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            return bool(selector.select(_REPLY_SECONDS))


class SqlConnection(psycopg.Connection[Any]):
    new_watch: Callable[[], ReplyWatch] | None = None
    backend: tuple[str, ...] | None = None
    """What tells its backend from all others, once that is known."""
    _given_up: TailraceError | None = None

    def query(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        # As untyped text, the one form that Redshift is sure to take.
        values = [None if value is None else str(value) for value in parameters]
        cursor = self.execute(sql.encode(), values or None)
        return cursor.fetchall() if cursor.description else []

    def cursor(self, *args: Any, **kwargs: Any) -> Any:
        if self._given_up:  # whoever tidies up must not hide the cause behind "the connection is closed"
            raise self._given_up
        return super().cursor(*args, **kwargs)

    def wait(self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        if self._given_up:  # psycopg tidies up after a COPY
            raise self._given_up
        try:
            return super().wait(self._watched(gen, self.new_watch) if self.new_watch else gen, *args, **kwargs)
        except (SilenceError, StoppedError) as error:
            self._given_up = error
            if isinstance(error, StoppedError) and psycopg.capabilities.has_cancel_safe():
                with suppress(psycopg.Error):  # or the statement would go on, and keep its locks
                    self.cancel_safe(timeout=_CANCEL_SECONDS)
            self.close()
            raise

    def _watched(self, gen: PQGen[T], new_watch: Callable[[], ReplyWatch]) -> PQGen[T]:
        """psycopg wakes it ten times a second. Most waits are over before that, and need no watch."""
        watch, began = None, time.monotonic()
        try:
            wanted = next(gen)
            while True:
                ready = yield wanted
                if not watch and (not ready or time.monotonic() - began > _UNWATCHED_SECONDS):
                    watch = new_watch()
                if watch and ready & Ready.W:
                    watch.note_progress()
                elif watch:
                    (watch.note_reply if ready else watch.note_silence)(self.pgconn.socket)
                wanted = gen.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result
