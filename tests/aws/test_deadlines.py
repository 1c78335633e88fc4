"""A line that trickles or is dead meets a deadline, and a slow one does not."""

import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
import trustme

from tailrace import deadline
from tailrace.clients.aws.access import AwsAccess
from tailrace.clients.aws.client import aws_errors
from tailrace.errors import SilenceError, TransientError
from tests.sim.server import from_proxy

SECONDS = 0.5
OBJECT = {"Bucket": "bucket", "Key": "key"}


@pytest.fixture(autouse=True)
def _short_deadline(monkeypatch):
    monkeypatch.setattr(deadline, "SILENCE_SECONDS", SECONDS)


def paced(size, after_headers=False):
    def pace(whole):
        start = whole.index(b"\r\n\r\n") + 4 if after_headers else 0
        yield whole[:start]
        for offset in range(start, len(whole), size):
            time.sleep(SECONDS / 10)
            yield whole[offset : offset + size]

    return pace


def download(client):
    with aws_errors("the object"):
        return client.call("get_object", **OBJECT)["Body"].read()


@pytest.mark.parametrize("after_headers", [False, True])
@pytest.mark.parametrize(
    ("service", "call"), [("s3", download), ("dynamodb", lambda client: client.call("scan", TableName="orders"))]
)
def test_a_reply_that_trickles_is_given_up(service, call, after_headers, answered_by):
    client = answered_by(service, from_proxy(b" " * 1000, 0, ETag="1")._replace(pace=paced(1, after_headers)))
    started = time.monotonic()
    with pytest.raises(SilenceError, match="came too slowly"):
        call(client)
    assert time.monotonic() - started < 6 * SECONDS


def test_an_upload_whose_go_ahead_trickles_is_given_up(answered_by):
    client = answered_by("s3", from_proxy(b"", 0, ETag="1")._replace(pace=paced(1)))
    with pytest.raises(TransientError):
        client.call("put_object", Body=b"", **OBJECT)


def test_a_sync_asks_again_after_a_trickle(sim, replica):
    sim.create_table("orders", partitions=1).put({"pk": {"S": "a"}, "v": {"N": "1"}})
    sim.garble_next("Scan", lambda reply: reply._replace(pace=paced(1)))
    replica.sync()
    assert replica.live() == {"a": 1}


def test_a_large_reply_on_a_slow_line_is_not_cut(answered_by):
    content = bytes(200_000)
    client = answered_by("s3", from_proxy(content, 0, ETag="1")._replace(pace=paced(5000)))  # four deadlines long
    assert download(client) == content


def test_a_reader_may_rest_for_longer_than_the_deadline(answered_by):
    client = answered_by("s3", from_proxy(b"abc", 0, ETag="1")._replace(pace=paced(1, after_headers=True)))
    body = client.call("get_object", **OBJECT)["Body"]
    time.sleep(3 * SECONDS)
    assert body.read() == b"abc"


@pytest.mark.parametrize("role_arn", [None, "arn:aws:iam::123456789012:role/reader"])
def test_an_endpoint_that_never_answers_is_given_up(role_arn):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        client = AwsAccess(endpoint=f"http://127.0.0.1:{deaf.getsockname()[1]}", role_arn=role_arn).client(
            "dynamodb", "it"
        )
        started = time.monotonic()
        with pytest.raises(SilenceError):
            client.call("list_tables")
    assert time.monotonic() - started < 6 * SECONDS


def test_the_addresses_of_a_dead_endpoint_share_one_deadline(monkeypatch):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full, ExitStack() as waiting:
        for _ in range(3):  # once its queue is full, it drops further attempts unanswered
            other = waiting.enter_context(socket.socket())
            other.setblocking(False)
            other.connect_ex(full.getsockname())
        client = AwsAccess(endpoint=f"http://127.0.0.1:{full.getsockname()[1]}").client("dynamodb", "it")
        resolve = socket.getaddrinfo
        monkeypatch.setattr(socket, "getaddrinfo", lambda *arguments, **named: resolve(*arguments, **named) * 8)
        started = time.monotonic()
        with pytest.raises(TransientError, match="Cannot reach AWS"):
            client.call("list_tables")
    assert time.monotonic() - started < 6 * SECONDS


def converse_over_tls(listener, context, is_proxy, paces):
    """All on one connection."""
    with suppress(OSError), listener.accept()[0] as connection:
        if is_proxy:
            connection.recv(65536)
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        with context.wrap_socket(connection, server_side=True) as secured:
            for pace in paces:
                secured.recv(65536)
                for piece in pace(b"HTTP/1.1 200 OK\r\nETag: 1\r\nContent-Length: 3\r\n\r\nabc"):
                    secured.sendall(piece)


@pytest.mark.parametrize("is_proxy", [False, True])
def test_a_connection_with_tls_is_used_again_and_has_the_deadline_too(is_proxy, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "authority.pem"))
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as server:
        listener.settimeout(10)
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        if is_proxy:
            monkeypatch.setenv("https_proxy", f"http://{address}")
            for name in ("no_proxy", "NO_PROXY"):
                monkeypatch.delenv(name, raising=False)
        client = AwsAccess(endpoint=f"https://{address}").client("s3", "it")
        server.submit(converse_over_tls, listener, context, is_proxy, [paced(100), paced(100), paced(1)])
        assert [download(client), download(client)] == [b"abc", b"abc"]
        with pytest.raises(SilenceError):
            download(client)
