"""What the service knows of one table, from its workers' messages. Answering a request never touches a database."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from msgspec.structs import replace

from tailrace.engine.progress import Phase, Progress
from tailrace.errors import End
from tailrace.health import SILENT_SECONDS, Fault, Outage, Outages
from tailrace.model.paths import Names
from tailrace.server import messages
from tailrace.server.events import EventLog, Topic
from tailrace.server.messages import OUTAGES, Cause, Failure, StoredColumn, TableSummary

_REMEDIES = {
    Cause.TAKEN_OVER: "The service leaves it alone. Once the other process has stopped, take the table back.",
    Cause.RESYNC_NEEDED: "Re-sync the table. It stays readable meanwhile.",
    Cause.LOGIN_REFUSED: "It is not tried again, lest the user be locked out. Mend the login, then sync now.",
    Cause.CREDENTIALS: "Renew the AWS credentials. The service keeps trying.",
    Cause.SETTINGS: "Change the settings, or mend the source and sync now.",
}
_KEEPS_TRYING = "The service keeps trying, and goes on from the last commit."
STEP_SECONDS = 2
SPAN_SECONDS = 1800


class HealthStatus(StrEnum):
    OK = "ok"
    PAUSED = "paused"
    STALE = "stale"
    STALLED = "stalled"


class TableState:
    def __init__(self, name: str, event_log: EventLog, now: float) -> None:
        self.name = name
        self.summary: TableSummary | None = None
        self.columns: list[StoredColumn] = []
        self.progress: Progress | None = None
        self.failures = Failures(event_log, name)
        self.scrub_failures = Failures(event_log, name)
        self.plain_copies: list[str] = []
        self.sampled: frozenset[Names] = frozenset()
        self.sampled_at = -math.inf
        self.sampled_under: tuple[str, ...] = ()
        """A sample leaves out the members of what these mask."""
        self.is_found = False
        """Until then, it is not known whether the destination holds it."""
        self.series = TimeSeries()
        self.owner: int | None = None
        self.is_lost = False
        self.is_running = False
        self.succeeded_at: float | None = None
        self.rows = self.rescued_rows = self.gaps = self.schema_changes = 0
        self._event_log = event_log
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
                self.summary, self.columns, self.plain_copies = message.summary, message.columns, message.plain_copies
                self.is_found = True
            case messages.Scrubbed() if message.found:
                self._note_columns(message.found.columns)
                self.hear(message.found, now)
            case messages.Opened():
                self.owner = message.owner
                self.begin_attempt(now)
            case messages.Progressed():
                self.progress, self._progress_at = message.progress, now
            case messages.Committed():
                self._committed(message, now)
            case messages.OutagesChanged():
                self.failures.judge(message.outages)
            case messages.Ended():
                self._ended(message, now)

    @property
    def phase(self) -> Phase | None:
        """None while a run is opening it."""
        if Cause.RESYNC_NEEDED in self.failures.causes and not self.progress:
            return Phase.NEEDS_RESYNC
        if self.is_running and any(each.outage for each in self.failures.standing.values()):
            return Phase.STALLED
        if self.is_running:
            return self.progress.phase if self.progress else None
        return Phase.NEEDS_RESYNC if self.summary and self.summary.phase is Phase.NEEDS_RESYNC else Phase.IDLE

    def lag(self, now: float) -> float | None:
        """The lesser of two bounds, since either can be far too high for a quiet table.

        It commits only once a minute. And a reader that has just started counts from the last record, however old.
        """
        lags = []
        if self.progress and self.progress.lag_seconds is not None:
            lags.append(self.progress.lag_seconds + max(0, now - self._progress_at))
        if self.summary and self.summary.current_to is not None:
            lags.append(max(0, now - self.summary.current_to))
        return min(lags, default=None)

    def retention_left(self, now: float) -> float | None:
        """Until the stream drops the oldest change that is not committed."""
        summary = self.summary
        if not (summary and summary.retention_seconds and summary.current_to):
            return None
        return max(0, summary.retention_seconds - max(0, now - summary.current_to))

    def health(self, now: float, max_lag: float, period: float | None) -> HealthStatus:
        """`period` is the time between scheduled runs."""
        summary = self.summary
        interval = summary.interval if summary else 0
        if self.failures or self._is_stuck(now):
            return HealthStatus.STALLED
        if summary and summary.retention_seconds:
            age = self.lag(now) or 0
        else:  # a file is as old as it is, so only a run that fails to come counts
            age = 0 if self.is_running or period is None else now - (self.succeeded_at or self._known_since)
        return HealthStatus.STALE if age > max_lag + interval + (period or 0) else HealthStatus.OK

    def report_if_stuck(self, now: float) -> None:
        """A worker that is frozen, or is in one endless transaction, reports nothing itself."""
        if self._is_stuck(now) and not self.failures:
            self.failures.begin(Outage(None, Fault.SILENT, "Its process has made no commit.", self._advanced_at))

    def _is_stuck(self, now: float) -> bool:
        interval = self.summary.interval if self.summary else 0
        return self.is_running and now - self._advanced_at > SILENT_SECONDS + 2 * interval

    def _committed(self, message: messages.Committed, now: float) -> None:
        before, summary = self.summary, message.summary
        self.summary, self._advanced_at = summary, now
        self.rows += message.rows
        self.rescued_rows += message.rescued
        self.failures.end(None)
        if self.phase is Phase.LIVE:
            self.succeeded_at = now
        if summary.gap and summary.gap != (before and before.gap):
            self.gaps += 1
            self._event_log.add(Topic.GAP, self.name, str(summary.gap), "A new snapshot makes the table exact again.")
        if message.columns is not None:
            is_first_snapshot = before is None or (before.generation == 1 and before.loaded_items is not None)
            if not is_first_snapshot:
                self._note_columns(message.columns)
            self.columns = message.columns

    def _note_columns(self, columns: list[StoredColumn]) -> None:
        if changes := list(_differences(self.columns, columns)):
            self.schema_changes += len(changes)
            self._event_log.add(Topic.SCHEMA_CHANGE, self.name, " ".join(changes))

    def _ended(self, message: messages.Ended, now: float) -> None:
        self.end_attempt()
        if message.failure:
            self.is_lost |= message.failure.cause is Cause.TAKEN_OVER
            self.failures.note(message.failure, now)
        elif message.is_complete:
            self.succeeded_at = now
            self.failures.clear()
        for shortfall in message.unloaded:
            self._event_log.add(Topic.WARNING, self.name, shortfall)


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


@dataclass(frozen=True)
class StandingFailure:
    failure: Failure
    since: float
    outage: Outage | None = None
    """If a run is waiting it out, and has not ended in it."""

    @property
    def remedy(self) -> str:
        return _REMEDIES.get(self.failure.cause, _KEEPS_TRYING)


class Failures:
    """Those that stand for a table or a connection, at most one for each end. A repeat is not announced again."""

    def __init__(self, event_log: EventLog, table: str | None) -> None:
        self.standing: dict[End | None, StandingFailure] = {}
        self.count = 0
        self._event_log = event_log
        self._table = table

    def __bool__(self) -> bool:
        return bool(self.standing)

    @property
    def causes(self) -> set[Cause]:
        return {each.failure.cause for each in self.standing.values()}

    def note(self, failure: Failure, now: float) -> None:
        """An attempt has ended in it."""
        failure = replace(failure, message=self._event_log.redact(failure.message))
        self.count += 1
        if failure.cause is Cause.TAKEN_OVER and failure.cause in self.causes:
            return
        before = self.standing.get(failure.end)
        self.standing = {end: each for end, each in self.standing.items() if each.outage}
        self.standing[failure.end] = standing = StandingFailure(failure, before.since if before else now)
        is_same_outage = before and before.failure.cause in OUTAGES and failure.cause in OUTAGES
        if not (is_same_outage or (before and before.failure == failure)):
            told = Outage(failure.end, Fault.FAILED, failure.message, standing.since)
            self._announce(standing, str(told) if failure.end and standing.remedy is _KEEPS_TRYING else failure.message)

    def begin(self, outage: Outage) -> None:
        if outage.end not in self.standing:
            failure = Failure(Cause(outage.code), self._event_log.redact(outage.cause), outage.end)
            self.standing[outage.end] = StandingFailure(failure, outage.since, outage)
            self.count += 1
            self._announce(self.standing[outage.end], str(outage))

    def end(self, end: End | None) -> None:
        """Of an outage. While another failure stands, that is no recovery."""
        if not (end in self.standing and self.standing[end].outage):
            return
        if len(self.standing) == 1:
            self.clear()
            return
        del self.standing[end]
        for each in self.standing.values():
            self._announce(each, f"The {end or 'sync'} works again. {each.outage or each.failure.message}")

    def judge(self, outages: Outages) -> None:
        """Take over what a worker has found."""
        if not outages:
            self.clear()
        for outage in outages:
            self.begin(outage)
        for end in self.standing.keys() - {outage.end for outage in outages}:
            self.end(end)

    def clear(self) -> None:
        ends, self.standing = list(self.standing), {}
        if ends:
            subject = f"The {ends[0]}" if len(ends) == 1 and ends[0] else "It"
            self._event_log.add(Topic.RECOVERY, self._table, f"{subject} works again.")

    def _announce(self, standing: StandingFailure, text: str) -> None:
        self._event_log.add(Topic.FAILURE, self._table, text, standing.remedy)


class Point(NamedTuple):
    time: float
    lag_seconds: float | None
    rows_per_second: float


class TimeSeries:
    """The recent past of lag and throughput, for plots. Prometheus is the place for a longer one."""

    def __init__(self) -> None:
        self.samples: deque[Point] = deque(maxlen=SPAN_SECONDS // STEP_SECONDS)
        # A commit may hold the rows of several steps, so the rate is taken over a few.
        self._totals: deque[tuple[float, int]] = deque(maxlen=4)

    @property
    def rate(self) -> float:
        return self.samples[-1].rows_per_second if self.samples else 0

    def add(self, now: float, lag: float | None, rows: int) -> None:
        self._totals.append((now, rows))
        then, rows_then = self._totals[0]
        rate = (rows - rows_then) / (now - then) if now > then else 0
        self.samples.append(Point(round(now, 1), None if lag is None else round(lag, 1), round(rate, 1)))
