"""This process's one connection to a Ray cluster. Tailrace never starts a cluster itself."""

import logging
import os
import socket
import threading
from functools import partial
from urllib.parse import urlsplit

import ray

from tailrace.errors import TailraceError, UsageError
from tailrace.runtime import FIRST_CONTACT_SECONDS, Runtime

_AUTO = "auto"
_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_HTTP2_SETTINGS = b"\x04"  # the type of a server's first frame, in its fourth byte
_GREETING_SECONDS = 10

_lock = threading.Lock()
_jobs: list[str] = []
"""The address, once for each job that uses the connection. Empty also if the caller made it."""


def join(address: str | None, runtime: Runtime) -> None:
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
            f"Cannot join a Ray cluster at {address}: {finding}. Run Tailrace on a node of a running cluster, "
            "with its token if it has one, and name its head with --ray-address HOST:PORT."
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
            "--ray-address must be the HOST:PORT of the cluster's head, as `ray start` prints it, or auto."
        )
    try:
        with socket.create_connection((host, port), FIRST_CONTACT_SECONDS) as connection:
            if os.environ.get("RAY_USE_TLS", "").lower() not in ("1", "true") and not _speaks_http2(connection):
                raise ConnectionError("something else has that port, such as the dashboard")
    except OSError as error:
        raise TailraceError(f"No Ray cluster answers at {address}: {error}. Check --ray-address.") from None


def _speaks_http2(connection: socket.socket) -> bool:
    """As a head does."""
    connection.settimeout(_GREETING_SECONDS)
    connection.sendall(_HTTP2_PREFACE)
    with connection.makefile("rb") as reply:
        return reply.read(4)[3:] == _HTTP2_SETTINGS
