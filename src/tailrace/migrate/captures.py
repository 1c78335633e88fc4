"""Reading both tables' streams, and guessing up to when they have been read."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tailrace.engine.follower import Outlet
from tailrace.engine.following import Following
from tailrace.engine.scheduler import Scheduler
from tailrace.migrate.lines import Entry
from tailrace.migrate.migration import End, Migration, require_both_images
from tailrace.migrate.state import Capture, Phase, Side, State
from tailrace.model.changes import Change, Changes
from tailrace.model.checkpoint import Gap, GapError
from tailrace.model.keys import Key, key_digest, key_of
from tailrace.model.values import Item
from tailrace.sources.stream import StreamListing
from tailrace.transfer.fingerprints import fingerprint, is_expired
from tailrace.transfer.writer import without_replication_attributes

ARRIVAL_SECONDS = 1.0
"""What a write is given to show in its stream."""


class Record(Struct, gc=False):
    side: Side
    digest: bytes
    key: Item
    old: Item | None
    """Only during a shift."""
    new: Item | None
    fingerprint: bytes | None
    line: bytes
    """As an entry of the journal."""
    expired: bool
    may_be_ttl: bool
    """A global table marks a TTL delete in one Region only, so any delete of an expired item may be one."""


@dataclass(frozen=True)
class _Recorder:
    side: Side
    key: Key
    ttl_attribute: str | None
    ignore_before: float

    def __call__(self, changes: Changes) -> list[Record]:
        return [self._record(change) for change in changes if change.time >= self.ignore_before]

    def _record(self, change: Change) -> Record:
        side, key = self.side, key_of(change.item, self.key)
        old, new = (change.item, None) if change.deleted else (change.replaced, change.item)
        new = new and without_replication_attributes(new)
        line = msgspec.json.encode(Entry(side, key, new))
        was_due = change.deleted and is_expired(old, self.ttl_attribute, change.time)
        digest = key_digest(key, self.key)
        return Record(side, digest, key, old, new, fingerprint(new), line, change.expired, change.expired or was_due)


def lost_stream(side: Side, capture: Capture, arn: str | None, now: float) -> Gap | None:
    """`arn` is of the stream that the table has now."""
    if arn == capture.position.arn:
        return None
    cause = f"the {side}'s stream was {'replaced' if arn else 'turned off'}"
    return Gap(cause, capture.position.complete_until or capture.position.floor, now)


class Captures:
    def __init__(
        self,
        migration: Migration,
        state: State,
        ends: dict[Side, End],
        scheduler: Scheduler,
        take: Callable[[Record], None],
    ) -> None:
        self._migration = migration
        self._runtime = migration.runtime
        self._state = state
        self._ends = ends
        self._take = take
        self._frozen: dict[Side, Capture] = {}
        self._read_to = -math.inf
        self._aimed_at: float | None = None
        self._wanted = math.inf
        self._followers = {side: self._follow(side, scheduler) for side in state.captures}

    def current_to(self, side: Side) -> float | None:
        return self._followers[side].current_to() if side in self._followers else None

    def positions(self) -> dict[Side, Capture]:
        return {
            side: replace(self._state.captures[side], position=follower.position())
            for side, follower in self._followers.items()
        } | self._frozen

    def freeze(self, side: Side) -> None:
        """Take no more of its records. They are left for whoever goes on from the journal."""
        self._frozen[side] = self.positions()[side]

    def have_read(self, moment: float) -> bool:
        """A guess that both streams were read up to this time on the runtime's clock. Asking sets them to work."""
        if moment > max(self._read_to, self._aimed_at or -math.inf):
            self._wanted = min(self._wanted, moment)
        return moment <= self._read_to

    def tend(self) -> None:
        followers = self._followers.values()
        for follower in followers:
            follower.tend()
        # One aim at a time, or under steady asking none would ever be reached.
        if self._aimed_at is not None and all(follower.caught_up for follower in followers):
            self._read_to, self._aimed_at = self._aimed_at, None
        if self._aimed_at is None and self._wanted <= (arrived := self._runtime.now() - ARRIVAL_SECONDS):
            self._aimed_at, self._wanted = arrived, math.inf
            for follower in followers:
                follower.aim()

    def _follow(self, side: Side, scheduler: Scheduler) -> Following[list[Record]]:
        capture, workers = self._state.captures[side], self._state.settings.workers
        if is_shift := self._state.phase is Phase.SHIFTING:
            require_both_images(self._ends[side].info)
        stream = self._ends[side].stream(old_images=is_shift)

        def list_shards() -> StreamListing:
            arn = self._migration.describe(side, self._state).stream_arn
            if gap := lost_stream(side, capture, arn, self._migration.now()):
                raise GapError(gap)
            return stream.list_shards(capture.position.arn, self._runtime)

        recorder = _Recorder(
            side, self._ends[side].info.key, self._state.definition.ttl_attribute, capture.ignore_before
        )
        outlet = Outlet(scheduler, self._migration.executor, recorder, self._deliver)
        return Following(capture.position, stream, 0, list_shards, outlet, self._runtime, workers)

    def _deliver(self, records: list[Record]) -> None:
        for record in records:
            if record.side not in self._frozen:
                self._take(record)
