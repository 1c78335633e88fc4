"""PutRecords, which can fail for some of its records and still answer 200."""

import random
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from botocore.exceptions import BotoCoreError, ClientError

Call = Callable[..., dict[str, Any]]
AWS_FAILURES = (BotoCoreError, ClientError)

REQUEST_RECORDS = 500
REQUEST_BYTES = 2_000_000  # Kinesis takes more, but boto3 makes several copies of a request, and memory is short

_FLAWED = "a reply that is not from Kinesis"
_FRUITLESS_ATTEMPTS = 8
_FIRST_DELAY = 0.05
_LONGEST_DELAY = 2.0


class Entry(NamedTuple):
    position: int
    """In the batch."""
    partition_key: str
    data: bytes


class NotSentError(Exception):
    """Every record before `position` was sent, and that one was not."""

    def __init__(self, position: int, reason: str) -> None:
        super().__init__(reason)
        self.position = position


class Sender:
    """Gathers the entries of one batch into requests."""

    def __init__(self, put_records: Call, stream: str, seconds_left: Callable[[], float]) -> None:
        self._put_records = put_records
        self._stream = stream
        self._seconds_left = seconds_left
        self._waiting: list[Entry] = []
        self._bytes = 0

    def add(self, entry: Entry) -> None:
        size = len(entry.data) + len(entry.partition_key)
        if len(self._waiting) == REQUEST_RECORDS or self._bytes + size > REQUEST_BYTES:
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

    def _attempt(self, entries: list[Entry]) -> tuple[list[Entry], str]:
        """The entries that failed, and why."""
        records = [{"Data": entry.data, "PartitionKey": entry.partition_key} for entry in entries]
        try:
            results = self._put_records(StreamName=self._stream, Records=records).get("Records") or ()
        except AWS_FAILURES as error:
            return entries, code_of(error)
        if len(results) != len(entries):
            return entries, _FLAWED
        # Only a sequence number shows that a record was taken.
        failed = [pair for pair in zip(entries, results, strict=True) if not pair[1].get("SequenceNumber")]
        reasons = {result.get("ErrorCode") or _FLAWED for _, result in failed}
        return [entry for entry, _ in failed], ", ".join(sorted(reasons))


def code_of(error: Exception) -> str:
    """Not its message, in which AWS may quote the request."""
    return str(error.response.get("Error", {}).get("Code")) if isinstance(error, ClientError) else type(error).__name__
