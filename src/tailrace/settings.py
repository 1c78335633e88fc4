"""How a setting is declared, and every setting of a sync.

The flags, the Python keywords, the keys of the configuration file, the API's fields and docs/settings.md all come from
`SETTINGS`. To add one, give `Options` or `Connection` a field that is annotated with a `Setting`, use the field, and
run `make docs`. The other jobs declare theirs in their own packages, as the keys of a TypedDict that `declared` reads.
`tailrace --help` imports all these modules, so they must import nothing slow.
"""

import math
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import Enum, StrEnum, auto
from functools import partial, wraps
from numbers import Integral, Real
from os import PathLike, fspath
from types import NoneType, UnionType
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ParamSpec,
    TypeVar,
    Union,
    Unpack,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

from msgspec import NODEFAULT, Struct, structs

from tailrace.errors import UsageError
from tailrace.model.checkpoint import Mode
from tailrace.model.keys import Key
from tailrace.model.rules import Amendments, Rules
from tailrace.runtime import MAX_WORKERS, ExecutorKind
from tailrace.wording import Front, say

if TYPE_CHECKING:
    from tailrace.workers import Execution

K = TypeVar("K", bound=Mapping[str, Any])

ABOVE_ZERO = math.ulp(0)

P = ParamSpec("P")
T = TypeVar("T")

_TABLE_PATTERN = re.compile(r"[A-Za-z0-9_.*?!\[\]-]+")
_ATTRIBUTES = '["email", "address.street"]'
_TABLES = '["orders", "prod-*"]'


class Group(Enum):
    """A command takes the flags of some groups, and its Python function takes them as keywords."""

    SYNC = auto()
    MASKS = auto()
    PACE = auto()
    READS = auto()
    DESTINATION = auto()


class InFile(Enum):
    """The section of the configuration file that takes a key."""

    CONNECTION = auto()
    TABLE = auto()
    """A table's, or the connection's as a default for all its tables."""
    ONE_TABLE = auto()
    """A table's, or the connection's if its source is that one table."""


class InApi(Enum):
    """The body of a request that takes a field."""

    CONNECTION = auto()
    CONFIG = auto()
    """The `config` of a connection."""
    TABLE = auto()
    """That of a table, and also the `config` of a connection."""


@dataclass(frozen=True)
class Setting:
    help: str
    group: Group | None = None
    """With one, a sync's setting is also a flag and a Python keyword. Those of other jobs always are."""
    file: InFile | None = InFile.TABLE
    api: InApi | None = None
    """The API takes only what any holder of its token may safely set."""
    if_unset: str | None = None
    """The default in words, where its value does not tell."""
    metavar: str | None = None
    singular: str | None = None
    """Names the flag of a list whose own name is a plural."""
    example: str | None = None
    """Of a list or a table, in TOML."""
    unit: str | None = None
    bounds: tuple[float, float] | None = None
    api_limit: float | None = None
    """A lower ceiling for the API, on a number or on the length of a list."""
    must_be: str | None = None
    """For error messages, where type and bounds would word it badly."""
    is_location: bool = False
    """A path or a URL. In the file it may hold variables, and a relative path starts from the file's folder."""
    parse: Callable[[str], Any] | None = None
    """Reads a value that may also be written as one text."""
    validate: Callable[[Any], None] | None = None

    # These come from the field that the setting annotates. A TypedDict has no defaults, so there `default` is given.
    owner: type = object
    name: str = ""
    kind: Any = None
    default: Any = None

    @property
    def choices(self) -> tuple[str, ...]:
        is_enum = isinstance(self.kind, type) and issubclass(self.kind, StrEnum)
        return tuple(map(str, self.kind)) if is_enum else ()

    @property
    def is_list(self) -> bool:
        return get_origin(self.kind) is tuple

    @property
    def flag(self) -> str:
        return say(self.singular or self.name, front=Front.FLAG)

    def spelling(self, front: Front) -> str | None:
        """What a user of that front calls the setting, or None if it cannot be given there."""
        place = {Front.FLAG: self.group, Front.PYTHON: self.group, Front.FILE: self.file, Front.API: self.api}[front]
        return place and (self.flag if front is Front.FLAG else self.name)

    @property
    def bounds_text(self) -> str:
        assert self.bounds
        least, most = self.bounds
        return f"{least} {'or more' if most == math.inf else f'to {most}'} {self.unit or ''}".rstrip()

    def convert(self, given: Any) -> Any:
        """From a value as Python or a flag gives it to the field's type."""
        if self.parse:
            return self.parse(given) if isinstance(given, str) else self.kind(given)
        if self.is_list:
            return names_of(given)
        if not self.choices:
            return fspath(given) if self.is_location else given
        if given not in self.choices:
            *others, last = self.choices
            subject = self.name if "_" in self.name else f"The {self.name}"
            raise UsageError(f"{subject} is {given!r}, but must be {', '.join(others)} or {last}.", setting=self.name)
        return self.kind(given)

    def check(self, value: Any, subject: str | None = None) -> None:
        if self.bounds and not self.bounds[0] <= value <= self.bounds[1]:
            subject = subject or (say(self.name) if self.group else self.name if self.file else self.flag)
            shown = f"{value:g}" if isinstance(value, float) else value
            raise UsageError(
                f"{subject} is {shown}, but must be {self.must_be or self.bounds_text}.", setting=self.name
            )
        if self.validate:
            self.validate(value)


rate_setting = partial(Setting, bounds=(0, sys.float_info.max), must_be="a positive number, or 0 for no limit")
percent_setting = partial(Setting, bounds=(ABOVE_ZERO, 100), must_be="above 0 and at most 100")
workers_setting = partial(Setting, bounds=(1, MAX_WORKERS))


def key_of(names: str | Sequence[str]) -> Key:
    """Text is `PK[,SK]`."""
    return tuple(name.strip() for name in names.split(",")) if isinstance(names, str) else tuple(names)


def _check_key(key: Key) -> None:
    if not (1 <= len(set(key)) == len(key) <= 2 and all(key)):
        raise UsageError(
            f"{say('key')} names the partition key and, if there is one, the sort key: {say('key', 'PK[,SK]')}.",
            setting="key",
        )


def _check_export_url(url: str) -> None:
    from tailrace.clients.aws.s3 import ExportTarget  # it brings boto3

    ExportTarget.parse(url)


def _check_patterns(patterns: tuple[str, ...]) -> None:
    for pattern in patterns:
        if not _TABLE_PATTERN.fullmatch(pattern):
            raise UsageError(
                f"{pattern!r} can match no table.",
                "Quote each name by itself; a pattern has *, ? and […], and is no regular expression.",
            )


class OnGap(StrEnum):
    RESYNC = "resync"
    FAIL = "fail"


class AllowNew(StrEnum):
    ALL = "all"
    ATTRIBUTES = "attributes"
    NONE = "none"


@dataclass(frozen=True)
class Options:
    """How one table is read and committed."""

    follow: Annotated[bool, Setting("Keep reading the stream until stopped.", Group.SYNC, file=None)] = False
    mode: Annotated[
        Mode | None,
        Setting(
            "A column for each attribute (unpacked), or the key and one JSON column.",
            Group.SYNC,
            api=InApi.TABLE,
            if_unset="the table's, else unpacked",
        ),
    ] = None
    interval: Annotated[
        float | None,
        Setting(
            "Time between commits.",
            Group.PACE,
            api=InApi.TABLE,
            if_unset="0.25; Redshift 60",
            unit="seconds",
            bounds=(0, 3600),
        ),
    ] = None
    key: Annotated[
        Key | None,
        Setting(
            "The key attributes, where an export or file does not say.",
            Group.READS,
            InFile.ONE_TABLE,
            InApi.CONFIG,
            metavar="PK[,SK]",
            api_limit=2,
            must_be='the key\'s attributes, as in ["pk", "sk"]',
            parse=key_of,
            validate=_check_key,
        ),
    ] = None
    from_export: Annotated[
        str | None,
        Setting(
            "Seed a live table from this export instead of a Scan.",
            Group.SYNC,
            InFile.ONE_TABLE,
            metavar="URL",
            is_location=True,
        ),
    ] = None
    export_to: Annotated[
        str | None,
        Setting(
            "Take snapshots by having DynamoDB export the table there.",
            Group.SYNC,
            metavar="S3_URL",
            is_location=True,
            validate=_check_export_url,
        ),
    ] = None
    max_rcu: Annotated[
        float | None,
        rate_setting(
            "Read units to use each second; 0 for no limit.",
            Group.READS,
            api=InApi.TABLE,
            if_unset="half the table's capacity",
            api_limit=1e9,
        ),
    ] = None
    workers: Annotated[
        int | None, workers_setting("Reads under way at once.", Group.READS, if_unset="2 a core, at least 8; Ray 64")
    ] = None
    executor: Annotated[
        ExecutorKind, Setting("Where reads run: on every core, on one, or on a Ray cluster.", Group.READS)
    ] = ExecutorKind.PROCESSES
    ray_address: Annotated[
        str | None,
        Setting("The Ray cluster's head.", Group.READS, if_unset="RAY_ADDRESS, else this machine", metavar="HOST:PORT"),
    ] = None
    on_gap: Annotated[
        OnGap, Setting("When changes were missed: take a new snapshot, or stop.", Group.PACE, api=InApi.TABLE)
    ] = OnGap.RESYNC
    enable_stream: Annotated[
        bool, Setting("Turn the table's stream on if it has none.", Group.SYNC, api=InApi.TABLE)
    ] = False
    resync: bool = False
    rules: Rules | Amendments = field(default_factory=Amendments)
    """A configuration file states all of them. A command changes only those that it names."""
    turned_off: frozenset[str] = frozenset()
    """The `SWITCHES` that a configuration file sets to false, and does not merely leave out."""

    def __post_init__(self) -> None:
        for name, setting in SETTINGS.items():
            if setting.owner is Options and (value := getattr(self, name)) is not None:
                setting.check(value)
        if self.ray_address is not None:
            _ = self.execution  # refuses an address with another executor

    @classmethod
    def of(cls, keywords: Mapping[str, Any], resync: bool = False) -> "Options":
        """From Python keywords or flags. None means that one was not given."""
        values: dict[type, dict[str, Any]] = {Options: {}, Rules: {}}
        for name, given in keywords.items():
            if (setting := SETTINGS.get(name)) and setting.owner in values and given is not None:
                values[setting.owner][name] = setting.convert(given)
        if not keywords.get("from_export"):  # as from a variable that is not set
            values[Options].pop("from_export", None)
        return cls(**values[Options], resync=resync, rules=Amendments(**values[Rules]))

    @property
    def execution(self) -> "Execution":
        from tailrace.workers import Execution  # `--help` needs no pool of processes

        return Execution(self.executor, self.ray_address)

    @property
    def reads_at_once(self) -> int:
        return self.workers or self.execution.usual_workers

    @property
    def fail_on_gap(self) -> bool:
        return self.on_gap is OnGap.FAIL


# `Rules` is a stored format, so its fields, with their types and defaults, stay in the model. One with a flag is also a
# field of `Amendments`, which says how the flag changes the stored rule.
_RULES = {
    "block": Setting(
        "Never store this attribute or path.", Group.MASKS, api=InApi.CONFIG, metavar="ATTR", example=_ATTRIBUTES
    ),
    "hash": Setting(
        "Store only its hash, keyed by TAILRACE_HASH_SECRET.",
        Group.MASKS,
        api=InApi.CONFIG,
        metavar="ATTR",
        example=_ATTRIBUTES,
    ),
    "reveal": Setting(
        "Store it plain, though it is masked or repeats a masked value.",
        Group.MASKS,
        api=InApi.TABLE,
        metavar="ATTR",
        example=_ATTRIBUTES,
    ),
    "optional": Setting(
        "Its mask need not meet a value in the sample.",
        Group.MASKS,
        api=InApi.TABLE,
        metavar="ATTR",
        example=_ATTRIBUTES,
    ),
    "history": Setting(
        "Keep every version of every item.", Group.SYNC, api=InApi.CONFIG, if_unset="the table's, else off"
    ),
    "history_table": Setting(
        "The table that holds the versions.", file=InFile.ONE_TABLE, if_unset="the table's name and _history"
    ),
    "keep_expired": Setting("Keep live the rows of items that TTL has deleted.", api=InApi.TABLE),
    "types": Setting("Pin the types of columns, by attribute.", example='{ total = "decimal(12,2)" }'),
    "on_type_change": Setting(
        "What to do with a value that does not fit a column whose type is not pinned.", api=InApi.TABLE
    ),
    "rename": Setting("Choose the names of columns, by attribute.", example='{ GSI1PK = "gsi_1_pk" }'),
    "system_prefix": Setting("How the names of the system columns begin."),
    "split": Setting(
        "Give each entity of a single-table design its own table.", example='{ by = "sk", separator = "#" }'
    ),
    "attributes": Setting('Sync these new attributes although allow_new is "none".', example='["coupon"]'),
}


@dataclass(frozen=True)
class TablePlan:
    """One table of a connection."""

    options: Options = field(default_factory=Options)
    dest_table: Annotated[
        str | None,
        Setting(
            "The destination's table.",
            Group.DESTINATION,
            InFile.ONE_TABLE,
            InApi.TABLE,
            if_unset="the source's name",
            metavar="NAME",
        ),
    ] = None


_of_connection = partial(Setting, file=InFile.CONNECTION, api=InApi.CONFIG)
_of_tables = partial(_of_connection, example=_TABLES, validate=_check_patterns)


@dataclass(frozen=True)
class Connection:
    """Tables of one source that are replicated into one destination."""

    name: str
    source: Annotated[
        str,
        _of_connection(
            "dynamodb://?region=REGION for an account's tables, or any SOURCE of one table.", is_location=True
        ),
    ]
    destination: Annotated[str, _of_connection("FILE.duckdb, postgresql://… or redshift://…", is_location=True)]
    schema: Annotated[
        str | None,
        _of_connection("The destination's schema.", Group.DESTINATION, if_unset="main or public", metavar="NAME"),
    ] = None
    staging: Annotated[
        str | None,
        _of_connection("Where files for Redshift are staged.", Group.DESTINATION, metavar="S3_URL", is_location=True),
    ] = None
    lock_timeout: Annotated[
        float | None,
        _of_connection(
            "How long to wait while others hold a DuckDB file.",
            Group.DESTINATION,
            api=None,
            if_unset="300, and with --follow for ever",
            unit="seconds",
            bounds=(0, math.inf),
        ),
    ] = None
    include: Annotated[
        tuple[str, ...],
        _of_tables("The tables to sync besides those with a section: names, and patterns with *, ? and […]."),
    ] = ()
    exclude: Annotated[
        tuple[str, ...], _of_tables("Names and patterns to leave out, even if they are included or have a section.")
    ] = ()
    allow_new: Annotated[
        AllowNew,
        _of_connection("What may join after the first sync: tables and attributes, only attributes, or nothing."),
    ] = AllowNew.ALL
    snapshot_order: Annotated[
        tuple[str, ...], _of_tables("Names and patterns of the tables to snapshot first.", if_unset="by name")
    ] = ()
    parallel_snapshots: Annotated[
        int, _of_connection("Tables that are snapshotted at once.", bounds=(1, math.inf), api_limit=64)
    ] = 1
    paused: Annotated[
        bool, _of_connection("The service does not run the connection, though other commands do.", api=InApi.CONNECTION)
    ] = False
    sync_frequency: Annotated[
        int | None,
        _of_connection(
            "Time between runs of the service, which other commands ignore.",
            api=InApi.CONNECTION,
            if_unset="continuous",
            unit="minutes",
            bounds=(1, 1440),
            must_be="1 to 1440 minutes. Leave it out to follow",
        ),
    ] = None
    defaults: TablePlan = field(default_factory=TablePlan)
    tables: Mapping[str, TablePlan] = field(default_factory=dict)
    """By exact name, with the defaults filled in. Each is selected."""

    def plan(self, table: str) -> TablePlan:
        return self.tables.get(table, self.defaults)


def names_of(given: str | Sequence[str] | None) -> tuple[str, ...]:
    """A string is one name, not its letters."""
    return (given,) if isinstance(given, str) else tuple(dict.fromkeys(given or ()))


def settings_of(*groups: Group) -> list[Setting]:
    return [setting for group in groups for setting in SETTINGS.values() if setting.group is group]


def declared(keywords: type, stored: Struct | None = None) -> list[Setting]:
    """The settings of a TypedDict. If the job stores them, `stored` is a new record, which has the defaults."""
    found = []
    for name, annotation in get_type_hints(keywords, include_extras=True).items():
        kind, setting = get_args(annotation)
        if {Sequence, Mapping} & set(map(get_origin, (kind, *get_args(kind)))):
            kind = tuple[str, ...]
        default = False if kind is bool else getattr(stored, name, setting.default)
        found.append(replace(setting, file=None, owner=keywords, name=name, kind=_without_none(kind), default=default))
    return found


def checked(keywords: type[K], given: K) -> K:
    """Refuse what the TypedDict does not allow, and fill in its defaults. None means not given."""
    settings = {setting.name: setting for setting in declared(keywords)}
    values = {name: value for name, value in given.items() if value is not None}
    for name, value in values.items():
        settings[name].check(value)
    return cast(K, {name: setting.default for name, setting in settings.items()} | values)


def checks_keywords(function: Callable[P, T]) -> Callable[P, T]:
    """Refuse a keyword that is unknown or of another type. Unchecked, "no" would count as true, and 1 be stored so."""

    @wraps(function)
    def checking(*arguments: P.args, **keywords: P.kwargs) -> T:
        hints: dict[str, Any] = {}
        for name, hint in get_type_hints(function).items():
            hints |= get_type_hints(get_args(hint)[0]) if get_origin(hint) is Unpack else {name: hint}
        for name, value in keywords.items():
            if name not in hints:
                raise TypeError(f"{function.__name__}() got an unexpected keyword argument {name!r}")
            if value is not None and not _is_of_type(value, hints[name]):
                raise TypeError(f"{function.__name__}() cannot take {name}={value!r}, which is of the wrong type")
        return function(*arguments, **keywords)

    return checking


def _is_of_type(value: object, hint: Any) -> bool:
    """As far as switches, numbers, text and lists go."""
    if get_origin(hint) in (Union, UnionType):
        return any(_is_of_type(value, each) for each in get_args(hint) if each is not NoneType)
    if get_origin(hint) is Sequence:
        members = value if isinstance(value, Collection) else ()  # an iterator can be read only once
        return isinstance(value, Iterable) and all(_is_of_type(each, get_args(hint)[0]) for each in members)
    if hint in (int, float):
        return isinstance(value, Integral if hint is int else Real) and not isinstance(value, bool)
    return isinstance(value, bool) if hint is bool else hint is not str or isinstance(value, str | PathLike)


def _of_sync() -> Iterator[Setting]:
    for owner in (Connection, TablePlan, Options):
        for each in fields(owner):
            if get_origin(each.type) is Annotated:
                kind, setting = get_args(each.type)
                yield replace(setting, owner=owner, name=each.name, kind=_without_none(kind), default=each.default)
    stored = {each.name: each for each in structs.fields(Rules)}
    for name, setting in _RULES.items():
        default = None if stored[name].default is NODEFAULT else stored[name].default
        yield replace(setting, owner=Rules, name=name, kind=_without_none(stored[name].type), default=default)


def _without_none(kind: Any) -> Any:
    return get_args(kind)[0] if NoneType in get_args(kind) else kind


SETTINGS = {setting.name: setting for setting in _of_sync()}
