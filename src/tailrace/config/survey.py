"""What an account's tables say of themselves. No item is read."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from tailrace.clients.aws.client import AwsError, Client
from tailrace.runtime import Runtime

_CALLS_AT_ONCE = 8


@dataclass(frozen=True)
class Surveyed:
    name: str
    key_types: dict[str, str]
    """The partition key first."""
    items: int
    size_bytes: int
    stream_view: str | None
    ttl_attribute: str | None


@dataclass(frozen=True)
class Refused:
    name: str
    code: str


def survey(client: Client, names: Sequence[str], runtime: Runtime) -> list[Surveyed | Refused]:
    with ThreadPoolExecutor(_CALLS_AT_ONCE) as pool:
        try:
            return list(pool.map(partial(_describe, client, runtime), names))
        except BaseException:
            runtime.stop.set()  # or leaving the pool would wait for the others' retries
            raise


def _describe(client: Client, runtime: Runtime, name: str) -> Surveyed | Refused:
    try:
        table = runtime.persist(partial(client.call, "describe_table", TableName=name))["Table"]
    except AwsError as error:
        return Refused(name, error.code)
    ttl = {}
    with suppress(AwsError):  # a sync does not need this permission
        ttl = runtime.persist(partial(client.call, "describe_time_to_live", TableName=name))["TimeToLiveDescription"]
    types = {attribute["AttributeName"]: attribute["AttributeType"] for attribute in table["AttributeDefinitions"]}
    key = [part["AttributeName"] for part in sorted(table["KeySchema"], key=lambda part: part["KeyType"] != "HASH")]
    stream = table.get("StreamSpecification", {})
    return Surveyed(
        name,
        key_types={attribute: types[attribute] for attribute in key},
        items=table.get("ItemCount", 0),
        size_bytes=table.get("TableSizeBytes", 0),
        stream_view=stream.get("StreamViewType") if stream.get("StreamEnabled") else None,
        ttl_attribute=ttl.get("AttributeName") if ttl.get("TimeToLiveStatus") == "ENABLED" else None,
    )
