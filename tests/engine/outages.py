"""One seeded life of a follower whose ends fail in turn, judged all along on whether its health is true."""

import dataclasses
import math
from collections import Counter
from contextlib import closing
from random import Random

import pytest

from tailrace.clients.aws import client
from tailrace.deadline import SILENCE_SECONDS
from tailrace.destinations.protocol import Patience
from tailrace.engine.status import status
from tailrace.engine.sync import Sync
from tailrace.errors import End, HeldError, LoginError, SilenceError, TailraceError, TransientError
from tailrace.health import Health
from tests.engine.seeds import empty_warehouse, seeded_simulator
from tests.engine.virtual import VirtualRuntime, source_of
from tests.items import put
from tests.sim import Faults

KNOWN_WITHIN = 60
BRIEF = 8
"""An outage this short is waited out without an alarm, unless it ends the run."""
WEATHERS = {
    "server errors": Faults(server_error=1),
    "throttling": Faults(throttle=1),
    "dropped connections": Faults(dropped_connection=1),
    "empty replies": Faults(hollow_reply=1),
    "a proxy's pages": Faults(html_reply=1),
    "cut replies": Faults(cut_reply=1),
}
DESTINATION_ERRORS = {
    "down": TransientError,
    "held": HeldError,
    "full disk": TailraceError,
    "refused login": LoginError,
}
FAULTS = {
    **dict.fromkeys([*WEATHERS, "denial", "silent source"], End.SOURCE),
    **dict.fromkeys([*DESTINATION_ERRORS, "silent destination"], End.DESTINATION),
}
_ENDING_THE_RUN = ("denial", "full disk", "refused login")


class Follower:
    def __init__(self, sim, seed, warehouse):
        self.met = Counter()
        self._sim, self._random, self._warehouse = sim, Random(seed), warehouse
        self._runtime = VirtualRuntime(sim, seed, self._step)
        self._runtime.patience = math.inf
        client.time.monotonic = self._runtime.now  # an idle table's clients go long without a reply
        self._health = Health(self._runtime.now)
        self._table = sim.create_table("orders", partitions=1)
        self._write_chance = self._random.choice([0, 0.02])  # a quiet table must find out too
        self._interval = 60 if seed % 3 == 2 else 0.25  # as in Redshift
        self._plan = [self._random.choice(list(FAULTS)), list(FAULTS)[seed % len(FAULTS)]]
        self._fault = self._last_fault = None
        self._is_quiet = True
        self._since, self._until, self._looked_at = 0, 10, 0

    def run(self):
        put(self._table, first=0)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(client.AwsClient, "attempt", self._hanging(client.AwsClient.attempt, "silent source"))
            while not (result := self._follow()):
                while self._fault == "refused login":  # a person mends that, and starts it again
                    self._runtime.sleep(1)
        assert (result.gaps, result.generation) == ([], 1)
        stored = dict(self._warehouse.query("SELECT pk, v FROM orders"))
        assert stored == {item["pk"]["S"]: int(item["v"]["N"]) for item in self._table.items()}

    def _follow(self):
        with closing(self._warehouse.destination(runtime=self._runtime)) as destination:
            store = destination.destination
            store.capabilities = dataclasses.replace(store.capabilities, default_interval=self._interval)
            store.transact = self._failing(self._hanging(store.transact, "silent destination"))
            origin = source_of(self._runtime, follow=True)
            try:
                return Sync(origin, destination, lambda _: None, health=self._health).run_with_restarts()
            except LoginError:
                return None

    def _hanging(self, call, fault):
        """Silence and a trickle both come to this: the call takes its whole deadline, and then fails."""

        def hanging(*arguments, **named):
            deadline = self._runtime.now() + SILENCE_SECONDS
            while self._fault == fault:
                if self._runtime.now() >= deadline:
                    raise SilenceError("It has shown no progress.")
                self._runtime.sleep(1)
            return call(*arguments, **named)

        return hanging

    def _failing(self, write):
        def attempt(work):
            if error := DESTINATION_ERRORS.get(self._fault):
                raise error("It fails.")
            return write(work)

        def failing(work, patience=Patience.UNBOUNDED):
            if patience is Patience.ONCE:
                return attempt(work)
            return self._runtime.persist(lambda: attempt(work), end=End.DESTINATION)

        return failing

    def _step(self):
        now = self._runtime.now()
        if now - self._looked_at >= 4:
            self._looked_at = now
            self._judge(now - self._since)
        if (self._plan or self._fault) and self._random.random() < self._write_chance:
            put(self._table, **{f"k{self._random.randrange(5)}": int(now)})
        if now >= self._until:
            self._move_on(now)

    def _move_on(self, now):
        if self._fault:
            self._is_quiet = now - self._since < 2 * BRIEF and self._fault not in _ENDING_THE_RUN
            self._fault, self._last_fault, seconds = None, self._fault, KNOWN_WITHIN + 15
        elif self._plan:
            self._fault, seconds = self._plan.pop(), self._random.choice([BRIEF, 80, 80, 200])
            self.met[self._fault] += 1
        else:
            self._runtime.stop.set()
            return
        self._since, self._until = now, now + seconds
        self._sim.faults = WEATHERS.get(self._fault, Faults())
        (self._sim.deny if self._fault == "denial" else self._sim.allow)("GetRecords")

    def _judge(self, seconds):
        ends = [outage.end for outage in self._health.outages]
        if self._fault and seconds >= KNOWN_WITHIN:
            assert ends == [FAULTS[self._fault]], f"{self._fault} goes unnoticed"
            # The one thread of this runtime makes no commit while it waits for a listing, so status may come later.
            assert seconds < KNOWN_WITHIN + 40 + 2 * self._interval or not self._status().ok, (
                f"status hides {self._fault}"
            )
        elif self._fault:
            assert ends in ([], [FAULTS[self._fault]]), f"{self._fault} is blamed on the wrong end"
        elif self._is_quiet or seconds >= KNOWN_WITHIN:
            assert ends == [], f"an alarm after {self._last_fault}"
            assert seconds < KNOWN_WITHIN or self._status().phase == "live", self._status()

    def _status(self):
        return status(self._warehouse.destination(), self._sim.now)


def follow(seed):
    """Returns the faults that it met."""
    with seeded_simulator(seed) as sim:
        follower = Follower(sim, seed, empty_warehouse())
        follower.run()
    return follower.met
