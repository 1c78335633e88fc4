"""What is true of a whole schema, so that the hundredth table of a job need not find it out again."""

import math
from collections.abc import Callable

from tailrace.runtime import FEW_TABLES

_FRESH_SECONDS = 4  # less than the wait before a table that has failed is tried again


class SchemaFacts:
    """A fact is one that stays true unless someone meddles, such as that a table of Tailrace's state exists.

    A transaction works on a `draft`, which counts for others only once it has committed.
    """

    def __init__(self, clock: Callable[[], float] = lambda: 0, is_shared: bool = False) -> None:
        """Unless it `is_shared`, it keeps nothing."""
        self._is_shared = is_shared
        self._clock = clock
        self._tables: set[str] = set()
        self._fresh_until: dict[str, float] = {}

    def join(self, table: str) -> None:
        """While the tables are few, each looks for itself."""
        self._tables.add(table)
        self._is_shared = len(self._tables) > FEW_TABLES

    def holds(self, fact: str, find_out: Callable[[], object]) -> bool:
        if self.knows(fact):
            return True
        if is_true := bool(find_out()):
            self.note(fact)
        return is_true

    def knows(self, fact: str) -> bool:
        return self._clock() < self._fresh_until.get(fact, -math.inf)

    def note(self, fact: str) -> None:
        if self._is_shared:
            self._fresh_until[fact] = self._clock() + _FRESH_SECONDS

    def draft(self) -> "SchemaFacts":
        draft = SchemaFacts(self._clock, self._is_shared)
        draft._fresh_until = self._fresh_until.copy()
        return draft

    def accept(self, draft: "SchemaFacts") -> None:
        self._fresh_until.update({fact: until for fact, until in draft._fresh_until.items() if draft.knows(fact)})
