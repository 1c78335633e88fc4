"""The real command, with real threads, against ministack."""

import json
import os
import pty
import signal
import threading
import time
import uuid
from contextlib import suppress

import pytest

from tests.exports import ExportTree
from tests.items import item, key

TOTALS = "SELECT count(*), sum(v) FROM orders WHERE NOT _tailrace_deleted"


class Orders:
    def __init__(self, session):
        self._client = session.client("dynamodb")
        self._name = f"orders-{uuid.uuid4().hex}"
        self.arguments = (f"dynamodb://{self._name}", "shop.duckdb", "--dest-table", "orders")
        self.description = self._client.create_table(
            TableName=self._name,
            KeySchema=[{"AttributeName": "pk", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "pk", "AttributeType": "S"}],
            BillingMode="PAY_PER_REQUEST",
        )["TableDescription"]

    def put(self, pk, v):
        self._client.put_item(TableName=self._name, Item=item(pk, v))

    def delete(self, pk):
        self._client.delete_item(TableName=self._name, Key=key(pk))


@pytest.fixture
def orders(ministack):
    orders = Orders(ministack)
    for number in range(20):
        orders.put(f"k{number}", 1)
    return orders


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_follower_keeps_up_stops_and_is_resumed(shell, orders, stop):
    follower = shell.start("sync", *orders.arguments, "--follow", "--enable-stream")
    shell.wait_for(TOTALS, [(20, 20)])
    orders.put("k0", 5)
    orders.delete("k1")
    shell.wait_for(TOTALS, [(19, 23)])
    assert json.loads(shell.run("status", *orders.arguments, "--json").stdout)["running"]

    follower.send_signal(stop)
    _, log = follower.communicate(timeout=30)
    assert follower.returncode == (-stop if stop is signal.SIGKILL else 0)
    assert "Traceback" not in log
    assert "\x1b" not in log

    orders.put("new", 100)
    result = json.loads(shell.run("sync", *orders.arguments, "--json").stdout)
    assert result == {
        "table": "orders",
        "generation": 1,
        "items": 0,
        "changes": 1,
        "gaps": [],
        "unloaded": [],
        "plain_copies": [],
    }
    shell.wait_for(TOTALS, [(20, 123)])


def test_verify_and_status_work_beside_a_follower_under_writes(shell, orders):
    follower = shell.start("sync", *orders.arguments, "--follow", "--enable-stream")
    shell.wait_for(TOTALS, [(20, 20)])
    done = threading.Event()

    def write():
        for number in range(100_000):
            orders.put(f"k{number % 40}", number)
            if done.wait(0.05):
                return

    writer = threading.Thread(target=write)
    writer.start()
    try:
        verified = shell.run("verify", *orders.arguments)
        status = shell.run("status", *orders.arguments)
    finally:
        done.set()
        writer.join()
    assert (verified.returncode, follower.poll()) == (0, None), verified.stdout + verified.stderr
    assert "phase        live\n" in status.stdout
    assert "lag " in status.stdout


def test_verify_prints_the_keys_that_differ_and_repairs_them(shell, orders):
    assert "--enable-stream" in shell.run("sync", *orders.arguments).stderr
    orders.put("k0", 2)
    orders.delete("k1")
    found = shell.run("verify", *orders.arguments)
    assert found.returncode == 3
    assert {'different  {"pk":"k0"}', 'extra      {"pk":"k1"}'} < set(found.stdout.splitlines())
    assert shell.run("verify", *orders.arguments, "--repair").returncode == 0
    shell.wait_for(TOTALS, [(19, 20)])


def test_a_terminal_gets_a_bar_and_a_question(shell, orders):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    process = shell.start("resync", *orders.arguments, "--max-rcu", "4", stdin=theirs, stderr=theirs, env=environment)
    os.close(theirs)
    os.write(ours, b"y\n")
    screen = b""
    with suppress(OSError):  # how a terminal says that it was closed
        while chunk := os.read(ours, 4096):
            screen += chunk
    os.close(ours)
    assert process.wait() == 0
    for expected in ("[y/N]", "snapshotting", "━", "of about 20 items", "/s, ", " left"):
        assert expected in screen.decode()


def test_a_live_table_is_seeded_from_an_export_in_s3(shell, orders, ministack, tmp_path):
    assert shell.run("sync", *orders.arguments[:1], "other.duckdb", "--enable-stream").returncode == 0
    arn, table_id = orders.description["TableArn"], orders.description["TableId"]
    tree = ExportTree(tmp_path, key=("pk",), table_arn=arn, table_id=table_id)
    tree.full([item("only in the export", 1000), item("k0", 1)], at=round(time.time()) + 61)
    s3, bucket = ministack.client("s3"), uuid.uuid4().hex
    s3.create_bucket(Bucket=bucket)
    orders.put("k0", 2)
    result = shell.run("sync", *orders.arguments, "--from-export", tree.upload(s3, bucket, "a/b"))
    assert result.returncode == 0, result.stderr
    shell.wait_for(TOTALS, [(2, 1002)])


def test_a_role_is_assumed_to_reach_another_account(shell, orders):
    source = f"{orders.arguments[0]}?role_arn=arn:aws:iam::222222222222:role/reader&external_id=a+b"
    assert "There is no table" in shell.run("sync", source, "shop.duckdb").stderr
    assert shell.run("sync", orders.description["TableArn"], "shop.duckdb").returncode == 0
