"""Comparing the tables while changes flow.

A key counts as different only if it was read after all its known changes had been applied, and neither stream had a
record of it from before that until after the read.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

import msgspec

from tailrace.engine import progress
from tailrace.engine.ledger import CHUNK, Ledger, SourceEntry, temporary_ledger
from tailrace.engine.loading import Loading
from tailrace.engine.progress import Progress
from tailrace.engine.verify import MAX_LISTED, Difference, Problem
from tailrace.migrate.arrears import mass_deletion
from tailrace.migrate.items import batches, key_text
from tailrace.migrate.lines import Kind
from tailrace.migrate.relay import Relay
from tailrace.migrate.state import Phase, Side
from tailrace.model.changes import Changes
from tailrace.model.checkpoint import Load
from tailrace.model.consequences import require_allowed
from tailrace.model.keys import Key, key_digest, key_of
from tailrace.model.values import Item
from tailrace.sources.scan import segment_count
from tailrace.transfer.fingerprints import fingerprint, is_expired

_ROUNDS = 3
_KEYS_TO_JUDGE = 50  # for each worker at a time. An item may take 400 KB
_KEYS_TO_MEND = 20

Held = dict[Side, Item | None]
Prints = dict[Side, bytes | None]
KeyTest = Callable[[Item], bool]


@dataclass
class Compared:
    items: int = 0
    differences: int = 0
    listed: list[Difference] = field(default_factory=list)
    """The first thousand differences. `missing` and `extra` speak of the target."""
    repaired: int = 0
    excused: int = 0
    """Differences that a reported straggler accounts for."""
    changing: int = 0
    """Keys that kept changing, and so could not be compared."""

    @property
    def unexplained(self) -> int:
        return self.differences - self.repaired - self.excused


class Comparison:
    def __init__(self, relay: Relay, mends: KeyTest, excuses: KeyTest = lambda key: False) -> None:
        self._result = Compared()
        self._relay = relay
        self._mends = mends
        self._excuses = excuses
        self._digest = relay.tools.digest
        self._is_applying = relay.state.repair_at is None

    def of_tables(self, may_delete_many: bool) -> Compared:
        self._relay.pass_ignored_time()
        with temporary_ledger() as ledger:
            self._scan(ledger)
            with ledger.calling(self._relay.lease.keep):
                self._result.items = ledger.compare()
                if not may_delete_many and self._relay.state.phase is Phase.CUT_OVER:
                    gone = sum(each.stamp is None for chunk in ledger.suspects(0) for each in chunk)
                    require_allowed(mass_deletion(gone, self._result.items))
            suspects = (suspect for chunk in ledger.suspects(0) for suspect in chunk)
            self._recheck(
                msgspec.json.decode(each.stamp or ledger.item(each.entry or 0), type=Item) for each in suspects
            )
        return self._result

    def of_keys(self, keys: Iterable[Item]) -> Compared:
        def counted(key: Item) -> Item:
            self._result.items += 1
            return key

        self._recheck(map(counted, keys))
        return self._result

    def _scan(self, ledger: Ledger) -> None:
        def add_target(entries: list[SourceEntry]) -> None:
            ledger.add_stored((entry.digest, entry.fingerprint, entry.item.decode()) for entry in entries)

        source, target = self._loading(Side.SOURCE, ledger.add_source), self._loading(Side.TARGET, add_target)
        with closing(source), closing(target):
            while not (source.done and target.done):
                items = min(source.items, target.items)
                self._relay.progress = Progress(progress.Phase.VERIFYING, items, source.expected_items)
                self._relay.step()
        self._relay.progress = Progress(progress.Phase.VERIFYING, source.items)

    def _loading(self, side: Side, deliver: Callable[[list[SourceEntry]], None]) -> Loading[list[SourceEntry]]:
        relay, end = self._relay, self._relay.ends[side]
        workers = relay.state.settings.workers
        scan, queue = end.scan(segment_count(end.info, workers)), relay.scheduler.queue(workers, end.reads)
        entries = partial(_entries, end.info.key, relay.state.definition.ttl_attribute)
        return Loading(Load("verify"), scan, 0, queue, relay.migration.executor, entries, deliver)

    def _recheck(self, keys: Iterable[Item]) -> None:
        for chunk in batches((key for key, _ in self._differing(keys)), CHUNK):
            for _ in range(_ROUNDS):
                chunk = chunk and self._judge(chunk)
            self._result.changing += len(chunk)
            for key in chunk:
                self._put_off(key)
        self._relay.progress = None

    def _judge(self, keys: list[Item]) -> list[Item]:
        """Returns those that differed, but were changing."""
        relay = self._relay
        with relay.watching(map(self._digest, keys)) as changed:
            if self._is_applying:
                relay.drain()
            if differing := list(self._differing(keys)):
                relay.catch_up()
            changing, to_mend = [], {}
            for key, prints in differing:
                # With applying stopped nothing would settle, so then the carrier makes what it can of each key.
                if changed[self._digest(key)] and self._is_applying:
                    changing.append(key)
                elif self._note(key, prints):
                    to_mend[self._digest(key)] = (key, prints)
            # Read again, since the items of a whole chunk might not fit in memory.
            errands = (
                partial(self._read, some) for some in batches((key for key, _ in to_mend.values()), _KEYS_TO_MEND)
            )
            for key, held in (each for read in relay.in_parallel(errands) for each in read):
                digest = self._digest(key)
                moved = {side for side, before in to_mend[digest][1].items() if before != self._print(held[side])}
                relay.carrier.mend(key, held, changed[digest] | moved)
                if moved:
                    self._put_off(key)
        return changing

    def _put_off(self, key: Item) -> None:
        self._relay.draft.report(Kind.UNCOMPARED, Side.SOURCE, key, None)

    def _note(self, key: Item, prints: Prints) -> bool:
        """Returns whether it is to be mended."""
        result, mends = self._result, self._mends(key)
        problem: Problem = "different" if all(prints.values()) else "missing" if prints[Side.SOURCE] else "extra"
        result.differences += 1
        result.repaired += mends
        result.excused += not mends and self._excuses(key)
        if len(result.listed) < MAX_LISTED:
            result.listed.append(Difference(key_text(key), problem))
        return mends

    def _differing(self, keys: Iterable[Item]) -> Iterator[tuple[Item, Prints]]:
        def among(some: list[Item]) -> list[tuple[Item, Prints]]:
            read = ((key, {side: self._print(held[side]) for side in Side}) for key, held in self._read(some))
            return [(key, prints) for key, prints in read if prints[Side.SOURCE] != prints[Side.TARGET]]

        for found in self._relay.in_parallel(partial(among, some) for some in batches(keys, _KEYS_TO_JUDGE)):
            yield from found

    def _read(self, keys: list[Item]) -> list[tuple[Item, Held]]:
        fetched = {side: end.fetcher.fetch(keys) for side, end in self._relay.ends.items()}
        return [(key, {side: fetched[side].get(self._digest(key)) for side in Side}) for key in keys]

    def _print(self, item: Item | None) -> bytes | None:
        return _live_print(item, self._relay.state.definition.ttl_attribute, self._relay.migration.now())


def _live_print(item: Item | None, ttl_attribute: str | None, now: float) -> bytes | None:
    """An expired item counts as absent, since each table's TTL takes its own time."""
    return None if is_expired(item, ttl_attribute, now) else fingerprint(item)


def _entries(key: Key, ttl_attribute: str | None, changes: Changes) -> list[SourceEntry]:
    def entry(item: Item, time: float) -> SourceEntry:
        text = msgspec.json.encode(key_of(item, key))
        return SourceEntry(key_digest(item, key), "", _live_print(item, ttl_attribute, time), text)

    return [entry(change.item, change.time) for change in changes]
