"""The one definition of health: a table is well while the work at both its ends succeeds.

Every piece of work is an `Effort`. An end has an outage once one is overdue, and until work succeeds there again.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from tailrace.errors import (
    BusyError,
    End,
    HeldError,
    OutageError,
    OvertakenError,
    SilenceError,
    TailraceError,
    ThrottledError,
    UsageError,
    sentence,
)

log = logging.getLogger(__name__)

FAILING_SECONDS = 25
"""With the 20 between an idle table's commits, an outage is known within a minute."""
SILENT_SECONDS = 300
"""For work that does not fail. Whatever hangs meets its deadline long before."""
_THROTTLED_SECONDS = 45  # a busy table throttles many calls in a row

_watching: ContextVar[tuple["Health", ...]] = ContextVar("health", default=())


class Fault(StrEnum):
    """A cause in one word, for where no name may show."""

    UNAVAILABLE = "unavailable"
    THROTTLED = "throttled"
    HELD = "held"
    SILENT = "silent"
    FAILED = "failed"
    """It ended the run."""


_FAULTS = {ThrottledError: Fault.THROTTLED, HeldError: Fault.HELD, BusyError: Fault.HELD, SilenceError: Fault.SILENT}


def diagnosis(error: Exception) -> tuple[Fault, str]:
    """Of a run that has ended. That it gave up on an outage is left out, since another may follow."""
    if isinstance(error, OutageError):
        return _fault_of(error.last), sentence(error.last)
    return Fault.FAILED, str(error)


def _fault_of(error: TailraceError) -> Fault:
    return _FAULTS.get(type(error), Fault.UNAVAILABLE)


@dataclass(frozen=True)
class Outage:
    end: End | None
    """None if neither is to blame, as for a wrong setting."""
    code: Fault
    cause: str
    since: float
    """In epoch seconds."""

    def __str__(self) -> str:
        since = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.since))
        return f"The {self.end or 'sync'} has been failing since {since}. {self.cause}"


Outages = tuple[Outage, ...]


class Health:
    """Of one table, over all runs of its sync."""

    def __init__(
        self,
        clock: Callable[[], float],
        on_change: Callable[[Outages], None] = lambda _: None,
        on_success: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_change` also hears that all is well, once a run has proved that. `on_success` hears of each effort."""
        self.clock = clock
        self.outages: Outages = ()
        self._on_change = on_change
        self._on_success = on_success
        self._lock = threading.RLock()
        self._efforts: set[Effort] = set()
        self._is_proven = False
        self._context = copy_context()

    def watching(self) -> AbstractContextManager[None]:
        """The table's own run calls this."""
        self._context = copy_context()
        return watching(self)

    def review(self) -> None:
        with self._lock:
            for effort in self._overdue() if self._efforts else ():
                if all(outage.end is not effort.end for outage in self.outages):
                    outage = Outage(effort.end, effort.fault, effort.cause, time.time() - (self.clock() - effort.began))
                    self._log(logging.ERROR, str(outage))
                    self.outages += (outage,)
                    self._on_change(self.outages)

    def fail(self, error: Exception) -> None:
        """The run has ended. Opening the table again proves little, so this stands until `prove`."""
        end = error.end if isinstance(error, TailraceError) else None
        with self._lock:
            since = next((outage.since for outage in self.outages if outage.end is end), time.time())
            others = (outage for outage in self.outages if outage.end not in (end, None))
            self.outages, self._is_proven = (*others, Outage(end, *diagnosis(error), since)), False

    def prove(self) -> None:
        """Rows have gone from one end to the other, or none were left to go."""
        with self._lock:
            if not self._is_proven:
                self._is_proven = True
                self._lift({None, *End})
                self._on_change(self.outages)

    def begin(self, effort: "Effort") -> None:
        with self._lock:
            self._efforts.add(effort)

    def finish(self, effort: "Effort", has_succeeded: bool) -> None:
        if has_succeeded:
            self._on_success()
        with self._lock:
            self._efforts.discard(effort)
            if has_succeeded and self.outages and self._is_proven and self._lift({effort.end}):
                self._on_change(self.outages)

    def _lift(self, ends: set[End | None]) -> bool:
        ends -= {effort.end for effort in self._overdue()}
        over = [outage for outage in self.outages if outage.end in ends]
        for outage in over:
            self._log(logging.INFO, f"The {outage.end or 'sync'} works again.")
        self.outages = tuple(outage for outage in self.outages if outage not in over)
        return bool(over)

    def _log(self, level: int, message: str) -> None:
        """Under this table's label, though the news may come from another table's work or from work that they share."""
        self._context.copy().run(log.log, level, "%s", message)

    def _overdue(self) -> list["Effort"]:
        now = self.clock()
        return sorted((each for each in self._efforts if now - each.began >= each.grace), key=lambda each: each.began)


@contextmanager
def watching(*healths: Health) -> Iterator[None]:
    """Efforts count for these tables, also those that are handed to `Runtime.start`."""
    token = _watching.set(healths)
    try:
        yield
    finally:
        _watching.reset(token)


class Effort:
    """One piece of work at one end, over all its attempts. Outside a sync, it only says which end an error is of."""

    def __init__(self, end: End) -> None:
        self.end = end
        self.fault, self.cause = Fault.SILENT, "Work there has neither ended nor failed."
        self.grace = SILENT_SECONDS
        self._healths = _watching.get()
        self.began = self._healths[0].clock() if self._healths else 0
        for health in self._healths:
            health.begin(self)

    def note(self, error: TailraceError) -> None:
        """An attempt has failed, and another may follow."""
        error.end = self.end
        self.cause = sentence(error)
        self.fault = _fault_of(error)
        self.grace = _THROTTLED_SECONDS if self.fault is Fault.THROTTLED else FAILING_SECONDS
        for health in self._healths:
            health.review()

    def finish(self, *, has_succeeded: bool) -> None:
        for health in self._healths:
            health.finish(self, has_succeeded)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, TailraceError) and not isinstance(error, UsageError | OvertakenError):
            error.end = error.end or self.end
        self.finish(has_succeeded=error is None)
