"""The service over loopback HTTP, in a process of its own, so that its work is counted apart."""

import json
import subprocess
import sys
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import astuple
from functools import partial
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

import msgspec

from benchmarks.account import Account
from benchmarks.measuring import ROOT, BenchmarkError
from benchmarks.service import RefusedError
from benchmarks.workload import TABLE, Workload

_HOST = "127.0.0.1"


class Server:
    """The other end, from which any process can call the public methods of `Account`."""

    def __init__(self, endpoint: str) -> None:
        self.endpoint = endpoint

    def add_table(self, name: str, workload: Workload) -> None:
        self._call("add_table", name, *astuple(workload))

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_") or not hasattr(Account, method):
            raise AttributeError(method)
        return partial(self._call, method)

    def _call(self, method: str, *arguments: object) -> Any:
        with closing(HTTPConnection(urlsplit(self.endpoint).netloc)) as connection:
            connection.request("PUT", f"/{method}", json.dumps(arguments))
            return json.load(connection.getresponse())


@contextmanager
def serving(workload: Workload, tables: Sequence[str] = (TABLE,)) -> Iterator[Server]:
    command = [sys.executable, "-m", "benchmarks.server"]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            if not (endpoint := process.stdout.readline().strip()):
                raise BenchmarkError("The server has ended.")
            server = Server(endpoint)
            for table in tables:
                server.add_table(table, workload)
            yield server
        finally:
            process.kill()


class _Listener(ThreadingHTTPServer):
    request_queue_size = 256  # a client's workers all connect at once
    account: Account

    def handle_error(self, *request: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # ingestr drops its connections
            super().handle_error(*request)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Listener

    def do_POST(self) -> None:
        request = msgspec.json.decode(self.rfile.read(int(self.headers["Content-Length"])))
        operation = self.headers["X-Amz-Target"].rpartition(".")[2]
        try:
            status, body = 200, self.server.account.answer(operation, request)
        except RefusedError as error:
            status, body = 400, json.dumps({"__type": error.code, "message": str(error)}).encode()
        self._send(status, body)

    def do_GET(self) -> None:
        """Lambda's list of the table's triggers, which a backup asks for."""
        self._send(200, b'{"EventSourceMappings":[]}')

    def do_PUT(self) -> None:
        arguments = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._send(200, json.dumps(getattr(self.server.account, self.path[1:])(*arguments)).encode())

    def _send(self, status: int, body: bytes) -> None:
        self.send_response(status)  # which adds the Date header
        self.send_header("Content-Type", "application/x-amz-json-1.0")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("x-amz-crc32", str(zlib.crc32(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        """Requests are not logged."""


def _serve() -> None:
    listener = _Listener((_HOST, 0), _Handler)
    listener.account = Account()
    threading.Thread(target=listener.serve_forever, daemon=True).start()
    print(f"http://{_HOST}:{listener.server_port}", flush=True)
    sys.stdin.read()  # ends with the parent, however that ends


if __name__ == "__main__":
    _serve()
