"""JSON values laid end to end, so that a page of any start and length is one slice."""

from array import array
from bisect import bisect_left, bisect_right
from itertools import accumulate, islice

_PAGE_BYTES = 2**20


class Pages:
    def __init__(self) -> None:
        self._text = bytearray()
        self._offsets = array("q", [0])
        self._sizes = array("q", [0])  # running totals, as DynamoDB counts

    def __len__(self) -> int:
        return len(self._sizes) - 1

    def append(self, value: bytes, size: int) -> None:
        self._text += value
        self._text += b","
        self._offsets.append(len(self._text))
        self._sizes.append(self._sizes[-1] + size)  # last, since it makes the value visible to other threads

    def extend(self, values: list[bytes], sizes: list[int]) -> None:
        self._text += b",".join([*values, b""])
        self._offsets.extend(
            islice(accumulate((len(value) + 1 for value in values), initial=self._offsets[-1]), 1, None)
        )
        self._sizes.extend(islice(accumulate(sizes, initial=self._sizes[-1]), 1, None))

    def reaching_a_page(self, start: int) -> int:
        """Where a Scan's page ends: after the item that fills it. That may be past the last."""
        return bisect_left(self._sizes, self._sizes[start] + _PAGE_BYTES)

    def within_a_page(self, start: int) -> int:
        """Where a stream's page ends: before the record that would overfill it."""
        return bisect_right(self._sizes, self._sizes[start] + _PAGE_BYTES) - 1

    def size(self, start: int, stop: int) -> int:
        return self._sizes[stop] - self._sizes[start]

    def text(self, start: int, stop: int) -> bytearray:
        return self._text[self._offsets[start] : max(0, self._offsets[stop] - 1)]
