"""What a user can set, checked once."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from tailrace.clients.aws.session import check_workers, query_settings
from tailrace.errors import UsageError
from tailrace.model.checkpoint import Mode
from tailrace.model.keys import Key
from tailrace.model.rules import Amendments, Rules
from tailrace.workers import Execution

_LONGEST_INTERVAL = 3600
_URL = re.compile(r"(?i:s3)://(?P<bucket>[a-z0-9][a-z0-9.-]{1,61}[a-z0-9])(?:/(?P<prefix>.*))?")
_OWNER = "bucket_owner"
_PREFIX_BYTES = 900  # a key holds 1,024, and DynamoDB adds its own folders and names


class OnGap(StrEnum):
    RESYNC = "resync"
    FAIL = "fail"


def key_of(names: str | Sequence[str]) -> Key:
    """Text is `PK[,SK]`."""
    return tuple(name.strip() for name in names.split(",")) if isinstance(names, str) else tuple(names)


@dataclass(frozen=True)
class ExportTarget:
    """Where exports go. Two are equal if they make the same request."""

    bucket: str
    prefix: str
    owner: str | None
    settings: dict[str, str] = field(compare=False)
    """How to reach the bucket to read it."""

    @classmethod
    def parse(cls, url: str) -> "ExportTarget":
        address, _, query = url.strip().partition("?")
        if not (match := _URL.fullmatch(address)):
            raise UsageError("--export-to must be s3://BUCKET/PREFIX, with the bucket's name in lower case.")
        prefix = "/".join(filter(None, (match["prefix"] or "").split("/")))
        if not prefix.isprintable() or len(prefix.encode()) > _PREFIX_BYTES:
            raise UsageError(f"The prefix of --export-to must be printable, and at most {_PREFIX_BYTES} bytes long.")
        settings = query_settings(query, also=[_OWNER])
        owner = settings.pop(_OWNER, None)
        if owner and not re.fullmatch("[0-9]{12}", owner):
            raise UsageError(f"{_OWNER} is {owner!r}, but must be the 12 digits of the bucket's account.")
        return cls(match["bucket"], prefix, owner, settings)

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}"


@dataclass(frozen=True)
class Options:
    follow: bool = False
    interval: float | None = None
    """None leaves it to the destination."""
    mode: Mode | None = None
    """None keeps the table's mode."""
    key: Key | None = None
    from_export: str | None = None
    export_to: str | None = None
    max_rcu: float | None = None
    """None is half the table's capacity, and 0 is no limit."""
    workers: int | None = None
    execution: Execution = field(default_factory=Execution)
    fail_on_gap: bool = False
    enable_stream: bool = False
    resync: bool = False
    rules: Rules | Amendments = field(default_factory=Amendments)
    """A configuration file states all of them. A command changes only those that it names."""
    turned_off: frozenset[str] = frozenset()
    """The `SWITCHES` that a configuration file sets to false, and does not merely leave out."""

    def __post_init__(self) -> None:
        if self.interval is not None and not 0 <= self.interval <= _LONGEST_INTERVAL:
            raise UsageError(f"--interval is {self.interval:g}, but must be 0 to {_LONGEST_INTERVAL} seconds.")
        if self.workers is not None:
            check_workers(self.workers)
        if self.max_rcu is not None and not 0 <= self.max_rcu < math.inf:
            raise UsageError(f"--max-rcu is {self.max_rcu:g}, but must be a positive number, or 0 for no limit.")
        if self.export_to is not None:
            ExportTarget.parse(self.export_to)  # refuses a bad URL before anything is touched
        if self.key is not None and not (1 <= len(set(self.key)) == len(self.key) <= 2 and all(self.key)):
            raise UsageError("--key names the partition key and, if there is one, the sort key: --key PK[,SK].")

    @property
    def reads_at_once(self) -> int:
        return self.workers or self.execution.usual_workers
