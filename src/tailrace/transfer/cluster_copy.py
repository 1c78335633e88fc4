"""A copy whose items go from source to target inside the workers. Only cursors and capacity pass through here."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from tailrace.clients.aws.limiter import Limiter
from tailrace.engine.cursors import Cursors
from tailrace.engine.scheduler import Queue, Read
from tailrace.model.checkpoint import Load
from tailrace.model.keys import Key
from tailrace.model.values import Item
from tailrace.runtime import Backoff
from tailrace.sources.bulk import Bulk
from tailrace.sources.scan import page_capacity_of
from tailrace.sources.table import Table
from tailrace.transfer.copier import Copier, Held, Report
from tailrace.transfer.copy import spread
from tailrace.workers import Executor, Seat, Task, WorkerLostError

log = logging.getLogger(__name__)

T = TypeVar("T")

_MOST_UNITS = 500  # of one grant, which one partition takes in half a second
_GRANT_SECONDS = 0.25  # of a low budget, so that it is not spent in bursts


@dataclass(frozen=True)
class Fence:
    """What keeps a worker that is out of reach from writing over what comes after the copy."""

    permit: Callable[[], float]
    """Until when, on AWS's clock, requests may be sent. It raises to prevent them."""
    settle_seconds: float
    """After so long, nothing that was sent under a permit is still on its way."""
    on_doubt: Callable[[list[Item]], None]


@dataclass
class _Page:
    part: str
    seat: Seat
    held: Held
    backoff: Backoff


class ClusterCopying(Cursors):
    """Each open part has one request under way, and they are far apart. Its cursor moves once a page is written."""

    def __init__(
        self,
        load: Load,
        bulk: Bulk,
        target: Table,
        key: Key,
        reads: Queue,
        writes: Queue,
        executor: Executor,
        fence: Fence,
    ) -> None:
        super().__init__(load, bulk, reads.runtime, spread)
        self._runtime = reads.runtime
        self._reads = reads
        self._writes = writes
        self._executor = executor
        self._fence = fence
        self._budget = writes.limiter or Limiter(0, self._runtime.now)
        self._task: Task[Any] = Task(partial(_apply, Copier(bulk, target, key, self._budget.rate)))
        self._estimate = page_capacity_of(bulk)
        self._grant = min(_MOST_UNITS, self._budget.rate * _GRANT_SECONDS or math.inf)
        self._settled_at = -math.inf
        for part in self.open(reads.workers):
            self._read(part, Seat())

    @property
    def done(self) -> bool:
        return super().done and self._runtime.now() >= self._settled_at

    def close(self) -> None:
        """Waits until no write can land on top of what the caller writes next."""
        self._runtime.wait_for_all(self._writes.running)
        if (seconds := self._settled_at - self._runtime.now()) > 0:
            log.info("Waiting %.0f seconds, until no write of a lost worker can still land.", seconds)
            time.sleep(seconds)

    def _read(self, part: str, seat: Seat) -> None:
        def read() -> _Page:
            held: Held = self._executor.call(self._task, Copier.read, part, cursor, seat=seat)
            if self._reads.limiter:
                self._reads.limiter.charge(held.capacity - self._estimate)
            return _Page(part, seat, held, Backoff(self._runtime))

        cursor = self[part]
        self._reads.add(Read(read, self._write, self._estimate))

    def _write(self, page: _Page, delay: float = 0) -> None:
        def write() -> Report | None:
            arguments = page.part, page.held.ticket, self._grant, self._fence.permit()
            try:
                report: Report | None = self._executor.call(self._task, Copier.write, *arguments, seat=page.seat)
            except WorkerLostError:
                self._settled_at = self._runtime.now() + self._fence.settle_seconds
                raise
            self._budget.charge((report.capacity if report else 0) - self._grant)
            if report and report.doubts:
                self._fence.on_doubt(report.doubts)
            return report

        self._writes.add(Read(write, partial(self._go_on, page), self._grant), delay)

    def _go_on(self, page: _Page, report: Report | None) -> None:
        if report is None:
            self._read(page.part, page.seat)
        elif report.is_whole:
            for part in self.move(page.part, page.held.next_cursor, page.held.items):
                self._read(part, page.seat)
        else:
            if report.written:
                page.backoff = Backoff(self._runtime)
            self._write(page, page.backoff.delay_after(report.setback) if report.setback else 0)


def _apply(copier: Copier, method: Callable[..., T], *arguments: Any) -> T:
    return method(copier, *arguments)
