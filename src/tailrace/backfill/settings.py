"""What a run is to do, from the user's words and from Firehose's."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime

from tailrace.backfill.firehose import DeliveryStream
from tailrace.backfill.names import Spelling, TableName
from tailrace.backfill.options import DEFAULT_OPTIONS, CopyOptions
from tailrace.backfill.storage import Place
from tailrace.errors import UsageError

ERRORS_FOLDER = re.compile(r"(?:^|(?<=/))errors/")
STAGING_FOLDER = "tailrace-backfill/"

# The one part of a key that goes into SQL as text, since COPY takes no parameters.
_PLAIN_KEY = re.compile(r"[\w!=./-]*", re.ASCII)


@dataclass(frozen=True)
class Flags:
    """As they were given. They are described in docs/backfill.md."""

    dest_table: str | None = None
    schema: str | None = None
    delivery_stream: str | None = None
    streams: str | None = None
    columns: str | None = None
    copy_options: str | None = None
    dedupe_key: str | None = None
    done_prefix: str | None = None
    history_table: str | None = None
    staging: str | None = None
    since: str | date | None = None
    until: str | date | None = None
    all_manifests: bool = False
    trust_options: bool = False
    reload: bool = False
    assume_loaded: bool = False
    dry_run: bool = False


@dataclass(frozen=True)
class Settings:
    source: Place
    table: TableName
    columns: tuple[str, ...]
    options: CopyOptions
    dedupe_key: tuple[str, ...]
    done_prefix: str | None
    history_table: str | None
    staging: Place
    since: datetime | None
    until: datetime | None
    all_manifests: bool
    trust_options: bool
    reload: bool
    assume_loaded: bool
    dry_run: bool
    stream: DeliveryStream | None
    streams: tuple[str, ...]
    """The delivery streams whose manifests are loaded, if any are named."""
    has_streams_options: bool

    @classmethod
    def of(cls, source: str | None, flags: Flags, spelling: Spelling, stream: DeliveryStream | None) -> "Settings":
        """Where both say something, a flag goes before the stream."""
        if source:
            place = _place(source, "SOURCE")
        elif stream:
            place = stream.errors
        else:
            raise UsageError("Name SOURCE, as in s3://BUCKET/PREFIX/errors/, or --delivery-stream NAME.")
        if not (table := flags.dest_table or (stream and stream.table)):
            raise UsageError("Name the table to load with --dest-table NAME, or add --delivery-stream NAME.")
        since, until = _moment(flags.since, "--since"), _moment(flags.until, "--until")
        if since and until and since >= until:
            raise UsageError("--since is not before --until, so no manifest could match. Swap them.")
        if flags.reload and flags.assume_loaded:
            raise UsageError("--reload and --assume-loaded contradict each other. Give one of them.")
        streams = tuple(filter(None, map(str.strip, (flags.streams or "").split(","))))
        return cls(
            source=place,
            table=spelling.table(table, flags.schema),
            columns=spelling.columns(stream.columns if stream and flags.columns is None else flags.columns),
            options=_options(flags.copy_options, stream),
            dedupe_key=spelling.columns(flags.dedupe_key),
            done_prefix=_done_prefix(flags.done_prefix, place),
            history_table=flags.history_table,
            staging=_staging(flags.staging, place),
            since=since,
            until=until,
            all_manifests=flags.all_manifests,
            trust_options=flags.trust_options,
            reload=flags.reload,
            assume_loaded=flags.assume_loaded,
            dry_run=flags.dry_run,
            stream=stream,
            streams=streams or ((stream.name,) if stream else ()),
            has_streams_options=bool(stream) and flags.copy_options is None,
        )

    @property
    def root(self) -> str:
        """The prefix under which Firehose writes."""
        return self.stream.prefix if self.stream else _before_errors(self.source.key)


def _place(url: str, role: str) -> Place:
    if place := Place.parse(url):
        return place
    raise UsageError(f"{role} is not s3://BUCKET/PREFIX.")  # not quoted, since it may be DEST with a password


def _options(text: str | None, stream: DeliveryStream | None) -> CopyOptions:
    if text is not None or stream is None:
        return CopyOptions.parse(DEFAULT_OPTIONS if text is None else text)
    options = CopyOptions.parse(stream.options)
    return options.including("GZIP") if stream.is_gzipped else options  # leaving it out is one way to fail


def _done_prefix(text: str | None, source: Place) -> str | None:
    if text and "://" in text:
        place = _place(text, "--done-prefix")
        if place.bucket != source.bucket:
            raise UsageError(f"Manifests move within their bucket. Give --done-prefix a prefix in {source.bucket}.")
        return place.key
    return text or None


def _staging(url: str | None, source: Place) -> Place:
    if url is None:
        folder = _before_errors(source.key[: source.key.rfind("/") + 1])
        return Place(source.bucket, (folder if _PLAIN_KEY.fullmatch(folder) else "") + STAGING_FOLDER)
    place = _place(url, "--staging")
    folder = f"{place.key.rstrip('/')}/".lstrip("/")
    if ERRORS_FOLDER.search(folder) or not _PLAIN_KEY.fullmatch(folder):
        raise UsageError("--staging needs a prefix outside errors/, of letters, digits and the signs _!=./-")
    return Place(place.bucket, folder + STAGING_FOLDER)


def _before_errors(key: str) -> str:
    return re.split(r"[^/]*errors(?:/|$)", key)[0]


def _moment(given: str | date | None, flag: str) -> datetime | None:
    if given is None:
        return None
    try:
        moment = datetime.fromisoformat(str(given))
    except ValueError:
        raise UsageError(f"{flag} is {given!r}, but must be like 2024-01-02 or 2024-01-02T15:00Z.") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
