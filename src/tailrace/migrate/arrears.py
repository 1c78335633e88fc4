"""What the target is ahead by, counted before any of it is carried to the source.

Changes are carried whether they were meant or not. So a source that has fallen behind may be the only table with
the items that a bad release deleted.
"""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import msgspec
from msgspec.structs import replace

from tailrace.engine.ledger import temporary_database
from tailrace.engine.scheduler import Read, Scheduler
from tailrace.migrate.captures import Captures, Record
from tailrace.migrate.items import batches
from tailrace.migrate.lease import Lease
from tailrace.migrate.lines import Entry, Pending
from tailrace.migrate.migration import Migration
from tailrace.migrate.state import Side, State
from tailrace.model.checkpoint import GapError
from tailrace.model.consequences import Consequence, Effect, RefusedError
from tailrace.model.keys import key_digest
from tailrace.model.values import Item
from tailrace.sources.fetch import MAX_KEYS
from tailrace.transfer.definition import count_items
from tailrace.transfer.fingerprints import fingerprint, is_expired

_LARGE_SHARE = 0.1
_FEW_DELETES = 10  # in a small table, fewer are ordinary unless they empty it
_MOST_COUNTED = 10_000  # beyond that the table's own figure serves, since the application may be waiting
_STEP_SECONDS = 0.1


@dataclass(frozen=True)
class Arrears:
    writes: int
    deletes: int
    consequences: list[Consequence]


def arrears_of(
    migration: Migration, state: State, keep_lease: Callable[[], None] = lambda: None, *, only_deletes: bool = False
) -> Arrears:
    """Only reads. Raises GapError if the target's stream has lost changes."""
    if state.phase.leader is Side.SOURCE:
        return Arrears(0, 0, [])
    with temporary_database() as scratch:
        return _Tally(migration, state, keep_lease, scratch).run(only_deletes)


def require_few_deletes(migration: Migration, lease: Lease) -> None:
    """The application may be waiting, so the keys that were only written are not read."""
    try:
        arrears = arrears_of(migration, lease.state, lease.keep, only_deletes=True)
    except GapError:  # the relay will note it, and its repair does its own counting
        arrears = arrears_of(migration, replace(lease.state, captures={}), lease.keep, only_deletes=True)
    if arrears.consequences:
        lease.save(followed_at=0)  # or a follower that has only just stopped would carry them when it is back
        raise RefusedError(arrears.consequences)


def mass_deletion(deletes: int, items: int) -> list[Consequence]:
    if deletes <= items * _LARGE_SHARE or deletes < min(items, _FEW_DELETES):
        return []
    text = (
        f"{deletes:,} of the source's {items:,} items are gone from the target, and this would delete them from the "
        "source too. A rollback is no undo."
    )
    remedy = (
        "If they were deleted by mistake, the source still has them: put them back in the target, or point the "
        "application at the source as it is and end the move with `tailrace migrate cleanup --allow-stragglers`. "
        "If they are meant to go, give --allow-deletes to `tailrace migrate rollback`, or to `verify` to stay."
    )
    return [Consequence(Effect.DELETED_ITEMS, Side.SOURCE, text, remedy, stops=True)]


class _Tally:
    def __init__(
        self, migration: Migration, state: State, keep_lease: Callable[[], None], scratch: sqlite3.Connection
    ) -> None:
        self._migration = migration
        self._state = state
        self._keep_lease = keep_lease
        self._scratch = scratch
        self._ends = {side: migration.end(side, state) for side in Side}
        self._source = self._ends[Side.SOURCE]
        self._scheduler = Scheduler(migration.runtime)
        scratch.execute("CREATE TABLE latest (digest PRIMARY KEY, key, fingerprint) WITHOUT ROWID")

    def run(self, only_deletes: bool) -> Arrears:
        try:
            self._read_journal()
            self._read_stream()
            if only_deletes:
                self._scratch.execute("DELETE FROM latest WHERE fingerprint IS NOT NULL")
            writes, deletes = self._compare()
        finally:
            self._migration.runtime.wait_for_all(self._scheduler.running)
        return Arrears(writes, deletes, mass_deletion(deletes, self._size(deletes)) if deletes else [])

    def _read_journal(self) -> None:
        state = self._state
        for number in range(state.applied, state.pages.end):
            self._keep_lease()
            for line in self._migration.journal.pages.read(state.pages, number):
                if isinstance(line, Entry) and line.side is Side.TARGET:
                    self._note(line.key, fingerprint(line.item))
                elif isinstance(line, Pending) and line.side is Side.TARGET and not line.contested:
                    self._note(line.key, fingerprint(line.latest))

    def _read_stream(self) -> None:
        def take(record: Record) -> None:
            self._note(record.key, record.fingerprint)

        if not (capture := self._state.captures.get(Side.TARGET)):
            return
        state, began = replace(self._state, captures={Side.TARGET: capture}), self._migration.runtime.now()
        captures = Captures(self._migration, state, self._ends, self._scheduler, take)
        while not captures.have_read(began):
            captures.tend()
            self._step()
        captures.freeze(Side.TARGET)

    def _note(self, key: Item, state: bytes | None) -> None:
        row = (key_digest(key, self._source.info.key), msgspec.json.encode(key), state)
        self._scratch.execute("INSERT OR REPLACE INTO latest VALUES (?, ?, ?)", row)

    def _compare(self) -> tuple[int, int]:
        queue = self._scheduler.queue(self._state.settings.workers)
        counts: list[tuple[int, int]] = []
        for some in batches(batches(self._scratch.execute("SELECT * FROM latest"), MAX_KEYS), queue.workers):
            awaited = len(counts) + len(some)
            for rows in some:
                queue.add(Read(partial(self._count, rows), counts.append))
            while len(counts) < awaited:
                self._step()
        return sum(writes for writes, _ in counts), sum(deletes for _, deletes in counts)

    def _count(self, rows: list[tuple[bytes, bytes, bytes | None]]) -> tuple[int, int]:
        held = self._source.fetcher.fetch(msgspec.json.decode(key, type=Item) for _, key, _ in rows)
        ttl_attribute, now = self._state.definition.ttl_attribute, self._migration.now()
        live = {digest for digest, item in held.items() if not is_expired(item, ttl_attribute, now)}
        return (
            sum(state not in (None, fingerprint(held.get(digest))) for digest, _, state in rows),
            sum(state is None and digest in live for digest, _, state in rows),
        )

    def _size(self, deletes: int) -> int:
        """Of the source, as far as it takes to judge so many deletes. Its own figure is up to six hours old."""
        source, enough = self._source, min(round(deletes / _LARGE_SHARE), _MOST_COUNTED)
        counted: list[int] = []
        count = partial(count_items, source.scan(1), enough, self._migration.runtime, source.reads)
        self._scheduler.queue(1).add(Read(count, counted.append))
        while not counted:
            self._step()
        return max(counted[0], deletes, source.info.item_count if counted[0] >= enough else 0)

    def _step(self) -> None:
        self._migration.runtime.raise_if_stopped()
        self._keep_lease()
        self._scheduler.step(seconds=_STEP_SECONDS)
