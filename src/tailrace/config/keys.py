"""Every key of the file, where it goes and what its value looks like."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import msgspec

from tailrace.connections.definition import AllowNew
from tailrace.errors import UsageError
from tailrace.model.checkpoint import Mode
from tailrace.model.rules import TypeChange
from tailrace.settings import OnGap
from tailrace.workers import ExecutorKind


@dataclass(frozen=True)
class Form:
    """What a value must be."""

    type: Any
    wording: str

    def read(self, value: object) -> Any:
        if isinstance(value, str) and isinstance(self.type, type) and issubclass(self.type, StrEnum):
            value = value.strip().lower()
        if value == "":
            raise UsageError(f"It is empty, but must be {self.wording}.")
        try:
            return msgspec.convert(value, self.type)
        except msgspec.ValidationError:
            # The value is not quoted: it may be a secret in the wrong place.
            raise UsageError(f"It must be {self.wording}.") from None


@dataclass(frozen=True)
class Level:
    """A kind of section."""

    place: str
    forms: Mapping[str, Form]


def _one_of(choices: type[StrEnum]) -> Form:
    *others, last = (f'"{choice}"' for choice in choices)
    return Form(choices, f"{', '.join(others)} or {last}")


def _list_like(example: str) -> Form:
    return Form(tuple[str, ...], f"a list of quoted names in brackets, as in {example}")


def _table_like(example: str) -> Form:
    return Form(dict[str, Any], f"written as in {example}")


TEXT = Form(str, "text in quotes")
SECTION = Form(dict[str, Any], "a section, with its name in single brackets on a line of its own")

_SWITCH = Form(bool, "true or false, without quotes")
_COUNT = Form(int, "a whole number, without quotes")
_SECONDS = Form(float, "a number of seconds, without quotes or a unit")
_ATTRIBUTES = _list_like('["email", "address.street"]')
_TABLES = _list_like('["orders", "prod-*"]')

FILE = Level("at the top of the file, above every section", {"version": _COUNT, "connections": SECTION})

TABLE = Level(
    "under [connections.{connection}.tables.TABLE]",
    {
        "dest_table": TEXT,
        "mode": _one_of(Mode),
        "interval": _SECONDS,
        "key": Form(str | tuple[str, ...], 'the key\'s attributes, as in ["pk", "sk"]'),
        "from_export": TEXT,
        "export_to": TEXT,
        "max_rcu": Form(float, "a number, without quotes"),
        "workers": _COUNT,
        "executor": _one_of(ExecutorKind),
        "ray_address": TEXT,
        "on_gap": _one_of(OnGap),
        "enable_stream": _SWITCH,
        "block": _ATTRIBUTES,
        "hash": _ATTRIBUTES,
        "reveal": _ATTRIBUTES,
        "optional": _ATTRIBUTES,
        "history": _SWITCH,
        "history_table": TEXT,
        "keep_expired": _SWITCH,
        "types": _table_like('{ total = "decimal(12,2)" }'),
        "on_type_change": _one_of(TypeChange),
        "rename": _table_like('{ GSI1PK = "gsi_1_pk" }'),
        "system_prefix": TEXT,
        "split": _table_like('{ by = "sk", separator = "#" }'),
        "attributes": _list_like('["coupon"]'),
    },
)

OF_ONE_TABLE = ("dest_table", "history_table", "key", "from_export")
"""These are no defaults for the tables of an account."""

CONNECTION = Level(
    "under [connections.{connection}], above its tables",
    {
        "source": TEXT,
        "destination": TEXT,
        "schema": TEXT,
        "staging": TEXT,
        "lock_timeout": _SECONDS,
        "include": _TABLES,
        "exclude": _TABLES,
        "allow_new": _one_of(AllowNew),
        "snapshot_order": _TABLES,
        "parallel_snapshots": _COUNT,
        "paused": _SWITCH,
        "sync_frequency": Form(int, "a whole number of minutes, without quotes or a unit"),
        "tables": Form(dict[str, Any], "a section for each table, as in [connections.NAME.tables.orders]"),
        **TABLE.forms,
    },
)

SPLIT = Level(
    'inside a split, as in split = {{ by = "sk", separator = "#" }}',
    {
        "by": TEXT,
        "separator": TEXT,
        "prefixes": _table_like('{ orders = "ORDER#" }'),
        "whole": _list_like('["PROFILE"]'),
    },
)

LEVELS = (FILE, TABLE, CONNECTION, SPLIT)

OTHER_WORDS = {
    "dest": "destination",
    "target": "destination",
    "url": "destination",
    "database": "destination",
    "pins": "types",
    "columns": "attributes",
    "name": "dest_table",
}
"""What people write for a key, where the spelling gives no hint."""
