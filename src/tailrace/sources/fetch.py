"""Consistent reads of single items."""

from collections.abc import Iterable, Iterator
from functools import partial

import msgspec

from tailrace.clients.aws.limiter import Limiter
from tailrace.errors import ThrottledError
from tailrace.model.keys import Key, key_digest
from tailrace.model.values import Item
from tailrace.runtime import Backoff, Runtime
from tailrace.sources.table import Table
from tailrace.sources.wire import Capacity, for_request

MAX_KEYS = 100  # of one BatchGetItem


class _Unprocessed(msgspec.Struct):
    Keys: list[Item]


class _Reply(msgspec.Struct):
    Responses: dict[str, list[Item]]
    UnprocessedKeys: dict[str, _Unprocessed] | None = None
    ConsumedCapacity: list[Capacity] | None = None


class Fetcher:
    def __init__(self, table: Table, key: Key, limiter: Limiter, runtime: Runtime) -> None:
        self._table = table
        self._key = key
        self._limiter = limiter
        self._runtime = runtime
        self._units_per_key = 1.0

    def fetch(self, keys: Iterable[Item]) -> dict[bytes, Item]:
        """The items that exist now, by key digest. The keys must be distinct."""
        return {key_digest(item, self._key): item for item in self._items(list(keys))}

    def has_items(self, partition: Item) -> bool:
        """Whether any item has this partition key now."""
        ((name, value),) = for_request(partition).items()
        request = {
            "TableName": self._table.address.reference,
            "KeyConditionExpression": "#key = :value",
            "ExpressionAttributeNames": {"#key": name},
            "ExpressionAttributeValues": {":value": value},
            "ConsistentRead": True,
            "Select": "COUNT",
            "Limit": 1,
        }
        while True:
            self._await_capacity(1)
            reply = self._runtime.persist(partial(self._table.client.call, "query", **request))
            if reply["Count"] or "LastEvaluatedKey" not in reply:
                return bool(reply["Count"])
            request["ExclusiveStartKey"] = reply["LastEvaluatedKey"]

    def _await_capacity(self, units: float) -> None:
        while delay := self._limiter.delay():
            self._runtime.sleep(delay)
        self._limiter.charge(units)

    def _items(self, keys: list[Item]) -> Iterator[Item]:
        backoff = Backoff(self._runtime)
        # An item that is left out of a reply is gone only once no key remains unprocessed.
        while keys:
            count = min(
                MAX_KEYS, max(1, int(self._limiter.rate / self._units_per_key) if self._limiter.rate else MAX_KEYS)
            )
            asked, keys = keys[:count], keys[count:]
            reply = self._runtime.persist(partial(self._request, asked))
            for items in reply.Responses.values():
                yield from items
            if unprocessed := [key for table in (reply.UnprocessedKeys or {}).values() for key in table.Keys]:
                keys += unprocessed
                self._runtime.sleep(backoff.delay_after(ThrottledError("DynamoDB left keys unprocessed.")))
            else:
                backoff = Backoff(self._runtime)

    def _request(self, keys: list[Item]) -> _Reply:
        estimate = len(keys) * self._units_per_key
        self._await_capacity(estimate)
        request = {self._table.address.reference: {"Keys": list(map(for_request, keys)), "ConsistentRead": True}}
        response = self._table.client.call("batch_get_item", RequestItems=request, ReturnConsumedCapacity="TOTAL")
        reply = self._table.client.decoded(response, _Reply)
        if not (reply.Responses or reply.UnprocessedKeys):  # a table with none of the items still has its empty list
            raise self._table.client.flawed("BatchGetItem", "says nothing of the table")
        units = sum(capacity.CapacityUnits for capacity in reply.ConsumedCapacity or ())
        self._limiter.charge(units - estimate)
        self._units_per_key = max(1, units / len(keys))
        return reply
