"""Writes the files that follow from the settings and the command line. `make docs` runs it."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import MISSING
from pathlib import Path
from typing import Any

import typer

from tailrace.cli.commands import app
from tailrace.declarations import Group, InApi, InFile, Setting
from tailrace.model.rules import Rules
from tailrace.settings import SETTINGS, settings_of
from tailrace.wording import Front

ROOT = Path(__file__).parent.parent

_NOTICE = "Written by `make docs` from {}. Do not edit it."

_SETTINGS = """\
# Settings

Each setting has one name, which is its key in the [configuration file](configuration.md), its Python keyword and its
field in the API, and with dashes its flag.

```sh
tailrace sync dynamodb://orders shop.duckdb --max-rcu 100 --hash email
```

```python
tailrace.sync("dynamodb://orders", "shop.duckdb", max_rcu=100, hash=["email"])
```

```toml
[connections.shop]
source = "dynamodb://orders"
destination = "shop.duckdb"
max_rcu = 100
hash = ["email"]
```

A setting with no flag has no Python keyword either. The API column says which request takes the field: that of a
connection, the `config` inside it, or that of a table. [Flags](flags.md) lists what each command takes.
"""
_SCOPES = {
    InFile.CONNECTION: ("Of a connection", "These go under `[connections.NAME]`."),
    InFile.TABLE: (
        "Of a table",
        "These go under `[connections.NAME.tables.TABLE]`, or on the connection as a default for all its tables.",
    ),
    InFile.ONE_TABLE: (
        "Of one table only",
        "These go under `[connections.NAME.tables.TABLE]`, or on a connection whose source is one table.",
    ),
    None: ("Of a run", "The file has no key for these, and their flags also go with `-c FILE`."),
}
_API = {InApi.CONNECTION: "connection", InApi.CONFIG: "config", InApi.TABLE: "config, table", None: ""}

_FLAGS = """\
# Flags

This page lists every command with its arguments and flags, as `--help` prints them.

```sh
tailrace sync --help
```

[Settings](settings.md) gives the same flags as keys of the configuration file.
"""

_KEYWORDS = '''\
"""The keywords of the Python functions, spelled out for type checkers and editors.

{notice}
"""

import threading
from collections.abc import Sequence
from os import PathLike
from typing import Literal, TypedDict

from tailrace.engine.progress import Observer

Location = str | PathLike[str]
Names = str | Sequence[str]


class TableSettings(TypedDict, total=False):
{table}


class ReadSettings(TableSettings, total=False):
{read}
    stop: threading.Event | None
    """Set it from another thread or a signal handler to end the job in good order."""
    on_progress: Observer | None


class MaskSettings(TableSettings, total=False):
{mask}


class SyncSettings(ReadSettings, MaskSettings, total=False):
{sync}
'''


def generated() -> dict[str, str]:
    """The text of each file, by its path."""
    return {
        "docs/settings.md": _page(_SETTINGS, _scopes(), "src/tailrace/settings.py"),
        "docs/flags.md": _page(_FLAGS, _commands(typer.main.get_command(app), "tailrace"), "the command line"),
        "src/tailrace/keywords.py": _KEYWORDS.format(
            notice=_NOTICE.format("settings.py"),
            table=_keywords(Group.DESTINATION),
            read=_keywords(Group.READS),
            mask=_keywords(Group.MASKS),
            sync=_keywords(Group.SYNC, Group.PACE),
        ),
    }


def _page(opening: str, paragraphs: Iterable[str], origin: str) -> str:
    return "\n\n".join([opening.rstrip(), *paragraphs, f"<!-- {_NOTICE.format(origin)} -->\n"])


def _table(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    first, *others = ("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (headings, *rows))
    return "\n".join([first, "|---" * (first.count("|") - 1) + "|", *others])


def _prose(text: str) -> str:
    return re.sub(r"([*<])", r"\\\1", " ".join(text.split()))


def _scopes() -> Iterator[str]:
    for place, (heading, text) in _SCOPES.items():
        yield from (f"## {heading}", text)
        rows = [_row(setting) for setting in SETTINGS.values() if setting.file is place]
        yield _table(("Name", "Flag", "API", "Default", "Meaning"), rows)


def _row(setting: Setting) -> tuple[str, ...]:
    flag, meaning = setting.spelling(Front.FLAG), _prose(setting.help)
    if setting.choices:
        meaning += f" One of {', '.join(f'`{choice}`' for choice in setting.choices)}."
    elif setting.bounds and (setting.unit or not setting.must_be):
        meaning += f" {setting.bounds_text}."
    elif setting.example:
        meaning += f" As in `{setting.example}`."
    return f"`{setting.name}`", f"`{flag}`" if flag else "", _API[setting.api], _default(setting), meaning


def _default(setting: Setting) -> str:
    if setting.default is MISSING:
        return "required"
    return setting.if_unset or ("" if setting.default in (None, ()) else f"`{json.dumps(setting.default)}`")


def _commands(command: Any, name: str) -> Iterator[str]:
    context = typer.Context(command, info_name=name)
    yield f"{'#' * max(2, len(name.split()))} `{name}`"
    yield from map(_prose, command.help.split("\n\n"))
    yield f"```\n{name} {' '.join(command.collect_usage_pieces(context))}\n```"
    if records := list(filter(None, (parameter.get_help_record(context) for parameter in command.params))):
        rows = [(f"`{spelling.removesuffix(' <str>')}`", _prose(text)) for spelling, text in records]
        yield _table(("Argument or flag", "Meaning"), rows)
    for word, inner in getattr(command, "commands", {}).items():
        if not inner.hidden:
            yield from _commands(inner, f"{name} {word}")


def _keywords(*groups: Group) -> str:
    return "\n".join(f"    {each.name}: {_annotation(each)}" for each in settings_of(*groups))


def _annotation(setting: Setting) -> str:
    if setting.choices:
        kind = f"Literal{json.dumps(setting.choices)}"
    else:
        kind = "Names" if setting.is_list else "Location" if setting.is_location else setting.kind.__name__
    return kind if setting.default is False and setting.owner is not Rules else f"{kind} | None"


if __name__ == "__main__":
    for path, text in generated().items():
        (ROOT / path).write_text(text, "utf-8")
