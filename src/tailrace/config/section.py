"""One section of the file, and the mistakes in it."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from typing import Any

from tailrace.clients.aws.session import Access
from tailrace.config import keys
from tailrace.config.keys import Form, Level
from tailrace.config.secrets import refuse_secret_key
from tailrace.errors import UsageError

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
        return cls((), [])._filled(document, keys.FILE)

    def inner(self, key: str, level: Level) -> "Section":
        return Section((*self.path, key), self.mistakes)._filled(self.values[key], level)

    def named(self, key: str, form: Form) -> "Section":
        """An inner section whose keys are names that the user chooses."""
        section = Section((*self.path, key), self.mistakes)
        for name, value in self.values.get(key, {}).items():
            with section.blaming(name):
                if form is keys.TEXT and isinstance(value, dict) and value:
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
                if isinstance(value, dict) and level in (keys.TABLE, keys.CONNECTION) and not _holds_keys(key, level):
                    raise UsageError(self._advice_on_heading(key, value, level))
                if key not in level.forms:
                    refuse_secret_key(key)
                    raise UsageError(self._advice_on_key(key, level))
                self.values[key] = level.forms[key].read(value)
        return self

    def _advice_on_key(self, key: str, level: Level) -> str:
        if home := next((other for other in keys.LEVELS if key in other.forms), None):
            return f"It belongs {home.place.format(connection=dotted(*self.path[1:2]) or 'NAME')}."
        if key in (setting.name for setting in fields(Access)):
            return f'It belongs in the source\'s URL, as in source = "dynamodb://?{key}=…".'
        if key == "follow":
            return "It is a flag, not a key: run `tailrace sync -c FILE --follow`."
        if nearest := _nearest(key, level):
            return f"There is no such key. Did you mean {nearest}?"
        return f"There is no such key. The keys here are {', '.join(level.forms)}."

    def _advice_on_heading(self, key: str, value: dict[str, Any], level: Level) -> str:
        if level is keys.CONNECTION and "source" not in value:
            advice = f"A table's section is written [{dotted(*self.path, 'tables', key)}]."
        else:
            name = f"{self.path[-1]}.{_rejoined(key, value)}"
            advice = f"A name with a dot needs quotes: [{dotted(*self.path[:-1], name)}]."
        return f"It must be {level.forms[key].wording}. {advice}" if key in level.forms else advice


def _nearest(key: str, level: Level) -> str | None:
    spelling = keys.OTHER_WORDS.get(key.lower(), key.lower())
    return next(iter(get_close_matches(spelling, level.forms, n=1, cutoff=0.7)), None)


def _holds_keys(key: str, level: Level) -> bool:
    """Whether it is, or may be meant as, a key whose value has keys of its own."""
    nearest = _nearest(key, level)
    return nearest is not None and level.forms[nearest].type == keys.SECTION.type


def _rejoined(name: str, value: object) -> str:
    """The name that TOML took apart at its dots."""
    if isinstance(value, dict) and value:
        first = next(iter(value))
        if first not in keys.CONNECTION.forms:
            return f"{name}.{_rejoined(first, value[first])}"
    return name
