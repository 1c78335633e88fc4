"""What the service knows of one table, from its workers' messages. Answering a request never touches a database."""

import math
from collections.abc import Iterator
from enum import StrEnum

from tailrace.engine.progress import Phase, Progress
from tailrace.health import SILENT_SECONDS, Fault, Outage
from tailrace.model.paths import Names
from tailrace.server import messages
from tailrace.server.events import Journal, Topic
from tailrace.server.messages import Cause, Holding, StoredColumn
from tailrace.server.series import Series
from tailrace.server.trouble import Trouble


class Health(StrEnum):
    OK = "ok"
    PAUSED = "paused"
    STALE = "stale"
    STALLED = "stalled"


class TableState:
    def __init__(self, name: str, journal: Journal, now: float) -> None:
        self.name = name
        self.holding: Holding | None = None
        self.columns: list[StoredColumn] = []
        self.progress: Progress | None = None
        self.trouble = Trouble(journal, name)
        self.scrub_trouble = Trouble(journal, name)
        self.plain_copies: list[str] = []
        self.sampled: frozenset[Names] = frozenset()
        self.sampled_at = -math.inf
        self.sampled_under: tuple[str, ...] = ()
        """A sample leaves out the members of what these mask."""
        self.is_found = False
        """Until then, it is not known whether the destination holds it."""
        self.series = Series()
        self.owner: int | None = None
        self.is_lost = False
        self.is_running = False
        self.succeeded_at: float | None = None
        self.rows = self.rescued_rows = self.gaps = self.schema_changes = 0
        self._journal = journal
        self._progress_at = self._advanced_at = self._known_since = now

    def begin_attempt(self, now: float) -> None:
        self.is_running, self.progress, self._advanced_at = True, None, now

    def end_attempt(self) -> None:
        self.is_running, self.progress = False, None

    def reclaim(self) -> None:
        self.is_lost, self.owner = False, None

    def hear(self, message: messages.Message, now: float) -> None:
        match message:
            case messages.Found():
                self.holding, self.columns, self.plain_copies = message.holding, message.columns, message.plain_copies
                self.is_found = True
            case messages.Scrubbed() if message.found:
                self._note_columns(message.found.columns)
                self.hear(message.found, now)
            case messages.Opened():
                self.owner = message.owner
                self.begin_attempt(now)
            case messages.Moved():
                self.progress, self._progress_at = message.progress, now
            case messages.Committed():
                self._committed(message, now)
            case messages.Judged():
                self.trouble.judge(message.outages)
            case messages.Ended():
                self._ended(message, now)

    @property
    def phase(self) -> Phase | None:
        """None while a run is opening it."""
        if Cause.RESYNC_NEEDED in self.trouble.causes and not self.progress:
            return Phase.NEEDS_RESYNC
        if self.is_running and any(each.outage for each in self.trouble.standing.values()):
            return Phase.STALLED
        if self.is_running:
            return self.progress.phase if self.progress else None
        return Phase.NEEDS_RESYNC if self.holding and self.holding.phase is Phase.NEEDS_RESYNC else Phase.IDLE

    def lag(self, now: float) -> float | None:
        """The lesser of two bounds, since either can be far too high for a quiet table.

        It commits only once a minute. And a reader that has just started counts from the last record, however old.
        """
        lags = []
        if self.progress and self.progress.lag_seconds is not None:
            lags.append(self.progress.lag_seconds + max(0, now - self._progress_at))
        if self.holding and self.holding.current_to is not None:
            lags.append(max(0, now - self.holding.current_to))
        return min(lags, default=None)

    def retention_left(self, now: float) -> float | None:
        """Until the stream drops the oldest change that is not committed."""
        holding = self.holding
        if not (holding and holding.retention_seconds and holding.current_to):
            return None
        return max(0, holding.retention_seconds - max(0, now - holding.current_to))

    def health(self, now: float, max_lag: float, period: float | None) -> Health:
        """`period` is the time between scheduled runs."""
        holding = self.holding
        interval = holding.interval if holding else 0
        if self.trouble or self._is_stuck(now):
            return Health.STALLED
        if holding and holding.retention_seconds:
            age = self.lag(now) or 0
        else:  # a file is as old as it is, so only a run that fails to come counts
            age = 0 if self.is_running or period is None else now - (self.succeeded_at or self._known_since)
        return Health.STALE if age > max_lag + interval + (period or 0) else Health.OK

    def report_if_stuck(self, now: float) -> None:
        """A worker that is frozen, or is in one endless transaction, reports nothing itself."""
        if self._is_stuck(now) and not self.trouble:
            self.trouble.begin(Outage(None, Fault.SILENT, "Its process has made no commit.", self._advanced_at))

    def _is_stuck(self, now: float) -> bool:
        interval = self.holding.interval if self.holding else 0
        return self.is_running and now - self._advanced_at > SILENT_SECONDS + 2 * interval

    def _committed(self, message: messages.Committed, now: float) -> None:
        before, holding = self.holding, message.holding
        self.holding, self._advanced_at = holding, now
        self.rows += message.rows
        self.rescued_rows += message.rescued
        self.trouble.end(None)
        if self.phase is Phase.LIVE:
            self.succeeded_at = now
        if holding.gap and holding.gap != (before and before.gap):
            self.gaps += 1
            self._journal.add(Topic.GAP, self.name, str(holding.gap), "A new snapshot makes the table exact again.")
        if message.columns is not None:
            is_first_snapshot = before is None or (before.generation == 1 and before.loaded_items is not None)
            if not is_first_snapshot:
                self._note_columns(message.columns)
            self.columns = message.columns

    def _note_columns(self, columns: list[StoredColumn]) -> None:
        if changes := list(_differences(self.columns, columns)):
            self.schema_changes += len(changes)
            self._journal.add(Topic.SCHEMA_CHANGE, self.name, " ".join(changes))

    def _ended(self, message: messages.Ended, now: float) -> None:
        self.end_attempt()
        if message.failure:
            self.is_lost |= message.failure.cause is Cause.TAKEN_OVER
            self.trouble.note(message.failure, now)
        elif message.is_complete:
            self.succeeded_at = now
            self.trouble.clear()
        for shortfall in message.unloaded:
            self._journal.add(Topic.WARNING, self.name, shortfall)


def _differences(before: list[StoredColumn], after: list[StoredColumn]) -> Iterator[str]:
    old = {(column.table, column.attribute): column for column in before}
    for column in after:
        was, name = old.pop((column.table, column.attribute), None), f"{column.table}.{column.name}"
        if was is None:
            yield f"Added the column {name} as {column.type}."
        elif was.type != column.type:
            yield f"Changed the column {name} from {was.type} to {column.type}."
        elif was.name != column.name:
            yield f"Renamed the column {was.table}.{was.name} to {column.name}."
    for column in old.values():
        yield f"Dropped the column {column.table}.{column.name}."
