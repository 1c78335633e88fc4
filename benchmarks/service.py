"""DynamoDB's and Streams' replies, cut from text that was rendered beforehand."""

import json
import math
import time
from bisect import bisect_right
from collections.abc import Callable
from typing import Any

from benchmarks import orders
from benchmarks.pages import Pages
from benchmarks.rendering import KEY_BYTES, items_of, key_member, variants_of
from benchmarks.workload import TABLE, Change, Workload

_PAGE_RECORDS = 1000
_PAGE_SHARDS = 100
_ITEMS_AT_ONCE = 200
_UNIT_BYTES = 4096
_RENDERING_SECONDS = 50e-6  # a generous allowance for one record
_KEY_SCHEMA = [{"AttributeName": orders.KEY, "KeyType": "HASH"}]
_FIRST_SEQUENCE = 10**24
_RECORD = (
    b'{"eventID":"%032x","eventName":"%s","eventVersion":"1.1","eventSource":"aws:dynamodb","awsRegion":"us-east-1",'
    b'"dynamodb":{"ApproximateCreationDateTime":%d,"Keys":{%s},%s,"SequenceNumber":"%d","SizeBytes":%d,'
    b'"StreamViewType":"NEW_AND_OLD_IMAGES"}}'
)

Request = dict[str, Any]


class RefusedError(Exception):
    """The benchmark did not expect this request, or DynamoDB would refuse it."""

    def __init__(self, message: str, code: str = "ValidationException") -> None:
        super().__init__(message)
        self.code = code


class _Shard:
    def __init__(self) -> None:
        self.records = Pages()
        self.written_at: list[float] = []
        """On the monotonic clock. A record cannot be read before then."""


class Service:
    """One table."""

    def __init__(self, workload: Workload, name: str = TABLE) -> None:
        self.served = 0
        """Items and records."""
        self.scanned = 0
        self._workload = workload
        self._name = name
        self._arn = f"arn:aws:dynamodb:us-east-1:000000000000:table/{name}"
        self._stream_arn = f"{self._arn}/stream/2024-01-01T00:00:00.000"
        self._created_at = int(time.time())
        self._has_changed = False
        self._variants = variants_of(workload)
        self._shard_ids = [f"shardId-{self._created_at * 1000:020}-{place:08x}" for place in range(workload.shards)]
        self._shards = {shard_id: _Shard() for shard_id in self._shard_ids}
        self._items = Pages()
        for start in range(0, workload.items, _ITEMS_AT_ONCE):
            self._items.extend(*items_of(workload, range(workload.items)[start : start + _ITEMS_AT_ONCE]))

    def release_changes(self) -> None:
        """The stream is empty until now, and from now on holds every change."""
        self._has_changed = True
        now = time.monotonic()
        for change in self._workload.history():
            self._publish(change, now)

    def forget_changes(self) -> None:
        """The stream is empty again."""
        self._has_changed = False
        self._shards = {shard_id: _Shard() for shard_id in self._shard_ids}

    def write_steadily(self, rate: float) -> dict[str, list[float]]:
        """Let the changes appear on a timetable, which no slow reader can hold up. Returns each shard's."""
        self._has_changed = True
        changes = list(self._workload.history())
        start = time.monotonic() + 0.1 + len(changes) * _RENDERING_SECONDS
        for place, change in enumerate(changes):
            self._publish(change, start + place / rate)
        return {shard_id: shard.written_at for shard_id, shard in self._shards.items()}

    def insert(self, number: int) -> None:
        """Put one more order into the stream."""
        self._publish(Change("INSERT", number, 0), time.monotonic())

    def item(self, number: int) -> bytes:
        return b"{%s,%s}" % (key_member(number), self._variants[self._workload.variant(number)][0])

    def size_of(self, number: int) -> int:
        return self._variants[self._workload.variant(number)][1]

    def _publish(self, change: Change, moment: float) -> None:
        shard = self._shards[self._shard_ids[change.number % len(self._shard_ids)]]
        made_at = int(time.time() + moment - time.monotonic())
        shard.records.append(*self._record(change, _FIRST_SEQUENCE + len(shard.records), made_at))
        shard.written_at.append(moment)

    def answer(self, operation: str, request: Request) -> bytes:
        operations: dict[str, Callable[[Request], bytes]] = {
            "DescribeTable": self._describe_table,
            "Scan": self._scan,
            "DescribeStream": self._describe_stream,
            "GetShardIterator": self._get_shard_iterator,
            "GetRecords": self._get_records,
        }
        if operation not in operations:
            raise RefusedError(f"The benchmark's server has no {operation}")
        return operations[operation](request)

    def _describe_table(self, _: Request) -> bytes:
        table = {
            "TableName": self._name,
            "TableArn": self._arn,
            "TableId": "00000000-0000-4000-8000-000000000000",
            "TableStatus": "ACTIVE",
            "CreationDateTime": self._created_at,
            "KeySchema": _KEY_SCHEMA,
            "AttributeDefinitions": [{"AttributeName": orders.KEY, "AttributeType": "S"}],
            "BillingModeSummary": {"BillingMode": "PAY_PER_REQUEST"},
            "ProvisionedThroughput": {"ReadCapacityUnits": 0, "WriteCapacityUnits": 0},
            "ItemCount": self._workload.items,
            "TableSizeBytes": self._items.size(0, len(self._items)),
            "StreamSpecification": {"StreamEnabled": True, "StreamViewType": "NEW_AND_OLD_IMAGES"},
            "LatestStreamArn": self._stream_arn,
        }
        return _json({"Table": table})

    def _scan(self, request: Request) -> bytes:
        if self._has_changed:
            raise RefusedError("A Scan shows the table only as it was before the changes")
        segment, segments = request.get("Segment", 0), request.get("TotalSegments", 1)
        start, end = (len(self._items) * border // segments for border in (segment, segment + 1))
        if after := request.get("ExclusiveStartKey"):
            start = orders.number_of(after[orders.KEY]["S"]) + 1
        full = min(self._items.reaching_a_page(start), start + request.get("Limit", math.inf))
        stop = min(full, end)
        last_key = b',"LastEvaluatedKey":{%s}' % key_member(stop - 1) if stop == full else b""
        units = max(1, math.ceil(self._items.size(start, stop) / _UNIT_BYTES))
        units /= 1 if request.get("ConsistentRead") else 2
        count = stop - start
        self.scanned += count
        self.served += count
        capacity = _json({"TableName": self._name, "CapacityUnits": units})
        head = b'{"Count":%d,"ScannedCount":%d,"ConsumedCapacity":%s,"Items":[' % (count, count, capacity)
        return b"".join((head, self._items.text(start, stop), b"]%s}" % last_key))

    def _describe_stream(self, request: Request) -> bytes:
        after = request.get("ExclusiveStartShardId", "")
        page = self._shard_ids[bisect_right(self._shard_ids, after) :][: request.get("Limit", _PAGE_SHARDS)]
        open_range = {"StartingSequenceNumber": str(_FIRST_SEQUENCE)}
        stream = {
            "StreamArn": self._stream_arn,
            "StreamStatus": "ENABLED",
            "StreamViewType": "NEW_AND_OLD_IMAGES",
            "CreationRequestDateTime": self._created_at,
            "TableName": self._name,
            "KeySchema": _KEY_SCHEMA,
            "Shards": [{"ShardId": shard_id, "SequenceNumberRange": open_range} for shard_id in page],
        }
        if page and page[-1] != self._shard_ids[-1]:
            stream["LastEvaluatedShardId"] = page[-1]
        return _json({"StreamDescription": stream})

    def _get_shard_iterator(self, request: Request) -> bytes:
        match request["ShardIteratorType"]:
            case "TRIM_HORIZON":
                place = 0
            case "AFTER_SEQUENCE_NUMBER":
                place = place_after(request["SequenceNumber"])
            case other:
                raise RefusedError(f"The benchmark's server has no {other} iterator")
        return _json({"ShardIterator": f"{self._arn}/{request['ShardId']}/{place}"})

    def _get_records(self, request: Request) -> bytes:
        *_, shard_id, place = request["ShardIterator"].split("/")
        start, shard = int(place), self._shards[shard_id]
        written = bisect_right(shard.written_at, time.monotonic())
        limit = min(request.get("Limit", _PAGE_RECORDS), _PAGE_RECORDS)
        stop = min(written, start + limit, shard.records.within_a_page(start))
        self.served += stop - start
        tail = f'],"NextShardIterator":"{self._arn}/{shard_id}/{stop}"}}'.encode()
        return b"".join((b'{"Records":[', shard.records.text(start, stop), tail))

    def _record(self, change: Change, sequence: int, made_at: int) -> tuple[bytes, int]:
        event, number, revision = change
        revisions = {b"OldImage" if event == "REMOVE" else b"NewImage": revision}
        if event == "MODIFY":
            revisions[b"OldImage"] = revision - 1
        key, size, images = key_member(number), KEY_BYTES, []
        for name, image_revision in revisions.items():
            members, image_size = self._variants[self._workload.variant(number, image_revision)]
            images.append(b'"%s":{%s,%s}' % (name, key, members))
            size += image_size
        event_id = sequence * len(self._shards) + number % len(self._shards)
        return _RECORD % (event_id, event.encode(), made_at, key, b",".join(images), sequence, size), size


def place_after(sequence: str) -> int:
    """How many records a shard has up to and with this one."""
    return int(sequence) - _FIRST_SEQUENCE + 1


def _json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
