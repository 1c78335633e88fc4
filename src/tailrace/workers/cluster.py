"""Workers on a Ray cluster. They are actors, since an export's file stays open from one page to the next.

A process has one connection to a cluster. Tailrace never starts a cluster itself.
"""

import logging
import os
import socket
import threading
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import distributions, version
from typing import Any, TypeVar
from urllib.parse import urlsplit

import ray
from ray.exceptions import RayError

from tailrace.deadline import Deadline
from tailrace.errors import SilenceError, TailraceError, UsageError
from tailrace.runtime import FIRST_CONTACT_SECONDS, Runtime
from tailrace.wording import say
from tailrace.workers.executor import Affinity, Executor, Task
from tailrace.workers.pool import WorkerLostError, WorkerPool
from tailrace.workers.serving import THREADS, WORKER_SILENCE_SECONDS

log = logging.getLogger(__name__)

T = TypeVar("T")

_MAX_ACTORS = 128
_STOP_SECONDS = 3  # that a call is given to end by itself, once the job is asked to stop

_AUTO = "auto"
_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_HTTP2_SETTINGS = b"\x04"  # the type of a server's first frame, in its fourth byte
_GREETING_SECONDS = 10

_lock = threading.Lock()


class Cluster(Executor):
    is_cluster = True

    def __init__(self, address: str | None, runtime: Runtime) -> None:
        _join(address, runtime)
        self._pool = WorkerPool(partial(_Actor, version("tailrace"), runtime), _MAX_ACTORS, runtime)

    def call(self, task: Task[T], *arguments: Any, affinity: Affinity | None = None, is_light: bool = False) -> T:
        self._pool.shrink()
        return self._pool.call(self._pool.await_worker(task, affinity, is_light), task, arguments)

    def rest(self) -> None:
        self._pool.empty()


@cache
def _server_class() -> Any:
    """Local, so that Ray sends the class itself, which then works far enough to say that Tailrace is missing."""

    class TailraceWorker:
        def open(self) -> tuple[str, str | None]:
            """Returns the node's address, and its release of Tailrace."""
            if installed := next(iter(distributions(name="tailrace")), None):
                from tailrace.workers.serving import TaskServer

                self._server = TaskServer()
            return ray.util.get_node_ip_address(), installed.version if installed else None

        def serve(self, request: bytes) -> bytes:
            return self._server.serve(request)

        @ray.method(concurrency_group="pulse")  # type: ignore[untyped-decorator]
        def pulse(self) -> None:
            """In a thread of its own, since all the others may be busy."""

    # Spread, so that the loss of a node takes few of them.
    return ray.remote(
        num_cpus=1, max_concurrency=THREADS, concurrency_groups={"pulse": 1}, scheduling_strategy="SPREAD"
    )(TailraceWorker)


class _Actor:
    """Once it is closed, no thread enters Ray for it. After the job has left, Ray would start a cluster for that."""

    def __init__(self, release: str, runtime: Runtime) -> None:
        self.name = "a Ray node"
        self._release = release
        self._runtime = runtime
        self._is_open = False
        self._is_loss_logged = False
        self._closed: Future[None] = Future()
        self._using_ray = threading.Lock()
        self._handle = _server_class().remote()

    def exchange(self, request: bytes) -> bytes:
        if not self._is_open:
            self._open()
        reply: bytes = self._call("serve", request)
        return reply

    def close(self) -> None:
        with self._using_ray:
            if not self._closed.done():
                self._closed.set_result(None)
                ray.kill(self._handle)

    def _open(self) -> None:
        node, release = self._call("open")
        self.name, self._is_open = f"Ray node {node}", True
        if release != self._release:
            raise TailraceError(
                f"Tailrace {self._release} must be installed on every node, and {self.name} has {release or 'none'}."
            )

    def _call(self, method: str, *arguments: Any) -> Any:
        reply = self._send(method, *arguments)
        deadline = Deadline(self.name, WORKER_SILENCE_SECONDS, self._is_alive)
        is_last_wait = False
        with suppress(SilenceError):
            while not (reply.done() or self._closed.done() or is_last_wait):
                is_last_wait = self._runtime.stop.is_set()
                self._runtime.wait([reply, self._closed], min(_STOP_SECONDS, deadline.remaining()))
        if not reply.done():
            raise self._loss("no answer")
        try:
            return reply.result()
        except RayError as error:
            raise self._loss(type(error).__name__) from None

    def _send(self, method: str, *arguments: Any) -> Future[Any]:
        with self._using_ray:
            if self._closed.done():
                raise self._loss("it was stopped")
            reply: Future[Any] = getattr(self._handle, method).remote(*arguments).future()
            return reply

    def _is_alive(self) -> bool:
        if not self._is_open:  # it may be waiting for a new node
            return True
        self._runtime.wait([pulse := self._send("pulse"), self._closed], WORKER_SILENCE_SECONDS)
        return pulse.done()

    def _loss(self, cause: str) -> WorkerLostError:
        loss = WorkerLostError(f"A worker on {self.name} was lost ({cause}).")
        if not (self._is_loss_logged or self._closed.done() or self._runtime.stop.is_set()):
            self._is_loss_logged = True
            log.warning("%s Others take over its work.", loss)
        return loss


_jobs: list[str] = []
"""The address, once for each job that uses the connection. Empty also if the caller made it."""


def _join(address: str | None, runtime: Runtime) -> None:
    """Until the runtime is closed."""
    address = address or os.environ.get("RAY_ADDRESS") or _AUTO
    with _lock:
        if _jobs and address != _jobs[0]:
            raise UsageError(f"One process can use one Ray cluster, and this one uses {_jobs[0]}, not {address}.")
        if not _jobs:
            if ray.is_initialized():
                return
            _connect(address, runtime)
        _jobs.append(address)
    runtime.on_close(_leave)


def _leave() -> None:
    with _lock:
        _jobs.pop()
        if not _jobs:
            ray.shutdown()


def _connect(address: str, runtime: Runtime) -> None:
    if address != _AUTO:
        _knock(address)
    try:
        # In the main thread, Ray would take over SIGTERM.
        runtime.start(partial(ray.init, address, log_to_driver=False, logging_level=logging.ERROR)).result()
    except (OSError, RuntimeError, ValueError) as error:
        finding = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        raise TailraceError(
            f"Cannot join a Ray cluster at {address}: {finding}.",
            "Run Tailrace on a node of a running cluster, with its token if it has one, and name its head with "
            f"{say('ray_address', 'HOST:PORT')}.",
            setting="ray_address",
        ) from None


def _knock(address: str) -> None:
    """Ray would go on trying a wrong address for many minutes."""
    try:
        url = urlsplit(f"//{address}")
        host, port = url.hostname, url.port
    except ValueError:
        host = port = None
    if not (host and port) or url.path or url.username:
        raise UsageError(
            f"{say('ray_address')} must be the HOST:PORT of the cluster's head, as `ray start` prints it, or auto.",
            setting="ray_address",
        )
    try:
        with socket.create_connection((host, port), FIRST_CONTACT_SECONDS) as connection:
            if os.environ.get("RAY_USE_TLS", "").lower() not in ("1", "true") and not _speaks_http2(connection):
                raise ConnectionError("something else has that port, such as the dashboard")
    except OSError as error:
        raise TailraceError(
            f"No Ray cluster answers at {address}: {error}.", f"Check {say('ray_address')}.", setting="ray_address"
        ) from None


def _speaks_http2(connection: socket.socket) -> bool:
    """As a head does."""
    connection.settimeout(_GREETING_SECONDS)
    connection.sendall(_HTTP2_PREFACE)
    with connection.makefile("rb") as reply:
        return reply.read(4)[3:] == _HTTP2_SETTINGS
