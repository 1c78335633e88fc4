"""What happened lately. Each event is also logged, and some go to the webhook."""

import itertools
import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from tailrace.server.redaction import Redactor

log = logging.getLogger(__name__)

KEPT_EVENTS = 500

_LONGEST_MESSAGE = 4000


class Topic(StrEnum):
    FAILURE = "failure"
    RECOVERY = "recovery"
    GAP = "gap"
    SCHEMA_CHANGE = "schema_change"
    REVEAL = "reveal"
    SCRUB = "scrub"
    RESCUE = "rescue"
    WARNING = "warning"
    PROGRESS = "progress"
    CONTROL = "control"


_WARNINGS = (Topic.GAP, Topic.REVEAL, Topic.RESCUE, Topic.WARNING)
_LEVELS = {Topic.FAILURE: logging.ERROR} | dict.fromkeys(_WARNINGS, logging.WARNING)
_numbers = itertools.count(1)


@dataclass(frozen=True)
class Event:
    id: int
    time: float
    type: Topic
    connection: str
    table: str | None
    message: str
    remedy: str | None


class Journal:
    """Of one connection."""

    def __init__(self, connection: str, redact: Redactor, notify: Callable[[Event], None]) -> None:
        self.redact = redact
        self._connection = connection
        self._notify = notify
        # Apart, so that routine lines never push out a failure.
        self._routine: deque[Event] = deque(maxlen=KEPT_EVENTS)
        self._notable: deque[Event] = deque(maxlen=KEPT_EVENTS)

    def add(self, topic: Topic, table: str | None, message: str, remedy: str | None = None) -> None:
        message = self.redact(message)
        event = Event(next(_numbers), time.time(), topic, self._connection, table, _shortened(message), remedy)
        (self._routine if topic in (Topic.PROGRESS, Topic.WARNING) else self._notable).append(event)
        self.log(_LEVELS.get(topic, logging.INFO), table, message, event=topic)
        self._notify(event)

    def log(self, level: int, table: str | None, message: str, **fields: str | None) -> None:
        log.log(level, "%s", self.redact(message), extra={"connection": self._connection, "table": table, **fields})

    def newest_first(self) -> list[Event]:
        return sorted([*self._routine, *self._notable], key=lambda event: -event.id)


def _shortened(message: str) -> str:
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:_LONGEST_MESSAGE]}… The log has the rest."
