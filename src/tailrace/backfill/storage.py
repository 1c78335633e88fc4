"""The backfill's calls to S3, many at a time, and what their refusals mean for a file."""

import io
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, TypeVar

from tailrace.clients.aws.access import AwsAccess
from tailrace.clients.aws.client import AwsError, Reply, aws_errors
from tailrace.clients.aws.s3 import KEYS_PER_DELETE, Bucket, S3Location
from tailrace.errors import InputError
from tailrace.model.sequences import batches
from tailrace.runtime import FIRST_CONTACT_SECONDS, Runtime

T = TypeVar("T")
R = TypeVar("R")

_CALLS_AT_ONCE = 32
_MISSING = ("404", "NoSuchKey", "NoSuchBucket")


class UnreadableError(InputError):
    """Something is wrong with one object, and others may be fine."""


class MissingError(UnreadableError):
    pass


class Storage:
    def __init__(self, access: AwsAccess, runtime: Runtime) -> None:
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

    def listing(self, prefix: S3Location) -> Iterator[Reply]:
        with _needing("s3:ListBucket", prefix):
            for page in self._bucket(prefix).within(FIRST_CONTACT_SECONDS).pages(Prefix=prefix.key):
                yield from page.get("Contents", ())
                if page.get("IsTruncated"):
                    self._runtime.raise_if_stopped()

    def size(self, place: S3Location) -> int:
        with _reading():
            return int(self._bucket(place).call("head_object", Key=place.key)["ContentLength"])

    def read(self, place: S3Location, limit: int = -1) -> bytes:
        def attempt() -> bytes:
            with self.open(place) as stream:
                return stream.read(limit)

        return self._runtime.persist(attempt)

    def open(self, place: S3Location) -> io.BufferedReader:
        """A single attempt, since whoever reads a stream must start over too."""
        with _reading():
            return io.BufferedReader(_Body(self._bucket(place).open(place.key)["Body"], place, self._runtime), 1 << 16)

    def write(self, place: S3Location, content: bytes) -> None:
        with _needing("s3:PutObject", place):
            self._bucket(place).put(place.key, content)

    def copy(self, source: S3Location, etag: str, target: S3Location) -> None:
        request = {"CopySource": {"Bucket": source.bucket, "Key": source.key}, "CopySourceIfMatch": etag}
        with _needing("s3:PutObject", target):
            self._bucket(target).call("copy_object", Key=target.key, **request)

    def remove(self, places: Sequence[S3Location]) -> dict[str, str]:
        """They lie in one bucket. Returns S3's reason for each URL that stays."""
        refused: dict[str, str] = {}
        for keys in batches([place.key for place in places], KEYS_PER_DELETE):
            try:
                refused |= self._bucket(places[0]).remove_all(keys)
            except AwsError as error:
                refused |= dict.fromkeys(keys, error.code)
        return {S3Location(places[0].bucket, key).url: code for key, code in refused.items()}

    def _bucket(self, place: S3Location) -> Bucket:
        name, runtime = place.bucket, self._runtime
        return runtime.shared(
            (Storage, name), lambda: Bucket(self._access.client("s3", f"bucket {name}", runtime), name)
        )


@contextmanager
def _needing(action: str, place: S3Location) -> Iterator[None]:
    try:
        yield
    except AwsError as error:
        if error.is_denial:
            raise AwsError(f"S3 denied access to {place}. Allow {action}.", error.code) from None
        raise


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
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


class _Body(io.RawIOBase):
    """A download that breaks must fail as an outage does, and never look like the end or a flaw of the file."""

    def __init__(self, body: Any, place: S3Location, runtime: Runtime) -> None:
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
