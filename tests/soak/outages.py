"""One follower on the real clock, through an outage of every kind. It must go on, and say what is true."""

import math
import time
from contextlib import closing, contextmanager

from tests.sim import Faults
from tests.soak.trial import WEATHER, Trial

KNOWN_WITHIN = 60
_SOURCE_FAULTS = {
    "server errors": "server_error",
    "throttling": "throttle",
    "dropped connections": "dropped_connection",
    "empty replies": "hollow_reply",
    "a proxy's pages": "html_reply",
}


class OutageTrial(Trial):
    troubles = ("outages", "longest until known, in s", "longest until over, in s")

    def run(self):
        application, started = self._application, time.monotonic()
        table = ("dynamodb://orders", self._target.warehouse.location)
        outages = {name: ("source", self._weather(fault)) for name, fault in _SOURCE_FAULTS.items()}
        outages |= {name: ("destination", outage) for name, outage in self._target.outages().items()}
        with closing(self._command):
            self._command.result_of("sync", "-c", "tailrace.toml")
            self._sim.advance(max(0, time.time() - self._sim.now))  # `status` goes by the real clock
            with application.running(self._plan.rate, splits=0, seconds=0):
                self._command.start("sync", *table, "--follow", "--max-rcu", "0", with_workers=True)
                self._await("live:", "it never went live")
                for name in self._random.sample(list(outages), len(outages)):
                    self._ride_out(name, *outages[name], table)
                self._command.kill()
            self.counts["seconds"] = round(time.monotonic() - started)
            self._catch_up()
            self._verify()
        self._judge()

    @contextmanager
    def _weather(self, fault):
        self._sim.faults = Faults(**{fault: 1})
        yield
        self._sim.faults = WEATHER

    def _ride_out(self, name, end, outage, table):
        self._command.note(name)
        if "has been failing" in self._command.news():
            self._lie(f"an alarm before {name}")
        with outage:
            began = time.monotonic()
            self._await(f"The {end} has been failing since", f"{name} went unnoticed", "longest until known, in s")
            self._wait(began + KNOWN_WITHIN - time.monotonic())
            if self._status(table) == 0:
                self._lie(f"status hid {name}")
        self._await(f"The {end} works again", f"the end of {name} went unnoticed", "longest until over, in s")
        self._wait(10)
        if self._status(table) != 0:
            self._lie(f"status still shows {name}")
        self.counts["outages"] += 1
        self.counts["writes"] = self._application.writes

    def _await(self, words, finding, record=None):
        began = time.monotonic()
        while words not in self._command.news() and self._command.is_running:
            if time.monotonic() - began > KNOWN_WITHIN:
                self._lie(finding)
                return
            self._wait(0.2)
        if not self._command.is_running:
            self._fail("the command ended by itself")
        elif record:
            self.counts[record] = max(self.counts[record], math.ceil(time.monotonic() - began))

    def _status(self, table):
        return self._command.result_of("status", *table, "--lock-timeout", "5")[0]

    def _lie(self, finding):
        self.counts["untrue health"] += 1
        self.findings.append(finding)
