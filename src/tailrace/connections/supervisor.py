"""Runs the syncs of all tables side by side, and while following starts one for each new table."""

import logging
import threading
from collections import defaultdict
from collections.abc import Sequence

from tailrace.connections.choosing import Choice, choose
from tailrace.connections.link import Link
from tailrace.connections.outcome import Outcome, attempt
from tailrace.connections.steward import Steward
from tailrace.connections.table_sync import TableObserver, TableSync, may_pass
from tailrace.connections.turns import Turns
from tailrace.engine.progress import Progress
from tailrace.engine.sync import SyncResult
from tailrace.errors import TailraceError, UsageError
from tailrace.model.names import snake_case
from tailrace.runtime import Restarts, Runtime

log = logging.getLogger(__name__)

_DISCOVERY_SECONDS = 60


def find_and_remember(link: Link) -> set[str]:
    return link.found_tables(remember=True)


class Supervisor:
    def __init__(
        self,
        runtime: Runtime,
        only: Sequence[str],
        observe: TableObserver,
        *,
        follow: bool,
        resync: bool,
        steward: Steward | None = None,
    ) -> None:
        self._runtime = runtime
        self._only = only
        self._observer = observe
        self._steward = steward or Steward()
        self._follow = follow
        self._resync = resync
        self._turns: dict[Link, Turns] = {}
        self._errors: dict[Link, TailraceError | None] = {}
        self._syncs: dict[tuple[Link, str], TableSync] = {}
        self._refused: dict[tuple[Link, str], Outcome[SyncResult]] = {}
        self._namesakes: defaultdict[tuple[str, str | None, str], list[TableSync]] = defaultdict(list)
        self._starting = threading.Lock()
        self._observing = threading.Lock()

    def run(self, choices: Sequence[Choice]) -> list[Outcome[SyncResult]]:
        watchers = []
        try:
            for choice in choices:
                self._turns[choice.link] = Turns(choice.link.connection.parallel_snapshots, self._runtime.now)
                self._start(choice)
            # If nothing works from the start, the settings are more likely wrong than the services down.
            if self._follow and any(choice.tables or not choice.error for choice in choices):
                for choice in choices:
                    watchers.append(threading.Thread(target=self._watch, args=(choice.link,), name="tailrace"))
                    watchers[-1].start()
            self._join(watchers)
        except BaseException:
            self._runtime.stop.set()
            self._join(watchers)
            raise
        return [outcome for choice in choices for outcome in self._outcomes(choice.link)]

    def _join(self, watchers: list[threading.Thread]) -> None:
        for watcher in watchers:
            watcher.join()
        for sync in self._syncs.values():
            if sync.is_alive():
                sync.join()

    def _watch(self, link: Link) -> None:
        restarts = Restarts()
        while self._may_gain_tables(link):
            restarts = restarts if self._errors[link] else Restarts()
            if self._runtime.stop.wait(restarts.delay_after(0) if self._errors[link] else _DISCOVERY_SECONDS):
                return
            choice = choose(link, self._only, find_and_remember)
            if self._runtime.stop.is_set():
                return
            for table in self._start(choice):
                log.info("Table %s is now replicated too.", link.label(table))

    def _may_gain_tables(self, link: Link) -> bool:
        error = self._errors[link]
        return may_pass(error) if error else link.has_patterns and not self._only

    def _start(self, choice: Choice) -> list[str]:
        """Returns the tables that were not known yet."""
        link = choice.link
        with self._starting:
            self._errors[link] = choice.error
            self._steward.listed(choice)
            if not choice.error:
                for (owner, table), sync in self._syncs.items():
                    if owner is link:
                        sync.is_listed = table in choice.tables
            known = self._syncs.keys() | self._refused.keys()
            new = [table for table in choice.tables if (link, table) not in known]
            # Every place in the queue is taken before any table can ask for its turn.
            syncs = list(filter(None, (self._enlist(link, table) for table in new)))
            for sync in syncs:
                sync.start()
        return [sync.table for sync in syncs]

    def _enlist(self, link: Link, table: str) -> TableSync | None:
        connection = link.connection
        namesakes = self._namesakes[connection.destination, connection.schema, snake_case(link.target(table).name)]
        if error := attempt(link, table, lambda: _require_apart(link, table, namesakes)).error:
            self._refused[link, table] = Outcome(connection.name, table, error=error)
            self._steward.ended(self._refused[link, table])
            return None
        turn = self._turns[link].expect(link.selection.rank(table))
        # Names in a destination are first come, first served. Which table gets the suffix must not be left to a race.
        sync = TableSync(
            link,
            table,
            turn,
            self._observe,
            self._steward,
            follow=self._follow,
            resync=self._resync,
            after=[*namesakes],
        )
        namesakes.append(sync)
        self._syncs[link, table] = sync
        return sync

    def _observe(self, label: str, progress: Progress) -> None:
        with self._observing:
            self._observer(label, progress)

    def _outcomes(self, link: Link) -> list[Outcome[SyncResult]]:
        outcomes = self._refused | {key: sync.outcome for key, sync in self._syncs.items()}
        tables = sorted((table for owner, table in outcomes if owner is link), key=link.selection.rank)
        error = self._errors[link]
        failures: list[Outcome[SyncResult]] = [Outcome(link.connection.name, None, error=error)] if error else []
        return failures + [outcomes[link, table] for table in tables]


def _require_apart(link: Link, table: str, namesakes: list[TableSync]) -> None:
    """The destination keeps two source names apart with a suffix, but never alters a name that the user chose."""
    ours = link.target(table)
    for other in namesakes:
        theirs = other.link.target(other.table)
        if ours.chosen_by_user or theirs.chosen_by_user or ours.name == theirs.name:
            raise UsageError(
                f"It would be written to table {snake_case(ours.name)}, like {other.link.label(other.table)}. "
                "Give one of them another dest_table or schema."
            )
