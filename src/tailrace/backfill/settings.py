"""What a run is to do, from the user's flags, the delivery stream and the COPY options."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime

from tailrace.backfill.database import IdentifierRules, TableName
from tailrace.backfill.flags import DEFAULT_OPTIONS, RunFlags
from tailrace.clients.aws.access import AwsAccess
from tailrace.clients.aws.client import AwsError
from tailrace.clients.aws.s3 import S3Location
from tailrace.errors import TailraceError, UsageError
from tailrace.runtime import FIRST_CONTACT_SECONDS, Runtime

# A quote after a backslash is left out, since databases disagree on whether it ends the string.
_TOKEN = re.compile(r"'(?:[^'\\\0]|''|\\[^'\0])*'|\w+", re.ASCII)
_DROPS_ROWS = "would drop bad rows, and their file would count as loaded. Without it a bad file is set aside whole"
_SECRET = "would put a secret into the history table. Name a role with ?iam_role=ARN in DEST"
_REFUSED = {
    "MAXERROR": _DROPS_ROWS,
    "IGNOREALLERRORS": _DROPS_ROWS,
    "NOLOAD": "would load nothing, and the files would count as loaded. Use --dry-run",
    "JOB": "would make Redshift load files that the ledger knows nothing of",
    "SSH": "does not read from S3",
    "IAM_ROLE": "is added by Tailrace. Name the role with ?iam_role=ARN in DEST",
    **dict.fromkeys(
        ("CREDENTIALS", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "MASTER_SYMMETRIC_KEY"), _SECRET
    ),
}

ERRORS_FOLDER = re.compile(r"(?:^|(?<=/))errors/")
STAGING_FOLDER = "tailrace-backfill/"

# The one part of a key that goes into SQL as text, since COPY takes no parameters.
_PLAIN_KEY = re.compile(r"[\w!=./-]*", re.ASCII)


@dataclass(frozen=True)
class DeliveryStream:
    """What a delivery stream says of its own COPY."""

    name: str
    version: str
    bucket: str
    prefix: str
    table: str
    columns: str
    options: str
    is_gzipped: bool

    @property
    def errors(self) -> S3Location:
        return S3Location(self.bucket, f"{self.prefix}errors/")


def describe_stream(name: str, access: AwsAccess, runtime: Runtime) -> DeliveryStream:
    client = access.client("firehose", f"delivery stream {name}", runtime).within(FIRST_CONTACT_SECONDS)
    try:
        reply = client.call("describe_delivery_stream", DeliveryStreamName=name)
    except AwsError as error:
        if error.code == "ResourceNotFoundException":
            raise TailraceError(f"There is no delivery stream {name} in {client.region}. Check both.") from None
        if error.is_denial:
            raise TailraceError(f"Firehose denied access to {name}. Allow firehose:DescribeDeliveryStream.") from None
        raise
    stream = reply["DeliveryStreamDescription"]
    for destination in stream["Destinations"]:
        redshift = destination.get("RedshiftDestinationDescription", {})
        if s3 := redshift.get("S3DestinationDescription"):
            copy = redshift["CopyCommand"]
            return DeliveryStream(
                name=name,
                version=stream["VersionId"],
                bucket=s3["BucketARN"].rpartition(":")[2],
                prefix=s3.get("Prefix", ""),
                table=copy["DataTableName"],
                columns=copy.get("DataTableColumns", ""),
                options=copy.get("CopyOptions", ""),
                is_gzipped=s3.get("CompressionFormat") == "GZIP",
            )
    raise TailraceError(f"Delivery stream {name} does not deliver to Redshift through S3, so it leaves no manifests.")


@dataclass(frozen=True)
class CopyOptions:
    """The options of COPY. They are SQL, so they are read word by word before any of them is sent."""

    tokens: tuple[str, ...]
    """Words in upper case, and strings in their quotes."""

    @classmethod
    def parse(cls, text: str) -> "CopyOptions":
        text = text.strip().rstrip(";")  # Firehose's own examples end with one
        if _TOKEN.sub("", text).strip():
            # Not quoted, since it may hold a secret.
            raise UsageError(
                "The COPY options may hold only words, numbers and 'strings'. "
                f'Correct them with --copy-options, as in "{DEFAULT_OPTIONS}".'
            )
        tokens = [token if token.startswith("'") else token.upper() for token in _TOKEN.findall(text)]
        for token in tokens:
            if token in _REFUSED:
                raise UsageError(f"{token} is refused: it {_REFUSED[token]}. Give --copy-options without it.")
        return cls(tuple(token for token in tokens if token != "MANIFEST"))

    @property
    def json_mapping(self) -> str | None:
        """The value of the option JSON."""
        match = re.search(r"(?:^| )JSON\b(?: AS)?(?: '([^']*)')?", str(self))
        return match and (match[1] or "auto")

    def including(self, word: str) -> "CopyOptions":
        return self if word in self.tokens else CopyOptions((*self.tokens, word))

    def __str__(self) -> str:
        return " ".join(self.tokens)


@dataclass(frozen=True)
class BackfillSettings:
    source: S3Location
    table: TableName
    columns: tuple[str, ...]
    options: CopyOptions
    dedupe_key: tuple[str, ...]
    done_prefix: str | None
    history_table: str | None
    staging: S3Location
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
    def of(
        cls, source: str | None, flags: RunFlags, identifiers: IdentifierRules, stream: DeliveryStream | None
    ) -> "BackfillSettings":
        """Where both say something, a flag goes before the stream."""
        if source:
            place = _place(source, "SOURCE")
        elif stream:
            place = stream.errors
        else:
            raise UsageError("Name SOURCE, as in s3://BUCKET/PREFIX/errors/, or --delivery-stream NAME.")
        if not (table := flags["dest_table"] or (stream and stream.table)):
            raise UsageError("Name the table to load with --dest-table NAME, or add --delivery-stream NAME.")
        since, until = _moment(flags["since"], "--since"), _moment(flags["until"], "--until")
        if since and until and since >= until:
            raise UsageError("--since is not before --until, so no manifest could match. Swap them.")
        if flags["reload"] and flags["assume_loaded"]:
            raise UsageError("--reload and --assume-loaded contradict each other. Give one of them.")
        streams = tuple(filter(None, map(str.strip, (flags["streams"] or "").split(","))))
        return cls(
            source=place,
            table=identifiers.table(table, flags["schema"]),
            columns=identifiers.columns(stream.columns if stream and flags["columns"] is None else flags["columns"]),
            options=_options(flags["copy_options"], stream),
            dedupe_key=identifiers.columns(flags["dedupe_key"]),
            done_prefix=_done_prefix(flags["done_prefix"], place),
            history_table=flags["history_table"],
            staging=_staging(flags["staging"], place),
            since=since,
            until=until,
            all_manifests=flags["all_manifests"],
            trust_options=flags["trust_options"],
            reload=flags["reload"],
            assume_loaded=flags["assume_loaded"],
            dry_run=flags["dry_run"],
            stream=stream,
            streams=streams or ((stream.name,) if stream else ()),
            has_streams_options=bool(stream) and flags["copy_options"] is None,
        )

    @property
    def root(self) -> str:
        """The prefix under which Firehose writes."""
        return self.stream.prefix if self.stream else _before_errors(self.source.key)


def _place(url: str, role: str) -> S3Location:
    if place := S3Location.parse(url):
        return place
    raise UsageError(f"{role} is not s3://BUCKET/PREFIX.")  # not quoted, since it may be DEST with a password


def _options(text: str | None, stream: DeliveryStream | None) -> CopyOptions:
    if text is not None or stream is None:
        return CopyOptions.parse(DEFAULT_OPTIONS if text is None else text)
    options = CopyOptions.parse(stream.options)
    return options.including("GZIP") if stream.is_gzipped else options  # leaving it out is one way to fail


def _done_prefix(text: str | None, source: S3Location) -> str | None:
    if text and "://" in text:
        place = _place(text, "--done-prefix")
        if place.bucket != source.bucket:
            raise UsageError(f"Manifests move within their bucket. Give --done-prefix a prefix in {source.bucket}.")
        return place.key
    return text or None


def _staging(url: str | None, source: S3Location) -> S3Location:
    if url is None:
        folder = _before_errors(source.key[: source.key.rfind("/") + 1])
        return S3Location(source.bucket, (folder if _PLAIN_KEY.fullmatch(folder) else "") + STAGING_FOLDER)
    place = _place(url, "--staging")
    folder = f"{place.key.rstrip('/')}/".lstrip("/")
    if ERRORS_FOLDER.search(folder) or not _PLAIN_KEY.fullmatch(folder):
        raise UsageError("--staging needs a prefix outside errors/, of letters, digits and the signs _!=./-")
    return S3Location(place.bucket, folder + STAGING_FOLDER)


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
