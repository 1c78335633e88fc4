"""Reads run in worker threads. Their results are taken in on one thread, so no position needs a lock."""

import heapq
import itertools
import math
from collections.abc import Callable, Collection
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from tailrace.clients.aws.limiter import Limiter
from tailrace.errors import End, TransientError
from tailrace.health import Effort
from tailrace.lane import Lane
from tailrace.runtime import Backoff, Runtime

T = TypeVar("T")

_LONGEST_WAIT = 0.2  # so that a request to stop is noticed
_LONGEST_REST = 5  # between polls, where a request to stop ends the wait anyway


class Wait(NamedTuple):
    """Until one of the futures is done or the time is up."""

    futures: Collection[Future[Any]]
    seconds: float


@dataclass
class Read(Generic[T]):
    run: Callable[[], T]
    """Has no side effects, and is repeated after a failure that may pass."""
    then: Callable[[T], None]
    capacity: float = 0
    """An estimate, charged when it starts."""
    backoff: Backoff | None = None
    effort: Effort | None = None
    """From its first start."""


@dataclass
class Queue:
    """Reads of one kind, with workers of their own so that a long snapshot cannot starve the stream."""

    runtime: Runtime
    workers: int
    limiter: Limiter | None = None
    is_pausable: bool = True
    lane: Lane | None = None
    """Bounds its reads together with those of other tables."""
    running: dict[Future[Any], Read[Any]] = field(default_factory=dict)
    _waiting: list[tuple[float, int, Read[Any]]] = field(default_factory=list)
    _arrivals: "itertools.count[int]" = field(default_factory=itertools.count)

    def add(self, read: Read[Any], delay: float = 0) -> None:
        heapq.heappush(self._waiting, (self.runtime.now() + delay, next(self._arrivals), read))

    def hurry(self) -> None:
        """Make every waiting read due now."""
        self._waiting = sorted((min(due, self.runtime.now()), arrival, read) for due, arrival, read in self._waiting)

    def start_due(self) -> float:
        """Returns the seconds until another read is due, if that is all it waits for."""
        if self.lane and self.running:
            self.lane.tend()
        while self._waiting and len(self.running) < self.workers:
            due, _, read = self._waiting[0]
            if (delay := max(due - self.runtime.now(), self.limiter.delay() if self.limiter else 0)) > 0:
                return delay
            heapq.heappop(self._waiting)
            if self.limiter:
                self.limiter.charge(read.capacity)
            read.effort = read.effort or Effort(End.SOURCE)
            self.running[(self.lane or self.runtime).start(partial(_attempt, read.run, read.effort))] = read
        return math.inf

    def take_results(self) -> None:
        for future in [future for future in self.running if future.done()]:
            read = self.running.pop(future)
            assert read.effort
            if isinstance(error := future.exception(), TransientError):
                read.effort.note(error)
                read.backoff = read.backoff or Backoff(self.runtime)
                self.add(read, read.backoff.delay_after(error))
                continue
            if error:
                with read.effort:
                    raise error
            read.then(future.result())

    def excuse_waiting(self) -> None:
        """They are held back, so their failures no longer say anything of the source."""
        for _, _, read in self._waiting:
            if read.effort:
                read.effort.finish(has_succeeded=False)
                read.effort = None

    def abandon(self) -> None:
        self.excuse_waiting()
        for read in self.running.values():
            assert read.effort
            read.effort.finish(has_succeeded=False)


def _attempt(run: Callable[[], T], effort: Effort) -> T:
    result = run()
    effort.finish(has_succeeded=True)  # here, since a long commit may keep the result from being taken
    return result


class Scheduler:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._queues: list[Queue] = []
        self.is_paused = False

    def queue(
        self, workers: int, limiter: Limiter | None = None, *, is_pausable: bool = True, lane: Lane | None = None
    ) -> Queue:
        self._queues.append(Queue(self._runtime, workers, limiter, is_pausable, lane))
        return self._queues[-1]

    @property
    def running(self) -> list[Future[Any]]:
        return [future for queue in self._queues for future in queue.running]

    def abandon(self) -> None:
        """The reads that are left no longer say anything of the table's health."""
        for queue in self._queues:
            queue.abandon()

    def step(self, *, paused: bool = False, seconds: float = math.inf, also: Collection[Future[Any]] = ()) -> None:
        """Start what is due unless `paused`, wait for a read or one of `also`, and take in what has finished."""
        self._runtime.wait(*self.start_due(paused=paused, seconds=seconds, also=also))
        self.take_results()

    def start_due(self, *, paused: bool, seconds: float, also: Collection[Future[Any]]) -> Wait:
        """The first half of a step, for a caller that does the waiting."""
        self.is_paused = paused
        delays = [queue.start_due() for queue in self._queues if not (paused and queue.is_pausable)]
        until_due = min(delays, default=math.inf)
        running = [*self.running, *also]
        longest = _LONGEST_WAIT if running or until_due == math.inf else _LONGEST_REST
        return Wait(running, min(seconds, until_due, longest))

    def take_results(self) -> None:
        for queue in self._queues:
            if queue.running:
                queue.take_results()
            if self.is_paused and queue.is_pausable:
                queue.excuse_waiting()
