"""From a file to its connections."""

import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tailrace.config import keys
from tailrace.config.clashes import report_clashes
from tailrace.config.locations import check_destination, check_source, check_staging, expanded, located
from tailrace.config.plans import plan_in
from tailrace.config.section import Section, dotted
from tailrace.connections.definition import AllowNew, Connection, TablePlan
from tailrace.connections.selection import is_account
from tailrace.errors import UsageError
from tailrace.model.rules import Rules
from tailrace.settings import Options
from tailrace.sources.table import TableAddress

VERSION = 1
LONGEST_SYNC_FREQUENCY = 1440

_TABLE_NAME = re.compile(r"[A-Za-z0-9_.-]+")
_TABLE_PATTERN = re.compile(r"[A-Za-z0-9_.*?!\[\]-]+")
_SYNTAX_HINTS = {
    "Invalid value": "Text needs straight quotes, true and false are in lower case, and spaces must be plain ones.",
    "Unescaped": "Put a path with backslashes in single quotes.",
    "Invalid hex value": "Put a path with backslashes in single quotes.",
    "Cannot overwrite": "That key is set twice. Keep one.",
    "twice": "Merge the two sections.",
    "Expected '='": "A line is written key = value, and a comment begins with #.",
}


def read_config(path: Path) -> list[Connection]:
    connections = connections_in(text_of(path), path)
    if not connections:
        raise UsageError(f"{path} has no connection. Add a [connections.NAME] section, as `tailrace init` writes it.")
    return connections


def connections_in(text: str, path: Path) -> list[Connection]:
    """As if the file at `path` held this text."""
    file = Section.of_file(_document(text, path))
    sections = file.sections("connections", keys.CONNECTION)
    connections = [_connection(name, section, path.parent) for name, section in sections.items()]
    if not file.mistakes:
        report_clashes(connections, file)
    if file.mistakes:
        raise UsageError("\n".join(f"{path}: {mistake}" for mistake in file.mistakes))
    return connections


def text_of(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except FileNotFoundError:
        raise UsageError(f"There is no file {path}. `tailrace init` writes one.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not in UTF-8. Save it in that encoding.") from None


def _document(text: str, path: Path) -> dict[str, Any]:
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = next((hint for sign, hint in _SYNTAX_HINTS.items() if sign in str(error)), "")
        raise UsageError(f"{path} is not valid TOML: {error}. {hint}".rstrip()) from None
    # Before anything else, since a later format's keys would look like mistakes.
    version = document.get("version")
    if isinstance(version, int) and version != VERSION:
        remedy = "Upgrade Tailrace." if version > VERSION else f"Write version = {VERSION}."
        raise UsageError(f"{path}: version: It is {version}, but this release reads version {VERSION}. {remedy}")
    return document


def _connection(name: str, section: Section, folder: Path) -> Connection:
    section.require("source", '"dynamodb://?region=eu-west-1"')
    section.require("destination", '"shop.duckdb"')
    settings: dict[str, Any] = {"source": "", "destination": ""} | _settings(section, folder)
    tables = section.sections("tables", keys.TABLE)
    if is_account(settings["source"]):
        _check_for_account(section, tables)
    elif settings["source"]:
        _check_for_one_table(section, tables, settings["source"])
    rules = Rules(allow_new_attributes=settings.get("allow_new") is not AllowNew.NONE)
    defaults = plan_in(section, TablePlan(Options(rules=rules)), folder)
    plans = {table: plan_in(own, defaults, folder) for table, own in tables.items()}
    return Connection(name, **settings, defaults=defaults, tables=plans)


def _settings(section: Section, folder: Path) -> dict[str, Any]:
    """The connection's own keys, which are named as its fields are."""
    settings: dict[str, Any] = {}
    readers: dict[str, Callable[[Any], Any]] = {
        "source": lambda text: check_source(located(text, folder)),
        "destination": lambda text: check_destination(located(text, folder)),
        "staging": lambda text: check_staging(located(text, folder), settings.get("destination")),
        "schema": expanded,
        "lock_timeout": lambda seconds: _at_least(0, seconds),
        "include": _patterns,
        "exclude": _patterns,
        "snapshot_order": _patterns,
        "allow_new": AllowNew,
        "parallel_snapshots": lambda count: _at_least(1, count),
        "paused": bool,
        "sync_frequency": _frequency,
    }
    for key, read in readers.items():
        if key in section.values:
            with section.blaming(key):
                settings[key] = read(section.values[key])
    return settings


def _at_least(least: int, number: float) -> float:
    if not number >= least:
        raise UsageError(f"It is {number:g}, but must be {least} or more.")
    return number


def _frequency(minutes: int) -> int:
    if not 1 <= minutes <= LONGEST_SYNC_FREQUENCY:
        raise UsageError(f"It is {minutes}, but must be 1 to {LONGEST_SYNC_FREQUENCY} minutes. Leave it out to follow.")
    return minutes


def _patterns(patterns: tuple[str, ...]) -> tuple[str, ...]:
    for pattern in patterns:
        if not _TABLE_PATTERN.fullmatch(pattern):
            raise UsageError(
                f"{pattern!r} can match no table. Quote each name by itself; a pattern has *, ? and […], "
                "and is no regular expression."
            )
    return patterns


def _check_for_account(section: Section, tables: dict[str, Section]) -> None:
    if not (section.values.get("include") or tables or section.mistakes):
        section.blame(f'It selects no table. Add include = ["*"], or a section [{dotted(*section.path)}.tables.TABLE].')
    for key in keys.OF_ONE_TABLE:
        if section.values.pop(key, None) is not None:
            section.blame(f"It belongs under [{dotted(*section.path)}.tables.TABLE], since it is one table's.", key)
    for name in tables:
        if not _TABLE_NAME.fullmatch(name):
            section.blame(
                "A section names one table exactly, in letters, digits, dots, dashes and underscores. "
                "A pattern goes in include.",
                "tables",
                name,
            )


def _check_for_one_table(section: Section, tables: dict[str, Section], source: str) -> None:
    """A section under another name than the table's would be passed over, masks and all."""
    known = TableAddress.parse(source).name if TableAddress.matches(source) else None
    for name in tables:
        if name != known:
            section.blame(
                f"The source is one table, so put these keys under [{dotted(*section.path)}].", "tables", name
            )
    for key in ("include", "exclude", "snapshot_order"):
        if key in section.values:
            section.blame('The source is one table. To choose among many, write source = "dynamodb://?region=…".', key)
