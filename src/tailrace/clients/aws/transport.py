"""botocore's connections, under a deadline. Its own timeouts begin anew with every byte and every address."""

import io
import socket
import time
from contextlib import suppress
from typing import Any

from botocore.awsrequest import AWSHTTPConnection, AWSHTTPConnectionPool, AWSHTTPSConnection, AWSHTTPSConnectionPool

from tailrace.deadline import SIGN_OF_LIFE_BYTES, Deadline
from tailrace.errors import SilenceError

CONNECT_SECONDS = 10

_AWAY_SECONDS = 1


def use_deadlines(boto_client: Any) -> None:
    # botocore has no setting for this. Its managers, also those for proxies, share the one dict.
    boto_client._endpoint.http_session._pool_classes_by_scheme.update(http=_Pool, https=_SecurePool)


class _Reply(io.RawIOBase):
    """The bytes of one reply, headers and all."""

    def __init__(self, sock: Any) -> None:
        self._socket = sock
        self._file = sock.makefile("rb", 0)
        self._deadline = Deadline("AWS")
        self._unrewarded = 0
        self._left_at = time.monotonic()

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return int(self._file.fileno())

    def readinto(self, buffer: Any) -> int:
        # The time that a stream's reader spends on other things is not the line's.
        if self._unrewarded >= SIGN_OF_LIFE_BYTES or time.monotonic() - self._left_at > _AWAY_SECONDS:
            self._unrewarded = 0
            self._deadline.renew()
        try:
            seconds = self._deadline.remaining()
        except SilenceError:
            raise TimeoutError from None  # after which urllib3 discards the connection
        if abs(seconds - (self._socket.gettimeout() or 0)) > seconds / 20:  # it takes a system call
            self._socket.settimeout(seconds)
        count: int = self._file.readinto(buffer)
        self._unrewarded += count
        self._left_at = time.monotonic()
        return count

    def close(self) -> None:
        self._file.close()
        super().close()


class _Socket:
    def __init__(self, sock: Any) -> None:
        self._socket = sock

    def __getattr__(self, name: str) -> Any:
        return getattr(self._socket, name)

    def makefile(self, mode: str, buffering: int = -1) -> io.IOBase:
        reply = _Reply(self._socket)
        return io.BufferedReader(reply) if buffering else reply


class _Bounded:
    host: str
    port: int
    sock: Any
    timeout: Any

    def connect(self) -> None:
        super().connect()  # type: ignore[misc]
        self.sock = _Socket(self.sock)

    def _tunnel(self) -> None:
        """A proxy's answer to CONNECT comes before TLS, which needs the bare socket."""
        bare, self.sock = self.sock, _Socket(self.sock)
        super()._tunnel()  # type: ignore[misc]
        self.sock = bare

    def _new_conn(self) -> Any:
        """S3 has eight addresses or more, and each would get the whole timeout."""
        whole = self.timeout
        with suppress(OSError, UnicodeError):  # urllib3 meets it too, and says so
            addresses = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
            self.timeout = min(whole, Deadline("AWS").remaining() / len(addresses))
        try:
            sock = super()._new_conn()  # type: ignore[misc]
        finally:
            self.timeout = whole
        sock.settimeout(whole)
        return sock


class _Connection(_Bounded, AWSHTTPConnection):  # type: ignore[misc]
    pass


class _SecureConnection(_Bounded, AWSHTTPSConnection):  # type: ignore[misc]
    pass


class _Pool(AWSHTTPConnectionPool):
    ConnectionCls = _Connection


class _SecurePool(AWSHTTPSConnectionPool):
    ConnectionCls = _SecureConnection
