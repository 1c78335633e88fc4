"""The two tables of a soak, and what writes to them. Each put has a number `n` of its own."""

import threading
import time
from bisect import bisect
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

_TICK_SECONDS = 0.05
_ROLLOVER_SECONDS = 10
_BUSY_KEYS = 50


class Application:
    """Nothing can hide a lost change: `orders` has a history, and a key of `events` is put only once."""

    def __init__(self, sim, random, items):
        self._sim = sim
        self._random = random
        self._items = items
        self._numbers = count()
        self._events = items
        self.splits = self.rollovers = 0
        self.orders, self.events = self.tables = [
            sim.create_table(name, stream=None, partitions=2) for name in ("orders", "events")
        ]
        for table in self.tables:
            for key in range(items):
                self._put(table, key)
            table.enable_stream()
        self.streamed_from = items
        """The place in each table's log of the first change that its stream carries."""

    @property
    def writes(self):
        return sum(len(table.log) - self.streamed_from for table in self.tables)

    def write(self):
        random = self._random
        deletes = random.random() < 0.15
        if random.random() < 0.7:
            table, key = self.orders, random.randrange(random.choice([_BUSY_KEYS, self._items]))
        elif deletes:
            table, key = self.events, random.randrange(self._events)
        else:
            table, key = self.events, self._events
            self._events += 1
        if deletes:
            table.delete({"pk": {"S": f"k{key}"}})
        else:
            self._put(table, key)

    @contextmanager
    def running(self, rate, splits, seconds):
        """Meanwhile the simulator's clock follows the real one. The splits are spread over so many seconds."""
        stop = threading.Event()
        moments = [self._random.uniform(0, seconds) for _ in range(splits)]
        with ThreadPoolExecutor(1) as thread:
            work = thread.submit(self._run, rate, sorted(moments), stop)
            try:
                yield
            finally:
                stop.set()
                work.result()

    def _run(self, rate, split_moments, stop):
        started, before = time.monotonic(), 0
        while not stop.wait(_TICK_SECONDS):
            now = time.monotonic() - started
            self._sim.advance(now - before)
            self._sim.requests.clear()
            before = now
            while self.writes < now * rate:
                self.write()
            while self.splits < bisect(split_moments, now):
                self._random.choice(self.tables).split()
                self.splits += 1
            while self.rollovers < now // _ROLLOVER_SECONDS:
                self._random.choice(self.tables).rollover()
                self.rollovers += 1

    def _put(self, table, key):
        random = self._random
        table.put(
            {
                "pk": {"S": f"k{key}"},
                "n": {"N": str(next(self._numbers))},
                "total": {"N": f"{random.randrange(10**20)}.{random.randrange(100):02}"},
                "note": {"S": random.randbytes(50).hex()},
            }
        )
