"""What a table holds and what then happens to it. The server and the checks work it out alike, from a few numbers."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from benchmarks import orders

TABLE = "orders"
MIX = {"INSERT": 30, "MODIFY": 60, "REMOVE": 10}
SHARDS = 4

# More than a DuckDB row group holds, so that its compression gains nothing from their being used again.
_VARIANTS = 131_072
_RENDERED_BYTES = 200 * 10**6
_EXTRA_BYTES = 50


class Change(NamedTuple):
    event: str
    number: int
    revision: int
    """Of the order after the change; for a REMOVE, its last."""


@dataclass(frozen=True)
class Workload:
    items: int
    changes: int = 0
    padding_bytes: int = 0
    extras: int = 0
    """Attributes beyond an order's own."""
    shards: int = SHARDS

    @property
    def unchanged(self) -> "Workload":
        return replace(self, changes=0)

    @cached_property
    def variants(self) -> int:
        """Orders share this many sets of attributes, which is what lets the server render them beforehand."""
        added_bytes = self.padding_bytes + self.extras * _EXTRA_BYTES
        return min(2 * self.items, _VARIANTS, _RENDERED_BYTES // max(1, added_bytes))

    def variant(self, number: int, revision: int = 0) -> int:
        return (number + revision * 7919) % self.variants

    def order(self, number: int, revision: int = 0) -> dict[str, Any]:
        attributes = orders.attributes(self.variant(number, revision), self.padding_bytes, self.extras)
        return {orders.KEY: orders.key_of(number)} | attributes

    def history(self) -> Iterator[Change]:
        """Any live order is as likely to change as any other, so a destination gains little from hot keys."""
        pick = random.Random(0)
        live = list(range(self.items if self.changes else 0))
        revisions = [0] * len(live)
        for event in pick.choices(list(MIX), list(MIX.values()), k=self.changes):
            if event == "INSERT" or not live:
                live.append(len(revisions))
                revisions.append(0)
                yield Change("INSERT", live[-1], 0)
                continue
            place = pick.randrange(len(live))
            number = live[place]
            if event == "MODIFY":
                revisions[number] += 1
            else:
                live[place] = live[-1]
                live.pop()
            yield Change(event, number, revisions[number])
