"""A worker's side of a copy on a cluster. It keeps each page that it reads, and writes it as it is allowed to."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import UUID, uuid4

from tailrace.clients.aws.limiter import Limiter
from tailrace.errors import TransientError
from tailrace.model.keys import Key
from tailrace.model.values import Item
from tailrace.runtime import Runtime
from tailrace.sources.bulk import Bulk
from tailrace.sources.table import Table
from tailrace.transfer.writer import Write, Writer


class Held(NamedTuple):
    ticket: UUID
    """Two reads at one cursor may end at different items, so the cursor does not identify a page."""
    items: int
    next_cursor: str | None
    capacity: float


@dataclass
class Report:
    is_whole: bool = False
    """The page is written to its end."""
    written: int = 0
    capacity: float = 0
    doubts: list[Item] = field(default_factory=list)
    """The keys of a request whose outcome is unknown."""
    setback: TransientError | None = None


class _Meter(Limiter):
    """Only counts. The job keeps the one budget of the whole cluster."""

    spent = 0.0

    def charge(self, units: float) -> None:
        self.spent += units


class Copier:
    def __init__(self, bulk: Bulk, target: Table, key: Key, write_rate: float) -> None:
        self._bulk = bulk
        self._target = target
        self._key = key
        self._write_rate = write_rate
        self._pages: dict[str, tuple[UUID, deque[Write]]] = {}

    def read(self, part: str, cursor: str) -> Held:
        page, (writer, _) = self._bulk.read(part, cursor, 0), self._writer(Report())
        ticket = uuid4()
        self._pages[part] = ticket, writer.latest(map(writer.prepare, page.changes))
        return Held(ticket, len(page.changes), page.cursor, page.capacity)

    def write(self, part: str, ticket: UUID, units: float, deadline: float) -> Report | None:
        """About so many units, and no request after a deadline on AWS's clock. None if the page is not here."""
        held_ticket, waiting = self._pages.get(part, (None, deque[Write]()))
        if held_ticket != ticket:
            return None
        report, before = Report(), len(waiting)
        writer, meter = self._writer(report)
        try:
            while waiting and meter.spent < units and self._target.client.now() < deadline:
                writer.attempt(waiting)
        except TransientError as error:
            report.setback = error
        report.is_whole, report.written, report.capacity = not waiting, before - len(waiting), meter.spent
        if report.is_whole:
            del self._pages[part]
        return report

    def _writer(self, report: Report) -> tuple[Writer, _Meter]:
        runtime = Runtime()
        meter = _Meter(self._write_rate, runtime.now)
        return Writer(self._target, self._key, meter, runtime, report.doubts.extend), meter
