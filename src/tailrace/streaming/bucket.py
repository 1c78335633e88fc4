"""A private bucket. The pipeline's is no part of the stack, as the code must be there first and failures outlive it."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

from tailrace.clients.aws.client import AwsError, aws_errors
from tailrace.clients.aws.s3 import objects_under
from tailrace.streaming.forwarder import overflow
from tailrace.streaming.forwarder.failures import LAMBDA_PREFIX, MALFORMED_PREFIX, UNSENT_PREFIX
from tailrace.streaming.names import Names
from tailrace.streaming.service import Reply, Service

DEPLOYMENT_KEY = "deployment.json"
SCRUB_KEY = "scrub.json"

# In the order in which a failure moves, so that a listing misses none.
FAILURE_PREFIXES = (LAMBDA_PREFIX, UNSENT_PREFIX, MALFORMED_PREFIX)

_NO_PUBLIC_ACCESS = dict.fromkeys(
    ("BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets"), True
)


class Object(NamedTuple):
    content: bytes
    etag: str


class Bucket:
    def __init__(self, s3: Service, names: Names, name: str | None = None) -> None:
        """Without a `name` it is the pipeline's."""
        self.name = name or names.bucket
        self._s3 = s3
        self._region = names.region
        # Anyone can work out the name, and could make the bucket first.
        self._ours = {"Bucket": self.name, "ExpectedBucketOwner": names.account}

    def url(self, key: str = "") -> str:
        return f"s3://{self.name}/{key}"

    def create(self) -> None:
        region = self._region
        place = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
        try:
            self._s3.call("create_bucket", Bucket=self.name, **place)
        except AwsError as error:
            if error.code != "BucketAlreadyOwnedByYou":
                raise
        self.call("put_public_access_block", PublicAccessBlockConfiguration=_NO_PUBLIC_ACCESS)

    def exists(self) -> bool:
        return self.optional("list_objects_v2", "NoSuchBucket", MaxKeys=1) is not None

    def delete(self) -> None:
        self.call("delete_bucket")

    def put(self, **arguments: Any) -> Reply:
        return self.call("put_object", **arguments)

    def write(self, key: str, content: bytes, **conditions: str) -> None:
        self.put(Key=key, Body=content, ContentType="application/json", **conditions)

    def get(self, key: str) -> Object | None:
        def attempt() -> Object | None:
            if (reply := self.optional("get_object", "NoSuchKey", Key=key)) is None:
                return None
            with closing(reply["Body"]) as body, aws_errors(self.url(key)):
                return Object(bytes(body.read()), reply["ETag"])

        return self._s3.runtime.persist(attempt)

    def read(self, key: str) -> bytes | None:
        return found.content if (found := self.get(key)) else None

    def remove(self, key: str) -> None:
        self.call("delete_object", Key=key)

    def objects(self, prefix: str) -> Iterator[Reply]:
        return objects_under(self.call, prefix)

    def keys(self, prefix: str) -> Iterator[str]:
        return (entry["Key"] for entry in self.objects(prefix))

    def failures(self) -> list[str]:
        """The keys of what has not reached Kinesis: Lambda's batches, and records that the function set aside."""
        return [key for prefix in FAILURE_PREFIXES for key in self.keys(prefix)]

    def has_overflow(self) -> bool:
        return any(self.keys(overflow.PREFIX))

    def call(self, operation: str, **arguments: Any) -> Reply:
        return self._s3.call(operation, **arguments | self._ours)

    def optional(self, operation: str, absence: str, **arguments: Any) -> Reply | None:
        """None if S3 answers with the code `absence`, or the bucket does not exist."""
        try:
            return self.call(operation, **arguments)
        except AwsError as error:
            if error.code not in (absence, "NoSuchBucket"):
                raise
            return None
