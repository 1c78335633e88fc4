"""The delivery of one batch of stream records to Kinesis."""

import logging
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from botocore.exceptions import BotoCoreError, ClientError

from tailrace.errors import InputError
from tailrace.streaming.forwarder.failures import MALFORMED, malformed_object
from tailrace.streaming.forwarder.items import Masker
from tailrace.streaming.forwarder.records import RecordConverter, StreamRecord, fits, overflow_key, overflow_pointer

log = logging.getLogger(__name__)


Call = Callable[..., dict[str, Any]]
AWS_FAILURES = (BotoCoreError, ClientError)

_REQUEST_RECORDS = 500
REQUEST_BYTES = 2_000_000  # Kinesis takes more, but boto3 makes several copies of a request, and memory is short

_FLAWED = "a reply that is not from Kinesis"
_FRUITLESS_ATTEMPTS = 8
_FIRST_DELAY = 0.05
_LONGEST_DELAY = 2.0


class KinesisRecord(NamedTuple):
    position: int
    """In the batch."""
    partition_key: str
    data: bytes


class NotSentError(Exception):
    """Every record before `position` was sent, and that one was not."""

    def __init__(self, position: int, reason: str) -> None:
        super().__init__(reason)
        self.position = position


@dataclass
class ForwardResult:
    malformed: list[str] = field(default_factory=list)
    """The keys of the records that were set aside in the bucket."""
    stopped: NotSentError | None = None


class Forwarder:
    """Sends stream records to Kinesis, and stores in the bucket what is malformed or too large."""

    def __init__(self, stream: str, bucket: str, masks: Masker, put_records: Call, put_object: Call) -> None:
        self._stream = stream
        self._bucket = bucket
        self._masks = masks
        self._reader = RecordConverter(masks)
        self._put_records = put_records
        self._put_object = put_object

    def forward(self, records: Sequence[StreamRecord], seconds_left: Callable[[], float]) -> ForwardResult:
        outcome = ForwardResult()
        sender = KinesisWriter(self._put_records, self._stream, seconds_left)
        try:
            for position, record in enumerate(records):
                try:
                    entry = self._entry(position, record, seconds_left)
                except NotSentError:
                    sender.flush()  # Lambda takes all before the reported record as sent
                    raise
                if isinstance(entry, KinesisRecord):
                    sender.add(entry)
                else:
                    outcome.malformed.append(entry)
            sender.flush()
        except NotSentError as error:
            outcome.stopped = error
        return outcome

    def _entry(self, position: int, record: StreamRecord, seconds_left: Callable[[], float]) -> KinesisRecord | str:
        """What to send, or the key under which a malformed record is kept."""
        try:
            change = self._reader.change_of(record)
            whole = change.encoded()
            if fits(change, whole):
                return KinesisRecord(position, change.key_digest, whole)
            key = overflow_key(change)
            pointer = overflow_pointer(f"s3://{self._bucket}/{key}", change)
        except MALFORMED as error:
            # No retry would mend it, and Lambda would discard its neighbours with it.
            key, content = malformed_object(record, self._masks)
            self._store(position, key, content, seconds_left)
            reason = error if isinstance(error, InputError) else type(error).__name__  # others may quote the item
            log.error("A record is malformed (%s). It is kept as s3://%s/%s.", reason, self._bucket, key)
            return key
        self._store(position, key, whole, seconds_left)
        return KinesisRecord(position, change.key_digest, pointer)

    def _store(self, position: int, key: str, body: bytes, seconds_left: Callable[[], float]) -> None:
        if seconds_left() <= 0:
            raise NotSentError(position, "time ran short")
        try:
            self._put_object(Bucket=self._bucket, Key=key, Body=body, ContentType="application/json")
        except AWS_FAILURES as error:
            raise NotSentError(position, f"bucket {self._bucket} refused an object ({_code_of(error)})") from None


class KinesisWriter:
    """Gathers one batch into PutRecords calls, which can fail for some of their records and still answer 200."""

    def __init__(self, put_records: Call, stream: str, seconds_left: Callable[[], float]) -> None:
        self._put_records = put_records
        self._stream = stream
        self._seconds_left = seconds_left
        self._waiting: list[KinesisRecord] = []
        self._bytes = 0

    def add(self, entry: KinesisRecord) -> None:
        size = len(entry.data) + len(entry.partition_key)
        if len(self._waiting) == _REQUEST_RECORDS or self._bytes + size > REQUEST_BYTES:
            self.flush()
        self._waiting.append(entry)
        self._bytes += size

    def flush(self) -> None:
        entries, self._waiting, self._bytes = self._waiting, [], 0
        fruitless, delay, reason = 0, 0.0, "no attempt was made"
        while entries:
            if self._seconds_left() <= delay:
                raise NotSentError(entries[0].position, f"time ran short ({reason})")
            time.sleep(delay)
            failed, reason = self._attempt(entries)
            # A stream that takes something is only busy, and giving up would send the accepted records again.
            fruitless = fruitless + 1 if len(failed) == len(entries) else 0
            if fruitless == _FRUITLESS_ATTEMPTS:
                raise NotSentError(entries[0].position, f"Kinesis took nothing in {fruitless} attempts ({reason})")
            entries, delay = failed, min(_LONGEST_DELAY, _FIRST_DELAY * 2**fruitless) * random.uniform(0.5, 1)

    def _attempt(self, entries: list[KinesisRecord]) -> tuple[list[KinesisRecord], str]:
        """The entries that failed, and why."""
        records = [{"Data": entry.data, "PartitionKey": entry.partition_key} for entry in entries]
        try:
            results = self._put_records(StreamName=self._stream, Records=records).get("Records") or ()
        except AWS_FAILURES as error:
            return entries, _code_of(error)
        if len(results) != len(entries):
            return entries, _FLAWED
        # Only a sequence number shows that a record was taken.
        failed = [pair for pair in zip(entries, results, strict=True) if not pair[1].get("SequenceNumber")]
        reasons = {result.get("ErrorCode") or _FLAWED for _, result in failed}
        return [entry for entry, _ in failed], ", ".join(sorted(reasons))


def _code_of(error: Exception) -> str:
    """Not its message, in which AWS may quote the request."""
    return str(error.response.get("Error", {}).get("Code")) if isinstance(error, ClientError) else type(error).__name__
