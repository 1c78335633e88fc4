"""What takes changes from one table to the other, and what it is given to do so."""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from tailrace.engine.scheduler import Scheduler
from tailrace.migrate.captures import Record
from tailrace.migrate.draft import Draft
from tailrace.migrate.lease import Lease
from tailrace.migrate.migration import End, Migration
from tailrace.migrate.state import Side
from tailrace.model.keys import key_digest
from tailrace.model.values import Item
from tailrace.transfer.writer import Guard, Writer


@dataclass(frozen=True)
class Tools:
    migration: Migration
    lease: Lease
    ends: dict[Side, End]
    scheduler: Scheduler
    draft: Draft
    scratch: sqlite3.Connection
    """For what may outgrow memory. All of it can be rebuilt from the journal."""
    guard: Guard
    have_read: Callable[[float], bool]
    current_to: Callable[[Side], float | None]

    def writer(self, side: Side) -> Writer:
        end = self.ends[side]
        return Writer(end.table, end.info.key, end.writes, self.migration.runtime, partial(self.draft.doubt, side))

    def digest(self, key: Item) -> bytes:
        return key_digest(key, self.ends[Side.SOURCE].info.key)


class Carrier(Protocol):
    @property
    def wants_commit(self) -> bool:
        """It cannot go on before the next one."""

    def take(self, record: Record) -> None: ...

    def tend(self) -> None:
        """Start the writes that are due."""

    def first_unapplied(self) -> int:
        """A page, which may be the draft's."""

    def is_ahead(self, side: Side) -> bool:
        """It has taken a change of that table which is yet to reach the other."""

    @property
    def is_settled(self) -> bool:
        """It has nothing left to write."""

    def position(self) -> dict[str, Any]:
        """Its part of the state that is about to be committed with the draft."""

    def mend(self, key: Item, held: dict[Side, Item | None], changed: set[Side]) -> None:
        """Make the tables agree on a key. `changed` are those that have had a record of it since they were read."""
