"""What a user decides about a pipeline. The stack keeps it, so a flag that is left out changes nothing."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tailrace.destinations.redshift.bucket import Staging
from tailrace.errors import TailraceError, UsageError
from tailrace.model.rules import Amendments, Rules
from tailrace.model.types import pin

T = TypeVar("T")

FORMAT = 2
NO_TOPIC = "none"
INFERRED = "auto"

_RANGES = {
    "timeout": (10, 900),
    "memory": (128, 10_240),
    "batch_size": (1, 10_000),
    "parallelization": (1, 10),
    "shards": (0, 10_000),
    "retention_days": (1, 365),
}
_TOPIC = re.compile(r"arn:[a-z-]+:sns:[a-z0-9-]+:\d{12}:[\w-]{1,256}", re.ASCII)
_MASK_FLAGS = ("block", "hash", "reveal", "optional")
_MASKS_BYTES = 3_500  # all of a function's variables share 4 KB


class Flags(TypedDict, total=False):
    timeout: int | None
    memory: int | None
    batch_size: int | None
    parallelization: int | None
    shards: int | None
    retention_days: int | None
    alarm_topic: str | None
    block: str | Sequence[str] | None
    hash: str | Sequence[str] | None
    reveal: str | Sequence[str] | None
    optional: str | Sequence[str] | None
    types: Mapping[str, str] | None
    schema: str | None
    staging: str | None


class Settings(Struct, frozen=True, kw_only=True):
    timeout: int = 900
    memory: int = 128
    batch_size: int = 500
    parallelization: int = 1
    shards: int = 0
    """0 is on-demand."""
    retention_days: int = 15
    alarm_topic: str = NO_TOPIC
    rules: Rules = Rules()
    schema: str | None = None
    staging: str | None = None

    def __post_init__(self) -> None:
        for field, (least, most) in _RANGES.items():
            if not (isinstance(value := getattr(self, field), int) and least <= value <= most):
                raise UsageError(f"--{field.replace('_', '-')} is {value}, but must be {least} to {most:,}.")
        if self.alarm_topic != NO_TOPIC and not _TOPIC.fullmatch(self.alarm_topic):
            raise UsageError(f"--alarm-topic takes the ARN of an SNS topic, or {NO_TOPIC}.")
        if self.schema == "":
            raise UsageError("--schema cannot be empty.")
        if self.staging is not None:
            Staging.parse(self.staging)
        if len(self.masks_json) > _MASKS_BYTES:
            raise UsageError(
                f"The blocked and hashed names take over {_MASKS_BYTES:,} bytes, which is all that Lambda's "
                "variables have room for. Name the maps that hold them instead."
            )

    @property
    def masks_json(self) -> str:
        return json.dumps({"block": self.rules.block, "hash": self.rules.hash})

    def amended(self, flags: Flags) -> "Settings":
        given: dict[str, Any] = {
            name: value for name, value in flags.items() if value is not None and name not in _MASK_FLAGS
        }
        pins = given.pop("types", {})
        types = {name: column_type for name, column_type in self.rules.types.items() if name not in pins}
        types |= {name: pin(text) for name, text in pins.items() if text != INFERRED}
        if any(column_type.rounds for column_type in types.values()):
            raise UsageError("The views do not round. Leave out `rounded`, and round in your query.")
        rules = amendments(flags).applied_to(replace(self.rules, types={}))
        # Sorted, so that the order of flags is no change to deploy.
        masks = {name: _names(getattr(rules, name)) for name in _MASK_FLAGS}
        return replace(self, rules=replace(rules, types=dict(sorted(types.items())), **masks), **given)


class Deployment(Struct, frozen=True, kw_only=True):
    """What is stored with a stack."""

    format: int = FORMAT
    table_arn: str
    settings: Settings
    secret_check: str | None = None

    @property
    def masking(self) -> tuple[str, str | None]:
        """All that decides how a value is sent."""
        return self.settings.masks_json, self.secret_check

    def encoded(self) -> str:
        # In ASCII, since CloudFormation returns nothing else intact.
        return json.dumps(msgspec.to_builtins(replace(self, format=FORMAT)))

    @classmethod
    def decode(cls, text: str | bytes, place: str) -> "Deployment":
        found = decoded(text, cls, FORMAT, place)
        if found.format > 1:
            return found
        return replace(found, settings=replace(found.settings, rules=found.settings.rules.widened()))


def amendments(flags: Flags) -> Amendments:
    given: Mapping[str, Any] = flags
    return Amendments(None, **{name: _names(() if given.get(name) is None else given[name]) for name in _MASK_FLAGS})


def decoded(text: str | bytes, kind: type[T], newest_format: int, place: str) -> T:
    try:
        if (found := msgspec.json.decode(text, type=_Versioned).format) > newest_format:
            raise TailraceError(
                f"{place} has format {found}, and this release knows {newest_format}. Upgrade Tailrace."
            )
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError as error:
        raise TailraceError(f"The settings in {place} are damaged ({error}). Restore or remove them.") from None


class _Versioned(Struct):
    format: int


def _names(given: str | Sequence[str]) -> tuple[str, ...]:
    """A string is one name, not its letters."""
    return (given,) if isinstance(given, str) else tuple(sorted(set(given)))
