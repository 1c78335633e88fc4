"""Progress and logs on stderr: bars on a terminal, plain lines elsewhere."""

import logging
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter, defaultdict, deque
from datetime import timedelta

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table

from tailrace.cli.reports import lag_text
from tailrace.engine.progress import Phase, Progress
from tailrace.model.checkpoint import iso_time
from tailrace.wording import counted

_LINE_SECONDS = 10
_RATE_SECONDS = 10
_BAR_WIDTH = 20
_MOST_BARS = 10
_CALM = (Phase.LIVE, Phase.WAITING, Phase.EXPORTING, Phase.STALLED)
_STILL = (Phase.WAITING, Phase.IDLE, Phase.STALLED, Phase.FAILED)
_URGENCY = {Phase.SNAPSHOTTING: 3, Phase.VERIFYING: 3, Phase.EXPORTING: 2, Phase.CATCHING_UP: 2, Phase.LIVE: 1}
_URGENCY |= {Phase.STALLED: 4, Phase.FAILED: 4}


class _Narrator:
    """Puts progress into words."""

    def __init__(self) -> None:
        self._phase: Phase | None = None
        self._marks: deque[tuple[float, int]] = deque()
        """A count for each of the last seconds, since an average over all would hide that nothing moves."""

    def describe(self, progress: Progress) -> str:
        if progress.outages:
            return " ".join(map(str, progress.outages))
        loading = progress.items > 0 or progress.phase in (Phase.SNAPSHOTTING, Phase.VERIFYING, Phase.BACKFILLING)
        count = progress.items if loading else progress.changes
        rate = self._rate(progress.phase, count)
        parts = [counted(count, "item" if loading else "change")]
        if (total := _total(progress)) is not None:
            parts[0] = f"{count:,} of about {counted(total, 'item')}"
        if progress.phase is Phase.BACKFILLING:
            parts[0] = f"{count:,} of {progress.expected_items:,} manifests"
        if rate:
            parts.append(f"{rate:,.0f}/s")
        if rate and total:
            parts.append(f"{timedelta(seconds=round((total - count) / rate))} left")
        if loading and progress.changes:
            parts.append(counted(progress.changes, "change"))
        if not loading and progress.lag_seconds is not None:
            parts.append(f"lag {lag_text(progress.lag_seconds)}")
        return ", ".join(parts)

    def _rate(self, phase: Phase, count: int) -> float:
        now, marks = time.monotonic(), self._marks
        if phase is not self._phase or count < marks[-1][1]:
            self._phase = phase
            marks.clear()
        if not marks or now - marks[-1][0] >= 1:
            marks.append((now, count))
        while len(marks) > 1 and now - marks[1][0] >= _RATE_SECONDS:
            marks.popleft()
        then, count_then = marks[0]
        return (count - count_then) / (now - then) if now - then > 0.2 else 0


class Display(logging.Handler, ABC):
    def __init__(self) -> None:
        super().__init__()
        self._narrators: dict[str, _Narrator] = defaultdict(_Narrator)
        self._one_at_a_time = threading.Lock()

    def show(self, table: str, progress: Progress) -> None:
        """Called from several threads. A command on one table gives no name."""
        with self._one_at_a_time:
            self._show(table, progress)

    @abstractmethod
    def _show(self, table: str, progress: Progress) -> None: ...


class Lines(Display):
    def __init__(self) -> None:
        super().__init__()
        self._last: dict[str, tuple[Phase, float]] = {}

    def emit(self, record: logging.LogRecord) -> None:
        self._write(record.levelname, record.getMessage())

    def _show(self, table: str, progress: Progress) -> None:
        phase, shown_at = self._last.get(table, (None, 0))
        period = 6 * _LINE_SECONDS if phase in _CALM else _LINE_SECONDS
        if progress.phase is not phase or time.monotonic() - shown_at > period:
            self._last[table] = (progress.phase, time.monotonic())
            self._write("INFO", f"{_heading(table, progress)}: {self._narrators[table].describe(progress)}")

    def _write(self, level: str, text: str) -> None:
        sys.stderr.write(f"{iso_time(time.time())} {level} {text}\n")


class Bars(Display):
    """A bar for each of the busiest tables, and one line for the rest."""

    def __init__(self) -> None:
        super().__init__()
        self._console = Console(stderr=True, highlight=False, markup=False, emoji=False)
        self._tables: dict[str, tuple[Progress, str]] = {}
        self._live = Live(console=self._console, transient=True, refresh_per_second=10, get_renderable=self._draw)

    def emit(self, record: logging.LogRecord) -> None:
        self._console.print(record.getMessage(), style="yellow" if record.levelno >= logging.WARNING else None)

    def close(self) -> None:
        if self._live.is_started:
            self._live.stop()
        super().close()

    def _show(self, table: str, progress: Progress) -> None:
        self._tables[table] = (progress, self._narrators[table].describe(progress))
        self._live.start()

    def _draw(self) -> RenderableType:
        tables = list(reversed(self._tables.copy().items()))  # among equals, those that began last are still at work
        tables.sort(key=lambda entry: -_URGENCY.get(entry[1][0].phase, 0))
        grid = Table.grid(Column(style="bold"), padding=(0, 1))
        for table, (progress, detail) in tables[:_MOST_BARS]:
            grid.add_row(_heading(table, progress), _bar(progress), detail)
        if rest := Counter(progress.phase for _, (progress, _) in tables[_MOST_BARS:]):
            return Group(grid, f"and {', '.join(f'{count} {phase}' for phase, count in rest.items())}")
        return grid


def _heading(table: str, progress: Progress) -> str:
    return f"{table} {progress.phase}".lstrip()


def _bar(progress: Progress) -> ProgressBar:
    if progress.phase in _STILL:  # a bar with no total pulses, as if work were under way
        return ProgressBar(1, progress.phase is Phase.IDLE, _BAR_WIDTH)
    return ProgressBar(_total(progress), progress.items, _BAR_WIDTH)


def _total(progress: Progress) -> int | None:
    """DynamoDB's item count is hours old, so it may already have been passed."""
    expected = progress.expected_items
    return expected if expected and expected >= progress.items else None
