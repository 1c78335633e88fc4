"""A table's place in S3: files staged for COPY, which come and go, and oversized values, which stay."""

import hashlib
import re
import uuid
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from tailrace.clients.aws.access import AwsAccess
from tailrace.clients.aws.client import AwsClient, AwsError, ignoring
from tailrace.clients.aws.policy import IamStatement, allow, bucket_arn, bucket_key_statement, prefix_listing_statement
from tailrace.clients.aws.s3 import S3_SCHEME, Bucket, S3Location
from tailrace.destinations.sql.server import warn_once
from tailrace.errors import End, TailraceError, UsageError
from tailrace.runtime import Runtime
from tailrace.wording import same_fronts, say

_PLAIN_KEY = re.compile(r"[\w!=./-]*", re.ASCII)  # the URL goes into SQL, where COPY takes no parameters
_FILE_BYTES = 8 * 2**20  # the slices of a warehouse each load a file of their own
_UPLOADS = 16


def staging_at(url: str) -> S3Location:
    location = S3Location.parse(url) if url.startswith(S3_SCHEME) else None
    if not (location and location.has_modern_bucket and _PLAIN_KEY.fullmatch(location.key)):
        raise UsageError(
            f"{say('staging')} {url!r} is not s3://BUCKET/PREFIX with a prefix of letters, digits and the signs _!=./-",
            setting="staging",
        )
    return location.tidied()


def table_location(staging: S3Location, host: str, database: str, schema: str, table: str) -> S3Location:
    """A digest sets the table apart from those of its name in other schemas and warehouses."""
    digest = hashlib.sha256(f"{host}/{database}/{schema}/{table}".encode()).hexdigest()
    return staging / f"{re.sub('[^a-z0-9_]', '', table)}-{digest[:12]}"


def staging_client(access: AwsAccess, runtime: Runtime | None = None) -> AwsClient:
    return access.client("s3", "the staging bucket", runtime, End.DESTINATION)


def staging_statements(staging: S3Location, partition: str) -> list[IamStatement]:
    arn = bucket_arn(partition, staging.bucket)
    return [
        prefix_listing_statement("ListStaging", arn, staging.prefix),
        allow("UseStaging", "s3", ["PutObject", "GetObject", "DeleteObject"], f"{arn}/{staging.prefix}*"),
        bucket_key_statement("UseKeyOfStaging", partition, [staging.bucket], writes=True),
    ]


class StagingFolder:
    def __init__(self, client: AwsClient, location: S3Location) -> None:
        self._bucket = Bucket(client, location.bucket)
        self._root = location.prefix
        self._own_files: list[str] = []
        self._to_keep: dict[str, bytes] = {}

    def stage(self, rows: pa.Table) -> str:
        """Upload rows as Parquet files, and return the URL of their manifest."""
        folder = f"{self._root}staged/{uuid.uuid4().hex}/"
        step = max(1, len(rows) * _FILE_BYTES // max(1, rows.nbytes))
        files = {f"{folder}{start}.parquet": _parquet(rows.slice(start, step)) for start in range(0, len(rows), step)}
        manifest = f"{folder}manifest.json"
        self._own_files += [*files, manifest]
        self._upload(files | {manifest: self._manifest({key: len(content) for key, content in files.items()})})
        return self._bucket.url(manifest)

    def store_staged(self, place: str, rows: pa.Table) -> int:
        """Returns the size of its file."""
        content = _parquet(rows)
        # Before its kept values. A scrub removes those first, so it cannot take them and leave the file.
        self._bucket.put(self._staged_key(place), content)
        self._upload({})
        return len(content)

    def list_staged(self, sizes: Mapping[str, int]) -> str:
        """Upload a manifest of these staged files, and return its URL. They now count as own files."""
        files = {self._staged_key(place): size for place, size in sizes.items()}
        manifest = f"{self._root}staged/{uuid.uuid4().hex}/manifest.json"
        self._own_files += [*files, manifest]
        self._upload({manifest: self._manifest(files)})
        return self._bucket.url(manifest)

    def has_staged(self, places: Collection[str]) -> bool:
        return set(map(self._staged_key, places)) <= set(self._bucket.keys(self._staged_key("")))

    def keep(self, digest: bytes, content: bytes) -> str:
        """The URL at which `content` will be before its row is staged. A repeated commit writes the same object."""
        key = f"{self._root}kept/{digest.hex()}/{hashlib.sha256(content).hexdigest()[:32]}.json"
        self._to_keep[key] = content
        warn_once(
            f"Some values are too large for Redshift. They are kept whole under {self._bucket.url(self._root)}kept/, "
            "and the column of rescued values points to them."
        )
        return self._bucket.url(key)

    def remove_own_files(self) -> None:
        self._remove(self._own_files)
        self._own_files = []

    def remove_all_staged_files(self) -> None:
        self._remove(list(self._bucket.keys(f"{self._root}staged/")))

    def remove_staged(self, prefix: str) -> None:
        self._remove(list(self._bucket.keys(self._staged_key(prefix))))

    def remove_kept_files(self, but: Collection[str]) -> None:
        """`but` are the URLs that rows point to."""
        self._remove([key for key in self._bucket.keys(f"{self._root}kept/") if self._bucket.url(key) not in but])

    def _staged_key(self, place: str) -> str:
        return f"{self._root}staged/parcels/{place}"

    def _manifest(self, sizes: Mapping[str, int]) -> bytes:
        # Unless it is mandatory, COPY passes over a missing file in silence.
        entries = [
            {"url": self._bucket.url(key), "mandatory": True, "meta": {"content_length": size}}
            for key, size in sizes.items()
        ]
        return msgspec.json.encode({"entries": entries})

    def _upload(self, files: dict[str, bytes]) -> None:
        """With the values that their rows point to."""
        objects = self._to_keep | files
        with ThreadPoolExecutor(_UPLOADS, initializer=same_fronts()) as pool:
            list(pool.map(self._bucket.put, objects, objects.values()))
        self._to_keep = {}

    def _remove(self, keys: list[str]) -> None:
        for key, reason in self._bucket.remove_all(keys).items():
            raise TailraceError(f"Cannot remove {self._bucket.url(key)}: {reason}.", "Allow s3:DeleteObject.")


def read_kept(client: AwsClient, url: str) -> bytes | None:
    """None if the object is gone."""
    if not (location := S3Location.parse(url)):
        return None
    bucket = Bucket(client, location.bucket)
    try:
        with ignoring("NoSuchBucket"):
            return bucket.read(location.key)
    except AwsError as error:
        # S3 may deny access to a missing key, where listing is allowed only under a prefix.
        if error.code != "AccessDenied" or bucket.first_key(location.key) == location.key:
            raise
    return None


def _parquet(rows: pa.Table) -> bytes:
    buffer = pa.BufferOutputStream()
    pq.write_table(rows, buffer, version="1.0", write_statistics=False, store_schema=False)
    return bytes(buffer.getvalue())
