"""A parallel, consistent Scan that can be resumed."""

import math
from datetime import timedelta
from typing import Any

import msgspec

from tailrace.model.changes import Change, RawChanges, version
from tailrace.model.values import Item
from tailrace.sources.bulk import Bulk, Page
from tailrace.sources.table import Table, TableInfo
from tailrace.sources.wire import Capacity, as_spelled, decode_item, time_of

_UNIT_BYTES = 4096  # of a consistent read
_FULL_PAGE_UNITS = 256  # a page ends at 1 MB
_SEGMENT_BYTES = 2 * 10**9  # AWS's advice
_MAX_SEGMENTS = 10_000
_DOLLARS_PER_MILLION_UNITS = 0.125  # on demand, in us-east-1


class _Reply(msgspec.Struct):
    Items: list[msgspec.Raw]
    Count: int
    LastEvaluatedKey: Item | None = None
    ConsumedCapacity: Capacity | None = None


class RawPage(msgspec.Struct):
    items: list[msgspec.Raw]
    cursor: str | None
    capacity: float
    time: float


def segment_count(info: TableInfo, workers: int) -> int:
    # Never fewer than the workers: the reported size of a freshly filled table is still 0.
    return max(workers, min(_MAX_SEGMENTS, math.ceil(info.size_bytes / _SEGMENT_BYTES)))


def estimate(info: TableInfo, rate: float) -> str:
    units = math.ceil(info.size_bytes / _UNIT_BYTES)
    pace = "with no capacity limit"
    if rate:
        pace = f"at least {timedelta(seconds=round(units / rate))} at {rate:,g} a second"
    cost = "paid for by the provisioned capacity"
    if info.on_demand:
        cost = f"about ${units / 1e6 * _DOLLARS_PER_MILLION_UNITS:,.2f} at the us-east-1 price"
    return f"about {info.item_count:,} items, {info.size_bytes / 1e6:,.1f} MB and {units:,} read units; {pace}; {cost}"


class Scan:
    def __init__(self, table: Table, info: TableInfo, segments: int, rate: float) -> None:
        self.expected_items = info.item_count or None
        self._table = table
        self._segments = segments
        # Under a low limit one full page would be a long burst, so pages are cut to a second's worth.
        self.page_capacity = min(rate or _FULL_PAGE_UNITS, _FULL_PAGE_UNITS)
        self._limit: int | None = 1 if self.page_capacity < _FULL_PAGE_UNITS else None

    def parts(self) -> list[str]:
        return [str(segment) for segment in range(self._segments)]

    def read(self, part: str, cursor: str, generation: int) -> Page:
        page = self.read_raw(part, cursor)
        blanks = [Change({}, version(generation), time=page.time)] * len(page.items)
        return Page(RawChanges(page.items, blanks, decode_item), page.cursor, page.capacity)

    def read_raw(self, part: str, cursor: str) -> RawPage:
        request: dict[str, Any] = {
            "TableName": self._table.address.reference,
            "Segment": int(part),
            "TotalSegments": self._segments,
            "ConsistentRead": True,
            "ReturnConsumedCapacity": "TOTAL",
        }
        if cursor:
            request["ExclusiveStartKey"] = as_spelled(msgspec.json.decode(cursor, type=Item))
        if self._limit:
            request["Limit"] = self._limit
        response = self._table.client.call("scan", **request)
        reply = self._table.client.decoded(response, _Reply)
        if reply.Count != len(reply.Items):
            raise self._table.client.flawed("Scan", f"counts {reply.Count:,} items and holds {len(reply.Items):,}")
        units = reply.ConsumedCapacity.CapacityUnits if reply.ConsumedCapacity else self.page_capacity
        if self._limit and reply.Items and units:
            self._limit = max(1, int(len(reply.Items) * self.page_capacity / units))
        # A page with no items is not the end. Only a missing LastEvaluatedKey is.
        next_cursor = msgspec.json.encode(reply.LastEvaluatedKey).decode() if reply.LastEvaluatedKey else None
        return RawPage(reply.Items, next_cursor, units, time_of(response) or self._table.client.now())

    def close(self) -> None:
        """A Scan holds nothing open."""


def page_capacity_of(bulk: Bulk) -> float:
    """What a read is expected to cost."""
    return bulk.page_capacity if isinstance(bulk, Scan) else 0
