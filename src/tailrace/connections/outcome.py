"""How a job went for one table, and how its failure is kept from the others."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from tailrace.connections.labels import about
from tailrace.connections.link import Link
from tailrace.connections.wording import with_keys
from tailrace.errors import StoppedError, TailraceError

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class Outcome(Generic[T]):
    connection: str
    table: str | None
    """The source's name. None if the connection itself failed."""
    result: T | None = None
    error: TailraceError | None = None
    idle_patterns: list[str] = field(default_factory=list)
    """Those of its connection's `include` and `exclude` that match no table."""


def attempt(link: Link, table: str | None, work: Callable[[], T]) -> Outcome[T]:
    """A failure is logged at once, since the other tables may go on for days."""
    name = link.connection.name
    with about(None if table is None else link.label(table)):
        try:
            return Outcome(name, table, work(), idle_patterns=link.idle_patterns)
        except Exception as raised:
            error = _explained(raised)
            if not isinstance(error, StoppedError):
                log.error("%s", f"{name}: {error}" if table is None else error, exc_info=error.__cause__)
            return Outcome(name, table, error=error, idle_patterns=link.idle_patterns)


def _explained(raised: Exception) -> TailraceError:
    if isinstance(raised, TailraceError):
        raised.args = (with_keys(str(raised)),)
        return raised
    if isinstance(raised, OSError):
        return TailraceError(str(raised))
    error = TailraceError(f"Tailrace failed with an unexpected {type(raised).__name__}. This is a bug.")
    error.__cause__ = raised  # its text is left out, since it may quote an item
    return error
