"""What the journal's files hold: one of these on each line, as JSON."""

from enum import StrEnum

from msgspec import Struct

from tailrace.migrate.state import Side
from tailrace.model.values import Item


class Entry(Struct, tag="change", omit_defaults=True, gc=False):
    """What a table came to hold for a key."""

    side: Side
    key: Item
    item: Item | None = None


class Pending(Struct, tag="pending", omit_defaults=True, gc=False):
    """During a shift, a key in which `side` is ahead of the other table. It replaces the key's earlier line."""

    side: Side
    key: Item
    page: int
    """Where `sending` was fixed. It is sent only once that page is committed."""
    base: Item | None = None
    """The key, version and TTL of the item that the other table should hold."""
    sending: Item | None = None
    """The one write that may be under way. Nothing follows until its record has come back."""
    latest: Item | None = None
    contested: bool = False
    """Then the source is to take whatever the target holds."""
    base_print: bytes | None = None
    """Of the whole item, since another may have its version."""


class Settled(Struct, tag="settled", gc=False):
    """The key is no longer pending."""

    key: Item


Line = Entry | Pending | Settled


class Kind(StrEnum):
    STRAGGLER = "straggler"
    """A write to the table that the application should not be using."""
    CONFLICT = "conflict"
    """Both tables changed the key during a shift, so it stays with the target."""
    MERGED = "merged"
    """The tables differed during a shift and no record said why, so the version decided."""
    OVERWRITTEN = "overwritten"
    """A write of ours replaced an item that the other table may never have had."""
    DOUBT = "doubt"
    """A write of ours got no answer, and may yet land on top of a later one."""
    UNCOMPARED = "uncompared"
    """The tables differed, but the key was changing."""

    @property
    def is_for_user(self) -> bool:
        """The others only tell a cutover or rollback what to compare."""
        return self not in (Kind.DOUBT, Kind.UNCOMPARED)


class Finding(Struct, omit_defaults=True, gc=False):
    kind: Kind
    side: Side
    key: Item
    at: float
    item: Item | None = None
    """What `side` held and the other table did not take."""
