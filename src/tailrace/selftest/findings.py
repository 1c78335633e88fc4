"""What Tailrace assumes of AWS and of a destination, and what became of each assumption."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum

from tailrace.clients.aws.client import DENIAL_ADVICE
from tailrace.demo.commands import CommandError
from tailrace.errors import LoginError, TailraceError

_EVERYWHERE = {
    "login": "The destination takes the login, and a new schema",
    "table": "DynamoDB creates a table, and takes the awkward items",
    "snapshot": "A sync turns the stream on, and its Scan delivers each item once",
    "keys": "Keys that differ only in case or blanks stay apart, and the longest is whole",
    "text": "Text is unchanged, also if empty or with NUL, quotes or emoji",
    "binary": "Binary is unchanged, also if empty",
    "numbers": "Numbers of 38 digits are exact",
    "json": "Maps, lists and sets keep their values, and their names' case",
    "types": "The catalog shows the expected names and types",
    "follow": "The same values arrive through the stream, and the last write wins",
    "resume": "After SIGKILL a sync goes on, with nothing lost and no new snapshot",
    "widen": "Columns are added and widened, and stored values convert exactly",
    "delete": "A deleted item's row is flagged, and one that is written again is live",
    "large-json": "JSON of over 64 KB is stored, and a SELECT returns it whole",
    "large-values": "Values of 390 KB, and the largest and smallest number, are kept whole",
    "stop": "SIGTERM ends a sync in good order",
    "verify": "`tailrace verify` counts every item, and finds no difference",
    "scan": "A consistent Scan returns exactly what was written",
    "stream-order": "The stream has each write once, and an item's sequence numbers grow",
    "stream-times": "A record's time is within a minute of its write, by AWS's clock",
}
_REDSHIFT = {
    "staging": "The staging bucket takes a file",
    "grants": "A column can be replaced and granted in one transaction",
    "views": "A view that blocks a change gives the expected error",
    "materialized": "pg_views shows the text of a materialized view",
    "unpivot": "UNPIVOT lists the members of a SUPER value",
    "conflicts": "A conflict between transactions is recognized as one that may pass",
    "load-errors": "This user finds a Parquet error in sys_load_error_detail",
}
_OUT_OF_REACH = {
    "shards": ("Closed shards drain, and their children appear", "a shard rolls over only after hours"),
    "trimming": ("A trimmed shard gives one of the expected errors", "that takes 24 hours"),
    "stream-end": ("A stream that is turned off has every earlier write", "one trial could not show it"),
    "throttling": ("Throttling has one of the expected codes", "that takes a costly load"),
    "exports": ("Exports have the expected layout and checksums", "an export takes many minutes"),
    "pipelines": ("Kinesis, Lambda, streaming views and Firehose act as documented", "none is created"),
    "policies": ("The printed IAM policies suffice", "your own rights are used"),
}
_OUT_OF_REACH_IN_REDSHIFT = {
    "refused-login": ("A refused login is recognized", "five of them lock a user"),
    "stalls": ("Stalled sessions and lock holders are found, and time limits end a COPY", "nothing is made to hang"),
    "column-limit": ("Dropped columns do not count towards the limit", "that takes 1,600 changes of a table"),
}
_CLEANUP = {"cleanup": "All that the test made is removed"}
_COMPLAINT = re.compile(r"^(?:\S+ (?:ERROR|WARNING) |Error: )(.*)", re.MULTILINE)
_DENIAL_ADVICE = "docs/selftest.md lists the IAM actions that are needed."
_LONGEST_REASON = 700


class Outcome(StrEnum):
    HELD = "held"
    FAILED = "failed"
    NOT_CHECKED = "not checked"


@dataclass(frozen=True)
class Finding:
    name: str
    assumption: str
    outcome: Outcome
    why: str | None


@dataclass(frozen=True)
class Leftover:
    what: str
    command: str


@dataclass(frozen=True)
class SelftestResult:
    ok: bool
    stopped: bool
    """By a signal."""
    versions: dict[str, str]
    region: str
    on_aws: bool
    seconds: int
    findings: list[Finding]
    left_behind: list[Leftover]


class MismatchError(TailraceError):
    """Something is not as assumed, and the test can go on. Its text is the test's own, and holds no value."""


class UndecidedError(TailraceError):
    """What a check is about did not come to pass."""


class AbandonedError(Exception):
    """A step has failed, and those that build on it cannot run."""


class Findings:
    def __init__(self, on_redshift: bool, redact: Callable[[str], str]) -> None:
        beyond = _OUT_OF_REACH | (_OUT_OF_REACH_IN_REDSHIFT if on_redshift else {})
        self._assumptions = _EVERYWHERE | (_REDSHIFT if on_redshift else {}) | _CLEANUP
        self._assumptions |= {name: assumption for name, (assumption, _) in beyond.items()}
        self._outcomes: dict[str, tuple[Outcome, str | None]] = {
            name: (Outcome.NOT_CHECKED, why) for name, (_, why) in beyond.items()
        }
        self._redact = redact
        self._obstacle: str | None = None
        self.announce: Callable[[str], None] = lambda _: None

    @contextmanager
    def checking(self, name: str, *, is_needed: bool = False) -> Iterator[None]:
        """The assumption holds if the block ends well. If it `is_needed`, a failure raises AbandonedError."""
        self.announce(f"Checking {name}")
        try:
            yield
        except UndecidedError as error:
            self._outcomes[name] = (Outcome.NOT_CHECKED, str(error))
        except Exception as error:  # whatever it is, a traceback would not be fit for a bug report
            self.note(name, self.reason(error))
            # More logins could lock the user out.
            if isinstance(error, LoginError) or (is_needed and not isinstance(error, MismatchError)):
                self._obstacle = self._obstacle or f"{name} failed"
                raise AbandonedError from None
        else:
            self.note(name, None)

    def note(self, name: str, failure: str | None) -> None:
        self._outcomes[name] = (Outcome.FAILED if failure else Outcome.HELD, failure)

    def reason(self, error: BaseException) -> str:
        """One line that may be made public."""
        if isinstance(error, MismatchError):
            return str(error)
        opening, text = "" if isinstance(error, TailraceError) else f"{type(error).__name__}:", str(error)
        if isinstance(error, CommandError):
            complaints = _COMPLAINT.findall(error.log)
            is_crash = "Traceback (most recent call last)" in error.log
            opening, text = error.finding, "".join((error.log.splitlines() if is_crash else complaints)[-1:])
        text = _DENIAL_ADVICE.join(map(self._redact, text.split(DENIAL_ADVICE)))
        return " ".join(f"{opening} {text}".split())[:_LONGEST_REASON]

    def all(self) -> list[Finding]:
        unreached = (Outcome.NOT_CHECKED, self._obstacle or "the test was stopped")
        return [Finding(name, text, *self._outcomes.get(name, unreached)) for name, text in self._assumptions.items()]
