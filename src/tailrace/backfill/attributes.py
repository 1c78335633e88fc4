"""COPY matches attributes by name, and loads NULL where none matches. A near miss is a mistake, and is found first."""

import json
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

from tailrace.backfill.manifests import DataFile
from tailrace.backfill.settings import Settings
from tailrace.backfill.storage import Place, Storage, UnreadableError

BY_NAME = ("auto", "auto ignorecase")

_OPENING_BYTES = (2**16, 2**22 + 2**16)  # the second holds the largest record that Redshift takes
_BETWEEN_RECORDS = re.compile(r"[\s,\[]*")
_FIRST_STEP = re.compile(r"""\$(?:\.([^.\[]+)|\['([^']*)'\]|\["([^"]*)"\])""")


def near_miss(attributes: Collection[str], wanted: Collection[str]) -> str | None:
    """Of one record: an attribute that is not wanted, but for its spelling."""
    unfilled = {_letters(name): name for name in wanted if name not in attributes}
    for attribute in sorted(attributes):
        if attribute not in wanted and (name := unfilled.get(_letters(attribute))):
            return f"attribute {attribute[:127]!r} is not spelled like {name!r}, which would get none of its values"
    return None


def first_names(files: Sequence[DataFile], settings: Settings, storage: Storage) -> dict[str, list[frozenset[str]]]:
    """By URL, the attributes of a file's first records, as COPY compares them. None if it goes by position."""
    if settings.options.json_mapping in (None, "noshred"):
        return {}
    fold, found = _fold(settings), storage.each(lambda file: _first_names(file.place, storage), files)
    return {
        file.url: [frozenset(map(fold, names)) for names in records] for file, records in zip(files, found, strict=True)
    }


def unmatched(
    records: Sequence[frozenset[str]], columns: Collection[str], needy: Sequence[str], settings: Settings
) -> tuple[str, str] | None:
    """One of the `needy` columns that no record fills, and an attribute that may be meant for it."""
    fold, names = _fold(settings), frozenset().union(*records)
    unfilled, strays = [name for name in needy if fold(name) not in names], names.difference(map(fold, columns))
    return (unfilled[0], min(strays)) if unfilled and strays and settings.options.json_mapping in BY_NAME else None


def misfits(
    first: Mapping[str, Sequence[frozenset[str]]], columns: Sequence[str], settings: Settings, storage: Storage
) -> dict[str, str]:
    """By URL, what is wrong with the names in a file's first records."""
    mapping = settings.options.json_mapping
    wanted = set(map(_fold(settings), columns)) if mapping in BY_NAME else _named_by_paths(mapping, storage)

    def finding(records: Sequence[frozenset[str]]) -> str | None:
        for record in records:
            if miss := near_miss(record, wanted):
                return miss
        names = frozenset().union(*records)
        if names and names.isdisjoint(wanted):
            return f"no attribute, such as {min(names)[:64]!r}, is named like a column, so rows would hold only NULLs"
        return None

    return {url: found for url, records in first.items() if wanted and (found := finding(records))}


def _fold(settings: Settings) -> Callable[[str], str]:
    return str.lower if settings.options.json_mapping == "auto ignorecase" else str


def _letters(name: str) -> str:
    """A leading underscore stays, since _id is seldom meant for id."""
    return re.sub(r"(?<=.)[-_ ]", "", name.lower())


def _named_by_paths(url: str | None, storage: Storage) -> set[str]:
    """The attributes with which the paths of a JSONPaths file begin. What cannot be read is for COPY to judge."""
    with suppress(UnreadableError, ValueError, LookupError, TypeError):
        if place := Place.parse(url or ""):
            steps = map(_FIRST_STEP.match, json.loads(storage.read(place))["jsonpaths"])
            return {step[1] or step[2] or step[3] or "" for step in steps if step}
    return set()


def _first_names(place: Place, storage: Storage) -> list[tuple[str, ...]]:
    """Each different set of them."""
    with suppress(UnreadableError, zlib.error):
        for size in _OPENING_BYTES:
            opening = storage.read(place, size)
            if opening.startswith(b"\x1f\x8b"):
                opening = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(opening, size)
            names = dict.fromkeys(_names_in(opening.decode("utf-8-sig", errors="replace")))
            if names or len(opening) < size:
                return list(names)
    return []


def _names_in(text: str) -> Iterator[tuple[str, ...]]:
    decode, end = partial(json.JSONDecoder().raw_decode, text), 0
    with suppress(ValueError, RecursionError):
        while gap := _BETWEEN_RECORDS.match(text, end):
            record, end = decode(gap.end())
            if isinstance(record, dict):
                yield tuple(record)
