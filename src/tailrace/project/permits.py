"""The order in which the tables of a connection take their snapshots."""

import threading
from bisect import bisect_left, insort
from collections.abc import Callable
from concurrent.futures import Future

from tailrace.engine.generation import Permit
from tailrace.runtime import FEW_TABLES

_Rank = tuple[int, str]

_EXPECTED_SECONDS = 30  # so that a table that is stuck while it opens does not hold up the others


class PermitQueue:
    """Lets a few snapshots run at once, those of the lowest rank first."""

    def __init__(self, at_once: int, clock: Callable[[], float]) -> None:
        self.tables = 0
        self._at_once = at_once
        self._clock = clock
        self._lock = threading.Lock()
        self._holding: set[_Rank] = set()
        # Both are sorted.
        self._expected: list[_Rank] = []
        self._waiting: list[_Rank] = []
        self._waiting_since: dict[_Rank, float] = {}
        self._calls: dict[_Rank, Future[None]] = {}

    def expect(self, rank: _Rank) -> Permit:
        """Keep a table's place until it asks or leaves. Otherwise the table that opened fastest would go first."""
        with self._lock:
            self.tables += 1
            insort(self._expected, rank)
        return _QueuedPermit(self, rank)

    def ask(self, rank: _Rank) -> bool:
        with self._lock:
            if rank in self._holding:
                return True
            if rank not in self._waiting_since:
                _discard(self._expected, rank)
                insort(self._waiting, rank)
                self._waiting_since[rank] = self._clock()
            rivals = bisect_left(self._waiting, rank)
            if self._clock() - self._waiting_since[rank] < _EXPECTED_SECONDS:
                rivals += bisect_left(self._expected, rank)
            if len(self._holding) + rivals >= self._at_once:
                if rank not in self._calls or self._calls[rank].done():
                    self._calls[rank] = Future()
                return False
            self._forget(rank)
            self._holding.add(rank)
            return True

    def calls(self, rank: _Rank) -> list[Future[None]]:
        with self._lock:
            return [self._calls[rank]] if rank in self._calls else []

    def leave(self, rank: _Rank) -> None:
        with self._lock:
            self._forget(rank)
            self._holding.discard(rank)
            for first in self._waiting[: self._at_once]:
                if not self._calls[first].done():
                    self._calls[first].set_result(None)

    def _forget(self, rank: _Rank) -> None:
        _discard(self._expected, rank)
        _discard(self._waiting, rank)
        self._waiting_since.pop(rank, None)
        self._calls.pop(rank, None)


def _discard(ranks: list[_Rank], rank: _Rank) -> None:
    place = bisect_left(ranks, rank)
    if ranks[place : place + 1] == [rank]:
        del ranks[place]


class _QueuedPermit(Permit):
    def __init__(self, permits: PermitQueue, rank: _Rank) -> None:
        self._permits = permits
        self._rank = rank

    @property
    def is_one_of_many(self) -> bool:
        return self._permits.tables > FEW_TABLES

    def ask(self) -> bool:
        return self._permits.ask(self._rank)

    def calls(self) -> list[Future[None]]:
        return self._permits.calls(self._rank)

    def leave(self) -> None:
        self._permits.leave(self._rank)
