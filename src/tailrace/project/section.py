"""A section of the configuration file: the keys that it may have, and the mistakes found in it."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from enum import StrEnum
from typing import Any

import msgspec

from tailrace.clients.aws.session import Access
from tailrace.errors import UsageError
from tailrace.model.checkpoint import Mode
from tailrace.model.rules import TypeChange
from tailrace.project.connection import AllowNew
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


_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_FLAG_FIRST = re.compile(r"^--[a-z-]+")


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def dotted(*path: str) -> str:
    """A full key, as TOML spells it."""
    return ".".join(part if _BARE_KEY.fullmatch(part) else quoted(part) for part in path)


@dataclass
class Section:
    """Holds only values of the right form. Reading goes on after a mistake, so that one run reports them all."""

    path: tuple[str, ...]
    mistakes: list[str]
    """Of the whole file."""
    values: dict[str, Any] = field(default_factory=dict)
    written: tuple[str, ...] = ()
    """Its keys, those with a mistake too."""

    @classmethod
    def of_file(cls, document: Mapping[str, Any]) -> "Section":
        return cls((), [])._filled(document, FILE)

    def inner(self, key: str, level: Level) -> "Section":
        return Section((*self.path, key), self.mistakes)._filled(self.values[key], level)

    def named(self, key: str, form: Form) -> "Section":
        """An inner section whose keys are names that the user chooses."""
        section = Section((*self.path, key), self.mistakes)
        for name, value in self.values.get(key, {}).items():
            with section.blaming(name):
                if form is TEXT and isinstance(value, dict) and value:
                    raise UsageError(f"A name with a dot needs quotes, as in {quoted(_rejoined(name, value))}.")
                section.values[name] = form.read(value)
        return section

    def sections(self, key: str, level: Level) -> dict[str, "Section"]:
        holder = self.named(key, Form(dict[str, Any], f"a section, as in [{dotted(*self.path, key)}.NAME]"))
        return {name: holder.inner(name, level) for name in holder.values}

    def require(self, key: str, example: str) -> None:
        if key not in self.written:
            self.blame(f"It is missing. Add it, as in {key} = {example}.", key)

    def blame(self, problem: str, *key: str) -> None:
        self.mistakes.append(f"{dotted(*self.path, *key)}: {problem}")

    @contextmanager
    def blaming(self, key: str) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            # The command line shares these checks, and they speak of its flags.
            self.blame(_FLAG_FIRST.sub(lambda _: key, str(error)), key)

    def _filled(self, table: Mapping[str, Any], level: Level) -> "Section":
        self.written = tuple(table)
        for key, value in table.items():
            with self.blaming(key):
                if isinstance(value, dict) and level in (TABLE, CONNECTION) and not _holds_keys(key, level):
                    raise UsageError(self._advice_on_heading(key, value, level))
                if key not in level.forms:
                    _refuse_secret_key(key)
                    raise UsageError(self._advice_on_key(key, level))
                self.values[key] = level.forms[key].read(value)
        return self

    def _advice_on_key(self, key: str, level: Level) -> str:
        if home := next((other for other in LEVELS if key in other.forms), None):
            return f"It belongs {home.place.format(connection=dotted(*self.path[1:2]) or 'NAME')}."
        if key in (setting.name for setting in fields(Access)):
            return f'It belongs in the source\'s URL, as in source = "dynamodb://?{key}=…".'
        if key == "follow":
            return "It is a flag, not a key: run `tailrace sync -c FILE --follow`."
        if nearest := _nearest(key, level):
            return f"There is no such key. Did you mean {nearest}?"
        return f"There is no such key. The keys here are {', '.join(level.forms)}."

    def _advice_on_heading(self, key: str, value: dict[str, Any], level: Level) -> str:
        if level is CONNECTION and "source" not in value:
            advice = f"A table's section is written [{dotted(*self.path, 'tables', key)}]."
        else:
            name = f"{self.path[-1]}.{_rejoined(key, value)}"
            advice = f"A name with a dot needs quotes: [{dotted(*self.path[:-1], name)}]."
        return f"It must be {level.forms[key].wording}. {advice}" if key in level.forms else advice


def _nearest(key: str, level: Level) -> str | None:
    spelling = OTHER_WORDS.get(key.lower(), key.lower())
    return next(iter(get_close_matches(spelling, level.forms, n=1, cutoff=0.7)), None)


def _holds_keys(key: str, level: Level) -> bool:
    """Whether it is, or may be meant as, a key whose value has keys of its own."""
    nearest = _nearest(key, level)
    return nearest is not None and level.forms[nearest].type == SECTION.type


def _rejoined(name: str, value: object) -> str:
    """The name that TOML took apart at its dots."""
    if isinstance(value, dict) and value:
        first = next(iter(value))
        if first not in CONNECTION.forms:
            return f"{name}.{_rejoined(first, value[first])}"
    return name


_AWS = "AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
_PASSWORD = "PGPASSWORD for PostgreSQL, or TAILRACE_REDSHIFT_PASSWORD for Redshift"
_HASH = "TAILRACE_HASH_SECRET"
_SECRET_VARIABLES = {
    r"access.?key|secret.?key|token|credential": _AWS,
    r"passw|^pass$|^pwd$": _PASSWORD,
    r"secret|salt|hmac|hash.?key": _HASH,
}

# A password may hold any character. A colon before a port, or in an ARN, begins none.
_LOGIN = re.compile(r"(?P<scheme>\w+)://(?!arn:)[^:/?]*:(?!\d+[/?,]).*@", re.DOTALL)
_SETTING = re.compile(r"(?:^|[?&\s])(\w+)\s*=")


def _refuse_secret_key(key: str) -> None:
    for pattern, variables in _SECRET_VARIABLES.items():
        if re.search(pattern, key, re.IGNORECASE):
            raise _refusal(variables)


def refuse_secret_in(location: str) -> None:
    """The file is shared and committed, so a secret in it is refused, and never repeated."""
    if login := _LOGIN.match(location):
        raise _refusal(_AWS if login["scheme"].lower() in ("s3", "dynamodb", "kinesis") else _PASSWORD)
    for setting in _SETTING.findall(location):
        if setting.lower() != "secret":  # Redshift's, which only names one in Secrets Manager
            _refuse_secret_key(setting)


def _refusal(variables: str) -> UsageError:
    return UsageError(f"A secret never goes in the file. Remove it, and set in the environment {variables}.")
