"""What the hooks on a boto3 client must keep, and what they add."""

from types import SimpleNamespace

import pytest

from tailrace.clients.aws.session import Access
from tailrace.errors import ThrottledError, TransientError
from tests.sim import server


@pytest.mark.parametrize("operation", ["scan", "describe_table"])  # a raw reply and a parsed one
def test_a_reply_that_fails_its_checksum_is_asked_for_again(operation, sim, monkeypatch):
    sim.create_table("orders")
    client = Access().client("dynamodb", "table orders")
    client.call(operation, TableName="orders")
    monkeypatch.setattr(server, "zlib", SimpleNamespace(crc32=lambda body: 1))
    with pytest.raises(TransientError, match="crc32 failed"):
        client.call(operation, TableName="orders")


def test_a_call_is_a_single_attempt(sim):
    sim.create_table("orders")
    sim.fail_next("Scan", "ThrottlingException")
    with pytest.raises(ThrottledError):
        Access().client("dynamodb", "table orders").call("scan", TableName="orders")
    assert sim.calls["Scan"] == 1
