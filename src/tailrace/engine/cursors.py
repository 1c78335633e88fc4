"""How far each part of a Scan, an export or a file has been dealt with."""

from collections import deque
from collections.abc import Callable

from msgspec.structs import replace

from tailrace.model.checkpoint import Load
from tailrace.runtime import Runtime
from tailrace.sources.bulk import START, Bulk


class Cursors:
    def __init__(
        self, load: Load, bulk: Bulk, runtime: Runtime, order: Callable[[list[str]], list[str]] = list
    ) -> None:
        self.items = load.items
        self.expected_items = bulk.expected_items
        self._load = load
        if load.cursors is None:
            self._cursors = dict.fromkeys(order(runtime.persist(bulk.parts)), START)
        else:
            self._cursors = dict(load.cursors)
        self._unopened = deque(self._cursors)

    def __getitem__(self, part: str) -> str:
        return self._cursors[part]

    @property
    def done(self) -> bool:
        return not self._cursors

    def position(self) -> Load:
        return replace(self._load, cursors=dict(self._cursors), items=self.items, expected_items=self.expected_items)

    def open(self, count: int) -> list[str]:
        """Only a few parts are open at once, since each may hold a page or a downloaded file."""
        return [self._unopened.popleft() for _ in range(min(count, len(self._unopened)))]

    def move(self, part: str, cursor: str | None, items: int) -> list[str]:
        """Past a page. Returns what to read next: the same part, one that takes its place, or nothing."""
        self.items += items
        if cursor is None:
            del self._cursors[part]
            return self.open(1)
        self._cursors[part] = cursor
        return [part]
