"""Telling that a table has changed, with no permission but those of a snapshot."""

from collections.abc import Callable
from hashlib import blake2b

import msgspec

from tailrace.decode.masks import Mask
from tailrace.engine.origins.live import LiveOrigin
from tailrace.model.checkpoint import Glimpse
from tailrace.model.rules import Rules
from tailrace.model.values import Item, encode_json, plain
from tailrace.sources.wire import Capacity

_MOST_ITEMS = 1000
_UNIT_BYTES = 4096
_BUDGET_SECONDS = 5  # of the read capacity, for a look once a minute
_COUNT_LAG_SECONDS = 12 * 3600  # DynamoDB counts about every six hours
_DIGEST_BYTES = 2  # it is stored, and must not confirm a guess at an erased item


class _Reply(msgspec.Struct):
    Items: list[Item]
    Count: int
    ConsumedCapacity: Capacity | None = None


def first_glimpse(source: LiveOrigin) -> Glimpse:
    info, rate = source.info, source.limiter.rate
    item_bytes = info.size_bytes / info.item_count if info.item_count and info.size_bytes else _UNIT_BYTES
    affordable = int(rate * _BUDGET_SECONDS * _UNIT_BYTES / item_bytes) if rate else _MOST_ITEMS
    return Glimpse(source.now(), max(1, min(affordable, _MOST_ITEMS)))


def renewed(earlier: Glimpse, source: LiveOrigin, digest_of: Callable[[int], str | None]) -> Glimpse:
    if earlier.changed_by is not None:
        return earlier
    digest, now = digest_of(earlier.items), source.now()
    # An earlier count may yet move for changes that the snapshot holds.
    count = source.info.item_count if now - earlier.since > _COUNT_LAG_SECONDS else None
    pairs = (earlier.digest, digest), (earlier.count, count)
    has_changed = any(None not in pair and pair[0] != pair[1] for pair in pairs)
    return Glimpse(earlier.since, earlier.items, digest or earlier.digest, count, now if has_changed else None)


def digest_of_first(source: LiveOrigin, rules: Rules, items: int) -> str:
    """Without what is masked."""
    client, mask = source.table.client, Mask((*rules.block, *rules.hash), (), b"")
    request = {"Limit": items, "ConsistentRead": True, "ReturnConsumedCapacity": "TOTAL"}
    reply = client.decoded(client.call("scan", TableName=source.table.address.reference, **request), _Reply)
    if reply.Count != len(reply.Items):
        raise client.flawed("Scan", f"counts {reply.Count:,} items and holds {len(reply.Items):,}")
    source.limiter.charge(reply.ConsumedCapacity.CapacityUnits if reply.ConsumedCapacity else 0)
    shown = [{name: plain(value) for name, value in mask.apply(item).items()} for item in reply.Items]
    return blake2b(encode_json(shown), digest_size=_DIGEST_BYTES).hexdigest()
