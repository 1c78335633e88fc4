"""The calls to S3, repeated through outages, and many at a time."""

import io
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from tailrace.clients.aws.client import AwsError, Client, aws_errors
from tailrace.clients.aws.s3 import Reply, delete_objects, objects_under
from tailrace.clients.aws.session import Access
from tailrace.errors import InputError
from tailrace.runtime import FIRST_CONTACT_SECONDS, Runtime

T = TypeVar("T")
R = TypeVar("R")

_URL = re.compile(r"s3://([\w.-]{3,255})(?:/(.*))?", re.ASCII | re.DOTALL | re.IGNORECASE)
_KEY_BYTES = 1024
_CALLS_AT_ONCE = 32
_MISSING = ("404", "NoSuchKey", "NoSuchBucket")
_ACTIONS = {
    "list_objects_v2": "s3:ListBucket",
    "put_object": "s3:PutObject",
    "copy_object": "s3:PutObject",
    "delete_objects": "s3:DeleteObject",
}


@dataclass(frozen=True)
class Place:
    """An object, or a prefix."""

    bucket: str
    key: str

    @classmethod
    def parse(cls, url: str) -> "Place | None":
        match = _URL.fullmatch(url)
        key = (match and match[2]) or ""
        if not match or re.search("[\0\ud800-\udfff]", key) or len(key.encode()) > _KEY_BYTES:
            return None
        return cls(match[1], key)

    @property
    def url(self) -> str:
        return f"s3://{self.bucket}/{self.key}"


class UnreadableError(InputError):
    """Something is wrong with one object, and others may be fine."""


class MissingError(UnreadableError):
    pass


class Storage:
    def __init__(self, access: Access, runtime: Runtime) -> None:
        self._access = access
        self._runtime = runtime

    def each(self, work: Callable[[T], R], things: Iterable[T]) -> Iterator[R]:
        """Like `map`, but working a few calls ahead."""
        ahead: deque[Future[R]] = deque()
        for thing in things:
            ahead.append(self._runtime.start(partial(work, thing)))
            if len(ahead) >= _CALLS_AT_ONCE:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()

    def listing(self, prefix: Place) -> Iterator[dict[str, Any]]:
        def call(operation: str, **request: Any) -> Reply:
            is_first = "ContinuationToken" not in request
            if not is_first:
                self._runtime.raise_if_stopped()
            patience = FIRST_CONTACT_SECONDS if is_first else None
            return self._runtime.persist(partial(self._call, operation, prefix, **request), patience)

        return objects_under(call, prefix.key)

    def size(self, place: Place) -> int:
        return int(self._runtime.persist(partial(self._fetch, "head_object", place))["ContentLength"])

    def read(self, place: Place, limit: int = -1) -> bytes:
        def attempt() -> bytes:
            with self.open(place) as stream:
                return stream.read(limit)

        return self._runtime.persist(attempt)

    def open(self, place: Place) -> io.BufferedReader:
        """A single attempt, since whoever reads a stream must start over too."""
        return io.BufferedReader(_Body(self._fetch("get_object", place)["Body"], place, self._runtime), 1 << 16)

    def write(self, place: Place, content: bytes) -> None:
        self._runtime.persist(partial(self._call, "put_object", place, Key=place.key, Body=content))

    def copy(self, source: Place, etag: str, target: Place) -> None:
        request = {"CopySource": {"Bucket": source.bucket, "Key": source.key}, "CopySourceIfMatch": etag}
        self._runtime.persist(partial(self._call, "copy_object", target, Key=target.key, **request))

    def remove(self, places: Sequence[Place]) -> dict[str, str]:
        """They lie in one bucket. Returns S3's reason for each URL that stays."""

        def call(operation: str, **request: Any) -> Reply:
            try:
                return self._runtime.persist(partial(self._call, operation, places[0], **request))
            except AwsError as error:
                return {"Errors": [{**each, "Code": error.code} for each in request["Delete"]["Objects"]]}

        refused = delete_objects(call, [place.key for place in places])
        return {Place(places[0].bucket, key).url: code for key, code in refused.items()}

    def _fetch(self, operation: str, place: Place) -> dict[str, Any]:
        try:
            return self._call(operation, place, Key=place.key)
        except AwsError as error:
            if error.code in _MISSING:
                raise MissingError("It is missing from S3. Restore it, or take it out of its manifest.") from None
            if error.is_denial:
                raise UnreadableError(
                    "It is missing, or may not be read. Allow s3:GetObject, and kms:Decrypt if it has a key of yours."
                ) from None
            if error.code == "InvalidObjectState":
                raise UnreadableError("It is archived. Restore it in S3.") from None
            raise

    def _call(self, operation: str, place: Place, **arguments: Any) -> dict[str, Any]:
        try:
            return self._client(place.bucket).call(operation, Bucket=place.bucket, **arguments)
        except AwsError as error:
            if error.is_denial and operation in _ACTIONS:
                raise AwsError(f"S3 denied access to {place.url}. Allow {_ACTIONS[operation]}.", error.code) from None
            raise

    def _client(self, bucket: str) -> Client:
        return self._runtime.shared((Storage, bucket), lambda: self._access.client("s3", f"bucket {bucket}"))


class _Body(io.RawIOBase):
    """A download that breaks must fail as an outage does, and never look like the end or a flaw of the file."""

    def __init__(self, body: Any, place: Place, runtime: Runtime) -> None:
        self._body = body
        self._place = place
        self._runtime = runtime

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._runtime.raise_if_stopped()
        with aws_errors(self._place.url):
            data = self._body.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        with closing(self._body):
            super().close()
