"""What Tailrace assumes of AWS and of a destination, and what became of each assumption, worded to be made public."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum

from tailrace.clients.aws.client import policy_advice
from tailrace.demo.terminal import CommandError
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
_VARIABLES = (
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE", "AWS_DEFAULT_PROFILE"),
    *("PGHOST", "PGUSER", "PGPASSWORD", "PGDATABASE", "PGSERVICE", "TAILRACE_REDSHIFT_PASSWORD"),
    *("USER", "LOGNAME", "HOME"),
)
# What a server or a library names of its own accord, such as the caller's role or the address behind a host.
_PATTERNS = {
    r"\barn:[^\s\"']*[^\s\"'.,:]": "<arn>",
    r"\b[a-z][a-z0-9]*://(?!BUCKET|\[?USER)[^\s\"']*[^\s\"'.,:]": "<url>",
    r"\b(?:AKIA|ASIA|AROA|AIDA)[A-Z0-9]{12,}": "<key>",
    r"[\w.+=-]+@[\w.-]+\w": "<user>",
    r"\b\d{1,3}(?:\.\d{1,3}){3}\b": "<host>",
    r"(?<![\w:])(?=[0-9a-f:]*::|(?:[0-9a-f]+:){7})[0-9a-f]*:[0-9a-f:]+(?![\w:])": "<host>",
    r"\b(?:[\w-]+\.){2,}[a-z]{2,}\b": "<host>",
    r"(?<![\w>/])/[^\s\"']*[^\s\"'.,:]": "<path>",
    r"\d{12,}": "<number>",
    r"\S{80,}": "<value>",
}
_QUOTED = re.compile(r'"[^"]*"|(?<!\w)\'[^\']*\'|»[^«»]*«|«[^«»]*»|“[^”]*”')
_DETAIL = re.compile(r"^(?:DETAIL|CONTEXT|LINE \d+):.*", re.MULTILINE | re.DOTALL)  # these quote rows and statements


class CheckOutcome(StrEnum):
    HELD = "held"
    FAILED = "failed"
    NOT_CHECKED = "not checked"


@dataclass(frozen=True)
class Assumption:
    name: str
    assumption: str
    outcome: CheckOutcome
    why: str | None


class Scratch(ABC):
    """Something that the test makes, and must remove however it ends."""

    what: str
    may_exist = False

    @abstractmethod
    def create(self) -> None: ...

    @abstractmethod
    def remove(self) -> None: ...

    @abstractmethod
    def removal_command(self, *, public: bool) -> str:
        """If `public`, with placeholders for the user's own names."""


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
    findings: list[Assumption]
    left_behind: list[Leftover]


class MismatchError(TailraceError):
    """Something is not as assumed, and the test can go on. Its text is the test's own, and holds no value."""


class UndecidedError(TailraceError):
    """What a check is about did not come to pass."""


class AbandonedError(Exception):
    """A step has failed, and those that build on it cannot run."""


class Checklist:
    def __init__(self, on_redshift: bool, redact: Callable[[str], str]) -> None:
        beyond = _OUT_OF_REACH | (_OUT_OF_REACH_IN_REDSHIFT if on_redshift else {})
        self._assumptions = _EVERYWHERE | (_REDSHIFT if on_redshift else {}) | _CLEANUP
        self._assumptions |= {name: assumption for name, (assumption, _) in beyond.items()}
        self._outcomes: dict[str, tuple[CheckOutcome, str | None]] = {
            name: (CheckOutcome.NOT_CHECKED, why) for name, (_, why) in beyond.items()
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
            self._outcomes[name] = (CheckOutcome.NOT_CHECKED, str(error))
        except Exception as error:  # whatever it is, a traceback would not be fit for a bug report
            self.note(name, self.reason(error))
            # More logins could lock the user out.
            if isinstance(error, LoginError) or (is_needed and not isinstance(error, MismatchError)):
                self._obstacle = self._obstacle or f"{name} failed"
                raise AbandonedError from None
        else:
            self.note(name, None)

    def note(self, name: str, failure: str | None) -> None:
        self._outcomes[name] = (CheckOutcome.FAILED if failure else CheckOutcome.HELD, failure)

    def reason(self, error: BaseException) -> str:
        """One line that may be made public."""
        if isinstance(error, MismatchError):
            return str(error)
        opening, text = "" if isinstance(error, TailraceError) else f"{type(error).__name__}:", str(error)
        if isinstance(error, CommandError):
            complaints = _COMPLAINT.findall(error.log)
            is_crash = "Traceback (most recent call last)" in error.log
            opening, text = error.summary, "".join((error.log.splitlines() if is_crash else complaints)[-1:])
        text = _DENIAL_ADVICE.join(map(self._redact, text.split(policy_advice())))
        return " ".join(f"{opening} {text}".split())[:_LONGEST_REASON]

    def all(self) -> list[Assumption]:
        unreached = (CheckOutcome.NOT_CHECKED, self._obstacle or "the test was stopped")
        return [
            Assumption(name, text, *self._outcomes.get(name, unreached)) for name, text in self._assumptions.items()
        ]


class ReportRedactor:
    """Takes out of an error's text whatever says whose it is. Too much is better than too little."""

    def __init__(self, harmless: Iterable[str]) -> None:
        """`harmless` are the test's own names, which stay even in quotes."""
        self._harmless = set(harmless)
        self._names: dict[str, str] = {}
        self.hide("setting", *map(os.environ.get, _VARIABLES))

    def hide(self, label: str, *names: object) -> None:
        self._names |= {str(name): f"<{label}>" for name in names if name and str(name).strip("/.")}

    def __call__(self, text: str) -> str:
        text = _QUOTED.sub(lambda match: match[0] if match[0][1:-1] in self._harmless else "<hidden>", text)
        text = _DETAIL.sub("", text)
        text = re.sub(r"\S{1000,}", "<value>", text)  # on which the patterns would be slow
        for name in sorted(self._names, key=len, reverse=True):
            # With the rest of its word, which may be an address. Flags and earlier labels stay.
            word = rf"(?<![^\s(])(?!--|<\w+>\W*(?!\S))(?:[^\s(]*[^\w\s(])?{re.escape(name)}(?!\w)(?:\S*[^\s.,:)])?"
            text = re.sub(word, self._names[name], text)
        for pattern, label in _PATTERNS.items():
            text = re.sub(pattern, label, text)
        return text
