"""What the views are made from, and what they are called."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from tailrace.clients.sql import quoted
from tailrace.errors import UsageError
from tailrace.model.names import candidates
from tailrace.model.rules import Rules
from tailrace.sources.table import TableAddress

NAME_BYTES = 127

_ROLE = r"arn:[a-z-]+:iam::\d{12}:role/[\w+=.@/-]+"


class Names(NamedTuple):
    """Each is built only on those before it."""

    stream: str
    snapshot: str
    records: str
    rejected: str
    superseded: str
    items: str
    changes: str
    current: str


@dataclass(frozen=True)
class Views:
    source: str
    """As in dynamodb://TABLE."""
    stream_name: str
    region: str
    role_arn: str
    """The role with which Redshift reads the stream, and the staged snapshot unless DEST names another."""
    rules: Rules
    """Its `block`, `hash` and `types` apply."""
    schema: str | None = None
    staging: str | None = None
    """Where the snapshot is loaded from, in S3."""
    secret_check: str | None = None
    """Of the secret that the forwarder hashes with."""

    def __post_init__(self) -> None:
        # These go into statements that take no parameters.
        for what, text, pattern in (
            ("a Kinesis stream that Redshift can name", self.stream_name, rf"[\w.-]{{1,{NAME_BYTES}}}"),
            ("a Region", self.region, r"[a-z0-9-]+"),
            ("the ARN of a role", self.role_arn, _ROLE),
        ):
            if not re.fullmatch(pattern, text, re.ASCII):
                raise UsageError(f"{text!r} is not {what}. Check its spelling and length.")
        if not self.schema_name.isprintable() or len(self.schema_name.encode()) > NAME_BYTES:
            raise UsageError(f"--schema must be a name of at most {NAME_BYTES} bytes, on one line.")

    @property
    def table(self) -> str:
        return TableAddress.parse(self.source).name

    @property
    def schema_name(self) -> str:
        return (self.schema or "public").encode().lower().decode()  # as Redshift folds it

    @property
    def base(self) -> str:
        """What every object's name begins with."""
        return next(candidates(self.table, NAME_BYTES - len("_superseded")))

    @property
    def names(self) -> Names:
        return Names(*(f"{self.base}_{suffix}" for suffix in Names._fields))

    @property
    def external_schema(self) -> str:
        return next(candidates(f"kinesis_{self.schema_name}_{self.base}", NAME_BYTES))

    @property
    def has_capitals(self) -> bool:
        """Redshift finds such a stream only while identifiers are case-sensitive."""
        return self.stream_name != self.stream_name.lower()

    def qualified(self, name: str) -> str:
        return f"{quoted(self.schema_name)}.{quoted(name)}"

    def shown(self, name: str) -> str:
        return f"{self.schema_name}.{name}"
