"""Copying a Scan or an export into a table, in this process or on a cluster, from wherever an earlier run stopped."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar
from uuid import UUID, uuid4

from tailrace.clients.aws.limiter import Limiter
from tailrace.errors import StoppedError, TransientError
from tailrace.model.changes import LazyChanges
from tailrace.model.checkpoint import SnapshotState
from tailrace.model.keys import Key
from tailrace.model.values import Item
from tailrace.runtime import Backoff, Runtime
from tailrace.sources.export.reader import verbatim_decoder
from tailrace.sources.scheduler import Queue, Read, Scheduler
from tailrace.sources.snapshot import Cursors, SnapshotPage, SnapshotReader
from tailrace.sources.table import LiveTable, Scan, TableInfo, segment_count
from tailrace.transfer.writer import MAX_WRITES, Guard, Write, Writer
from tailrace.workers import Affinity, Executor, Task, WorkerLostError

log = logging.getLogger(__name__)
T = TypeVar("T")

OPEN_PARTS = 32
"""Each holds a page in memory, and keeps about one partition busy, which takes 1,000 write units a second."""

_SHARE = 4 * MAX_WRITES  # what a worker is given at a time
_MOST_UNITS = 500  # of one grant, which one partition takes in half a second
_GRANT_SECONDS = 0.25  # of a low budget, so that it is not spent in bursts


def scan_load(info: TableInfo) -> SnapshotState:
    """The start of a copy by Scan."""
    return SnapshotState("scan", segments=segment_count(info, OPEN_PARTS))


class VerbatimScan(Scan):
    """Its items go back into DynamoDB as they came, so only their keys are decoded."""

    def __init__(self, table: LiveTable, info: TableInfo, segments: int, rate: float) -> None:
        super().__init__(table, info, segments, rate)
        self._key = info.key

    def read(self, part: str, cursor: str, generation: int) -> SnapshotPage:
        page, decode = self.read_raw(part, cursor), verbatim_decoder(self._key, generation)
        return SnapshotPage(
            LazyChanges(page.items, lambda item: decode(b'{"Item":%b}' % item)), page.cursor, page.capacity
        )


def copy(
    load: SnapshotState,
    bulk: SnapshotReader,
    writer: Writer,
    runtime: Runtime,
    *,
    workers: int,
    read_limiter: Limiter | None = None,
    guard: Guard | None = None,
    on_position: Callable[[SnapshotState], None] = lambda position: None,
) -> SnapshotState:
    """Returns the last position. `on_position` is called on this thread, at least once a second, and may raise.

    Even if it fails, no write is in flight afterwards.
    """
    scheduler = Scheduler(runtime)
    copying = LocalCopy(load, bulk, writer, scheduler, workers=workers, read_limiter=read_limiter, guard=guard)
    try:
        while not copying.done:
            runtime.raise_if_stopped()
            scheduler.step()
            on_position(copying.position())
        return copying.position()
    finally:
        copying.close()


@dataclass
class _Page:
    part: str
    next_cursor: str | None
    items: int
    unsent: list[Write]
    unwritten: int


class LocalCopy(Cursors):
    """A copy by this process's threads.

    A page is one stretch of one partition, so every request takes its items from many pages in turn. A part's cursor
    moves, and its next page is read, only when the whole page is written.
    """

    def __init__(
        self,
        load: SnapshotState,
        bulk: SnapshotReader,
        writer: Writer,
        scheduler: Scheduler,
        *,
        workers: int,
        read_limiter: Limiter | None = None,
        guard: Guard | None = None,
    ) -> None:
        self._reads = scheduler.queue(workers, read_limiter)
        super().__init__(load, bulk, self._reads.runtime, spread)
        self._bulk = bulk
        self._writer = writer
        self._guard = guard
        self._writes = scheduler.queue(workers)
        self._idle_workers = workers
        self._awaited_pages = 0
        self._is_closed = False
        self._pages: deque[_Page] = deque()
        for part in self.open(OPEN_PARTS):
            self._read(part)

    def close(self) -> None:
        """Waits for the requests in flight, so that none can land on top of what the caller writes next."""
        self._is_closed = True
        self._reads.runtime.wait_for_all([*self._reads.running, *self._writes.running])
        self._bulk.close()

    def _read(self, part: str) -> None:
        cursor, limiter, estimate = self[part], self._reads.limiter, self._bulk.page_capacity

        def read() -> _Page:
            page = self._bulk.read(part, cursor, 0)
            if limiter:
                limiter.charge(page.capacity - estimate)
            writes = list(map(self._writer.prepare, page.changes))
            return _Page(part, page.cursor, len(writes), writes[::-1], len(writes))

        self._awaited_pages += 1
        self._reads.add(Read(read, self._take_in, estimate))

    def _take_in(self, page: _Page) -> None:
        self._awaited_pages -= 1
        if page.unsent:
            self._pages.append(page)
        else:
            self._move_past(page)
        self._deal()

    def _deal(self) -> None:
        # Were reading the slower side, all workers would otherwise fall on each page as it comes.
        while self._idle_workers and self._pages and len(self._pages) >= self._awaited_pages:
            writes: list[Write] = []
            origins: list[_Page] = []
            while self._pages and len(writes) < _SHARE:
                origins.append(page := self._pages.popleft())
                writes.append(page.unsent.pop())
                if page.unsent:
                    self._pages.append(page)
            self._idle_workers -= 1
            self._writes.add(Read(partial(self._writer.send, writes, self._check), partial(self._written, origins)))

    def _check(self) -> None:
        if self._is_closed:
            raise StoppedError("The copy has ended.")
        if self._guard:
            self._guard()

    def _written(self, origins: list[_Page], _: None) -> None:
        for page in origins:
            page.unwritten -= 1
            if not page.unwritten:
                self._move_past(page)
        self._idle_workers += 1
        self._deal()

    def _move_past(self, page: _Page) -> None:
        for part in self.move(page.part, page.next_cursor, page.items):
            self._read(part)


class _PageHandle(NamedTuple):
    """A page that a worker has read and keeps."""

    ticket: UUID
    """Two reads at one cursor may end at different items, so the cursor does not identify a page."""
    items: int
    next_cursor: str | None
    capacity: float


@dataclass
class _WriteReport:
    """What one call of `Copier.write` has done."""

    is_complete: bool = False
    """The page is written to its end."""
    written: int = 0
    capacity: float = 0
    doubts: list[Item] = field(default_factory=list)
    """The keys of a request whose outcome is unknown."""
    error_to_retry: TransientError | None = None


class _Meter(Limiter):
    """Only counts. The job keeps the one budget of the whole cluster."""

    spent = 0.0

    def charge(self, units: float) -> None:
        self.spent += units


@dataclass(frozen=True)
class WriteFence:
    """What keeps a worker that is out of reach from writing over what comes after the copy."""

    permit: Callable[[], float]
    """Until when, on AWS's clock, requests may be sent. It raises to prevent them."""
    settle_seconds: float
    """After so long, nothing that was sent under a permit is still on its way."""
    on_doubt: Callable[[list[Item]], None]


@dataclass
class _RemotePage:
    part: str
    affinity: Affinity
    held: _PageHandle
    backoff: Backoff


class ClusterCopy(Cursors):
    """A copy whose items go from source to target inside the workers. Only cursors and capacity pass through here.

    Each open part has one request under way, and they are far apart. Its cursor moves once a page is written.
    """

    def __init__(
        self,
        load: SnapshotState,
        bulk: SnapshotReader,
        target: LiveTable,
        key: Key,
        reads: Queue,
        writes: Queue,
        executor: Executor,
        fence: WriteFence,
    ) -> None:
        super().__init__(load, bulk, reads.runtime, spread)
        self._runtime = reads.runtime
        self._reads = reads
        self._writes = writes
        self._executor = executor
        self._fence = fence
        self._budget = writes.limiter or Limiter(0, self._runtime.now)
        self._task: Task[Any] = Task(partial(_apply, Copier(bulk, target, key, self._budget.rate)))
        self._estimate = bulk.page_capacity
        self._grant = min(_MOST_UNITS, self._budget.rate * _GRANT_SECONDS or math.inf)
        self._settled_at = -math.inf
        for part in self.open(reads.workers):
            self._read(part, Affinity())

    @property
    def done(self) -> bool:
        return super().done and self._runtime.now() >= self._settled_at

    def close(self) -> None:
        """Waits until no write can land on top of what the caller writes next."""
        self._runtime.wait_for_all(self._writes.running)
        if (seconds := self._settled_at - self._runtime.now()) > 0:
            log.info("Waiting %.0f seconds, until no write of a lost worker can still land.", seconds)
            time.sleep(seconds)

    def _read(self, part: str, affinity: Affinity) -> None:
        def read() -> _RemotePage:
            held: _PageHandle = self._executor.call(self._task, Copier.read, part, cursor, affinity=affinity)
            if self._reads.limiter:
                self._reads.limiter.charge(held.capacity - self._estimate)
            return _RemotePage(part, affinity, held, Backoff(self._runtime))

        cursor = self[part]
        self._reads.add(Read(read, self._write, self._estimate))

    def _write(self, page: _RemotePage, delay: float = 0) -> None:
        def write() -> _WriteReport | None:
            arguments = page.part, page.held.ticket, self._grant, self._fence.permit()
            try:
                report: _WriteReport | None = self._executor.call(
                    self._task, Copier.write, *arguments, affinity=page.affinity
                )
            except WorkerLostError:
                self._settled_at = self._runtime.now() + self._fence.settle_seconds
                raise
            self._budget.charge((report.capacity if report else 0) - self._grant)
            if report and report.doubts:
                self._fence.on_doubt(report.doubts)
            return report

        self._writes.add(Read(write, partial(self._go_on, page), self._grant), delay)

    def _go_on(self, page: _RemotePage, report: _WriteReport | None) -> None:
        if report is None:
            self._read(page.part, page.affinity)
        elif report.is_complete:
            for part in self.move(page.part, page.held.next_cursor, page.held.items):
                self._read(part, page.affinity)
        else:
            if report.written:
                page.backoff = Backoff(self._runtime)
            self._write(page, page.backoff.delay_after(report.error_to_retry) if report.error_to_retry else 0)


class Copier:
    """A worker's side of a copy on a cluster. It keeps each page that it reads, and writes it as it is allowed to."""

    def __init__(self, bulk: SnapshotReader, target: LiveTable, key: Key, write_rate: float) -> None:
        self._bulk = bulk
        self._target = target
        self._key = key
        self._write_rate = write_rate
        self._pages: dict[str, tuple[UUID, deque[Write]]] = {}

    def read(self, part: str, cursor: str) -> _PageHandle:
        page, (writer, _) = self._bulk.read(part, cursor, 0), self._writer(_WriteReport())
        ticket = uuid4()
        self._pages[part] = ticket, writer.latest(map(writer.prepare, page.changes))
        return _PageHandle(ticket, len(page.changes), page.cursor, page.capacity)

    def write(self, part: str, ticket: UUID, units: float, deadline: float) -> _WriteReport | None:
        """Writes about `units`, and sends nothing after `deadline` on AWS's clock. None means the page is not here."""
        held_ticket, waiting = self._pages.get(part, (None, deque[Write]()))
        if held_ticket != ticket:
            return None
        report, before = _WriteReport(), len(waiting)
        writer, meter = self._writer(report)
        try:
            while waiting and meter.spent < units and self._target.client.now() < deadline:
                writer.attempt(waiting)
        except TransientError as error:
            report.error_to_retry = error
        report.is_complete, report.written, report.capacity = not waiting, before - len(waiting), meter.spent
        if report.is_complete:
            del self._pages[part]
        return report

    def _writer(self, report: _WriteReport) -> tuple[Writer, _Meter]:
        runtime = Runtime()
        meter = _Meter(self._write_rate, runtime.now)
        return Writer(self._target, self._key, meter, runtime, report.doubts.extend), meter


def _apply(copier: Copier, method: Callable[..., T], *arguments: Any) -> T:
    return method(copier, *arguments)


def spread(parts: list[str]) -> list[str]:
    """Neighbouring segments share a partition. In this order, those open at one time are far apart."""
    stride = max(1, len(parts) // OPEN_PARTS)
    return [part for offset in range(stride) for part in parts[offset::stride]]
