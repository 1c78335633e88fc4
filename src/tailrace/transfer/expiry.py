"""The count of items that TTL would delete, taken while they are read."""

from collections import Counter
from collections.abc import Callable

from tailrace.sources.bulk import Bulk, Page
from tailrace.transfer.fingerprints import is_expired


class ExpiryCounter:
    """A `Bulk` around another."""

    def __init__(self, bulk: Bulk, attribute: str, clock: Callable[[], float]) -> None:
        self.expected_items, self.parts, self.close = bulk.expected_items, bulk.parts, bulk.close
        self._bulk = bulk
        self._attribute = attribute
        self._clock = clock
        self._expired_by_part: Counter[str] = Counter()  # a part is read by one thread at a time

    @property
    def expired(self) -> int:
        return self._expired_by_part.total()

    def read(self, part: str, cursor: str, generation: int) -> Page:
        page, now = self._bulk.read(part, cursor, generation), self._clock()
        self._expired_by_part[part] += sum(is_expired(change.item, self._attribute, now) for change in page.changes)
        return page
