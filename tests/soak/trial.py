"""One destination's soak: the command is started and killed again and again, while the application writes."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from random import Random
from typing import NamedTuple

from tests.sim import Faults
from tests.sim.shard import LISTING_SETTLES_AFTER
from tests.soak.application import Application
from tests.soak.command import Command
from tests.soak.judge import judge

TROUBLES = (
    *("kills", "kills in a snapshot", "kills in a commit", "snapshots"),
    *("clean restarts", "immediate shutdowns", "restarts in a commit", "shard splits", "shard rollovers"),
)
SIZES = ("seconds", "writes", "rows", "history rows", "children of killed commands")
FAULTS = (
    "lost",
    "doubled",
    "wrong",
    "found by verify",
    "gaps",
    "failed commands",
    "children that lived on",
    "untrue health",
)

_ITEMS = 5000
_RESYNC_CHANCE = 0.12
_AIMING_SECONDS = 5
# The capacity limit makes a snapshot of orders last some seconds, so that kills fall into it.
_CONFIGURATION = """
[connections.soak]
source = "dynamodb://"
destination = "{destination}"
interval = 2
tables.orders = {{ history = true, max_rcu = 25 }}
tables.events = {{ max_rcu = 0 }}
"""
WEATHER = Faults(
    throttle=0.01,
    server_error=0.005,
    dropped_connection=0.005,
    hollow_reply=0.003,
    html_reply=0.002,
    cut_reply=0.003,
    empty_page=0.05,
    short_page=0.1,
    expired_iterator=0.005,
    late_shard=0.3,
    stale_open=0.3,
    shuffled_listing=True,
    scan_page_items=100,
    unordered_sequences=True,
)


class Plan(NamedTuple):
    seconds: float
    rate: int
    kills: int
    restarts: int
    splits: int
    seed: int
    only: Sequence[str] = ()


class Trial:
    troubles = TROUBLES
    has_outages = False

    def __init__(self, plan, sim, target, folder, stop):
        self.counts = defaultdict(int)
        self.findings = []
        self._plan = plan
        self._sim = sim
        self._target = target
        self._stop = stop
        self._random = Random(plan.seed)
        self._asked_at = {}
        sim.faults = WEATHER
        sim.before_request = lambda operation, _: self._asked_at.update({operation: time.monotonic()})
        self._application = Application(sim, Random(plan.seed), _ITEMS)
        self._command = Command(folder, sim.url)
        (folder / "tailrace.toml").write_text(_CONFIGURATION.format(destination=target.warehouse.location))

    def run(self):
        plan, counts, application = self._plan, self.counts, self._application
        started = time.monotonic()
        with closing(self._command):
            with application.running(plan.rate, plan.splits, plan.seconds):
                for lives_left in range(plan.kills, 0, -1):
                    share = max(0, started + plan.seconds - time.monotonic()) / lives_left
                    self._live(share * self._random.uniform(0.05, 1.95) if lives_left > 1 else share, lives_left)
                    counts["writes"] = application.writes
            counts["seconds"] = round(time.monotonic() - started)
            self._catch_up()
            self._verify()
        self._judge()

    def _live(self, seconds, lives_left):
        """One process, from its start to its death."""
        random, command = self._random, self._command
        job = ("resync", "--table", "orders", "--yes") if random.random() < _RESYNC_CHANCE else ("sync",)
        self._asked_at.clear()
        command.start(*job, "-c", "tailrace.toml", "--follow", with_workers=lives_left % 4 == 0)
        restarts = self.counts["clean restarts"] + self.counts["immediate shutdowns"]
        if self._target.has_server and random.random() < (self._plan.restarts - restarts) / lives_left:
            self._wait(60, until=lambda: "GetRecords" in self._asked_at)  # a first connection is not long retried
            self._wait(seconds / 3)
            self._restart_server(cleanly=restarts % 2 == 1)
            seconds *= 2 / 3
        self._wait(seconds)
        if random.random() < 0.5:
            self._wait_for_a_commit()
        self._kill()

    def _restart_server(self, cleanly):
        if self._random.random() < 0.5:
            self._wait(_AIMING_SECONDS, until=self._target.is_committing)
        self._command.note("the server stops " + ("cleanly" if cleanly else "at once"))
        self.counts["restarts in a commit"] += self._target.is_committing()
        self._target.restart(cleanly, seconds_down=self._random.uniform(0, 2))
        self.counts["clean restarts" if cleanly else "immediate shutdowns"] += 1

    def _wait_for_a_commit(self):
        self._wait(_AIMING_SECONDS, until=self._target.is_committing)
        time.sleep(self._random.expovariate(1 / self._target.commit_seconds))  # so as not always to hit its beginning

    def _kill(self):
        if not self._command.is_running:
            self._fail("a command ended by itself")
            return
        self._command.freeze()
        self.counts["kills in a commit"] += self._target.is_committing()
        self.counts["kills in a snapshot"] += time.monotonic() - self._asked_at.get("Scan", -math.inf) < 1
        self._command.kill()
        self.counts["kills"] += 1

    def _wait(self, seconds, until=None):
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0 and self._command.is_running and not (until and until()):
            self._stop.wait(min(left, 0.005 if until else 0.5))
            if self._stop.is_set():
                raise KeyboardInterrupt
            self._command.count_survivors()

    def _catch_up(self):
        self._sim.advance(LISTING_SETTLES_AFTER + 1)
        status, output = self._command.result_of("sync", "-c", "tailrace.toml")
        if status:
            self._fail(f"the last sync ended with status {status}")
        else:
            self.counts["snapshots"] = sum(table["result"]["generation"] for table in output["tables"])

    def _verify(self):
        for table in self._application.tables:
            source, destination = f"dynamodb://{table.name}", self._target.warehouse.location
            status, output = self._command.result_of("verify", source, destination, "--max-rcu", "0")
            self.counts["found by verify"] += output.get("differences", 0)
            if status:
                self._fail(f"verify of {table.name} ended with status {status}")

    def _judge(self):
        application, warehouse = self._application, self._target.warehouse
        verdict = judge(warehouse, application)
        self.findings += verdict.lost + verdict.doubled + verdict.wrong
        self.counts |= {
            "shard splits": application.splits,
            "shard rollovers": application.rollovers,
            "writes": application.writes,
            "rows": verdict.rows,
            "history rows": verdict.versions,
            "children of killed commands": self._command.children,
            "lost": len(verdict.lost),
            "doubled": len(verdict.doubled),
            "wrong": len(verdict.wrong),
            # The stream is never broken here, and a needless snapshot would hide what was lost.
            "gaps": sum(len(warehouse.destination(each.name).summary().gaps) for each in application.tables),
            "children that lived on": self._command.survivors,
        }

    def _fail(self, finding):
        self.counts["failed commands"] += 1
        self.findings.append(finding)
        self._command.note(finding)
