"""Checks on samples of the files that the COPY options fit them.

COPY matches attributes by name, and loads NULL where none matches, so a near miss is looked for first.
"""

import json
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from tailrace.backfill.database import Database, Sql
from tailrace.backfill.ledger import LoadLedger
from tailrace.backfill.loader import Loader
from tailrace.backfill.manifests import FirehoseFile, ManifestObject, read_manifest
from tailrace.backfill.results import legible
from tailrace.backfill.settings import BackfillSettings
from tailrace.backfill.storage import Storage, UnreadableError
from tailrace.clients.aws.s3 import S3Location
from tailrace.errors import TailraceError
from tailrace.runtime import Runtime

BY_NAME = ("auto", "auto ignorecase")

_OPENING_BYTES = (2**16, 2**22 + 2**16)  # the second holds the largest record that Redshift takes
_BETWEEN_RECORDS = re.compile(r"[\s,\[]*")
_FIRST_STEP = re.compile(r"""\$(?:\.([^.\[]+)|\['([^']*)'\]|\["([^"]*)"\])""")

T = TypeVar("T")

_REFUSALS = 5
_SAMPLES = 15
_MANIFESTS = 100  # from which the samples are drawn


def near_miss(attributes: Collection[str], wanted: Collection[str]) -> str | None:
    """Of one record: an attribute that is not wanted, but for its spelling."""
    unfilled = {_letters(name): name for name in wanted if name not in attributes}
    for attribute in sorted(attributes):
        if attribute not in wanted and (name := unfilled.get(_letters(attribute))):
            return f"attribute {attribute[:127]!r} is not spelled like {name!r}, which would get none of its values"
    return None


def first_names(
    files: Sequence[FirehoseFile], settings: BackfillSettings, storage: Storage
) -> dict[str, list[frozenset[str]]]:
    """By URL, the attributes of a file's first records, as COPY compares them. None if it goes by position."""
    if settings.options.json_mapping in (None, "noshred"):
        return {}
    fold, found = (
        case_fold(settings.options.json_mapping),
        storage.each(lambda file: _first_names(file.place, storage), files),
    )
    return {
        file.url: [frozenset(map(fold, names)) for names in records] for file, records in zip(files, found, strict=True)
    }


def unmatched(
    records: Sequence[frozenset[str]], columns: Collection[str], needy: Sequence[str], settings: BackfillSettings
) -> tuple[str, str] | None:
    """One of the `needy` columns that no record fills, and an attribute that may be meant for it."""
    fold, names = case_fold(settings.options.json_mapping), frozenset().union(*records)
    unfilled, strays = [name for name in needy if fold(name) not in names], names.difference(map(fold, columns))
    return (unfilled[0], min(strays)) if unfilled and strays and settings.options.json_mapping in BY_NAME else None


def misfits(
    first: Mapping[str, Sequence[frozenset[str]]], columns: Sequence[str], settings: BackfillSettings, storage: Storage
) -> dict[str, str]:
    """By URL, what is wrong with the names in a file's first records."""
    mapping = settings.options.json_mapping
    wanted = (
        set(map(case_fold(settings.options.json_mapping), columns))
        if mapping in BY_NAME
        else _named_by_paths(mapping, storage)
    )

    def finding(records: Sequence[frozenset[str]]) -> str | None:
        for record in records:
            if miss := near_miss(record, wanted):
                return miss
        names = frozenset().union(*records)
        if names and names.isdisjoint(wanted):
            return f"no attribute, such as {min(names)[:64]!r}, is named like a column, so rows would hold only NULLs"
        return None

    return {url: found for url, records in first.items() if wanted and (found := finding(records))}


def case_fold(json_mapping: str | None) -> Callable[[str], str]:
    return str.lower if json_mapping == "auto ignorecase" else str


def _letters(name: str) -> str:
    """A leading underscore stays, since _id is seldom meant for id."""
    return re.sub(r"(?<=.)[-_ ]", "", name.lower())


def _named_by_paths(url: str | None, storage: Storage) -> set[str]:
    """The attributes with which the paths of a JSONPaths file begin. What cannot be read is for COPY to judge."""
    with suppress(UnreadableError, ValueError, LookupError, TypeError):
        if place := S3Location.parse(url or ""):
            steps = map(_FIRST_STEP.match, json.loads(storage.read(place))["jsonpaths"])
            return {step[1] or step[2] or step[3] or "" for step in steps if step}
    return set()


def _first_names(place: S3Location, storage: Storage) -> list[tuple[str, ...]]:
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


@dataclass
class OptionsProbe:
    """Tells wrong COPY options from bad files, by samples of the backlog. Options that have loaded rows are trusted."""

    settings: BackfillSettings
    database: Database
    ledger: LoadLedger
    loader: Loader
    storage: Storage
    runtime: Runtime
    _refused: dict[str, str] = field(default_factory=dict)
    _has_tried: bool = False

    def note_refusals(self, refused: Mapping[str, str], backlog: Sequence[ManifestObject]) -> None:
        """Each refusal costs a COPY, so this raises once the options seem to fit no file at all."""
        self._refused |= refused
        if self._has_tried or len(self._refused) < _REFUSALS:
            return
        self._has_tried = True
        if not self._are_new():
            return
        samples = self._samples(backlog)
        if samples and not any(self.database.transact(partial(self._fits, file)) for file in samples):
            url, reason = next(iter(self._refused.items()))
            raise TailraceError(
                f"Stopped early, since the COPY options ({str(self.settings.options) or 'none'}) seem not to fit "
                f"{self.settings.table}: Redshift refused {len(self._refused)} files, and then all {len(samples)} "
                f"samples from across the backlog. The first was {legible(url)}. {reason} "
                "To try every file all the same, run `tailrace backfill run` with --trust-options."
            )

    def _are_new(self) -> bool:
        return not self.database.transact(lambda sql: self.ledger.has_rows_by(sql, self.loader.ending))

    def _samples(self, backlog: Sequence[ManifestObject]) -> list[FirehoseFile]:
        """None if so few files are left that they may as well be tried in earnest."""

        def files_of(found: ManifestObject) -> dict[S3Location, str]:
            with suppress(UnreadableError):
                return dict.fromkeys(read_manifest(self.storage, found.place), found.url)
            return {}

        def measured(place: S3Location) -> FirehoseFile | None:
            with suppress(UnreadableError):
                return FirehoseFile(place, self.storage.size(place), named[place])
            return None

        named: dict[S3Location, str] = {}
        for files in self.storage.each(files_of, spread(backlog, _MANIFESTS)):
            named |= files
        untried = [place for place in named if place.url not in self._refused]
        samples = spread(untried, _SAMPLES) if len(untried) > _SAMPLES else []
        return list(filter(None, self.storage.each(measured, samples)))

    def _fits(self, file: FirehoseFile, sql: Sql) -> bool:
        """The load is undone, so that files still load in their order."""
        self.runtime.raise_if_stopped()
        self.ledger.lock(sql)  # or another run might tidy the combined manifest away
        load = self.loader.load(sql, [file])
        sql.restart()
        return bool(load.rows or load.duplicate_rows)  # an empty file fits any options


def spread(things: Sequence[T], count: int) -> Sequence[T]:
    """Evenly, from the first to the last."""
    if len(things) <= count:
        return things
    return [things[step * (len(things) - 1) // (count - 1)] for step in range(count)]
