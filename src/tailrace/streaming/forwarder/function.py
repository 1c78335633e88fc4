"""What Lambda calls."""

import gc
import json
import logging
import os
import random
import time
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import HTTPClientError

from tailrace.errors import TailraceError
from tailrace.streaming.forwarder import (
    BUCKET_VARIABLE,
    FAILURE_METRIC,
    MASK_FAILURES,
    MASKS_VARIABLE,
    METRIC_NAMESPACE,
    SECRET_CHECK_VARIABLE,
    SECRET_ID_VARIABLE,
    STREAM_VARIABLE,
)
from tailrace.streaming.forwarder.delivery import Forwarder
from tailrace.streaming.forwarder.failures import LAMBDA_PREFIX, mask_failure
from tailrace.streaming.forwarder.items import Masker

log = logging.getLogger(__name__)

_RESERVE_SECONDS = 25  # enough for a call that is under way to time out
_CLIENT_CONFIG = Config(
    connect_timeout=2,
    read_timeout=8,
    retries={"mode": "standard", "total_max_attempts": 2},
    parameter_validation=False,  # it walks every record once more
)

# At the DEBUG level, which a setting of the function can turn on, botocore logs whole requests.
logging.getLogger("botocore").setLevel(logging.WARNING)
# An event is many small dicts with no cycles, which the collector would walk again and again as they are made.
gc.set_threshold(100_000)


def handler(event: dict[str, Any], context: Any) -> dict[str, Any]:
    reserve = min(_RESERVE_SECONDS, context.get_remaining_time_in_millis() / 1000 / 4)

    def seconds_left() -> float:
        return float(context.get_remaining_time_in_millis() / 1000 - reserve)

    if event == MASK_FAILURES:
        return {"masked": _mask_failures(seconds_left)}
    records = event["Records"]
    outcome = _forwarder().forward(records, seconds_left)
    unsent = records[outcome.stopped.position :] if outcome.stopped else []
    if unsent or outcome.malformed:
        _count_failures(len(unsent) + len(outcome.malformed), context.function_name)
    if not unsent:
        return {"batchItemFailures": []}
    log.error("Stopped with %d of %d records to go: %s.", len(unsent), len(records), outcome.stopped)
    return {"batchItemFailures": [{"itemIdentifier": unsent[0]["dynamodb"]["SequenceNumber"]}]}


def _mask_failures(seconds_left: Callable[[], float]) -> int:
    s3, bucket, count = _client("s3"), os.environ[BUCKET_VARIABLE], 0
    for page in s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=LAMBDA_PREFIX):
        keys = [each["Key"] for each in page.get("Contents", ())]
        random.shuffle(keys)  # a batch that ends the call, as by its size, must not hold the others back each time
        for key in keys:
            if seconds_left() <= 0:
                return count
            try:
                content = s3.get_object(Bucket=bucket, Key=key)["Body"].read()
            except s3.exceptions.NoSuchKey:
                continue  # a redrive has sent it
            mask_failure(
                key,
                content,
                _masks(),
                lambda key, body: s3.put_object(Bucket=bucket, Key=key, Body=body, ContentType="application/json"),
                lambda key: s3.delete_object(Bucket=bucket, Key=key),
            )
            count += 1
    return count


@cache
def _masks() -> Masker:
    rules = json.loads(os.environ.get(MASKS_VARIABLE, "{}"))
    if not rules.get("hash"):
        return Masker(rules.get("block", ()))
    reply = _client("secretsmanager").get_secret_value(SecretId=os.environ[SECRET_ID_VARIABLE])
    masks = Masker(rules.get("block", ()), rules["hash"], bytes.fromhex(reply["SecretString"]))
    if (check := os.environ.get(SECRET_CHECK_VARIABLE)) and masks.description["secret_check"] != check:
        raise TailraceError("The secret in Secrets Manager is not the one that was deployed.")
    return masks


@cache
def _forwarder() -> Forwarder:
    return Forwarder(
        os.environ[STREAM_VARIABLE],
        os.environ[BUCKET_VARIABLE],
        _masks(),
        _client("kinesis").put_records,
        lambda **arguments: _client("s3").put_object(**arguments),  # few functions ever need that client's memory
    )


@cache
def _client(service: Any) -> Any:
    client = boto3.client(service, config=_CLIENT_CONFIG)
    client.meta.events.register("provide-client-params.kinesis.PutRecords", _write_plainly)
    client.meta.events.register("before-call.kinesis.PutRecords", _send_as_written)
    client.meta.events.register("before-parse.kinesis.PutRecords", _parse_plainly)
    client.meta.events.register("after-call.s3.GetObject", _require_etag)
    client.meta.events.register("after-call.s3.PutObject", _require_etag)
    return client


def _write_plainly(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    # botocore would walk each record, and copy its data again and again. A partition key is hex, so needs no escapes.
    records = b",".join(
        b'{"Data":"%b","PartitionKey":"%b"}' % (b64encode(record["Data"]), record["PartitionKey"].encode())
        for record in params.pop("Records")
    )
    context["body"] = b'{"StreamName":%b,"Records":[%b]}' % (json.dumps(params["StreamName"]).encode(), records)


def _send_as_written(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    params["body"] = context.pop("body")


def _parse_plainly(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any) -> None:
    # The reply has only strings, so json gives what botocore's parser would, in a fraction of the time.
    if response_dict["status_code"] == 200:
        with suppress(ValueError, TypeError):  # it then shows no record as taken
            customized_response_dict.update(json.loads(response_dict["body"]))
        response_dict["body"] = b"{}"


def _require_etag(http_response: Any, parsed: dict[str, Any], **_: Any) -> None:
    # A proxy may answer 200 too, and what is not in S3 must not count as kept.
    if http_response.status_code < 300 and "ETag" not in parsed:
        raise HTTPClientError(error="the reply is not from S3")


def _count_failures(count: int, function_name: str) -> None:
    """Lambda's own Errors metric misses a partial failure. CloudWatch makes a metric of a log line in this form."""
    metric = {"Namespace": METRIC_NAMESPACE, "Dimensions": [["FunctionName"]], "Metrics": [{"Name": FAILURE_METRIC}]}
    directive = {"Timestamp": int(time.time() * 1000), "CloudWatchMetrics": [metric]}
    print(json.dumps({"_aws": directive, "FunctionName": function_name, FAILURE_METRIC: count}), flush=True)
