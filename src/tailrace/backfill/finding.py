"""Which objects under the prefix are manifests of failed deliveries, and how old they are."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from difflib import get_close_matches
from itertools import islice

from tailrace.backfill import consequences
from tailrace.backfill.results import legible
from tailrace.backfill.settings import ERRORS_FOLDER, STAGING_FOLDER, Settings
from tailrace.backfill.storage import Place, Storage
from tailrace.model.consequences import Consequence, listed

log = logging.getLogger(__name__)

DONE_SUFFIX = ".done"

_KEYS_OF_A_PAGE = 1000
_NAME = re.compile(r"([^/]+)-(\d{4})-(\d\d)-(\d\d)-(\d\d)-(\d\d)-(\d\d)-[^/]+$")
_HOUR = re.compile(r"(?:^|/)(\d{4})/(\d\d)/(\d\d)/(\d\d)/[^/]+$")
_DATED = re.compile(r"\d{4}/\d\d/\d\d/\d\d/")
_FAILURES = re.compile(r"errors/manifests/\d{4}/")
_WITHIN_ERRORS = re.compile(r"errors(?:/(?P<folder>manifests/?)?(?P<date>[\d/]*))?$")


@dataclass(frozen=True)
class Found:
    place: Place
    etag: str
    time: datetime
    is_failure: bool
    """It lies below errors/, so it ought to be a manifest."""

    @property
    def url(self) -> str:
        return self.place.url


@dataclass(frozen=True)
class Listing:
    manifests: list[Found]
    """Oldest first."""
    passed_over: dict[str, int]
    """How many objects, by reason."""
    moved: list[Place]
    streams: set[str]
    """Those that have manifests there, of whatever time."""
    is_firehoses: bool
    """Something there is laid out as Firehose does it."""


def find_manifests(storage: Storage, settings: Settings) -> Listing:
    manifests, moved, passed_over, failures, is_firehoses = [], [], Counter[str](), [], False
    for entry in storage.listing(settings.source):
        place = Place(settings.source.bucket, key := entry["Key"])
        if key.endswith(DONE_SUFFIX):
            moved.append(place)
        elif not key.endswith("/") and not _is_combined(key):
            found = Found(place, entry["ETag"], _time_of(key, entry["LastModified"]), _is_failure(key, settings))
            is_firehoses = is_firehoses or found.is_failure or bool(_DATED.search(key, len(settings.source.key)))
            if found.is_failure or (settings.all_manifests and "manifests/" in key):
                failures.append(key)
            if reason := _objection(found, settings):
                passed_over[reason] += 1
            else:
                manifests.append(found)
    return Listing(oldest_first(manifests), dict(passed_over), moved, _streams_of(failures), is_firehoses)


def oldest_first(manifests: Iterable[Found]) -> list[Found]:
    return sorted(manifests, key=lambda found: (found.time, found.url))


def remembered(url: str, settings: Settings) -> Found | None:
    """A manifest that has left SOURCE, if this run is to deal with it."""
    if not (url.startswith(settings.source.url) and (place := Place.parse(url))):
        return None
    found = Found(place, "", _time_of(place.key, datetime.now(UTC)), is_failure=True)
    return None if _objection(found, settings) else found


def doubts(listing: Listing, closed: Collection[str], settings: Settings, storage: Storage) -> Iterator[Consequence]:
    """About SOURCE. `closed` are the manifests that the table has got, or is to get again."""
    closed = [url for url in closed if url.startswith(settings.source.url)]
    streams = listing.streams | _streams_of(closed)
    if not (listing.manifests or listing.is_firehoses or closed or _is_a_clean_prefix(settings, storage)):
        yield consequences.unknown_prefix(settings.source)
    elif not settings.streams:
        if (listing.streams or settings.reload) and len(streams) > 1:
            yield consequences.mixed_streams(settings.table, streams)
    else:
        yield from _misspelled(streams, settings, storage)


def _misspelled(streams: set[str], settings: Settings, storage: Storage) -> Iterator[Consequence]:
    """A name without manifests may be of a stream that has never failed, so it takes more than that to stop a run."""
    others = streams.difference(settings.streams)
    unmatched = set(settings.streams) - streams - {settings.stream.name if settings.stream else None}
    if not (others and unmatched):
        return
    is_all = others == streams and not settings.stream
    lowered = [name.lower() for name in others]
    suspects = {name for name in unmatched if is_all or get_close_matches(name.lower(), lowered)}
    for entry in storage.listing(_root(settings.source)) if suspects else ():
        if (name := _stream_of(entry["Key"])) and name not in streams:
            suspects.discard(name if "manifests/" in entry["Key"] else re.sub(r"-\d+$", "", name))
            if not suspects:
                break
    if suspects:
        yield consequences.unknown_streams(sorted(suspects), others)
    else:
        names = listed(sorted(unmatched)), legible(listed(sorted(others)))
        log.info("No manifest is of %s. Those of %s are passed over.", *names)


def _root(source: Place) -> Place:
    """Firehose's own prefix."""
    return Place(source.bucket, _WITHIN_ERRORS.sub("", source.key))


def _begins_an_hour(text: str) -> bool:
    """As Firehose spells it. It may end within a number, which one of two endings then completes."""
    for ending in ("2000/01/01/00/", "2000/10/10/00/"):
        if _DATED.fullmatch(hour := text + ending[len(text) :]):
            with suppress(ValueError):
                return datetime.strptime(f"{hour}Z", "%Y/%m/%d/%H/%z").year <= datetime.now(UTC).year + 1
    return False


def _is_a_clean_prefix(settings: Settings, storage: Storage) -> bool:
    """A stream that has never failed has no errors/, but its data files are beside where that would be."""
    root = _root(settings.source)
    if (within := _WITHIN_ERRORS.search(settings.source.key)) and within["date"]:
        usual = Place(root.bucket, f"{root.key}errors/manifests/")
        if not _begins_an_hour(within["date"]) or (not within["folder"] and any(storage.listing(usual))):
            return False
    if settings.stream and settings.stream.errors.url.startswith(root.url):
        return True
    years = storage.listing(Place(root.bucket, f"{root.key}2"))
    return any(_DATED.match(entry["Key"], len(root.key)) for entry in islice(years, _KEYS_OF_A_PAGE))


def was_delivered(found: Found, files: Sequence[Place]) -> bool:
    """Its errors/ only ends Firehose's own prefix, as in logs/errors/, since its data files lie in there too."""
    head, errors, _ = found.place.key.rpartition("errors/")
    is_data = re.compile(rf"{re.escape(head + errors)}\d{{4}}/\d\d/\d\d/\d\d/").match
    is_in_place = found.place.key.startswith(f"{head}errors/manifests/")
    return is_in_place and bool(files) and all(is_data(file.key) for file in files)


def _objection(found: Found, settings: Settings) -> str | None:
    if not (found.is_failure or settings.all_manifests):
        return "not below errors/"
    if settings.streams and _stream_of(found.url) not in (None, *settings.streams):
        return "of another delivery stream"
    if (settings.since and found.time < settings.since) or (settings.until and found.time >= settings.until):
        return "outside --since and --until"
    return None


def _is_combined(key: str) -> bool:
    return bool(re.search(rf"(?:^|/){STAGING_FOLDER}[0-9a-f]+/[0-9a-f]+\.manifest$", key))


def _is_failure(key: str, settings: Settings) -> bool:
    if settings.stream and key.startswith(settings.stream.prefix):  # which may have a folder of that name itself
        key = key.removeprefix(settings.stream.prefix)
    # Firehose puts no slash between its prefix and the folder.
    return bool(ERRORS_FOLDER.search(key) or _FAILURES.search(key)) or key.startswith(f"{settings.source.key}errors/")


def _stream_of(key: str) -> str | None:
    named = _NAME.search(key)
    return named[1] if named else None


def _streams_of(keys: Iterable[str]) -> set[str]:
    """A data file's name has the stream's version after the stream, which does not make it another."""
    named = {(name, "manifests/" in key) for key in keys if (name := _stream_of(key))}
    names = {name for name, _ in named}
    return {name for name, is_manifest in named if is_manifest or re.sub(r"-\d+$", "", name) not in names - {name}}


def _time_of(key: str, modified: datetime) -> datetime:
    """From the key if it tells, because copying or correcting an object makes it look new."""
    for pattern, first in ((_NAME, 1), (_HOUR, 0)):
        if match := pattern.search(key):
            with suppress(ValueError):
                digits = "".join(match.groups()[first:])
                return datetime.fromisoformat(f"{digits[:8]}T{digits[8:]}Z")
    return modified
