import json
import threading
import zlib
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from tests.cli.conftest import run, shell  # noqa: F401 (fixtures)

DENIAL = "User: arn:aws:sts::123456789012:assumed-role/ops/alice is not authorized, in account 123456789012"


class Middle(ThreadingHTTPServer):
    """DynamoDB as ministack serves it, with the faults that a test sets by operation."""

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = urlsplit(upstream).netloc
        self.denied = set()
        self.changes = {}
        """Each takes a successful reply as text, and returns the one to send."""

    def answer(self, headers, body):
        operation = headers["X-Amz-Target"].partition(".")[2]
        if operation in self.denied:
            return 400, json.dumps({"__type": "AccessDeniedException", "message": DENIAL})
        with closing(HTTPConnection(self.upstream)) as connection:
            connection.request("POST", "/", body, dict(headers))
            reply = connection.getresponse()
            text = reply.read().decode()
        return reply.status, self.changes.get(operation, str)(text) if reply.status == 200 else text


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        status, text = self.server.answer(self.headers, self.rfile.read(int(self.headers["Content-Length"])))
        with suppress(OSError):  # the sync may have been killed
            self.send_response_only(status)
            self.send_header("Content-Length", len(text.encode()))
            self.send_header("x-amz-crc32", zlib.crc32(text.encode()))
            self.end_headers()
            self.wfile.write(text.encode())


@pytest.fixture
def middle(ministack, ministack_url, monkeypatch):
    with Middle(ministack_url) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


@pytest.fixture
def tables(ministack, ministack_url):
    """Gives the names of the tables that self-tests have left."""
    dynamodb = ministack.client("dynamodb", endpoint_url=ministack_url)

    def names():
        pages = dynamodb.get_paginator("list_tables").paginate()
        return [name for page in pages for name in page["TableNames"] if name.startswith("tailrace_selftest_")]

    yield names
    for name in names():
        dynamodb.delete_table(TableName=name)
