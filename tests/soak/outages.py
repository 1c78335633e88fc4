"""One follower on the real clock, through an outage of every kind. It must go on, and say what is true."""

import math
import os
import signal
import time
from contextlib import closing, contextmanager
from functools import partial

from tests.sim import Faults
from tests.soak.trial import WEATHER, Trial

KNOWN_WITHIN = 60
_SOURCE_FAULTS = {
    "server errors": "server_error",
    "throttling": "throttle",
    "dropped connections": "dropped_connection",
    "empty replies": "hollow_reply",
    "a proxy's pages": "html_reply",
    "a source that trickles": "trickle",
}


class OutageTrial(Trial):
    troubles = ("outages", "longest until known, in s", "longest until over, in s")

    has_outages = True

    def run(self):
        application, started = self._application, time.monotonic()
        self._table = ("dynamodb://orders", self._target.location)
        known = self._troubles()
        troubles = {name: trouble for name, trouble in known.items() if self._is_chosen(name)}
        if not troubles:  # a soak without faults would pass
            raise ValueError(f"--only matches no fault of this destination. It has: {'; '.join(known)}.")
        with closing(self._command):
            self._command.result_of("sync", "-c", "tailrace.toml")
            self._sim.advance(max(0, time.time() - self._sim.now))  # `status` goes by the real clock
            with application.running(self._plan.rate, splits=0, seconds=0):
                self._follow()
                for name in self._random.sample(list(troubles), len(troubles)):
                    self._go_through(name, troubles[name])
                self._command.kill()
            self.counts["seconds"] = round(time.monotonic() - started)
            self._catch_up()
            self._verify()
        self._judge()

    def _troubles(self):
        outages = {name: ("source", self._weather(fault)) for name, fault in _SOURCE_FAULTS.items()}
        outages |= {name: ("destination", outage) for name, outage in self._target.outages().items()}
        return {
            **{name: partial(self._ride_out, *outage) for name, outage in outages.items()},
            **{name: partial(self._stop_at, refusal) for name, refusal in self._target.refusals().items()},
            "a frozen sync": self._freeze_sync,
            "a frozen worker": self._freeze_workers,
        }

    def _is_chosen(self, name):
        return not self._plan.only or any(word in name for word in self._plan.only)

    def _follow(self, for_every_page=False):
        if self._command.is_running:
            self._command.kill()
        self._command.news()
        arguments = ("sync", *self._table, "--follow", "--max-rcu", "0")
        self._command.start(*arguments, with_workers=True, for_every_page=for_every_page)
        self._await("live:", "it never went live")

    @contextmanager
    def _weather(self, fault):
        self._sim.faults = Faults(**{fault: 1})
        yield
        self._sim.faults = WEATHER

    def _go_through(self, name, trouble):
        self._command.note(name)
        if "has been failing" in self._command.news():
            self._lie(f"an alarm before {name}")
        trouble(name)
        self._wait(10)
        if self._status() != 0:
            self._lie(f"status still shows {name}")
        self.counts["outages"] += 1
        self.counts["writes"] = self._application.writes

    def _ride_out(self, end, outage, name):
        with outage:
            began = time.monotonic()
            self._await(f"The {end} has been failing since", f"{name} went unnoticed", "longest until known, in s")
            self._require_bad_status(name, began)
        self._await(f"The {end} works again", f"the end of {name} went unnoticed", "longest until over, in s")

    def _stop_at(self, refusal, name):
        """More logins could lock the user out, so this alone must end the follower."""
        began = time.monotonic()
        with refusal:
            self._wait(KNOWN_WITHIN)
            if self._command.exit_status != 1 or "Cannot log in" not in self._command.news():
                self._lie(f"{name} did not end the follower with its cause")
        self._require_bad_status(name, began)
        self._follow()

    def _freeze_sync(self, name):
        """It can say nothing, so `status` must go by its silence."""
        self._follow_with_workers()
        self._command.freeze()
        try:
            self._require_bad_status(name, time.monotonic())
        finally:
            self._command.thaw()
        self._wait(10)
        if "A worker process" in self._command.news():
            self._lie(f"a worker was blamed for {name}")
        self._follow()

    def _follow_with_workers(self):
        self._follow(for_every_page=True)
        self._wait(KNOWN_WITHIN, until=self._command.workers)
        self._wait(5)  # until they take calls

    def _freeze_workers(self, name):
        self._follow_with_workers()
        for worker in (frozen := self._command.workers()):
            os.kill(worker.pid, signal.SIGSTOP)
        self._await("A worker process has shown no progress", f"{name} went unnoticed", "longest until known, in s")
        self._wait(10)
        status = self._command.result_of("status", *self._table)[1]
        if frozen & self._command.workers() or status.get("phase") != "live" or status["lag_seconds"] > 10:
            self._lie(f"{name} was not replaced")
        self._follow()

    def _require_bad_status(self, name, began):
        if self._stop.wait(max(0, began + KNOWN_WITHIN - time.monotonic())):
            raise KeyboardInterrupt
        if self._status() == 0:
            self._lie(f"status hid {name}")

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

    def _status(self):
        return self._command.result_of("status", *self._table, "--lock-timeout", "5")[0]

    def _lie(self, finding):
        self.counts["untrue health"] += 1
        self.findings.append(finding)
