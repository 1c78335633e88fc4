"""The sync of many tables, each on its own thread.

While following, the supervisor starts a sync for each new table, and tries again those that fail. Snapshots wait for a
permit, in the order that the user has set.
"""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial

from tailrace.engine.generation import Permit
from tailrace.engine.progress import Phase, Progress
from tailrace.engine.sync import Sync, SyncResult, noting_failure, restarting
from tailrace.errors import TailraceError, UsageError
from tailrace.health import Health, Outages
from tailrace.model.names import snake_case
from tailrace.project.active_connection import ActiveConnection, Outcome, TableList, about, attempt, find_tables
from tailrace.project.peers import ConnectionPeers
from tailrace.replica.replica import Replica
from tailrace.runtime import Restarts, Runtime
from tailrace.settings import Options

log = logging.getLogger(__name__)
_DISCOVERY_SECONDS = 60
TableObserver = Callable[[str, Progress], None]
_Rank = tuple[int, str]
_EXPECTED_SECONDS = 30  # so that a table that is stuck while it opens does not hold up the others


class Hooks:
    """Lets a caller, such as the service, watch and steer single tables. The threads of all tables call it."""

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


class TableSync(threading.Thread):
    """The sync of one table among many, which is tried again if it fails while following."""

    def __init__(
        self,
        active: ActiveConnection,
        table: str,
        permit: Permit,
        observe: TableObserver,
        hooks: Hooks,
        *,
        follow: bool,
        resync: bool,
        after: Sequence["TableSync"],
    ) -> None:
        """It does not take its name in the destination until those in `after` have had their chance."""
        super().__init__(name=f"tailrace {table}")
        self.active = active
        self.table = table
        self.outcome: Outcome[SyncResult] = Outcome(active.connection.name, table)
        self.is_listed = True
        """A table that has left the account is not tried again until it is back."""
        self._permit = permit
        self._observe = observe
        self._hooks = hooks
        self._follow = follow
        self._resync = resync
        self._generation_before: int | None = None
        self._is_shown_at_work = False
        self._health = Health(active.runtime.now, partial(hooks.judged, table))
        self._owner: int | None = None
        self._after = after
        self._opened = threading.Event()

    def run(self) -> None:
        for earlier in self._after:
            earlier._opened.wait()
        with suppress(TailraceError):  # it is in the outcome
            restarting(self.active.runtime, self._attempt, self._await_restart)

    def _attempt(self) -> None:
        self.outcome = attempt(self.active, self.table, self._sync)
        self._note_end()
        self._hooks.ended(self.outcome)
        if self.outcome.error:
            raise self.outcome.error

    def _sync(self) -> SyncResult:
        try:
            with closing(self.active.replica(self.table)) as replica:
                with noting_failure(replica, self._health, self._follow):
                    options = self.active.options(self.table, follow=self._follow, resync=self._owes_resync(replica))
                    options = self._hooks.prepare(self.table, replica, options)
                    # So that a retry takes the table from no process that came since.
                    replica.destination.owner = self._owner
                    source, peers = self.active.source(self.table, options), ConnectionPeers(self.active, self.table)
                try:
                    return Sync(source, replica, self._note, self._permit, peers, self._health).run()
                finally:
                    self._owner = replica.destination.owner
        finally:
            self._permit.leave()
            self._opened.set()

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
        self._opened.set()
        self._is_shown_at_work = progress.phase is not Phase.IDLE
        self._observe(self.active.label(self.table), progress)

    def _note_end(self) -> None:
        """Or the table would seem to be at work for as long as the others are."""
        if result := self.outcome.result:
            self._note(Progress(Phase.IDLE, result.items, changes=result.changes))
        elif self._is_shown_at_work:
            self._note(Progress(Phase.FAILED, outages=self._health.outages))

    def _await_restart(self, _: Exception, seconds: float) -> bool:
        if not (self._follow and _is_retryable(self.outcome.error)):
            return False
        if self.is_listed:
            with about(self.active.label(self.table)):
                log.info("Trying again in %g seconds.", seconds)
        while not self.active.runtime.stop.wait(seconds):
            if self.is_listed:
                return True
        return False


def _is_retryable(error: TailraceError | None) -> bool:
    return error is not None and not error.is_lasting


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
        self._permits: dict[ActiveConnection, PermitQueue] = {}
        self._errors: dict[ActiveConnection, TailraceError | None] = {}
        self._syncs: dict[tuple[ActiveConnection, str], TableSync] = {}
        self._refused: dict[tuple[ActiveConnection, str], Outcome[SyncResult]] = {}
        self._namesakes: defaultdict[tuple[str, str | None, str], list[TableSync]] = defaultdict(list)
        self._starting = threading.Lock()
        self._observing = threading.Lock()

    def run(self, table_lists: Sequence[TableList]) -> list[Outcome[SyncResult]]:
        watchers = []
        try:
            for table_list in table_lists:
                self._permits[table_list.active] = PermitQueue(
                    table_list.active.connection.parallel_snapshots, self._runtime.now
                )
                self._start(table_list)
            # If nothing works from the start, the settings are more likely wrong than the services down.
            if self._follow and any(table_list.tables or not table_list.error for table_list in table_lists):
                for table_list in table_lists:
                    watchers.append(threading.Thread(target=self._watch, args=(table_list.active,), name="tailrace"))
                    watchers[-1].start()
            self._join(watchers)
        except BaseException:
            self._runtime.stop.set()
            self._join(watchers)
            raise
        return [outcome for table_list in table_lists for outcome in self._outcomes(table_list.active)]

    def _join(self, watchers: list[threading.Thread]) -> None:
        for watcher in watchers:
            watcher.join()
        for sync in self._syncs.values():
            if sync.is_alive():
                sync.join()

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
                for (owner, table), sync in self._syncs.items():
                    if owner is active:
                        sync.is_listed = table in table_list.tables
            known = self._syncs.keys() | self._refused.keys()
            new = [table for table in table_list.tables if (active, table) not in known]
            # Every place in the queue is taken before any table can ask for its permit.
            syncs = list(filter(None, (self._enlist(active, table) for table in new)))
            for sync in syncs:
                sync.start()
        return [sync.table for sync in syncs]

    def _enlist(self, active: ActiveConnection, table: str) -> TableSync | None:
        connection = active.connection
        namesakes = self._namesakes[connection.destination, connection.schema, snake_case(active.target(table).name)]
        if error := attempt(active, table, lambda: _require_apart(active, table, namesakes)).error:
            self._refused[active, table] = Outcome(connection.name, table, error=error)
            self._hooks.ended(self._refused[active, table])
            return None
        permit = self._permits[active].expect(active.table_filter.rank(table))
        # Names in a destination are first come, first served. Which table gets the suffix must not be left to a race.
        sync = TableSync(
            active,
            table,
            permit,
            self._observe,
            self._hooks,
            follow=self._follow,
            resync=self._resync,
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


class PermitQueue:
    """Lets a few snapshots run at once, those of the lowest rank first."""

    def __init__(self, at_once: int, clock: Callable[[], float]) -> None:
        self._at_once = at_once
        self._clock = clock
        self._lock = threading.Lock()
        self._holding: set[_Rank] = set()
        self._expected: set[_Rank] = set()
        self._waiting_since: dict[_Rank, float] = {}

    def expect(self, rank: _Rank) -> Permit:
        """Keep a table's place until it asks or leaves. Otherwise the table that opened fastest would go first."""
        with self._lock:
            self._expected.add(rank)
        return _QueuedPermit(self, rank)

    def ask(self, rank: _Rank) -> bool:
        with self._lock:
            if rank not in self._holding:
                self._expected.discard(rank)
                waited = self._clock() - self._waiting_since.setdefault(rank, self._clock())
                rivals = [*self._waiting_since, *(self._expected if waited < _EXPECTED_SECONDS else ())]
                if len(self._holding) + sum(rival < rank for rival in rivals) >= self._at_once:
                    return False
                del self._waiting_since[rank]
                self._holding.add(rank)
            return True

    def leave(self, rank: _Rank) -> None:
        with self._lock:
            self._expected.discard(rank)
            self._waiting_since.pop(rank, None)
            self._holding.discard(rank)


class _QueuedPermit(Permit):
    def __init__(self, permits: PermitQueue, rank: _Rank) -> None:
        self._permits = permits
        self._rank = rank

    def ask(self) -> bool:
        return self._permits.ask(self._rank)

    def leave(self) -> None:
        self._permits.leave(self._rank)
