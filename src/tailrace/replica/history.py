"""How changes open and close the versions of a key. Intervals include their end, and never overlap."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from tailrace.model.changes import INCREMENTAL_RANK, STREAM_RANK, rank_of, version
from tailrace.model.checkpoint import Baseline, timestamp
from tailrace.replica.routing import Arrival

FOREVER = datetime(9999, 12, 31, 23, 59, 59, 999_000)  # noqa: DTZ001 (stored times are UTC without a zone)
INSTANT = timedelta(microseconds=1)

_STEP = timedelta(milliseconds=1)  # Streams gives whole seconds, so the versions within one are set this far apart
_CROWDED = timedelta(milliseconds=900)  # from here on they are an instant apart, so that they stay within it


@dataclass(slots=True)
class Span:
    """One row of a history table."""

    entity: str
    start: datetime
    end: datetime
    from_snapshot: bool
    content: str | None
    stored_end: datetime | None = None
    """By which, with its key, a stored row is found."""
    place: int | None = None
    """Of a new row, among the changes of its entity."""
    deleted: bool = False
    expired: bool = False


class Timeline:
    """The latest spans of one key, in order."""

    def __init__(self, spans: list[Span], stored_version: str, baseline: Baseline | None) -> None:
        self.spans = spans
        self.removed: list[Span] = []
        self._version = stored_version
        self._baseline = baseline

    def add(self, arrival: Arrival) -> None:
        """Changes must come in order. One that is repeated or outranked is passed over."""
        header = arrival.header
        if header.version <= self._version:
            return
        in_doubt = self._baseline is not None and self._version < version(self._baseline.generation)
        self._version = header.version
        if self._tells_nothing_new(arrival, in_doubt):
            return
        from_snapshot = rank_of(header.version) < STREAM_RANK
        not_before = self._baseline.not_before if self._baseline and from_snapshot else 0
        time = timestamp(max(header.time, not_before))
        # A snapshot that was read after this change shows its result or a later one, and the stream brings them all.
        while self.spans and self.spans[-1].from_snapshot and self.spans[-1].start >= time:
            self.removed.append(self.spans.pop())
        if self.spans:
            last = self.spans[-1].start
            time = max(time, last + (_STEP if last - time < _CROWDED else INSTANT))
            self._close(self.spans[-1], time, arrival, in_doubt)
        if not header.deleted:
            self.spans.append(Span(arrival.entity, time, FOREVER, from_snapshot, header.content, place=arrival.place))

    def _tells_nothing_new(self, arrival: Arrival, in_doubt: bool) -> bool:
        """A Scan's row or an archived item shows a state, not a change."""
        header, rank = arrival.header, rank_of(arrival.header.version)
        if header.deleted or not (header.expired or rank < INCREMENTAL_RANK):
            return False
        if header.key_only:
            return True
        if not self.spans or (active := self.spans[-1]).end != FOREVER:
            return False
        # While the stream is unbroken, any difference is a record that is still on its way.
        return not in_doubt or (active.content, active.entity) == (header.content, arrival.entity)

    def _close(self, last: Span, time: datetime, arrival: Arrival, in_doubt: bool) -> None:
        if last.end < time:
            return
        last.end = time - INSTANT
        if in_doubt and self._baseline and self._baseline.complete_until is not None:
            last.end = max(last.start, min(last.end, timestamp(self._baseline.complete_until) - INSTANT))
        last.deleted = arrival.header.deleted
        last.expired = arrival.header.deleted and arrival.header.expired
