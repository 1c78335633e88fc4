"""Writing one item only if the table still holds the version that it is meant to replace."""

from enum import StrEnum, auto
from typing import Any, NamedTuple

import msgspec

from tailrace.clients.aws.client import AwsError
from tailrace.errors import ThrottledError, TransientError
from tailrace.migrate.lines import Pending
from tailrace.migrate.migration import End
from tailrace.model.values import Item
from tailrace.runtime import Runtime
from tailrace.sources.wire import for_request
from tailrace.transfer.fingerprints import are_same
from tailrace.transfer.sizes import write_units
from tailrace.transfer.writer import CONFLICTS, Guard


class Result(StrEnum):
    WRITTEN = auto()
    """So the table's stream will have a record of it."""
    REFUSED = auto()
    """Or it changed nothing. Either way there is no record."""
    UNKNOWN = auto()


class Outcome(NamedTuple):
    result: Result
    held: Item | None = None
    """What the table held when it refused, or what was replaced."""


def write_if_unchanged(end: End, pending: Pending, version_attribute: str, guard: Guard, runtime: Runtime) -> Outcome:
    """Raises ThrottledError, after which nothing was written. No other failure may simply be tried again."""
    while delay := end.writes.delay():
        runtime.sleep(delay)
    estimate = write_units(pending.sending) if pending.sending else 1
    end.writes.charge(estimate)
    guard()
    operation, subject = ("put_item", "Item") if pending.sending else ("delete_item", "Key")
    try:
        reply = end.table.client.call(
            operation,
            TableName=end.table.address.reference,
            **{subject: for_request(pending.sending or pending.key)},
            **_condition(pending.base, end.info.key[0], version_attribute),
            ReturnValues="ALL_OLD",
            ReturnConsumedCapacity="TOTAL",
        )
    except ThrottledError:
        end.writes.charge(-estimate)
        raise
    except TransientError as error:
        runtime.warn_of_retries(error)
        return Outcome(Result.UNKNOWN)
    except AwsError as error:
        if error.code in CONFLICTS:
            return Outcome(Result.UNKNOWN)
        if error.code != "ConditionalCheckFailedException":
            raise
        return Outcome(Result.REFUSED, next(iter(end.fetcher.fetch([pending.key]).values()), None))
    end.writes.charge(max(0, reply.get("ConsumedCapacity", {}).get("CapacityUnits", 0) - estimate))
    before = msgspec.convert(reply["Attributes"], Item) if reply.get("Attributes") else None
    return Outcome(Result.REFUSED if are_same(before, pending.sending) else Result.WRITTEN, before)


def _condition(base: Item | None, partition_key: str, version_attribute: str) -> dict[str, Any]:
    if base is None:
        return {"ConditionExpression": "attribute_not_exists(#k)", "ExpressionAttributeNames": {"#k": partition_key}}
    if version_attribute not in base:
        return {
            "ConditionExpression": "attribute_exists(#k) AND attribute_not_exists(#v)",
            "ExpressionAttributeNames": {"#k": partition_key, "#v": version_attribute},
        }
    return {
        "ConditionExpression": "#v = :v",
        "ExpressionAttributeNames": {"#v": version_attribute},
        "ExpressionAttributeValues": for_request({":v": base[version_attribute]}),
    }
