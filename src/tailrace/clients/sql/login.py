"""Logging in, step by step. What a failure means is read from how far it got and from its SQLSTATE."""

import ctypes
import re
import selectors
import socket
import sys
import threading
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_attempts, make_conninfo, timeout_from_conninfo
from psycopg.pq.abc import PGconn
from psycopg.pq.misc import find_libpq_full_path

from tailrace.clients.sql.connection import StopRequest
from tailrace.deadline import Deadline
from tailrace.errors import LoginError, SilenceError, TransientError

_DEFAULT_VERBOSITY, _VERBOSE = 1, 2
_STATE = re.compile(r"(?<=:  )([0-9A-Z]{5}): ")
_SOURCE_LINE = re.compile(r"^\S+:  (\w+, )?\S+:\d+$", re.MULTILINE)
_WRONG_PASSWORD = "28P01"
_REFUSALS = ("28", "3D000", "42501")  # of the credentials, of the database, and of the right to connect to it
# PgBouncer has one code for every failure, and never translates its words.
_CATCH_ALLS = ("08P01", "XX000")
_POOLER_REFUSAL = re.compile(r"authentication failed|no such (database|user)|login rejected")
_TICK_SECONDS = 0.1


class UnreachableError(TransientError):
    """No server has answered the login."""


class UnansweredError(UnreachableError):
    """The connection was accepted, and then cut or left waiting, as by a server that is waking up."""


@dataclass(frozen=True)
class LoginLimits:
    stop: StopRequest = field(default_factory=lambda: StopRequest(threading.Event()))
    seconds: float | None = None
    """In place of `connect_timeout`."""
    seconds_once_accepted: float | None = None


def log_in(name: str, settings: dict[str, Any], limits: LoginLimits) -> PGconn:
    """Raises LoginError only if a server has refused. A password that was refused goes to no further address."""
    try:
        attempts, seconds = conninfo_attempts(settings), limits.seconds or timeout_from_conninfo(settings)
    except (psycopg.Error, UnicodeError) as error:
        raise UnreachableError(f"Cannot reach {name}: {error}") from None
    failures: list[LoginError | TransientError] = []
    for attempt in attempts:
        login = _Login(name, make_conninfo("", **attempt))
        try:
            return login.complete(seconds, limits)
        except (LoginError, TransientError) as failure:
            failures.append(failure)
            if isinstance(failure, LoginError) and login.has_sent_password:
                break
    # Of the addresses of a name, the one that got furthest says the most.
    raise min(failures, key=lambda each: (not each.is_lasting, type(each) is UnreachableError))


class _Login:
    def __init__(self, name: str, conninfo: str) -> None:
        self.has_sent_password = False
        self._name = name
        self._pgconn = pq.PGconn.connect_start(conninfo.encode())
        self._is_accepted = False
        self._is_cut = False

    def complete(self, seconds: float, limits: LoginLimits) -> PGconn:
        pgconn = self._pgconn
        try:
            _set_verbosity(pgconn, _VERBOSE)
            self._poll(seconds, limits)
        except BaseException:
            pgconn.finish()
            raise
        _set_verbosity(pgconn, _DEFAULT_VERBOSITY)
        pgconn.nonblocking = 1
        return pgconn

    def _poll(self, seconds: float, limits: LoginLimits) -> None:
        pgconn, deadline = self._pgconn, Deadline(self._name, seconds)
        step: int = pq.PollingStatus.FAILED if pgconn.status == pq.ConnStatus.BAD else pq.PollingStatus.WRITING
        while step != pq.PollingStatus.OK:
            # With sslmode=prefer, libpq would go on to send the refused password again, without TLS.
            if step == pq.PollingStatus.FAILED or self._state() == _WRONG_PASSWORD:
                raise self._failure()
            is_reading = step == pq.PollingStatus.READING
            if is_reading and not self._is_accepted:
                self._is_accepted = True
                deadline = Deadline(self._name, limits.seconds_once_accepted or seconds)
            self._wait(is_reading, deadline, limits.stop)
            self._is_cut = is_reading and _has_hung_up(pgconn.socket)
            step = pgconn.connect_poll()
            self.has_sent_password |= pgconn.used_password

    def _wait(self, is_reading: bool, deadline: Deadline, stop: StopRequest) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._pgconn.socket, selectors.EVENT_READ if is_reading else selectors.EVENT_WRITE)
            while not selector.select(_TICK_SECONDS):
                stop.raise_if_due()
                try:
                    deadline.remaining()
                except SilenceError:
                    if self._is_accepted:
                        raise UnansweredError(f"Cannot reach {self._name}: the login got no answer.") from None
                    raise UnreachableError(f"Cannot reach {self._name}: the connection timed out.") from None

    def _text(self) -> str:
        return self._pgconn.error_message.decode(errors="replace")

    def _state(self) -> str:
        return ["", *_STATE.findall(self._text())][-1]

    def _failure(self) -> LoginError | TransientError:
        state = self._state()
        finding = " ".join(_STATE.sub("", _SOURCE_LINE.sub("", self._text())).split()).rstrip(".")
        is_refused = state.startswith(_REFUSALS) or (state in _CATCH_ALLS and _POOLER_REFUSAL.search(finding))
        if is_refused or self._pgconn.needs_password:
            self.has_sent_password |= state == _WRONG_PASSWORD
            return LoginError(f"Cannot log in to {self._name}: {finding}.", "Mend that and run again.")
        if state:
            return TransientError(f"Cannot log in to {self._name} for now: {finding}.")
        return (UnansweredError if self._is_cut else UnreachableError)(f"Cannot reach {self._name}: {finding}.")


def _has_hung_up(descriptor: int) -> bool:
    with socket.socket(fileno=socket.dup(descriptor)) as peer:
        try:
            return not peer.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except OSError as error:
            return isinstance(error, ConnectionError)


def _set_verbosity(pgconn: PGconn, verbosity: int) -> None:
    """The one way to the SQLSTATE of a failed login, and psycopg does not wrap it."""
    _libpq().PQsetErrorVerbosity(ctypes.c_void_p(pgconn.pgconn_ptr), verbosity)


@cache
def _libpq() -> ctypes.CDLL:
    """The very library that psycopg has loaded. An extension module gives the symbols of those that it links to."""
    is_linked = pq.__impl__ != "python"
    return ctypes.CDLL(sys.modules[pq.PGconn.__module__].__file__ if is_linked else find_libpq_full_path())
