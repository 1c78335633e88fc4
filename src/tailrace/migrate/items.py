"""Questions about items, whose answers do not depend on how an item is spelled."""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import islice
from typing import TypeVar

from tailrace.model.values import Item, Value, encode_json, plain

T = TypeVar("T")


def is_newer(item: Item | None, other: Item | None, version_attribute: str) -> bool:
    """An item counts as newer than none, since a delete leaves no version, and is the easier one to repeat."""
    if item is None or other is None:
        return item is not None
    ours, theirs = (each.get(version_attribute, Value()) for each in (item, other))
    if ours.N is not None and theirs.N is not None:
        return Decimal(ours.N) > Decimal(theirs.N)
    return ours.S is not None and theirs.S is not None and ours.S > theirs.S


def key_text(key: Item) -> str:
    return encode_json({name: plain(value) for name, value in key.items()}).decode()


def batches(things: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(things)
    while batch := list(islice(remaining, size)):
        yield batch
