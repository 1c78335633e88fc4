"""The pipeline's bucket. It is no part of the stack, since the code must be there first and failures may outlive it."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from tailrace.aws.client import AwsError, aws_errors
from tailrace.aws.s3 import objects_under
from tailrace.streaming.forwarder.forwarding import MALFORMED_PREFIX
from tailrace.streaming.names import Names
from tailrace.streaming.service import Reply, Service

DEPLOYMENT_KEY = "deployment.json"

_LAMBDA_PREFIX = "aws/lambda/"
_NO_PUBLIC_ACCESS = dict.fromkeys(
    ("BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets"), True
)


class Bucket:
    def __init__(self, s3: Service, names: Names) -> None:
        self._s3 = s3
        self._names = names
        # Anyone can work out the name, and could make the bucket first.
        self._ours = {"Bucket": names.bucket, "ExpectedBucketOwner": names.account}

    def url(self, key: str = "") -> str:
        return f"s3://{self._names.bucket}/{key}"

    def create(self) -> None:
        region = self._names.region
        place = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
        try:
            self._s3.call("create_bucket", Bucket=self._names.bucket, **place)
        except AwsError as error:
            if error.code != "BucketAlreadyOwnedByYou":
                raise
        self._call("put_public_access_block", PublicAccessBlockConfiguration=_NO_PUBLIC_ACCESS)

    def exists(self) -> bool:
        try:
            self._call("list_objects_v2", MaxKeys=1)
        except AwsError as error:
            if error.code != "NoSuchBucket":
                raise
            return False
        return True

    def delete(self) -> None:
        self._call("delete_bucket")

    def put(self, **arguments: Any) -> Reply:
        return self._call("put_object", **arguments)

    def read(self, key: str) -> bytes | None:
        def attempt() -> bytes:
            with closing(self._call("get_object", Key=key)["Body"]) as body, aws_errors(self.url(key)):
                return bytes(body.read())

        try:
            return self._s3.runtime.persist(attempt)
        except AwsError as error:
            if error.code not in ("NoSuchKey", "NoSuchBucket"):
                raise
            return None

    def remove(self, key: str) -> None:
        self._call("delete_object", Key=key)

    def keys(self, prefix: str) -> Iterator[str]:
        return (entry["Key"] for entry in objects_under(self._call, prefix))

    def failures(self) -> list[str]:
        """The keys of what has not reached Kinesis: records that the function set aside, and Lambda's batches."""
        return [*self.keys(MALFORMED_PREFIX), *self.keys(_LAMBDA_PREFIX)]

    def _call(self, operation: str, **arguments: Any) -> Reply:
        return self._s3.call(operation, **arguments | self._ours)
