"""Workers on a Ray cluster. They are actors, since an export's file stays open from one page to the next."""

import logging
from functools import cache, partial
from importlib.metadata import distributions, version
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError

from tailrace.errors import TailraceError
from tailrace.runtime import Runtime
from tailrace.workers.executor import Executor, Seat, Task
from tailrace.workers.pool import Pool, WorkerLostError
from tailrace.workers.ray_session import join
from tailrace.workers.serving import THREADS

log = logging.getLogger(__name__)

T = TypeVar("T")

_MAX_ACTORS = 128


class Cluster(Executor):
    is_cluster = True

    def __init__(self, address: str | None, runtime: Runtime) -> None:
        join(address, runtime)
        self._pool = Pool(partial(_Actor, version("tailrace")), _MAX_ACTORS, runtime)

    def call(self, task: Task[T], *arguments: Any, seat: Seat | None = None, is_light: bool = False) -> T:
        self._pool.shrink()
        return self._pool.call(self._pool.await_worker(task, seat), task, arguments)


@cache
def _server_class() -> Any:
    """Local, so that Ray sends the class itself, which then works far enough to say that Tailrace is missing."""

    class TailraceWorker:
        def open(self) -> tuple[str, str | None]:
            """Returns the node's address, and its release of Tailrace."""
            if installed := next(iter(distributions(name="tailrace")), None):
                from tailrace.workers.serving import Server

                self._server = Server()
            return ray.util.get_node_ip_address(), installed.version if installed else None

        def serve(self, request: bytes) -> bytes:
            return self._server.serve(request)

    # Spread, so that the loss of a node takes few of them.
    return ray.remote(num_cpus=1, max_concurrency=THREADS, scheduling_strategy="SPREAD")(TailraceWorker)


class _Actor:
    def __init__(self, release: str) -> None:
        self.name = "a Ray node"
        self._release = release
        self._is_open = False
        self._is_closed = False
        self._handle = _server_class().remote()

    def exchange(self, request: bytes) -> bytes:
        try:
            if not self._is_open:
                self._open()
            reply: bytes = ray.get(self._handle.serve.remote(request))
        except RayError as error:
            loss = WorkerLostError(f"A worker on {self.name} was lost ({type(error).__name__}).")
            if not self._is_closed:
                self._is_closed = True
                log.warning("%s Others take over its work.", loss)
            raise loss from None
        return reply

    def close(self) -> None:
        self._is_closed = True
        ray.kill(self._handle)

    def _open(self) -> None:
        node, release = ray.get(self._handle.open.remote())
        self.name, self._is_open = f"Ray node {node}", True
        if release != self._release:
            raise TailraceError(
                f"Tailrace {self._release} must be installed on every node, and {self.name} has {release or 'none'}."
            )
