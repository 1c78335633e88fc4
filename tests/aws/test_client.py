"""What the hooks on a boto3 client must keep, and what they add."""

import pickle
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from tailrace.clients.aws.access import AwsAccess
from tailrace.errors import End, OutageError, ThrottledError, TransientError
from tailrace.runtime import Runtime
from tests.engine.virtual import VirtualRuntime
from tests.sim import server


@pytest.mark.parametrize("operation", ["scan", "describe_table"])  # a raw reply and a parsed one
def test_a_reply_that_fails_its_checksum_is_asked_for_again(operation, sim, monkeypatch):
    sim.create_table("orders")
    client = AwsAccess().client("dynamodb", "table orders")
    client.call(operation, TableName="orders")
    monkeypatch.setattr(server, "zlib", SimpleNamespace(crc32=lambda body: 1))
    with pytest.raises(TransientError, match="crc32 failed"):
        client.call(operation, TableName="orders")


def test_a_call_is_a_single_attempt(sim):
    sim.create_table("orders")
    sim.fail_next("Scan", "ThrottlingException")
    with pytest.raises(ThrottledError):
        AwsAccess().client("dynamodb", "table orders").call("scan", TableName="orders")
    assert sim.calls["Scan"] == 1


def test_a_client_of_a_job_tries_again_unless_it_is_told_not_to(sim):
    sim.create_table("orders")
    client = AwsAccess().client("dynamodb", "table orders", VirtualRuntime(sim))
    sim.fail_next("DescribeTable", "ThrottlingException", times=3)
    assert client.call("describe_table", TableName="orders")["Table"]["TableName"] == "orders"
    in_worker = pickle.loads(pickle.dumps(client))
    for once in (client.attempt, in_worker.call):
        sim.fail_next("DescribeTable", "ThrottlingException")
        with pytest.raises(ThrottledError):
            once("describe_table", TableName="orders")


def test_a_client_gives_up_after_its_own_patience_and_names_its_end(sim):
    runtime = VirtualRuntime(sim)
    client, began = AwsAccess().client("dynamodb", "table orders", runtime, End.DESTINATION), runtime.now()
    sim.fail_next("ListTables", "RequestTimeout", times=1000)
    with pytest.raises(OutageError) as caught:
        client.within(3).call("list_tables")
    assert 3 < runtime.now() - began < 15
    assert caught.value.end is End.DESTINATION


def test_a_job_leaves_no_connection_open(sim):
    sim.create_table("orders")
    with closing(Runtime()) as runtime:
        client = AwsAccess().client("dynamodb", "table orders", runtime)
        client.call("describe_table", TableName="orders")
        with_connection = len(list(Path("/dev/fd").iterdir()))
    assert len(list(Path("/dev/fd").iterdir())) < with_connection
