"""COPY manifests in S3: which are those of failed deliveries, and how they are read, combined and moved."""

import json
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from difflib import get_close_matches
from itertools import islice

from tailrace.backfill import consequences
from tailrace.backfill.ledger import LedgerEntry
from tailrace.backfill.results import Problem, legible
from tailrace.backfill.settings import ERRORS_FOLDER, STAGING_FOLDER, BackfillSettings
from tailrace.backfill.storage import Storage, UnreadableError
from tailrace.clients.aws.client import AwsError, CredentialsError
from tailrace.clients.aws.s3 import S3Location
from tailrace.model.consequences import Consequence, listed

log = logging.getLogger(__name__)


DONE_SUFFIX = ".done"

_KEYS_OF_A_PAGE = 1000
_NAME = re.compile(r"([^/]+)-(\d{4})-(\d\d)-(\d\d)-(\d\d)-(\d\d)-(\d\d)-[^/]+$")
_HOUR = re.compile(r"(?:^|/)(\d{4})/(\d\d)/(\d\d)/(\d\d)/[^/]+$")
_DATED = re.compile(r"\d{4}/\d\d/\d\d/\d\d/")
_FAILURES = re.compile(r"errors/manifests/\d{4}/")
_WITHIN_ERRORS = re.compile(r"errors(?:/(?P<folder>manifests/?)?(?P<date>[\d/]*))?$")

_MANIFEST_BYTES = 32 * 2**20
_OPENING_BYTES = 4096


@dataclass(frozen=True)
class ManifestObject:
    """An object in S3 that may be a manifest, as it was listed."""

    place: S3Location
    etag: str
    time: datetime
    is_failure: bool
    """It lies below errors/, so it ought to be a manifest."""

    @property
    def url(self) -> str:
        return self.place.url


@dataclass(frozen=True)
class ManifestListing:
    manifests: list[ManifestObject]
    """Oldest first."""
    passed_over: dict[str, int]
    """How many objects, by reason."""
    moved: list[S3Location]
    streams: set[str]
    """Those that have manifests there, of whatever time."""
    is_firehoses: bool
    """Something there is laid out as Firehose does it."""


@dataclass(frozen=True)
class Manifest:
    """A manifest that has been read."""

    found: ManifestObject
    files: tuple[S3Location, ...] = ()
    flaw: str | None = None
    """Why it cannot be read."""

    def problems(self, loaded: Mapping[str, object], rejected: Mapping[str, str]) -> list[Problem]:
        if self.flaw:
            return [Problem(self.found.url, None, self.flaw)]
        left = [file.url for file in self.files if file.url not in loaded]
        return [Problem(self.found.url, url, rejected.get(url, "It left the ledger. Run again.")) for url in left]


@dataclass(frozen=True)
class FirehoseFile:
    place: S3Location
    size: int
    manifest: str
    """The URL of the first manifest that names it."""

    @property
    def url(self) -> str:
        return self.place.url


def find_manifests(storage: Storage, settings: BackfillSettings) -> ManifestListing:
    manifests, moved, passed_over, failures, is_firehoses = [], [], Counter[str](), [], False
    for entry in storage.listing(settings.source):
        place = S3Location(settings.source.bucket, key := entry["Key"])
        if key.endswith(DONE_SUFFIX):
            moved.append(place)
        elif not key.endswith("/") and not _is_combined(key):
            found = ManifestObject(
                place, entry["ETag"], _time_of(key, entry["LastModified"]), _is_failure(key, settings)
            )
            is_firehoses = is_firehoses or found.is_failure or bool(_DATED.search(key, len(settings.source.key)))
            if found.is_failure or (settings.all_manifests and "manifests/" in key):
                failures.append(key)
            if reason := _reason_to_skip(found, settings):
                passed_over[reason] += 1
            else:
                manifests.append(found)
    return ManifestListing(oldest_first(manifests), dict(passed_over), moved, _streams_of(failures), is_firehoses)


def oldest_first(manifests: Iterable[ManifestObject]) -> list[ManifestObject]:
    return sorted(manifests, key=lambda found: (found.time, found.url))


def _remembered(url: str, settings: BackfillSettings) -> ManifestObject | None:
    """A manifest that has left SOURCE, if this run is to deal with it."""
    if not (url.startswith(settings.source.url) and (place := S3Location.parse(url))):
        return None
    found = ManifestObject(place, "", _time_of(place.key, datetime.now(UTC)), is_failure=True)
    return None if _reason_to_skip(found, settings) else found


def check_source(
    listing: ManifestListing, closed: Collection[str], settings: BackfillSettings, storage: Storage
) -> Iterator[Consequence]:
    """Signs of a wrong SOURCE. `closed` are the manifests that the table has got, or is to get again."""
    closed = [url for url in closed if url.startswith(settings.source.url)]
    streams = listing.streams | _streams_of(closed)
    if not (listing.manifests or listing.is_firehoses or closed or _is_a_clean_prefix(settings, storage)):
        yield consequences.unknown_prefix(settings.source)
    elif not settings.streams:
        if (listing.streams or settings.reload) and len(streams) > 1:
            yield consequences.mixed_streams(settings.table, streams)
    else:
        yield from _misspelled(streams, settings, storage)


def _misspelled(streams: set[str], settings: BackfillSettings, storage: Storage) -> Iterator[Consequence]:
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


def _root(source: S3Location) -> S3Location:
    """Firehose's own prefix."""
    return S3Location(source.bucket, _WITHIN_ERRORS.sub("", source.key))


def _begins_an_hour(text: str) -> bool:
    """As Firehose spells it. It may end within a number, which one of two endings then completes."""
    for ending in ("2000/01/01/00/", "2000/10/10/00/"):
        if _DATED.fullmatch(hour := text + ending[len(text) :]):
            with suppress(ValueError):
                return datetime.strptime(f"{hour}Z", "%Y/%m/%d/%H/%z").year <= datetime.now(UTC).year + 1
    return False


def _is_a_clean_prefix(settings: BackfillSettings, storage: Storage) -> bool:
    """A stream that has never failed has no errors/, but its data files are beside where that would be."""
    root = _root(settings.source)
    if (within := _WITHIN_ERRORS.search(settings.source.key)) and within["date"]:
        usual = S3Location(root.bucket, f"{root.key}errors/manifests/")
        if not _begins_an_hour(within["date"]) or (not within["folder"] and any(storage.listing(usual))):
            return False
    if settings.stream and settings.stream.errors.url.startswith(root.url):
        return True
    years = storage.listing(S3Location(root.bucket, f"{root.key}2"))
    return any(_DATED.match(entry["Key"], len(root.key)) for entry in islice(years, _KEYS_OF_A_PAGE))


def was_delivered(found: ManifestObject, files: Sequence[S3Location]) -> bool:
    """Its errors/ only ends Firehose's own prefix, as in logs/errors/, since its data files lie in there too."""
    head, errors, _ = found.place.key.rpartition("errors/")
    is_data = re.compile(rf"{re.escape(head + errors)}\d{{4}}/\d\d/\d\d/\d\d/").match
    is_in_place = found.place.key.startswith(f"{head}errors/manifests/")
    return is_in_place and bool(files) and all(is_data(file.key) for file in files)


def _reason_to_skip(found: ManifestObject, settings: BackfillSettings) -> str | None:
    if not (found.is_failure or settings.all_manifests):
        return "not below errors/"
    if settings.streams and _stream_of(found.url) not in (None, *settings.streams):
        return "of another delivery stream"
    if (settings.since and found.time < settings.since) or (settings.until and found.time >= settings.until):
        return "outside --since and --until"
    return None


def _is_combined(key: str) -> bool:
    return bool(re.search(rf"(?:^|/){STAGING_FOLDER}[0-9a-f]+/[0-9a-f]+\.manifest$", key))


def _is_failure(key: str, settings: BackfillSettings) -> bool:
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


def move_manifests(storage: Storage, manifests: Sequence[ManifestObject], prefix: str) -> list[Problem]:
    """Only for manifests that the ledger has closed. Returns those that stay."""

    def copy(found: ManifestObject) -> str | None:
        try:
            storage.copy(
                found.place, found.etag, S3Location(found.place.bucket, prefix + found.place.key + DONE_SUFFIX)
            )
        except CredentialsError:
            raise
        except AwsError as error:
            if error.code == "PreconditionFailed":
                return "It changed meanwhile. Run again."
            if error.code != "NoSuchKey":  # another run has moved it
                return str(error)
        return None

    stuck = {found.url: why for found, why in zip(manifests, storage.each(copy, manifests), strict=True) if why}
    refused = storage.remove([found.place for found in manifests if found.url not in stuck])
    stuck |= {url: f"S3 answered {code}. Allow s3:DeleteObject." for url, code in refused.items()}
    return [Problem(url, None, f"Its files are loaded, but it was not moved. {why}") for url, why in stuck.items()]


def may_be_manifest(storage: Storage, place: S3Location) -> bool:
    """Tells manifests from data files without downloading those."""
    return b'"entries"' in storage.read(place, _OPENING_BYTES).replace(b"\0", b"")  # also in UTF-16


def read_manifest(storage: Storage, place: S3Location) -> tuple[S3Location, ...]:
    """Each file once, mandatory or not: a missing one is never passed over in silence."""
    content = storage.read(place, _MANIFEST_BYTES + 1)
    if len(content) > _MANIFEST_BYTES:
        raise _no_manifest(f"it is over {_MANIFEST_BYTES >> 20} MB long")
    try:
        entries = json.loads(content)["entries"]
    except json.JSONDecodeError as error:
        raise _no_manifest(f"line {error.lineno} is not valid JSON") from None
    except (ValueError, RecursionError):
        raise _no_manifest("it is compressed, or is not text") from None
    except (KeyError, TypeError):
        entries = None
    if not isinstance(entries, list):
        raise _no_manifest('it has no list of "entries"')
    return tuple(dict.fromkeys(_file_of(entry, number) for number, entry in enumerate(entries, 1)))


def combined(files: Iterable[FirehoseFile]) -> bytes:
    # Unless it is mandatory, COPY passes over a missing file in silence.
    entries = [{"url": file.url, "mandatory": True, "meta": {"content_length": file.size}} for file in files]
    return json.dumps({"entries": entries}, ensure_ascii=False).encode()


def _file_of(entry: object, number: int) -> S3Location:
    url = entry.get("url") if isinstance(entry, dict) else None
    place = S3Location.parse(url) if isinstance(url, str) else None
    if not (place and place.key):
        raise _no_manifest(f'entry {number} has no "url" like s3://BUCKET/KEY')
    return place


def _no_manifest(finding: str) -> UnreadableError:
    return UnreadableError(f"It is not a COPY manifest: {finding}. Correct it, or move it away.")


def removed_manifests(
    files: Iterable[LedgerEntry], listing: ManifestListing, settings: BackfillSettings, storage: Storage
) -> dict[str, Manifest]:
    """For --reload: the manifests that have left SOURCE since they were loaded, by their first URL.

    The ledger's `files` tell of those that were deleted, and --done-prefix of any table's.
    """
    source, prefix = settings.source, settings.done_prefix
    named: dict[str, list[S3Location]] = defaultdict(list)
    for file in files:
        named[file.manifest or ""] += filter(None, [S3Location.parse(file.url)])
    moved = {
        S3Location(source.bucket, key[len(prefix) : -len(DONE_SUFFIX)]).url: S3Location(source.bucket, key)
        for entry in (storage.listing(S3Location(source.bucket, prefix + source.key)) if prefix else ())
        if prefix and (key := entry["Key"]).endswith(DONE_SUFFIX)
    }

    def read(manifest: Manifest) -> Manifest:
        place = moved.get(manifest.found.url)
        try:
            return replace(manifest, files=read_manifest(storage, place)) if place else manifest
        except UnreadableError as error:
            return replace(manifest, flaw=str(error))

    urls = {*named, *moved} - {found.url for found in listing.manifests}
    wanted = [
        Manifest(found, tuple(dict.fromkeys(named[url]))) for url in urls if (found := _remembered(url, settings))
    ]
    return {manifest.found.url: manifest for manifest in storage.each(read, wanted)}
