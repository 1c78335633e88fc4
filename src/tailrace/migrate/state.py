"""Where a migration stands, and its settings. This is one file of the journal, and replacing it is the only commit.

Times are epoch seconds on AWS's clock.
"""

import math
import re
from bisect import bisect_right
from enum import StrEnum
from typing import TypedDict

from msgspec import Struct
from msgspec.structs import replace

from tailrace.errors import UsageError
from tailrace.model.checkpoint import Gap, SnapshotState, StreamPosition
from tailrace.settings import check_workers
from tailrace.transfer.definition import Definition

FORMAT = 2
"""The version of the state, pages and findings. Format 1 lacks only fields with a default, so it is read as it is."""

_KEY_ARN = re.compile(r"arn:[\w-]+:kms:[\w-]+:\d{12}:key/[\w-]+")


class StartFlags(TypedDict, total=False):
    """The settings that one `start` gives. None leaves a setting as it is."""

    max_rcu: float | None
    read_percent: float | None
    max_wcu: float | None
    workers: int | None
    from_export: str | None
    kms_key: str | None
    enable_stream: bool | None
    allow_items: bool | None


class MigrationSettings(Struct, frozen=True):
    """What a user sets with `start`. The journal keeps it, so that every later command keeps to the same limits."""

    max_rcu: float | None = None
    """None leaves it to `read_percent`, and 0 is no limit."""
    read_percent: float = 50
    max_wcu: float = 0
    workers: int = 16
    from_export: str | None = None
    kms_key: str | None = None
    enable_stream: bool = False
    allow_items: bool = False

    def __post_init__(self) -> None:
        for flag, units in (("--max-rcu", self.max_rcu or 0), ("--max-wcu", self.max_wcu)):
            if not 0 <= units < math.inf:
                raise UsageError(f"{flag} is {units:g}, but must be a positive number, or 0 for no limit.")
        if not 0 < self.read_percent <= 100:
            raise UsageError(f"--read-percent is {self.read_percent:g}, but must be above 0 and at most 100.")
        check_workers(self.workers)

    def amended(self, flags: StartFlags) -> "MigrationSettings":
        given = {name: value for name, value in flags.items() if value is not None}
        # An alias or an id would do for CreateTable, but not in the policy that a dry run prints.
        if (key := flags.get("kms_key")) is not None and not _KEY_ARN.fullmatch(key):
            raise UsageError(f"--kms-key is {key!r}, but must be a key's ARN: arn:aws:kms:REGION:ACCOUNT:key/ID.")
        if "read_percent" in given:
            if "max_rcu" in given:
                raise UsageError("--max-rcu and --read-percent both limit reads. Choose one.")
            return replace(self, max_rcu=None, **given)
        return replace(self, **given)

    def read_rate(self, capacity: int) -> float:
        return capacity * self.read_percent / 100 if self.max_rcu is None else self.max_rcu


class Side(StrEnum):
    SOURCE = "source"
    TARGET = "target"

    @property
    def other(self) -> "Side":
        return Side.TARGET if self is Side.SOURCE else Side.SOURCE


class MigrationPhase(StrEnum):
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
        return Side.TARGET if self in (MigrationPhase.SHIFTING, MigrationPhase.CUT_OVER) else Side.SOURCE


class TableIdentity(Struct, frozen=True):
    arn: str
    id: str


class LeaseHolder(Struct, frozen=True):
    """The process that holds the lease."""

    job: str
    process: str
    beat: int
    """Counts its saves, so that the state never has the same bytes twice."""
    expires_at: float


class FileSeries(Struct, frozen=True):
    """Numbered files. A file's name holds the term that wrote it, so an overtaken process cannot replace one."""

    end: int = 0
    terms: tuple[tuple[int, int], ...] = ()
    """Each term's first number, and the term."""

    def term_of(self, number: int) -> int:
        return self.terms[bisect_right(self.terms, number, key=lambda run: run[0]) - 1][1]

    def extended(self, term: int) -> "FileSeries":
        is_known = self.terms and self.terms[-1][1] == term
        return FileSeries(self.end + 1, self.terms if is_known else (*self.terms, (self.end, term)))


class CapturePosition(Struct, frozen=True):
    """How far a table's stream is in the journal."""

    position: StreamPosition
    ignore_before: float = 0

    @property
    def read_to(self) -> float:
        return self.position.complete_until or self.position.floor


class Verification(Struct, frozen=True):
    """The tables were equal, except perhaps in keys that the journal has from `page` on."""

    page: int
    at: float


class MigrationState(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    phase: MigrationPhase = MigrationPhase.COPYING
    tables: dict[Side, TableIdentity]
    definition: Definition
    """The source's, as last read."""
    settings: MigrationSettings = MigrationSettings()
    term: int = 0
    """Rises each time the lease is taken."""
    holder: LeaseHolder | None = None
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
    loads: tuple[SnapshotState, ...] | None = None
    """What is left of the copy, or None before the source's stream is joined."""
    copied: int = 0
    captures: dict[Side, CapturePosition] = {}
    pages: FileSeries = FileSeries()
    applied: int = 0
    """The first page that holds something not yet known to be in the other table."""
    applied_to: float | None = None
    """Changes up to about this time are in the other table. For display only."""
    echoed: int = 0
    """The first page whose writes may not have come back through the other table's stream."""
    awaited_echo: tuple[float, int] | None = None
    """A time, and what `echoed` becomes once that stream is well past it. So short runs move it on too."""
    findings: FileSeries = FileSeries()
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
