"""Reading every part of a Scan, an export or a file."""

from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

from tailrace.engine.cursors import Cursors
from tailrace.engine.scheduler import Queue, Read
from tailrace.model.changes import Changes
from tailrace.model.checkpoint import Load
from tailrace.sources.bulk import Bulk, Page
from tailrace.sources.scan import Scan, page_capacity_of
from tailrace.workers import Executor, Seat, Task

T = TypeVar("T")

_BUSY_UNITS = 4000  # read units a second, which keep about one core busy


class Loading(Cursors, Generic[T]):
    """Each page goes through `prepare` in its worker, then to `deliver` as its cursor moves on."""

    def __init__(
        self,
        load: Load,
        bulk: Bulk,
        generation: int,
        queue: Queue,
        executor: Executor,
        prepare: Callable[[Changes], T],
        deliver: Callable[[T], None],
    ) -> None:
        super().__init__(load, bulk, queue.runtime)
        self._bulk = bulk
        self._queue = queue
        self._executor = executor
        self._task = Task(partial(_read_page, bulk, generation))
        self._prepare = prepare
        self._deliver = deliver
        if not (queue.limiter and 0 < queue.limiter.rate < _BUSY_UNITS):
            executor.expect((self.expected_items or 0) - self.items)
        for part in self.open(queue.workers):
            self._read(part, None if isinstance(bulk, Scan) else Seat())

    def close(self) -> None:
        self._bulk.close()

    def _read(self, part: str, seat: Seat | None) -> None:
        cursor, limiter, estimate = self[part], self._queue.limiter, page_capacity_of(self._bulk)

        def run() -> tuple[T | None, int, str | None]:
            prepared, count, page = self._executor.call(self._task, part, cursor, self._prepare, seat=seat)
            if limiter:
                limiter.charge(page.capacity - estimate)
            return prepared, count, page.cursor

        def then(result: tuple[T | None, int, str | None]) -> None:
            prepared, count, next_cursor = result
            if prepared is not None:
                self._deliver(prepared)
            for following in self.move(part, next_cursor, count):
                self._read(following, seat)

        self._queue.add(Read(run, then, estimate))


def _read_page(
    bulk: Bulk, generation: int, part: str, cursor: str, prepare: Callable[[Changes], T]
) -> tuple[T | None, int, Page]:
    page = bulk.read(part, cursor, generation)
    return prepare(page.changes) if page.changes else None, len(page.changes), Page([], page.cursor, page.capacity)
