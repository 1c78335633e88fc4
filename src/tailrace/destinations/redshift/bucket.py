"""A table's place in S3: files staged for COPY, which come and go, and oversized values, which stay."""

import hashlib
import re
import uuid
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from tailrace.clients.aws.client import AwsError, Client, aws_errors
from tailrace.clients.aws.policy import Statement, allow, bucket_arn, bucket_key_statement
from tailrace.clients.aws.s3 import delete_objects, objects_under
from tailrace.destinations.sql.server import warn_once
from tailrace.errors import TailraceError, UsageError

# The URL goes into SQL, where COPY takes no parameters.
_STAGING = re.compile(r"s3://(?P<bucket>[a-z0-9][a-z0-9.-]{1,61}[a-z0-9])(?:/(?P<prefix>[\w!=./-]*))?", re.ASCII)
_FILE_BYTES = 8 * 2**20  # the slices of a warehouse each load a file of their own
_UPLOADS = 16


@dataclass(frozen=True)
class Staging:
    bucket: str
    prefix: str

    @classmethod
    def parse(cls, url: str) -> "Staging":
        match = _STAGING.fullmatch(url)
        if not match:
            raise UsageError(
                f"--staging {url!r} is not s3://BUCKET/PREFIX with a prefix of letters, digits and the signs _!=./-"
            )
        return cls(match["bucket"], "".join(f"{part}/" for part in (match["prefix"] or "").split("/") if part))

    def of_table(self, table: str, identity: str) -> "Staging":
        """`identity` sets the table apart from those of its name in other schemas and warehouses."""
        label = re.sub(r"[^a-z0-9_]", "", table)
        return Staging(self.bucket, f"{self.prefix}{label}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}/")

    def check(self, client: Client) -> None:
        _first_key(client, self.bucket, self.prefix)

    def iam_statements(self, partition: str) -> list[Statement]:
        arn = bucket_arn(partition, self.bucket)
        listing = allow("ListStaging", "s3", ["ListBucket"], arn)
        listing["Condition"] = {"StringLike": {"s3:prefix": f"{self.prefix}*"}}
        return [
            listing,
            allow("UseStaging", "s3", ["PutObject", "GetObject", "DeleteObject"], f"{arn}/{self.prefix}*"),
            bucket_key_statement("UseKeyOfStaging", partition, [self.bucket], writes=True),
        ]


class Folder:
    def __init__(self, client: Client, place: Staging) -> None:
        self._call = partial(client.call, Bucket=place.bucket)
        self._bucket = place.bucket
        self._root = place.prefix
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
        return self._url(manifest)

    def store_staged(self, place: str, rows: pa.Table) -> int:
        """Returns the size of its file."""
        content = _parquet(rows)
        # Before its kept values. A scrub removes those first, so it cannot take them and leave the file.
        self._call("put_object", Key=self._staged_key(place), Body=content)
        self._upload({})
        return len(content)

    def list_staged(self, sizes: Mapping[str, int]) -> str:
        """Upload a manifest of these staged files, and return its URL. They now count as own files."""
        files = {self._staged_key(place): size for place, size in sizes.items()}
        manifest = f"{self._root}staged/{uuid.uuid4().hex}/manifest.json"
        self._own_files += [*files, manifest]
        self._upload({manifest: self._manifest(files)})
        return self._url(manifest)

    def has_staged(self, places: Collection[str]) -> bool:
        return set(map(self._staged_key, places)) <= set(self._keys_under(self._staged_key("")))

    def keep(self, digest: bytes, content: bytes) -> str:
        """The URL at which `content` will be before its row is staged. A repeated commit writes the same object."""
        key = f"{self._root}kept/{digest.hex()}/{hashlib.sha256(content).hexdigest()[:32]}.json"
        self._to_keep[key] = content
        warn_once(
            f"Some values are too large for Redshift. They are kept whole under {self._url(self._root)}kept/, "
            "and the column of rescued values points to them."
        )
        return self._url(key)

    def remove_own_files(self) -> None:
        self._remove(self._own_files)
        self._own_files = []

    def remove_all_staged_files(self) -> None:
        self._remove(list(self._keys_under(f"{self._root}staged/")))

    def remove_staged(self, prefix: str) -> None:
        self._remove(list(self._keys_under(self._staged_key(prefix))))

    def remove_kept_files(self, but: Collection[str]) -> None:
        """`but` are the URLs that rows point to."""
        self._remove([key for key in self._keys_under(f"{self._root}kept/") if self._url(key) not in but])

    def _keys_under(self, prefix: str) -> Iterator[str]:
        return (entry["Key"] for entry in objects_under(self._call, prefix))

    def _staged_key(self, place: str) -> str:
        return f"{self._root}staged/parcels/{place}"

    def _manifest(self, sizes: Mapping[str, int]) -> bytes:
        # Unless it is mandatory, COPY passes over a missing file in silence.
        entries = [
            {"url": self._url(key), "mandatory": True, "meta": {"content_length": size}} for key, size in sizes.items()
        ]
        return msgspec.json.encode({"entries": entries})

    def _url(self, key: str) -> str:
        return f"s3://{self._bucket}/{key}"

    def _upload(self, files: dict[str, bytes]) -> None:
        """With the values that their rows point to."""
        objects = self._to_keep | files

        def put(key: str) -> None:
            self._call("put_object", Key=key, Body=objects[key])

        with ThreadPoolExecutor(_UPLOADS) as pool:
            list(pool.map(put, objects))
        self._to_keep = {}

    def _remove(self, keys: list[str]) -> None:
        for key, reason in delete_objects(self._call, keys).items():
            raise TailraceError(f"Cannot remove {self._url(key)}: {reason}. Allow s3:DeleteObject.")


def read_kept(client: Client, url: str) -> bytes | None:
    """None if the object is gone."""
    bucket, _, key = url.removeprefix("s3://").partition("/")
    try:
        body = client.call("get_object", Bucket=bucket, Key=key)["Body"]
    except AwsError as error:
        # S3 may deny access to a missing key, where listing is allowed only under a prefix.
        is_hidden = error.code == "AccessDenied" and _first_key(client, bucket, key) != key
        if is_hidden or error.code in ("NoSuchKey", "NoSuchBucket"):
            return None
        raise
    with closing(body), aws_errors(url):
        return bytes(body.read())


def _first_key(client: Client, bucket: str, prefix: str) -> str | None:
    listing = client.call("list_objects_v2", Bucket=bucket, Prefix=prefix, MaxKeys=1)
    return next((entry["Key"] for entry in listing.get("Contents", ())), None)


def _parquet(rows: pa.Table) -> bytes:
    buffer = pa.BufferOutputStream()
    pq.write_table(rows, buffer, version="1.0", write_statistics=False, store_schema=False)
    return bytes(buffer.getvalue())
