"""The identity of an item, which does not depend on how its key is spelled or stored."""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import TypeVar

from tailrace.errors import InputError
from tailrace.model.numbers import canonical
from tailrace.model.sequences import batches
from tailrace.model.values import Item

Key = tuple[str, ...]
"""The names of the key attributes."""

DIGEST_BYTES = 16
T = TypeVar("T")
_AT_ONCE = 2000


def key_digest(item: Item, key: Key) -> bytes:
    """Stored in every row, so this encoding can never change. Every destination can compute it in SQL too."""
    text = ""
    # Sorted, because an incremental export does not tell the partition key from the sort key.
    for name in sorted(key):
        value = item.get(name)
        if value is None:
            raise InputError(f"An item lacks the key attribute {name!r}.")
        if value.S is not None:
            text += f"S{len(value.S)}:{value.S}"
        elif value.N is not None:
            text += f"N{canonical(value.N)};"
        elif value.B is not None:
            text += f"B{value.B.hex()};"
        else:
            raise InputError(f"An item's key attribute {name!r} is not a string, number or binary value.")
    return sha256(text.encode()).digest()[:DIGEST_BYTES]


def identities(item: Item, key: Key) -> list[bytes]:
    """The digests by which an erasure may name an item: of its key, and of each part, since one is its partition."""
    return [key_digest(item, key), *(part_digests(item, key) if len(key) > 1 else ())]


def part_digests(item: Item, key: Iterable[str]) -> list[bytes]:
    return [part_digest(name, key_digest(item, (name,))) for name in key if name in item]


def part_digest(attribute: str, digest: bytes) -> bytes:
    """With the attribute's name, or a sort key would pass for a partition key of the same value."""
    return sha256(digest + attribute.encode()).digest()[:DIGEST_BYTES]


def key_of(item: Item, key: Key) -> Item:
    return {name: item[name] for name in key if name in item}


def in_chunks(keys: Iterable[T]) -> Iterator[list[T]]:
    """As many as one statement should name."""
    return batches(keys, _AT_ONCE)
