"""A live DynamoDB table: its address, and what it says of itself."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from tailrace.clients.aws.client import AwsError
from tailrace.clients.aws.session import Access, require_same_account
from tailrace.errors import TailraceError, TransientError, UsageError
from tailrace.model.keys import Key
from tailrace.model.types import ColumnType, Kind
from tailrace.runtime import Runtime

log = logging.getLogger(__name__)

_NAME = r"[A-Za-z0-9_.-]{3,255}"
_URL = re.compile(rf"(?i:dynamodb)://(?P<name>{_NAME})/?")
_ARN = re.compile(rf"(?:(?i:dynamodb)://)?(?P<arn>arn:[\w-]+:dynamodb:(?P<region>[\w-]+):\d+:table/(?P<name>{_NAME}))")

_KEY_KINDS = {"S": Kind.TEXT, "N": Kind.NUMBER, "B": Kind.BINARY}
_NEW_ON_DEMAND_READ_UNITS = 12_000  # what an on-demand table can serve from the start
_DESCRIPTION_LAG_SECONDS = 2


@dataclass(frozen=True)
class TableAddress:
    name: str
    reference: str
    """What to send as TableName. Another account's table is reached only by its full ARN."""
    access: Access

    @property
    def arn_pattern(self) -> str:
        """As much of the ARN as is known without asking AWS."""
        if self.reference != self.name:
            return self.reference
        return f"arn:{self.access.partition}:dynamodb:{self.access.region or '*'}:*:table/{self.name}"

    @staticmethod
    def matches(source: str) -> bool:
        return source.lower().startswith(("dynamodb:", "arn:"))

    @classmethod
    def parse(cls, source: str) -> "TableAddress":
        address, _, query = source.partition("?")
        access = Access.from_query(query)
        if url := _URL.fullmatch(address):
            return cls(url["name"], url["name"], access)
        if arn := _ARN.fullmatch(address):
            if access.region not in (None, arn["region"]):
                raise UsageError(f"The table's ARN is in {arn['region']}, but region={access.region}. Remove that.")
            return cls(arn["name"], arn["arn"], replace(access, region=arn["region"]))
        raise UsageError(
            f"{address!r} does not name a table. Write dynamodb://TABLE or the table's ARN; "
            "a name has 3 to 255 letters, digits, dots, dashes and underscores."
        )


@dataclass(frozen=True)
class TableInfo:
    arn: str
    id: str
    key_types: dict[str, ColumnType]
    """The partition key first."""
    created_at: float
    size_bytes: int
    item_count: int
    """Like the size, up to six hours old."""
    read_capacity: int
    on_demand: bool
    stream_arn: str | None
    has_new_images: bool
    has_old_images: bool
    kms_key_arn: str | None

    @property
    def key(self) -> Key:
        return tuple(self.key_types)


class NoSuchTableError(TailraceError):
    def __init__(self, name: str, region: str) -> None:
        super().__init__(
            f"There is no table {name} in {region}. Check the name (case matters), the Region and the account."
        )
        self.arn_pattern = f"arn:*:dynamodb:{region}:*:table/{name}"


class Table:
    def __init__(self, address: TableAddress) -> None:
        self.address = address
        self.client = address.access.client("dynamodb", f"table {address.name}")
        self._arn: str | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        require_same_account(f"Table {self.address.name}", state["_arn"], self.describe().arn)

    def describe(self) -> TableInfo:
        info = _info(self.description())
        self._arn = info.arn
        return info

    def exists(self) -> bool:
        try:
            return bool(self.description())
        except NoSuchTableError:
            return False

    def description(self) -> dict[str, Any]:
        """As DescribeTable gives it."""
        try:
            return dict(self.client.call("describe_table", TableName=self.address.reference)["Table"])
        except AwsError as error:
            if error.code != "ResourceNotFoundException":
                raise
            raise NoSuchTableError(self.address.name, self.client.region) from None

    def kinesis_destinations(self) -> list[str]:
        """The streams to which DynamoDB itself sends its changes."""
        reply = self.client.call("describe_kinesis_streaming_destination", TableName=self.address.reference)
        found = reply.get("KinesisDataStreamDestinations", ())
        return [each["StreamArn"] for each in found if each["DestinationStatus"] in ("ENABLING", "ACTIVE", "UPDATING")]

    def enable_stream(self, runtime: Runtime) -> TableInfo:
        log.info("Turning on the stream of table %s, with new and old images.", self.address.name)

        settings = {"StreamEnabled": True, "StreamViewType": "NEW_AND_OLD_IMAGES"}
        self._set_stream(settings, lambda: bool(self.describe().stream_arn), runtime)
        while not (info := runtime.persist(self.describe)).stream_arn:
            runtime.sleep(1)
        return info

    def disable_stream(self, arn: str, runtime: Runtime) -> bool:
        """Only that stream, and not one that has taken its place. Returns whether it was on."""

        def is_off() -> bool:
            return self.describe().stream_arn != arn

        if was_on := not runtime.persist(is_off):
            self._set_stream({"StreamEnabled": False}, is_off, runtime)
        return was_on

    def _set_stream(self, settings: dict[str, Any], is_done: Callable[[], bool], runtime: Runtime) -> None:
        def request() -> None:
            # An earlier attempt may have worked although its reply was lost, and a second one would be refused.
            if is_done():
                return
            try:
                self.client.call("update_table", TableName=self.address.reference, StreamSpecification=settings)
            except AwsError as error:
                if error.code == "ResourceInUseException":
                    raise TransientError(f"{error} That passes once the table's other changes are done.") from None
                if error.code != "ValidationException":
                    raise
                runtime.sleep(_DESCRIPTION_LAG_SECONDS)  # someone else may just have done the same
                if not is_done():
                    raise

        runtime.persist(request)


def _info(table: dict[str, Any]) -> TableInfo:
    types = {attribute["AttributeName"]: attribute["AttributeType"] for attribute in table["AttributeDefinitions"]}
    key = [part["AttributeName"] for part in sorted(table["KeySchema"], key=lambda part: part["KeyType"] != "HASH")]
    provisioned = table.get("ProvisionedThroughput", {}).get("ReadCapacityUnits", 0)
    capacities = (
        provisioned,
        table.get("OnDemandThroughput", {}).get("MaxReadRequestUnits", 0),  # -1 for no maximum
        table.get("WarmThroughput", {}).get("ReadUnitsPerSecond", 0),
        _NEW_ON_DEMAND_READ_UNITS,
    )
    stream = table.get("StreamSpecification", {})
    return TableInfo(
        arn=table["TableArn"],
        id=table.get("TableId", ""),
        key_types={name: ColumnType(_KEY_KINDS[types[name]]) for name in key},
        created_at=table["CreationDateTime"].timestamp(),
        size_bytes=table.get("TableSizeBytes", 0),
        item_count=table.get("ItemCount", 0),
        read_capacity=next(units for units in capacities if units > 0),
        on_demand=not provisioned,
        # LatestStreamArn outlives the stream's being turned off.
        stream_arn=table.get("LatestStreamArn") if stream.get("StreamEnabled") else None,
        has_new_images=stream.get("StreamViewType", "").startswith("NEW"),
        has_old_images="OLD" in stream.get("StreamViewType", ""),
        kms_key_arn=table.get("SSEDescription", {}).get("KMSMasterKeyArn"),
    )
