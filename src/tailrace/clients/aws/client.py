"""A thin boto3 client: Tailrace's errors and retries, the service's own clock, and raw bodies on the hot path."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from email.utils import parsedate_to_datetime
from functools import lru_cache, partial
from typing import Any, TypeVar

import msgspec
import urllib3.exceptions
from botocore import exceptions, handlers
from botocore.parsers import ResponseParserError
from isal import isal_zlib

from tailrace.clients.aws.replies import FlawedReplyError, check_form, check_members, decode_raw
from tailrace.clients.aws.shortcut import Shortcut, parsed
from tailrace.clients.aws.transport import use_deadlines
from tailrace.errors import End, SilenceError, TailraceError, ThrottledError, TransientError
from tailrace.runtime import Runtime
from tailrace.wording import job

T = TypeVar("T", bound=msgspec.Struct)
R = TypeVar("R")
Reply = dict[str, Any]


_THROTTLED = {
    "BandwidthLimitExceeded",
    "EC2ThrottledException",
    "KMSThrottlingException",
    "LimitExceededException",
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestThrottledException",
    "SlowDown",
    "ThrottledException",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
}
# Not among the throttles, after which a write is known not to have been made.
_PASSING = {
    "BadDigest",
    "IDPCommunicationError",
    "IncompleteBody",
    "OperationAborted",
    "PriorRequestNotComplete",
    "RequestTimeout",
    "RequestTimeoutException",
    "TransactionInProgressException",
}
_PASSING_STATUSES = (408, 429)
_UNDER_QUOTAS = ("CreateStack", "CreateTable", "UpdateStack", "UpdateTable")
DENIED = {"AccessDenied", "AccessDeniedException", "403"}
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
    exceptions.FlexibleChecksumError,
    exceptions.IncompleteReadError,
    urllib3.exceptions.HTTPError,  # botocore lets some through while a body is read
)
_RAW_OPERATIONS = ("BatchGetItem", "BatchWriteItem", "GetRecords", "Scan")


class AwsError(TailraceError):
    """AWS refused a call, and would refuse it again."""

    def __init__(self, finding: str, code: str = "", remedy: str | None = None) -> None:
        super().__init__(finding, remedy)
        self.code = code

    @property
    def is_denial(self) -> bool:
        return self.code in DENIED


class CredentialsError(AwsError):
    """A session keeps the credentials that it began with, so only a new run can get past this."""

    is_lasting = True


class QuotaError(TransientError):
    """AWS has one code for too many changes at once, which passes, and for a quota of the account, which does not."""


class ignoring:  # noqa: N801 (it reads like `suppress`)
    """Suppresses a refusal that has one of these codes."""

    def __init__(self, *codes: str) -> None:
        self._codes = codes

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        return isinstance(error, AwsError) and error.code in self._codes


def policy_advice() -> str:
    return f"{job('check')} prints the IAM policy that is needed."


def flawed_reply(operation: str, subject: str, flaw: str) -> TransientError:
    return TransientError(
        f"The reply to {operation} on {subject} {flaw}, so it was cut short or is not from AWS.",
        "If this lasts, check the endpoint and any proxy.",
    )


@contextmanager
def aws_errors(subject: str, denial_advice: str | None = None) -> Iterator[None]:
    """Turn botocore's failures into errors that name `subject` and say whether to try again."""
    try:
        yield
    except exceptions.ClientError as error:
        raise _explain(error, subject, denial_advice) from None
    except FlawedReplyError as error:
        raise flawed_reply(error.operation, subject, str(error)) from None
    except ResponseParserError:  # its message quotes the reply
        raise flawed_reply("a call", subject, "cannot be parsed") from None
    except (exceptions.ReadTimeoutError, urllib3.exceptions.ReadTimeoutError):
        raise SilenceError(f"Cannot reach AWS for {subject}: its reply did not come, or came too slowly.") from None
    except _CONNECTION_FAILURES as error:
        raise TransientError(f"Cannot reach AWS for {subject}: {error}") from None
    except exceptions.NoCredentialsError:
        raise CredentialsError(
            f"No AWS credentials were found for {subject}.",
            remedy="Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
        ) from None
    except exceptions.NoRegionError:
        raise AwsError(f"No AWS Region is set for {subject}.", remedy="Add ?region=REGION or set AWS_REGION.") from None
    except exceptions.BotoCoreError as error:
        raise AwsError(f"Cannot use AWS for {subject}: {error}") from None


def _explain(error: exceptions.ClientError, subject: str, denial_advice: str | None) -> TailraceError:
    details = error.response.get("Error", {})
    code = details.get("Code", "")
    finding = f"{error.operation_name} on {subject} failed with {code}: {details.get('Message', '').rstrip('.')}."
    if code == "LimitExceededException" and error.operation_name in _UNDER_QUOTAS:
        return QuotaError(finding, "If that is a quota of the account, raise it in Service Quotas, or ask for less.")
    if code in _THROTTLED:
        return ThrottledError(finding)
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    if code in _PASSING or status >= 500 or status in _PASSING_STATUSES:
        return TransientError(finding)
    if code in DENIED:
        return AwsError(finding, code, denial_advice or policy_advice())
    if code in _BAD_CREDENTIALS:
        return CredentialsError(finding, code, "The AWS credentials are wrong or have expired: renew them.")
    return AwsError(finding, code)


class _ServiceClock:
    def __init__(self) -> None:
        self.last_date = (time.time(), time.monotonic())


@dataclass(frozen=True, eq=False)
class AwsClient:
    """Calls to one service about one subject.

    `call` tries again as the job's runtime says. `attempt` tries once: it is for the scheduler's reads, which the
    scheduler repeats, and for calls that are safe to repeat only together with others.
    """

    boto: Any
    subject: str
    remake: Callable[[], "AwsClient"]
    """Makes its like in a worker, where there is no runtime."""
    runtime: Runtime | None = None
    """Without one, nothing is tried again."""
    end: End = End.SOURCE
    """The end that is reported as failing meanwhile."""
    patience: float | None = None
    """In place of the runtime's."""
    denial_advice: str | None = None
    shortcut: Shortcut | None = None
    _clock: _ServiceClock = field(default_factory=_ServiceClock)

    def __reduce__(self) -> tuple[object, ...]:
        return self.remake, ()

    @property
    def region(self) -> str:
        return str(self.boto.meta.region_name)

    @property
    def endpoint(self) -> str:
        return str(self.boto.meta.endpoint_url)

    def within(self, patience: float | None) -> "AwsClient":
        """The same client, but it gives up on an outage after these seconds. None is the runtime's patience."""
        return replace(self, patience=patience)

    def call(self, operation: str, **arguments: Any) -> Reply:
        return self.retry(partial(self.attempt, operation, **arguments))

    def attempt(self, operation: str, **arguments: Any) -> Reply:
        """The reply to a Scan, GetRecords or batch of items is left unparsed, as bytes under "Raw", for `decoded`.

        BatchWriteItem also takes its body as `Raw`. The other arguments then only choose the endpoint.
        """
        with aws_errors(self.subject, self.denial_advice):
            sent = self.shortcut.send(operation, arguments) if self.shortcut else None
            response: Reply = _checked(*sent) if sent else getattr(self.boto, operation)(**arguments)
        if date := response["ResponseMetadata"]["HTTPHeaders"].get("date"):
            response["AnsweredAt"] = _seconds_of(date)  # in whole seconds of its own clock
            self._clock.last_date = (response["AnsweredAt"], time.monotonic())
        return response

    def retry(self, attempts: Callable[[], R]) -> R:
        """Repeats work that makes its calls with `attempt`, as `call` repeats one."""
        return self.runtime.persist(attempts, self.patience, self.end) if self.runtime else attempts()

    def pages(self, operation: str, reply_token: str, request_token: str, **arguments: Any) -> Iterator[Reply]:
        """A service that has answered once is not misspelled, so later pages get the runtime's patience."""
        yield (page := self.call(operation, **arguments))
        while token := page.get(reply_token):
            yield (page := self.within(None).call(operation, **arguments, **{request_token: token}))

    def decoded(self, response: Reply, kind: type[T]) -> T:
        """A raw reply. The fields that `kind` requires are those that show it to be the service's."""
        with aws_errors(self.subject):
            return decode_raw(response["Operation"], response["Raw"], kind)

    def flawed(self, operation: str, flaw: str) -> TransientError:
        return flawed_reply(operation, self.subject, flaw)

    def now(self) -> float:
        """The service's time in whole seconds. What is safe to skip must not depend on this machine's clock."""
        date, seen = self._clock.last_date
        return date + int(time.monotonic() - seen)


@lru_cache(maxsize=4)
def _seconds_of(date: str) -> float:
    return parsedate_to_datetime(date).timestamp()


def _checked(model: Any, response: dict[str, Any]) -> Reply:
    """What the hooks and botocore make of a reply, for one that came by the shortcut."""
    raw: Reply = {}
    _check_body(model, response, raw)
    if raw:
        return {**raw, "ResponseMetadata": {"HTTPHeaders": response["headers"]}}
    check_members(model, reply := parsed(model, response))
    return reply


def with_hooks(boto_client: Any) -> Any:
    """Make a new boto3 client fit for `AwsClient`."""
    events = boto_client.meta.events
    service = boto_client.meta.service_model.service_id.hyphenize()
    # There is only one attempt, and botocore would still count it, and write and sign two headers about it.
    events.unregister(f"needs-retry.{service}", unique_id=f"retry-config-{service}")
    events.unregister("request-created", handlers.add_retry_headers)
    events.register_first(f"before-parse.{service}", _check_body)
    events.register("provide-client-params.*.PutItem", _expect_capacity)
    events.register("provide-client-params.*.DeleteItem", _expect_capacity)
    events.register_first(f"after-call.{service}", _check_members)
    events.register("provide-client-params.*.BatchWriteItem", _set_raw_request_aside)
    events.register("before-call.*.BatchWriteItem", _send_raw_request)
    use_deadlines(boto_client)
    return boto_client


def _check_body(
    operation_model: Any, response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any
) -> None:
    status, headers, body = response_dict["status_code"], response_dict["headers"], response_dict["body"]
    is_raw = status < 300 and operation_model.name in _RAW_OPERATIONS
    try:
        check_form(operation_model, status, headers, body, is_raw=is_raw)
    except FlawedReplyError:
        _close(body)
        raise
    # botocore looks at DynamoDB's checksum only while it has attempts left.
    if (expected := headers.get("x-amz-crc32")) and (actual := str(isal_zlib.crc32(body))) != expected:
        raise exceptions.ChecksumError(checksum_type="crc32", expected_checksum=expected, actual_checksum=actual)
    # botocore's parser takes ten times as long as everything else that happens to an item.
    if is_raw:
        customized_response_dict.update(Raw=body, Operation=operation_model.name)
        response_dict["body"] = b"{}"


def _expect_capacity(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    # Without it, a write that was made is answered with `{}`.
    if params.get("ReturnConsumedCapacity") == "TOTAL":
        context["members"] = ["ConsumedCapacity"]


def _check_members(http_response: Any, parsed: dict[str, Any], model: Any, context: dict[str, Any], **_: Any) -> None:
    if http_response.status_code < 300:
        try:
            check_members(model, parsed, context.get("members", ()))
        except FlawedReplyError:
            _close(parsed.get("Body"))
            raise


def _close(body: Any) -> None:
    if hasattr(body, "close"):
        body.close()


def _set_raw_request_aside(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    # Likewise its validator and serializer.
    context["raw_request"] = params.pop("Raw", None)


def _send_raw_request(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    params["body"] = context["raw_request"] or params["body"]
