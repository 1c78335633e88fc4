"""When a shard that has caught up is polled next. Every poll is billed, and many tables share one CPU."""

import threading
from collections import OrderedDict
from collections.abc import Callable

from tailrace.runtime import Runtime

POLL_SECONDS = 0.2
_QUIET_POLL_SECONDS = 0.5
_IDLE_POLL_SECONDS = 5
_PERIODS = (POLL_SECONDS, _QUIET_POLL_SECONDS, 1, 2.5, _IDLE_POLL_SECONDS)
_POLL_SECONDS_PER_TABLE = 0.01  # or the empty polls of many active tables would take the CPU from their commits
_SLOT_SECONDS = 0.25  # the tables of one slot share their beat, since waking up costs as much as a poll
_IDLE_AFTER_SECONDS = 60  # with no record in any shard, since a busy table's next change may be in a quiet one


class _Lately:
    """The tables to which something has happened within the last minute."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._until: OrderedDict[object, float] = OrderedDict()

    def note(self, table: object) -> None:
        with self._lock:
            self._until[table] = self._clock() + _IDLE_AFTER_SECONDS
            self._until.move_to_end(table)

    def __contains__(self, table: object) -> bool:
        return self._clock() <= self._until.get(table, -1)

    def count(self) -> int:
        with self._lock:
            while self._until and next(iter(self._until.values())) < self._clock():
                self._until.popitem(last=False)
            return len(self._until)


class Pace:
    """Of one table. Its shards are polled on one beat, so that what they bring goes into one commit."""

    def __init__(self, runtime: Runtime) -> None:
        self._now = runtime.now
        self._began = runtime.now() // _SLOT_SECONDS * _SLOT_SECONDS
        self._active, self._changed = runtime.shared(Pace, lambda: (_Lately(runtime.now), _Lately(runtime.now)))
        self.wake()

    @property
    def is_idle(self) -> bool:
        return self not in self._active

    def wake(self) -> None:
        self._active.note(self)

    def note_change(self) -> bool:
        """Returns whether it is the first in a while, so that polls may be waiting for longer than they now should."""
        is_first = self not in self._changed
        self._changed.note(self)
        self.wake()
        return is_first

    def after_empty_page(self, is_quiet: bool) -> float:
        """The seconds until the next poll. Tables that have merely begun do not slow down those that change."""
        if is_quiet and self.is_idle:
            return self.until_beat(_IDLE_POLL_SECONDS)
        peers = self._changed if self in self._changed else self._active
        least = max(_QUIET_POLL_SECONDS if is_quiet else POLL_SECONDS, peers.count() * _POLL_SECONDS_PER_TABLE)
        return self.until_beat(next((period for period in _PERIODS if period >= least), _IDLE_POLL_SECONDS))

    def until_beat(self, period: float) -> float:
        return period - (self._now() - self._began) % period
