"""Finding what is attached to a table and does not travel with its definition."""

from typing import Any

from tailrace.clients.aws.client import AwsError, CredentialsError
from tailrace.errors import StoppedError, TailraceError
from tailrace.runtime import FIRST_CONTACT_SECONDS, Runtime
from tailrace.sources.table import Table

STREAM = "the stream's settings"
PROTECTION = "deletion protection"

_NEW_ON_DEMAND = {"ReadUnitsPerSecond": 12_000, "WriteUnitsPerSecond": 4000}


class Inquiry:
    """Calls that a copy can do without. Those that fail are noted."""

    def __init__(self, table: Table, runtime: Runtime) -> None:
        self.unanswered: list[str] = []
        self._table = table
        self._runtime = runtime

    def ask(self, topic: str, operation: str, service: str = "dynamodb", **arguments: Any) -> dict[str, Any]:
        address = self._table.address
        client = address.access.client(service, f"table {address.name}")
        # A private network may have no route to the other services.
        patience = None if service == "dynamodb" else FIRST_CONTACT_SECONDS
        try:
            return self._runtime.persist(lambda: client.call(operation, **arguments), patience)
        except (CredentialsError, StoppedError):
            raise
        except AwsError as error:
            if error.code != "PolicyNotFoundException":
                self._note(topic, operation, "was denied" if error.is_denial else f"failed with {error.code}")
        except TailraceError:
            if service == "dynamodb":
                raise
            self._note(topic, operation, "got no answer")
        return {}

    def _note(self, topic: str, operation: str, outcome: str) -> None:
        self.unanswered.append(f"{topic}, if any: {operation.title().replace('_', '')} {outcome}")


def left_behind(description: dict[str, Any], inquiry: Inquiry) -> list[str]:
    arn = description["TableArn"]
    policy = inquiry.ask("a resource policy", "get_resource_policy", ResourceArn=arn)
    kinesis = inquiry.ask("a Kinesis destination", "describe_kinesis_streaming_destination", TableName=arn)
    streams = description.get("StreamSpecification", {}).get("StreamEnabled")
    key = description.get("SSEDescription", {}).get("KMSMasterKeyArn")
    found = {
        "auto scaling": _is_scaled(description, inquiry),
        "warm throughput": _is_warmed(description),
        "the resource policy": policy.get("Policy"),
        PROTECTION: description.get("DeletionProtectionEnabled"),
        "vector indexes": description.get("VectorIndexes"),
        STREAM: streams,
        f"the KMS key {key}": key,
    }
    return [
        *(name for name, is_there in found.items() if is_there),
        *(f"the replica in {replica['RegionName']}" for replica in description.get("Replicas", [])),
        *(_triggers(description["LatestStreamArn"], inquiry) if streams else []),
        *(
            f"the Kinesis destination {destination['StreamArn']}"
            for destination in kinesis.get("KinesisDataStreamDestinations", [])
            if destination["DestinationStatus"] != "DISABLED"
        ),
    ]


def is_on_demand(description: dict[str, Any]) -> bool:
    return bool(description.get("BillingModeSummary", {}).get("BillingMode") == "PAY_PER_REQUEST")


def _is_warmed(description: dict[str, Any]) -> bool:
    """Then a new table might throttle the traffic that this one takes."""
    warm = description.get("WarmThroughput", {})
    return is_on_demand(description) and any(warm.get(name, 0) > units for name, units in _NEW_ON_DEMAND.items())


def _is_scaled(description: dict[str, Any], inquiry: Inquiry) -> bool:
    if is_on_demand(description):
        return False
    table = f"table/{description['TableName']}"
    indexes = [f"{table}/index/{index['IndexName']}" for index in description.get("GlobalSecondaryIndexes", [])]
    request = {"ServiceNamespace": "dynamodb", "ResourceIds": [table, *indexes]}
    reply = inquiry.ask("auto scaling", "describe_scalable_targets", "application-autoscaling", **request)
    return bool(reply.get("ScalableTargets"))


def _triggers(stream_arn: str, inquiry: Inquiry) -> list[str]:
    reply = inquiry.ask("triggers", "list_event_source_mappings", "lambda", EventSourceArn=stream_arn)
    return [f"the trigger of {mapping['FunctionArn']}" for mapping in reply.get("EventSourceMappings", [])]
