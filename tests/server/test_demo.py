import os
import signal
from concurrent.futures import ThreadPoolExecutor

import boto3

from tailrace.demo import serve
from tests.server.conftest import Site, eventually


def test_the_demo_serves_its_shop_until_it_is_interrupted(puppets, monkeypatch, capsys, request):
    """With puppets for workers and a few items, which is far cheaper."""

    def printed():
        words.extend(capsys.readouterr().out.split())
        return "Ctrl-C" in words

    def visit():
        eventually(printed)
        url, token = words[words.index("Dashboard") + 1].split("/#token=")
        connections = Site(None, url, token).call("GET", "")["items"]
        named = {table["name"] for connection in connections for table in connection["status"]["tables"]}
        assert named == {"orders", "customers", "products", "tickets"}
        assert named < set(boto3.client("dynamodb").list_tables()["TableNames"])
        assert "TAILRACE_HASH_SECRET" in os.environ
        eventually(lambda: "giftNote" in str(boto3.client("dynamodb").scan(TableName="orders")["Items"]))

    words = []
    # A suite that was started in the background ignores Ctrl-C.
    former = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, former))
    monkeypatch.setattr(serve, "_SURPRISE_SECONDS", 0)
    monkeypatch.setattr(serve, "_FIRST_ORDERS", 2)
    monkeypatch.setattr(serve, "_SIZES", dict.fromkeys(serve._SIZES, 2))
    with ThreadPoolExecutor(1) as thread:
        visiting = thread.submit(visit)
        visiting.add_done_callback(lambda _: signal.raise_signal(signal.SIGINT))
        serve.run_service_tour()
    visiting.result()
    assert len(puppets.orders) == 2
