"""The sync of one table among many, on a thread of its own, and tried again if it fails while following."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from tailrace.connections.labels import about
from tailrace.connections.link import Link
from tailrace.connections.outcome import Outcome, attempt
from tailrace.connections.peers import ConnectionPeers
from tailrace.connections.steward import Steward
from tailrace.connections.wording import with_keys
from tailrace.engine.progress import Phase, Progress
from tailrace.engine.sync import Sync, SyncResult, noting_failure
from tailrace.engine.turn import Turn
from tailrace.errors import TailraceError
from tailrace.health import Health
from tailrace.replica.replica import Replica
from tailrace.runtime import Restarts

log = logging.getLogger(__name__)

TableObserver = Callable[[str, Progress], None]


def may_pass(error: TailraceError | None) -> bool:
    return error is not None and not error.is_lasting


class TableSync(threading.Thread):
    def __init__(
        self,
        link: Link,
        table: str,
        turn: Turn,
        observe: TableObserver,
        steward: Steward,
        *,
        follow: bool,
        resync: bool,
        after: Sequence["TableSync"],
    ) -> None:
        """It does not take its name in the destination until those in `after` have had their chance."""
        super().__init__(name=f"tailrace {table}")
        self.link = link
        self.table = table
        self.outcome: Outcome[SyncResult] = Outcome(link.connection.name, table)
        self.is_listed = True
        """A table that has left the account is not tried again until it is back."""
        self._turn = turn
        self._observe = observe
        self._steward = steward
        self._follow = follow
        self._resync = resync
        self._generation_before: int | None = None
        self._is_shown_at_work = False
        self._health = Health(link.runtime.now, partial(steward.judged, table))
        self._owner: int | None = None
        self._after = after
        self._opened = threading.Event()

    def run(self) -> None:
        for earlier in self._after:
            earlier._opened.wait()
        runtime, restarts = self.link.runtime, Restarts()
        while True:
            started = runtime.now()
            with self._health.watching():
                self.outcome = attempt(self.link, self.table, self._sync)
            if self.outcome.error:
                self._health.fail(self.outcome.error)
            self._note_end()
            self._steward.ended(self.outcome)
            if not (self._follow and may_pass(self.outcome.error)):
                return
            if not self._await_retry(restarts.delay_after(runtime.now() - started)):
                return

    def _sync(self) -> SyncResult:
        try:
            with closing(self.link.replica(self.table)) as replica:
                options = self.link.options(self.table, follow=self._follow, resync=self._owes_resync(replica))
                options = self._steward.prepare(self.table, replica, options)
                replica.destination.owner = (
                    self._owner
                )  # so that a retry takes the table from no process that came since
                with noting_failure(replica, self._health, self._follow):
                    origin, peers = self.link.origin(self.table, options), ConnectionPeers(self.link, self.table)
                try:
                    result = Sync(origin, replica, self._note, self._turn, peers, self._health).run()
                finally:
                    self._owner = replica.destination.owner
            return replace(result, unloaded=list(map(with_keys, result.unloaded)))
        finally:
            self._turn.leave()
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
        self._observe(self.link.label(self.table), progress)

    def _note_end(self) -> None:
        """Or the table would seem to be at work for as long as the others are."""
        if result := self.outcome.result:
            self._note(Progress(Phase.IDLE, result.items, changes=result.changes))
        elif self._is_shown_at_work:
            self._note(Progress(Phase.FAILED, outages=self._health.outages))

    def _await_retry(self, seconds: float) -> bool:
        """False if the job was stopped meanwhile."""
        if self.is_listed:
            with about(self.link.label(self.table)):
                log.info("Trying again in %g seconds.", seconds)
        while not self.link.runtime.stop.wait(seconds):
            if self.is_listed:
                return True
        return False
