"""One batch of stream records, from the event to Kinesis."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tailrace.errors import InputError
from tailrace.streaming.forwarder import failures, overflow
from tailrace.streaming.forwarder.masks import Masks
from tailrace.streaming.forwarder.records import Reader, StreamRecord
from tailrace.streaming.forwarder.sending import AWS_FAILURES, Call, Entry, NotSentError, Sender, code_of

log = logging.getLogger(__name__)


@dataclass
class Outcome:
    malformed: list[str] = field(default_factory=list)
    """The keys of the records that were set aside in the bucket."""
    stopped: NotSentError | None = None


class Forwarder:
    def __init__(self, stream: str, bucket: str, masks: Masks, put_records: Call, put_object: Call) -> None:
        self._stream = stream
        self._bucket = bucket
        self._masks = masks
        self._reader = Reader(masks)
        self._put_records = put_records
        self._put_object = put_object

    def forward(self, records: Sequence[StreamRecord], seconds_left: Callable[[], float]) -> Outcome:
        outcome = Outcome()
        sender = Sender(self._put_records, self._stream, seconds_left)
        try:
            for position, record in enumerate(records):
                try:
                    entry = self._entry(position, record, seconds_left)
                except NotSentError:
                    sender.flush()  # Lambda takes all before the reported record as sent
                    raise
                if isinstance(entry, Entry):
                    sender.add(entry)
                else:
                    outcome.malformed.append(entry)
            sender.flush()
        except NotSentError as error:
            outcome.stopped = error
        return outcome

    def _entry(self, position: int, record: StreamRecord, seconds_left: Callable[[], float]) -> Entry | str:
        """What to send, or the key under which a malformed record is kept."""
        try:
            change = self._reader.change_of(record)
            whole = change.encoded()
            if overflow.fits(change, whole):
                return Entry(position, change.key_digest, whole)
            key = overflow.object_key(change)
            pointer = overflow.pointing_to(f"s3://{self._bucket}/{key}", change)
        except failures.MALFORMED as error:
            # No retry would mend it, and Lambda would discard its neighbours with it.
            key, content = failures.malformed(record, self._masks)
            self._store(position, key, content, seconds_left)
            reason = error if isinstance(error, InputError) else type(error).__name__  # others may quote the item
            log.error("A record is malformed (%s). It is kept as s3://%s/%s.", reason, self._bucket, key)
            return key
        self._store(position, key, whole, seconds_left)
        return Entry(position, change.key_digest, pointer)

    def _store(self, position: int, key: str, body: bytes, seconds_left: Callable[[], float]) -> None:
        if seconds_left() <= 0:
            raise NotSentError(position, "time ran short")
        try:
            self._put_object(Bucket=self._bucket, Key=key, Body=body, ContentType="application/json")
        except AWS_FAILURES as error:
            raise NotSentError(position, f"bucket {self._bucket} refused an object ({code_of(error)})") from None
