"""One phase at work under the lease: streams into the journal, and the journal into a table.

Every command that writes runs one, so changes keep flowing whichever of them holds the lease.
"""

import sqlite3
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from tailrace.engine import progress
from tailrace.engine.ledger import temporary_database
from tailrace.engine.progress import Progress
from tailrace.engine.scheduler import Read, Scheduler
from tailrace.errors import StoppedError, TailraceError
from tailrace.migrate.arrears import require_few_deletes
from tailrace.migrate.captures import Captures, Record
from tailrace.migrate.carrier import Carrier, Tools
from tailrace.migrate.draft import Draft
from tailrace.migrate.items import batches
from tailrace.migrate.joining import join_streams
from tailrace.migrate.lease import START, Lease
from tailrace.migrate.migration import Migration, remedy_for_gap
from tailrace.migrate.mirror import Mirror
from tailrace.migrate.shift import Shift, is_passed_over
from tailrace.migrate.state import Phase, Side, State
from tailrace.model.checkpoint import Gap, GapError

T = TypeVar("T")

COMMIT_SECONDS = 0.5

_IDLE_COMMIT_SECONDS = 5  # also during the copy, when nothing waits for a page
_ASKED_SECONDS = 0.5
_STEP_SECONDS = 0.1
_LIVE_PAGES = 20  # that may be waiting to be applied while the tables count as in step


class LeaseAskedForError(TailraceError):
    """`start` has committed, and is to step aside for another command."""


class UnrepairedGapError(TailraceError):
    """A command has met a gap, and noted it in the journal."""


@contextmanager
def holding(migration: Migration, job: str, standby: bool = False) -> Iterator[Lease]:
    lease = migration.lease(job)
    lease.take(standby)
    try:
        yield lease
    except TailraceError:
        with suppress(TailraceError):  # then the lease runs out by itself
            lease.release()
        raise
    lease.release()


@contextmanager
def relaying(migration: Migration, lease: Lease) -> Iterator["Relay"]:
    """No write is in flight afterwards. A gap is noted in the journal before it is raised."""
    join_streams(migration, lease)
    with temporary_database() as scratch:
        relay = Relay(migration, lease, scratch)
        try:
            relay.open()
            yield relay
        except TailraceError as error:
            relay.close()
            with suppress(TailraceError):  # the first failure says more
                lease.save(**relay.draft.write_doubts())
            if isinstance(error, GapError):
                _note_gap(lease, error.gap)
            raise
        finally:
            relay.close()
        if doubts := relay.draft.write_doubts():
            lease.save(**doubts)


@contextmanager
def at_work(
    migration: Migration, job: str, require_fit: Callable[[State], None], allow_deletes: bool
) -> Iterator["Relay"]:
    """For the commands that do one thing and end. The state may have changed while they waited for the lease."""
    with holding(migration, job) as lease:
        require_fit(lease.state)
        if not allow_deletes:
            require_few_deletes(migration, lease)
        try:
            with relaying(migration, lease) as relay:
                yield relay
        except GapError as error:
            raise UnrepairedGapError(f"{error} {remedy_for_gap(lease.state)}") from None


def _note_gap(lease: Lease, gap: Gap) -> None:
    """Both captures begin anew, since what was expected back in one stream rests on the other."""
    state, end = lease.state, lease.state.pages.end
    # A shift's pending writes may be older than what the gap hid.
    dropped = {"applied": end} if state.phase is Phase.SHIFTING else {}
    lease.save(captures={}, gap=gap, repair_at=end, verified=None, **dropped)


class Relay:
    def __init__(self, migration: Migration, lease: Lease, scratch: sqlite3.Connection) -> None:
        self.migration = migration
        self.lease = lease
        self.scratch = scratch
        self.ends = {side: migration.end(side, lease.state) for side in Side}
        self.scheduler = Scheduler(migration.runtime)
        self.draft = Draft(migration, lease)
        self.tools = Tools(
            *(migration, lease, self.ends, self.scheduler, self.draft, scratch, self._guard),
            have_read=lambda moment: self.captures.have_read(moment),
            current_to=lambda side: self.captures.current_to(side),
        )
        self.carrier: Carrier
        self.captures: Captures
        self.also_commit: Callable[[], dict[str, Any]] = dict
        self.progress: Progress | None = None
        """Of a copy or a comparison, to be shown instead of the streams'."""
        self._runtime = migration.runtime
        self._errands = self.scheduler.queue(lease.state.settings.workers)
        self._watched: dict[bytes, set[Side]] = {}
        self._committed_at = self._asked_at = self._opened_at = self._runtime.now()
        self._read_by_page: deque[tuple[int, float]] = deque()
        self._is_closed = False

    @property
    def state(self) -> State:
        return self.lease.state

    def open(self) -> None:
        self.carrier = Shift(self.tools) if self.state.phase is Phase.SHIFTING else Mirror(self.tools)
        if self.state.was_taken_over:
            self.lease.save(was_taken_over=False, **self.draft.write_doubts())
        self.captures = Captures(self.migration, self.state, self.ends, self.scheduler, self._take)

    def close(self) -> None:
        self._is_closed = True
        self._runtime.wait_for_all(self.scheduler.running)

    def step(self, seconds: float = _STEP_SECONDS) -> None:
        self._runtime.raise_if_stopped()
        self.captures.tend()
        self.carrier.tend()
        self.scheduler.step(seconds=seconds)
        if self._is_commit_due():
            self.commit()
        self.migration.observe(self.progress or self._progress_of_streams())
        if self._is_asked_for_lease():
            self.commit(has_standby=True)
            raise LeaseAskedForError

    def until(self, is_done: Callable[[], bool]) -> None:
        while not is_done():
            self.step()

    def commit(self, **changes: Any) -> None:
        """Positions and what was read up to them, at once. Never from within a step."""
        self._committed_at = self._runtime.now()
        positions = self.carrier.position() | self.also_commit() | self.draft.write()
        positions["captures"] = self.captures.positions()
        applied_to = self._applied_to(positions.get("pages", self.state.pages).end, positions["applied"])
        self.lease.save(**positions | {"applied_to": applied_to} | changes)

    def catch_up(self) -> None:
        """Until both streams seem to have been read up to now."""
        moment = self._runtime.now()
        self.until(lambda: self.captures.have_read(moment))

    def apply(self) -> None:
        """Until all that has been read is in the other table."""
        self.commit()
        end = self.state.pages.end
        self.until(lambda: self.carrier.first_unapplied() >= end)

    def drain(self) -> None:
        self.catch_up()
        self.apply()

    def pass_ignored_time(self) -> None:
        """Until every new write is late enough for its record to be taken."""
        captures = self.state.captures.items()
        left = max(capture.ignore_before - self.ends[side].table.client.now() for side, capture in captures)
        moment = self._runtime.now() + left
        self.until(lambda: self._runtime.now() >= moment)

    def in_parallel(self, errands: Iterable[Callable[[], T]]) -> Iterator[T]:
        """Their results in any order, with changes flowing meanwhile."""
        results: list[T] = []
        for batch in batches(errands, self._errands.workers):
            for errand in batch:
                self._errands.add(Read(errand, results.append))
            while len(results) < len(batch):
                self.step()
            yield from results
            results.clear()

    @contextmanager
    def watching(self, digests: Iterable[bytes]) -> Iterator[dict[bytes, set[Side]]]:
        """For each key, the tables that have had a record of it since."""
        self._watched = {digest: set() for digest in digests}
        try:
            yield self._watched
        finally:
            self._watched = {}

    def _take(self, record: Record) -> None:
        # A repair leaves a key that has changed to the carrier, so only what that acts on may count.
        if record.digest in self._watched and not (self.state.phase is Phase.SHIFTING and is_passed_over(record)):
            self._watched[record.digest].add(record.side)
        self.carrier.take(record)

    def _applied_to(self, pages: int, applied: int) -> float | None:
        sides = Side if self.state.phase is Phase.SHIFTING else [self.state.phase.leader]
        if self.state.phase is not Phase.COPYING and (to := min(self.captures.current_to(side) or 0 for side in sides)):
            self._read_by_page.append((pages, to))
        applied_to = self.state.applied_to
        while self._read_by_page and self._read_by_page[0][0] <= applied:
            # A run that has just begun knows only the time of a quiet shard's last record.
            applied_to = max(applied_to or 0, self._read_by_page.popleft()[1])
        return applied_to

    def _guard(self) -> None:
        if self._is_closed:
            raise StoppedError("The job has ended.")
        self.lease.keep()

    def _is_commit_due(self) -> bool:
        is_idle = self.draft.is_empty or self.state.phase is Phase.COPYING
        waited = self._runtime.now() - self._committed_at
        is_time = waited >= (_IDLE_COMMIT_SECONDS if is_idle else COMMIT_SECONDS)
        return is_time or self.draft.is_full or self.carrier.wants_commit

    def _is_asked_for_lease(self) -> bool:
        holder, now = self.state.holder, self._runtime.now()
        if not holder or holder.job != START or now - self._asked_at < _ASKED_SECONDS:
            return False
        self._asked_at = now
        return self.migration.journal.is_lease_asked_for(self.state.term)

    def _progress_of_streams(self) -> Progress:
        lag = self.state.applied_to and max(0, self.state.saved_at - self.state.applied_to)
        is_live = self.captures.have_read(self._opened_at) and self.state.pages.end - self.state.applied <= _LIVE_PAGES
        phase = progress.Phase.LIVE if is_live else progress.Phase.CATCHING_UP
        return Progress(phase, changes=self.draft.writes.total(), lag_seconds=lag)
