"""What a user sets with `start`. The journal keeps it, so that every later command keeps to the same limits."""

import math
import re
from typing import TypedDict

from msgspec import Struct
from msgspec.structs import replace

from tailrace.clients.aws.session import check_workers
from tailrace.errors import UsageError

_KEY_ARN = re.compile(r"arn:[\w-]+:kms:[\w-]+:\d{12}:key/[\w-]+")


class Flags(TypedDict, total=False):
    """None leaves a setting as it is."""

    max_rcu: float | None
    read_percent: float | None
    max_wcu: float | None
    workers: int | None
    from_export: str | None
    kms_key: str | None
    enable_stream: bool | None
    allow_items: bool | None


class Settings(Struct, frozen=True):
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

    def amended(self, flags: Flags) -> "Settings":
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
