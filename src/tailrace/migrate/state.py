"""Where a migration stands. It is one file of the journal, and replacing that file is the only commit.

Times are epoch seconds on AWS's clock.
"""

from bisect import bisect_right
from enum import StrEnum

from msgspec import Struct

from tailrace.migrate.settings import Settings
from tailrace.model.checkpoint import Gap, Load, StreamPosition
from tailrace.transfer.definition import Definition

FORMAT = 2
"""Of the state, the pages and the findings. Format 1 lacks only what has a default, so it is read as it is."""


class Side(StrEnum):
    SOURCE = "source"
    TARGET = "target"

    @property
    def other(self) -> "Side":
        return Side.TARGET if self is Side.SOURCE else Side.SOURCE


class Phase(StrEnum):
    COPYING = "copying"
    FOLLOWING = "following"
    SHIFTING = "shifting"
    """Both tables take the application's writes."""
    CUT_OVER = "cut-over"
    ROLLED_BACK = "rolled-back"
    CLEANING = "cleaning"
    FINISHED = "finished"
    """Only the state is left, so that a restart of `start` cannot begin the move again."""

    @property
    def leader(self) -> Side:
        """The table that is right where the two differ."""
        return Side.TARGET if self in (Phase.SHIFTING, Phase.CUT_OVER) else Side.SOURCE


class Identity(Struct, frozen=True):
    arn: str
    id: str


class Holder(Struct, frozen=True):
    """Of the lease."""

    job: str
    process: str
    beat: int
    """Counts its saves, so that the state never has the same bytes twice."""
    expires_at: float


class Series(Struct, frozen=True):
    """Numbered files. A file's name holds the term that wrote it, so an overtaken process cannot replace one."""

    end: int = 0
    terms: tuple[tuple[int, int], ...] = ()
    """Each term's first number, and the term."""

    def term_of(self, number: int) -> int:
        return self.terms[bisect_right(self.terms, number, key=lambda run: run[0]) - 1][1]

    def extended(self, term: int) -> "Series":
        is_known = self.terms and self.terms[-1][1] == term
        return Series(self.end + 1, self.terms if is_known else (*self.terms, (self.end, term)))


class Capture(Struct, frozen=True):
    """How far a table's stream is in the journal."""

    position: StreamPosition
    ignore_before: float = 0


class Verification(Struct, frozen=True):
    """The tables were equal, except perhaps in keys that the journal has from `page` on."""

    page: int
    at: float


class State(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    phase: Phase = Phase.COPYING
    tables: dict[Side, Identity]
    definition: Definition
    """The source's, as last read."""
    settings: Settings = Settings()
    term: int = 0
    """Rises each time the lease is taken."""
    holder: Holder | None = None
    was_taken_over: bool = False
    """A holder did not let go, and the keys that it may have had in flight are yet to be noted."""
    saved_at: float = 0
    followed_at: float = 0
    """When `start --follow` last carried changes."""
    has_standby: bool = False
    """It has stepped aside for another command, and is to take the lease again."""
    streams_turned_on: dict[Side, str] = {}
    """By ARN, or empty between the decision and the answer."""
    version_attribute: str | None = None
    loads: tuple[Load, ...] | None = None
    """What is left of the copy, or None before the source's stream is joined."""
    copied: int = 0
    captures: dict[Side, Capture] = {}
    pages: Series = Series()
    applied: int = 0
    """The first page that holds something not yet known to be in the other table."""
    applied_to: float | None = None
    """Changes up to about this time are in the other table. For display only."""
    echoed: int = 0
    """The first page whose writes may not have come back through the other table's stream."""
    awaited_echo: tuple[float, int] | None = None
    """A time, and what `echoed` becomes once that stream is well past it. So short runs move it on too."""
    findings: Series = Series()
    open_findings: int = 0
    """The first file of findings since the application last changed tables."""
    unadopted: tuple[int, int] | None = None
    """Files of findings whose keys the target must still take from the source, after a rollback."""
    stragglers: int = 0
    conflicts: int = 0
    overwritten: int = 0
    dismissed: int = 0
    """Findings that the user has dealt with, and that those three no longer count."""
    gap: Gap | None = None
    """The latest one."""
    repair_at: int | None = None
    """After a gap, the page at which applying stops until the tables have been compared."""
    verified: Verification | None = None

    @property
    def set_aside(self) -> int:
        return self.stragglers + self.conflicts + self.overwritten
