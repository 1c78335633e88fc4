"""A real worker on the real clock, while both ends fail. Every front must tell the same."""

import json
import os
import queue
import signal
import sys
import threading
import time
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

import tailrace
from tailrace.demo.postgres import running_postgres
from tests.items import put
from tests.server.conftest import SHOP, TOKEN, eventually
from tests.sim import Faults


@pytest.fixture
def own_postgres(postgres_server):
    """It names the shared one only to be skipped with it."""
    with running_postgres() as server:
        yield server


@pytest.fixture
def webhook():
    posts = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield f"http://127.0.0.1:{server.server_port}/", lambda: posts.get(timeout=120)
        server.shutdown()


def outages_in_metrics(site):
    families = text_string_to_metric_families(site.request("GET", "/metrics").text)
    (family,) = (each for each in families if each.name == "tailrace_table_outage_start_timestamp_seconds")
    return {sample.labels["end"]: sample.value for sample in family.samples}


def test_every_front_names_each_end_that_fails_until_both_work(sim, own_postgres, webhook, serve, page):
    table, database, (url, next_post) = sim.create_table("orders", partitions=1), own_postgres.url("postgres"), webhook
    put(table, a=1)
    site = serve(SHOP.replace("shop.duckdb", database).replace(', "users"', ""), webhook=url)
    site.await_phase("live", "orders")
    page.goto(f"{site.url}/#token={TOKEN}")

    began, sim.faults = time.time(), Faults(server_error=1)
    own_postgres.stop()
    try:
        failures = sorted(
            (post["type"], post["message"].partition(" since ")[0]) for post in (next_post(), next_post())
        )
        assert failures == [("failure", f"The {end} has been failing") for end in ("destination", "source")]
        tasks = {task["end"]: task for task in site.status()["tasks"]}
        assert ("Try again" in tasks["source"]["message"], "PostgreSQL" in tasks["destination"]["message"]) == (
            True,
            True,
        )
        since = {end: datetime.fromisoformat(task["since"]).timestamp() for end, task in tasks.items()}
        assert began - 1 < min(since.values()) <= max(since.values()) < time.time() - 20
        assert outages_in_metrics(site) == pytest.approx(since, abs=0.01)
        code, health = site.health()
        assert (code, {each["end"]: each["since"] for each in health["outages"]}) == (
            503,
            {end: task["since"] for end, task in tasks.items()},
        )
        expect(page.locator(".notice", has_text="orders has stalled at the source")).to_contain_text("Since ")
        expect(page.locator("td.phase")).to_have_text("Stalled", timeout=30_000)
    finally:
        own_postgres.start()

    post = next_post()
    assert (post["type"], post["message"][:46]) == ("failure", "The destination works again. The source has be")
    assert (site.health()[0], list(outages_in_metrics(site))) == (503, ["source"])
    eventually(lambda: [each.end for each in tailrace.status("dynamodb://orders", database).outages] == ["source"])

    put(table, b=2)
    sim.faults = Faults()
    post = next_post()
    assert (post["type"], post["message"]) == ("recovery", "The source works again.")
    site.await_phase("live", "orders")
    assert (site.health()[0], site.status()["tasks"], outages_in_metrics(site)) == (200, [], {})
    eventually(lambda: tailrace.status("dynamodb://orders", database).live_rows == 2)


@pytest.mark.skipif(sys.platform != "linux", reason="it finds the worker in /proc")
def test_a_frozen_worker_is_reported_and_replaced(sim, serve):
    put(table := sim.create_table("orders", partitions=1), a=1)
    site = serve(SHOP.replace(', "users"', ""))
    site.await_phase("live", "orders")
    children = " ".join(path.read_text() for path in Path("/proc/self/task").glob("*/children")).split()
    (worker,) = (pid for pid in children if b"serve-worker" in Path("/proc", pid, "cmdline").read_bytes())
    os.kill(int(worker), signal.SIGSTOP)
    put(table, b=2)
    assert "has shown no progress" in eventually(lambda: site.events("failure"))[0]["message"]
    eventually(lambda: site.table("orders")["rows"] >= 2 and site.health()[0] == 200)
    assert not Path("/proc", worker).exists()


def test_a_scheduled_run_that_meets_an_outage_says_so_once(sim, serve):
    sim.faults = Faults(server_error=1)
    site = serve(SHOP.replace(', "users"', "") + "sync_frequency = 60\n")
    eventually(lambda: 'tailrace_connection_runs_total{connection="shop"} 2' in site.request("GET", "/metrics").text)
    eventually(lambda: site.status()["sync_state"] == "rescheduled")
    ((task,), (event,)) = site.status()["tasks"], site.events("failure")
    assert (task["code"], task["end"], "Run again" in event["message"]) == ("unavailable", "source", False)
    assert 'phase="failed",table="orders"} 1' in site.request("GET", "/metrics").text
