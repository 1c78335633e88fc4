"""Whether two items are the same however they are spelled, and whether one still counts."""

from decimal import Decimal
from hashlib import blake2b
from typing import Any

from tailrace.model.numbers import canonical
from tailrace.model.values import Item, Value, encode_json
from tailrace.transfer.writer import without_replication_attributes

_TTL_HORIZON = 5 * 365 * 24 * 3600  # DynamoDB never deletes an item whose time is further back


def fingerprint(item: Item | None) -> bytes | None:
    """Unlike that of a warehouse's row, it tells a set from a list and NULL from nothing."""
    if item is None:
        return None
    members = {name: _exact(value) for name, value in without_replication_attributes(item).items()}
    return blake2b(encode_json(members), digest_size=16).digest()


def are_same(one: Item | None, other: Item | None) -> bool:
    return one == other or fingerprint(one) == fingerprint(other)


def is_expired(item: Item | None, ttl_attribute: str | None, now: float) -> bool:
    value = item.get(ttl_attribute) if item and ttl_attribute else None
    return value is not None and value.N is not None and now - _TTL_HORIZON <= Decimal(value.N) <= now


def _exact(value: Value) -> Any:
    if value.N is not None:
        return {"N": canonical(value.N)}
    if value.M is not None:
        return {"M": {name: _exact(member) for name, member in value.M.items()}}
    if value.L is not None:
        return {"L": list(map(_exact, value.L))}
    if value.NS is not None:
        return {"NS": sorted(map(canonical, value.NS))}
    if value.SS is not None:
        return {"SS": sorted(value.SS)}
    if value.BS is not None:
        return {"BS": sorted(value.BS)}
    return value
