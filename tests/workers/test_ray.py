"""One test, since the cluster takes longer to start than the jobs do."""

import json
import os
import subprocess
import sys
import time

import pytest

from tests.items import item, key
from tests.workers.ray_cluster import SETTINGS, ray_cluster

ITEMS, PAGE = 4000, 125
TAKEOVER = "Others take over its work"


@pytest.mark.parametrize("kind", ["postgres", "iceberg"])
def test_a_sync_on_two_nodes_outlasts_the_loss_of_one(sim, warehouse_of, tmp_path, kind):
    warehouse = warehouse_of(kind)
    orders = sim.create_table("orders", stream=None, partitions=2)
    for number in range(ITEMS):
        orders.put(item(str(number), number))
    orders.enable_stream()
    sim.faults.scan_page_items = PAGE
    log, deadline = tmp_path / "log", time.monotonic() + 300

    def kill_a_node_halfway(operation, _):
        if operation == "Scan" and sim.calls["Scan"] == ITEMS // PAGE // 2:
            cluster.kill_node()
            orders.put(item("1", -1))
            orders.split()
            orders.delete(key("2"))
            sim.faults.empty_page, sim.faults.max_empty_pages = 1, 10**6  # or the sync could end before Ray notices
        if TAKEOVER in log.read_text() or time.monotonic() > deadline:
            sim.faults.empty_page = 0

    def run(job):
        command = [sys.executable, "-m", "tailrace", job, "dynamodb://orders", warehouse.location, "--json"]
        command += ["--executor", "ray", "--ray-address", cluster.address, "--workers", "4"]
        with log.open("w") as stderr:
            done = subprocess.run(
                command, env=os.environ | SETTINGS, stdout=subprocess.PIPE, stderr=stderr, check=False
            )
        assert done.returncode == 0, log.read_text()
        return json.loads(done.stdout)

    sim.before_request = kill_a_node_halfway
    with ray_cluster() as cluster:
        run("sync")
        assert TAKEOVER in log.read_text()
        verified = run("verify")
    assert (verified["items"], verified["differences"]) == (ITEMS - 1, 0)
    live = {pk: v for pk, v, is_gone in warehouse.query("SELECT pk, v, _tailrace_deleted FROM orders") if not is_gone}
    assert live == {str(number): number for number in range(ITEMS) if number != 2} | {"1": -1}
