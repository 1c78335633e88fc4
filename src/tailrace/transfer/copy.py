"""Copying a Scan or an export into a table, in parallel and from wherever an earlier run stopped."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tailrace.clients.aws.limiter import Limiter
from tailrace.engine.cursors import Cursors
from tailrace.engine.scheduler import Read, Scheduler
from tailrace.errors import StoppedError
from tailrace.model.changes import LazyChanges
from tailrace.model.checkpoint import Load
from tailrace.runtime import Runtime
from tailrace.sources.bulk import Bulk, Page
from tailrace.sources.export.records import verbatim_decoder
from tailrace.sources.scan import Scan, page_capacity_of, segment_count
from tailrace.sources.table import Table, TableInfo
from tailrace.transfer.writer import MAX_WRITES, Guard, Write, Writer

OPEN_PARTS = 32
"""Each holds a page in memory, and keeps about one partition busy, which takes 1,000 write units a second."""

_SHARE = 4 * MAX_WRITES  # what a worker is given at a time


def scan_load(info: TableInfo) -> Load:
    """The start of a copy by Scan."""
    return Load("scan", segments=segment_count(info, OPEN_PARTS))


class VerbatimScan(Scan):
    """Its items go back into DynamoDB as they came, so only their keys are decoded."""

    def __init__(self, table: Table, info: TableInfo, segments: int, rate: float) -> None:
        super().__init__(table, info, segments, rate)
        self._key = info.key

    def read(self, part: str, cursor: str, generation: int) -> Page:
        page, decode = self.read_raw(part, cursor), verbatim_decoder(self._key, generation)
        return Page(LazyChanges(page.items, lambda item: decode(b'{"Item":%b}' % item)), page.cursor, page.capacity)


def copy(
    load: Load,
    bulk: Bulk,
    writer: Writer,
    runtime: Runtime,
    *,
    workers: int,
    read_limiter: Limiter | None = None,
    guard: Guard | None = None,
    on_position: Callable[[Load], None] = lambda position: None,
) -> Load:
    """Returns the last position. `on_position` is called on this thread, at least once a second, and may raise.

    Even if it fails, no write is in flight afterwards.
    """
    scheduler = Scheduler(runtime)
    copying = Copying(load, bulk, writer, scheduler, workers=workers, read_limiter=read_limiter, guard=guard)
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


class Copying(Cursors):
    """A page is one stretch of one partition, so every request takes its items from many pages in turn.

    A part's cursor moves, and its next page is read, only when the whole page is written.
    """

    def __init__(
        self,
        load: Load,
        bulk: Bulk,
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
        cursor, limiter, estimate = self[part], self._reads.limiter, page_capacity_of(self._bulk)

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


def spread(parts: list[str]) -> list[str]:
    """Neighbouring segments share a partition. In this order, those open at one time are far apart."""
    stride = max(1, len(parts) // OPEN_PARTS)
    return [part for offset in range(stride) for part in parts[offset::stride]]
