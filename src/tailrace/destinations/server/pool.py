"""The few connections to a server that all tables of a job share."""

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tailrace.destinations.server.backends import Backend
from tailrace.destinations.server.login import UnreachableError
from tailrace.destinations.server.watch import Connection
from tailrace.errors import HeldError, LoginError, SilenceError, StoppedError, TailraceError, TransientError
from tailrace.gate import Gate


class Pool:
    """Not psycopg's, which connects in the background and would repeat a refused login until the user is locked."""

    def __init__(self, size: int) -> None:
        self.has_answered = False
        self.strays: set[Backend] = set()
        """Those whose connection was lost in a transaction. The server may not know, and they keep their locks."""
        self._gate = Gate(size)
        self._lock = threading.Lock()
        self._idle: list[Connection] = []
        self._users: set[object] = set()
        self._refusal: str | None = None
        self._last_silence: TailraceError | None = None

    @contextmanager
    def lend(self, user: object, open_connection: Callable[[], Connection]) -> Iterator[Connection]:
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

    def open(self, open_connection: Callable[[], Connection]) -> Connection:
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
