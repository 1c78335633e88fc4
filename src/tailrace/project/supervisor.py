"""The sync of many tables, which share one loop and begin a few at a time.

While following, the supervisor starts a sync for each new table, and tries again those that fail. Snapshots wait for a
permit, in the order that the user has set.
"""

import logging
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

from tailrace.engine.generation import Permit
from tailrace.engine.progress import Phase, Progress
from tailrace.engine.steps import Steps
from tailrace.engine.sync import Sync, SyncResult, noting_failure
from tailrace.errors import TailraceError, UsageError
from tailrace.health import Health, Outages
from tailrace.lane import Places
from tailrace.model.names import snake_case
from tailrace.project.active_connection import (
    ActiveConnection,
    Outcome,
    TableList,
    about,
    attempt,
    attempt_in_steps,
    find_tables,
)
from tailrace.project.loop import Loop
from tailrace.project.peers import ConnectionPeers
from tailrace.project.permits import PermitQueue
from tailrace.replica.replica import Replica
from tailrace.runtime import Restarts, Runtime
from tailrace.settings import Options
from tailrace.sources.scheduler import Wait
from tailrace.sources.table import NoSuchTableError

log = logging.getLogger(__name__)
_DISCOVERY_SECONDS = 60
TableObserver = Callable[[str, Progress], None]
_BEGINNING_AT_ONCE = 8  # of a connection. More would only wait for a permit, and poll meanwhile.


class Hooks:
    """Lets a caller, such as the service, watch and steer single tables. Several threads call it."""

    def listed(self, table_list: TableList) -> None:
        """A connection's tables have been looked for."""

    def prepare(self, table: str, replica: Replica, options: Options) -> Options:
        """Before each attempt at a table. What it raises is the attempt's failure."""
        return options

    def judged(self, table: str, outages: Outages) -> None:
        """An outage has begun or is over, or an attempt has proved to work."""

    def ended(self, outcome: Outcome[SyncResult]) -> None:
        """After each attempt."""


def find_and_remember(active: ActiveConnection) -> set[str]:
    return active.found_tables(remember=True)


class TableSync:
    """The sync of one table among many, which is tried again if it fails while following."""

    def __init__(
        self,
        active: ActiveConnection,
        table: str,
        permit: Permit,
        places: Places,
        observe: TableObserver,
        hooks: Hooks,
        *,
        follow: bool,
        resync: bool,
        is_relisted: bool,
        after: Sequence["TableSync"],
    ) -> None:
        """It does not take its name in the destination until those in `after` have had their chance."""
        self.active = active
        self.table = table
        self.outcome: Outcome[SyncResult] = Outcome(active.connection.name, table)
        self.is_listed = True
        """A table that has left the account is not tried again until it is back."""
        self._is_relisted = is_relisted
        self._permit = permit
        self._places = places
        self._is_beginning = True
        self._observe = observe
        self._hooks = hooks
        self._follow = follow
        self._resync = resync
        self._generation_before: int | None = None
        self._health = Health(active.runtime.now, partial(hooks.judged, table), self._note_success)
        self._owner: int | None = None
        self._after = after
        self._opened: Future[None] = Future()
        self._phase: Phase | None = None

    def steps(self) -> Steps[None]:
        for earlier in self._after:
            yield partial(_until_done, earlier._opened)
        restarts, now = Restarts(), self.active.runtime.now
        while True:
            started = now()
            self.outcome = yield from attempt_in_steps(self.active, self.table, self._sync())
            if self._is_relisted and isinstance(self.outcome.error, NoSuchTableError):
                self.is_listed = False  # the next listing may be a minute away
            self._note_end()
            self._hooks.ended(self.outcome)
            if not (self._follow and _is_retryable(self.outcome.error)):
                return
            if not (yield from self._await_restart(restarts.delay_after(now() - started))):
                return

    def give_up(self) -> None:
        """The job was stopped before its turn came."""
        self.outcome = replace(self.outcome, result=SyncResult.never_begun(self.table, self._follow))
        self._permit.leave()
        self._note_opened()
        self._hooks.ended(self.outcome)

    def _sync(self) -> Steps[SyncResult]:
        try:
            with closing(self.active.replica(self.table)) as replica:
                with noting_failure(replica, self._health, self._follow):
                    options = self.active.options(self.table, follow=self._follow, resync=self._owes_resync(replica))
                    options = self._hooks.prepare(self.table, replica, options)
                    # So that a retry takes the table from no process that came since.
                    replica.destination.owner = self._owner
                    source, peers = self.active.source(self.table, options), ConnectionPeers(self.active, self.table)
                try:
                    return (yield from Sync(source, replica, self._note, self._permit, peers, self._health).steps())
                finally:
                    self._owner = replica.destination.owner
        finally:
            self._permit.leave()
            self._note_opened()
            self._leave_place()

    def _owes_resync(self, replica: Replica) -> bool:
        """A retry goes on with the snapshot that an earlier attempt began."""
        if not self._resync:
            return False
        stored = replica.peek()
        generation = stored.checkpoint.generation if stored else 0
        if self._generation_before is None:
            self._generation_before = generation
        return generation == self._generation_before

    def _note(self, progress: Progress) -> None:
        self._note_opened()
        if progress.phase is Phase.LIVE:
            self._leave_place()
        elif self._is_beginning and progress.phase is not self._phase:
            self._places.note_progress()
        self._phase = progress.phase
        self._observe(self.active.label(self.table), progress)

    def _note_success(self) -> None:
        """Opening takes several turns in the destination, and each takes longer the more tables queue for one."""
        if self._is_beginning and self._phase is None:
            self._places.note_progress()

    def _leave_place(self) -> None:
        if self._is_beginning:
            self._is_beginning = False
            self._places.leave(self)

    def _note_opened(self) -> None:
        if not self._opened.done():
            self._opened.set_result(None)

    def _note_end(self) -> None:
        """Or the table would seem to be at work for as long as the others are."""
        if result := self.outcome.result:
            self._note(Progress(Phase.IDLE, result.items, changes=result.changes))
        elif self._phase not in (None, Phase.IDLE):
            self._note(Progress(Phase.FAILED, outages=self._health.outages))

    def _await_restart(self, seconds: float) -> Steps[bool]:
        runtime = self.active.runtime
        due = runtime.now() + seconds

        def wait() -> Wait | None:
            left = due - runtime.now()
            if runtime.stop.is_set() or (left <= 0 and self.is_listed):
                return None
            return Wait((), left if left > 0 else seconds)

        if self.is_listed:
            with about(self.active.label(self.table)):
                log.info("Trying again in %g seconds.", seconds)
        yield wait
        return not runtime.stop.is_set()


def _until_done(future: Future[None]) -> Wait | None:
    return None if future.done() else Wait([future], _DISCOVERY_SECONDS)


def _is_retryable(error: TailraceError | None) -> bool:
    return error is not None and not error.is_lasting


@dataclass
class _Line:
    """The tables of one connection on their way in."""

    permits: PermitQueue
    places: Places
    """Of those that have begun, and not yet caught up."""
    waiting: deque[TableSync] = field(default_factory=deque)


class Supervisor:
    def __init__(
        self,
        runtime: Runtime,
        only: Sequence[str],
        observe: TableObserver,
        *,
        follow: bool,
        resync: bool,
        hooks: Hooks | None = None,
    ) -> None:
        self._runtime = runtime
        self._only = only
        self._observer = observe
        self._hooks = hooks or Hooks()
        self._follow = follow
        self._resync = resync
        self._lines: dict[ActiveConnection, _Line] = {}
        self._errors: dict[ActiveConnection, TailraceError | None] = {}
        self._syncs: dict[tuple[ActiveConnection, str], TableSync] = {}
        self._refused: dict[tuple[ActiveConnection, str], Outcome[SyncResult]] = {}
        self._namesakes: defaultdict[tuple[str, str | None, str], list[TableSync]] = defaultdict(list)
        self._starting = threading.Lock()
        self._observing = threading.Lock()
        self._loop = Loop(runtime)

    def run(self, table_lists: Sequence[TableList]) -> list[Outcome[SyncResult]]:
        for table_list in table_lists:
            active, now = table_list.active, self._runtime.now
            permits = PermitQueue(active.connection.parallel_snapshots, now)
            self._lines[active] = _Line(permits, Places(_BEGINNING_AT_ONCE, now))
            self._start(table_list)
        watchers = []
        # If nothing works from the start, the settings are more likely wrong than the services down.
        if self._follow and any(table_list.tables or not table_list.error for table_list in table_lists):
            watchers = [self._runtime.start(partial(self._watch, table_list.active)) for table_list in table_lists]
        driver = self._runtime.start(partial(self._drive, watchers))  # where no interrupt can cut a step short
        try:
            driver.result()
        except BaseException:
            self._runtime.stop.set()
            self._runtime.wait_for_all([driver])
            raise
        for watcher in watchers:
            watcher.result()
        return [outcome for table_list in table_lists for outcome in self._outcomes(table_list.active)]

    def _drive(self, watchers: list[Future[None]]) -> None:
        lines = self._lines.values()
        while not all(each.done() for each in watchers) or self._loop or any(line.waiting for line in lines):
            for line in lines:
                self._admit(line)
            self._loop.turn()

    def _admit(self, line: _Line) -> None:
        while line.waiting:
            if self._runtime.stop.is_set():
                line.waiting.popleft().give_up()
            elif line.places.take(line.waiting[0]):
                self._loop.add(line.waiting.popleft().steps())
            else:
                return

    def _watch(self, active: ActiveConnection) -> None:
        restarts = Restarts()
        while self._may_gain_tables(active):
            restarts = restarts if self._errors[active] else Restarts()
            if self._runtime.stop.wait(restarts.delay_after(0) if self._errors[active] else _DISCOVERY_SECONDS):
                return
            table_list = find_tables(active, self._only, find_and_remember)
            if self._runtime.stop.is_set():
                return
            for table in self._start(table_list):
                log.info("Table %s is now replicated too.", active.label(table))

    def _may_gain_tables(self, active: ActiveConnection) -> bool:
        error = self._errors[active]
        return _is_retryable(error) if error else active.has_patterns and not self._only

    def _start(self, table_list: TableList) -> list[str]:
        """Returns the tables that were not known yet."""
        active = table_list.active
        with self._starting:
            self._errors[active] = table_list.error
            self._hooks.listed(table_list)
            if not table_list.error:
                listed = set(table_list.tables)
                for (owner, table), sync in self._syncs.items():
                    if owner is active:
                        sync.is_listed = table in listed
            known = self._syncs.keys() | self._refused.keys()
            new = [table for table in table_list.tables if (active, table) not in known]
            # Every place in the queue is taken before any table can ask for its permit.
            syncs = list(filter(None, (self._enlist(active, table) for table in new)))
            self._lines[active].waiting += syncs
        return [sync.table for sync in syncs]

    def _enlist(self, active: ActiveConnection, table: str) -> TableSync | None:
        connection = active.connection
        namesakes = self._namesakes[connection.destination, connection.schema, snake_case(active.target(table).name)]
        if error := attempt(active, table, lambda: _require_apart(active, table, namesakes)).error:
            self._refused[active, table] = Outcome(connection.name, table, error=error)
            self._hooks.ended(self._refused[active, table])
            return None
        permit = self._lines[active].permits.expect(active.table_filter.rank(table))
        # Names in a destination are first come, first served. Which table gets the suffix must not be left to a race.
        sync = TableSync(
            active,
            table,
            permit,
            self._lines[active].places,
            self._observe,
            self._hooks,
            follow=self._follow,
            resync=self._resync,
            is_relisted=active.is_found_by_pattern(table) and not self._only,
            after=[*namesakes],
        )
        namesakes.append(sync)
        self._syncs[active, table] = sync
        return sync

    def _observe(self, label: str, progress: Progress) -> None:
        with self._observing:
            self._observer(label, progress)

    def _outcomes(self, active: ActiveConnection) -> list[Outcome[SyncResult]]:
        outcomes = self._refused | {key: sync.outcome for key, sync in self._syncs.items()}
        tables = sorted((table for owner, table in outcomes if owner is active), key=active.table_filter.rank)
        error = self._errors[active]
        failures: list[Outcome[SyncResult]] = [Outcome(active.connection.name, None, error=error)] if error else []
        return failures + [outcomes[active, table] for table in tables]


def _require_apart(active: ActiveConnection, table: str, namesakes: list[TableSync]) -> None:
    """The destination keeps two source names apart with a suffix, but never alters a name that the user chose."""
    ours = active.target(table)
    for other in namesakes:
        theirs = other.active.target(other.table)
        if ours.chosen_by_user or theirs.chosen_by_user or ours.name == theirs.name:
            raise UsageError(
                f"It would be written to table {snake_case(ours.name)}, like {other.active.label(other.table)}.",
                "Give one of them another dest_table or schema.",
            )
