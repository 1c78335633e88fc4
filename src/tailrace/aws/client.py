"""A thin boto3 client: Tailrace's errors, the service's own clock, and raw bodies on the hot path."""

import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from email.utils import parsedate_to_datetime
from typing import Any

from botocore import exceptions, handlers

from tailrace.errors import TailraceError, ThrottledError, TransientError

DENIAL_ADVICE = "`tailrace check` prints the IAM policy that is needed."

_THROTTLED = {
    "KMSThrottlingException",
    "LimitExceededException",
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "SlowDown",
    "Throttling",
    "ThrottlingException",
}
_DENIED = {"AccessDenied", "AccessDeniedException", "403"}
_BAD_CREDENTIALS = {
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
}
_CONNECTION_FAILURES = (
    exceptions.ChecksumError,
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
)
_RAW_OPERATIONS = ("BatchGetItem", "BatchWriteItem", "GetRecords", "Scan")


class AwsError(TailraceError):
    """AWS refused a call, and would refuse it again."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code

    @property
    def is_denial(self) -> bool:
        return self.code in _DENIED


class CredentialsError(AwsError):
    """A session keeps the credentials that it began with, so only a new run can get past this."""

    is_lasting = True


@contextmanager
def aws_errors(subject: str) -> Iterator[None]:
    """Turn botocore's failures into errors that name `subject` and say whether to try again."""
    try:
        yield
    except exceptions.ClientError as error:
        raise _explain(error, subject) from None
    except _CONNECTION_FAILURES as error:
        raise TransientError(f"Cannot reach AWS for {subject}: {error}") from None
    except exceptions.NoCredentialsError:
        raise CredentialsError(
            f"No AWS credentials were found for {subject}. "
            "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        ) from None
    except exceptions.NoRegionError:
        raise AwsError(f"No AWS Region is set for {subject}. Add ?region=REGION or set AWS_REGION.") from None
    except exceptions.BotoCoreError as error:
        raise AwsError(f"Cannot use AWS for {subject}: {error}") from None


def _explain(error: exceptions.ClientError, subject: str) -> TailraceError:
    details = error.response.get("Error", {})
    code = details.get("Code", "")
    finding = f"{error.operation_name} on {subject} failed with {code}: {details.get('Message', '').rstrip('.')}."
    if code in _THROTTLED:
        return ThrottledError(finding)
    if error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) >= 500:
        return TransientError(finding)
    if code in _DENIED:
        return AwsError(f"{finding} {DENIAL_ADVICE}", code)
    if code in _BAD_CREDENTIALS:
        return CredentialsError(f"{finding} The AWS credentials are wrong or have expired: renew them.", code)
    return AwsError(finding, code)


class Client:
    """Calls to one service about one subject. Each is a single attempt: callers decide when to try again."""

    def __init__(self, boto_client: Any, subject: str, remake: Callable[[], "Client"]) -> None:
        """`remake` makes its like in a worker."""
        self._remake = remake
        self._boto = boto_client
        self._subject = subject
        self._last_date = (time.time(), time.monotonic())

    def __reduce__(self) -> tuple[object, ...]:
        return self._remake, ()

    @property
    def region(self) -> str:
        return str(self._boto.meta.region_name)

    def call(self, operation: str, **arguments: Any) -> dict[str, Any]:
        """The reply to a Scan, GetRecords or batch of items is left unparsed, as bytes under "Raw".

        BatchWriteItem also takes its body as `Raw`. The other arguments then only choose the endpoint.
        """
        with aws_errors(self._subject):
            response: dict[str, Any] = getattr(self._boto, operation)(**arguments)
        if date := response["ResponseMetadata"]["HTTPHeaders"].get("date"):
            self._last_date = (parsedate_to_datetime(date).timestamp(), time.monotonic())
        return response

    def now(self) -> float:
        """The service's time in whole seconds. What is safe to skip must not depend on this machine's clock."""
        date, seen = self._last_date
        return date + int(time.monotonic() - seen)


def with_hooks(boto_client: Any) -> Any:
    """Make a new boto3 client fit for `Client`."""
    events = boto_client.meta.events
    service = boto_client.meta.service_model.service_id.hyphenize()
    # There is only one attempt, and botocore would still count it, and write and sign two headers about it.
    events.unregister(f"needs-retry.{service}", unique_id=f"retry-config-{service}")
    events.unregister("request-created", handlers.add_retry_headers)
    events.register("before-parse", _check_crc32)
    for operation in _RAW_OPERATIONS:
        events.register(f"before-parse.*.{operation}", _keep_raw_body)
    events.register("provide-client-params.*.BatchWriteItem", _set_raw_request_aside)
    events.register("before-call.*.BatchWriteItem", _send_raw_request)
    return boto_client


def _check_crc32(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any) -> None:
    # botocore looks at DynamoDB's checksum only while it has attempts left.
    if expected := response_dict["headers"].get("x-amz-crc32"):
        actual = str(zlib.crc32(customized_response_dict.get("Raw", response_dict["body"])))
        if actual != expected:
            raise exceptions.ChecksumError(checksum_type="crc32", expected_checksum=expected, actual_checksum=actual)


def _keep_raw_body(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any) -> None:
    # botocore's parser takes ten times as long as everything else that happens to an item.
    if response_dict["status_code"] == 200:
        customized_response_dict["Raw"] = response_dict["body"]
        response_dict["body"] = b"{}"


def _set_raw_request_aside(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    # Likewise its validator and serializer.
    context["raw_request"] = params.pop("Raw", None)


def _send_raw_request(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    params["body"] = context["raw_request"] or params["body"]
