"""Writing items exactly, in batches, within a budget of write capacity."""

import math
import re
from collections import deque
from collections.abc import Callable, Iterable

import msgspec
from msgspec import Raw, Struct

from tailrace.clients.aws.client import AwsError
from tailrace.clients.aws.limiter import Limiter
from tailrace.errors import ThrottledError, TransientError
from tailrace.model.changes import Change
from tailrace.model.keys import Key, key_digest, key_of
from tailrace.model.numbers import CANONICAL
from tailrace.model.values import Item, in_plain_digits
from tailrace.runtime import Backoff, Runtime
from tailrace.sources.export.reader import Verbatim
from tailrace.sources.table import Capacity, LiveTable, decoder
from tailrace.transfer.items import REPLICATION_PREFIX, UNIT_BYTES, without_replication_attributes, write_units

MAX_WRITES = 25  # of one BatchWriteItem
CONFLICTS = ("ReplicatedWriteConflictException", "TransactionConflictException")
"""Another Region or a transaction was writing the item, which passes."""

_MAX_BYTES = 4 * 2**20  # AWS takes 16 MB, but every worker holds a request
_REQUEST_SECONDS = 0.25  # of the budget, so that a low one is not spent in bursts

_PLAIN = f'"{CANONICAL.strip("^$")}"'
# It may also match inside a text, which costs only time.
_has_odd_number = re.compile(rf'"N(?:"\s*:(?!\s*{_PLAIN})|S"\s*:(?!\s*\[(?:\s*{_PLAIN}\s*,?)*+\]))'.encode()).search

Guard = Callable[[], None]
"""Called just before every request. It raises to prevent that."""


class Write(Struct, gc=False):
    """A put or a delete, ready to send."""

    digest: bytes
    body: bytes
    units: int
    """The least that it can cost."""


class _MostlyProcessedError(ThrottledError):
    """No reason to wait longer than the first time."""


class _Subject(Struct):
    item: Item = msgspec.field(name="Item", default={})
    key: Item = msgspec.field(name="Key", default={})


class _Reply(Struct):
    UnprocessedItems: dict[str, list[Raw]]
    ConsumedCapacity: list[Capacity] | None = None


_encode = msgspec.json.Encoder().encode
_decode_write = decoder(dict[str, _Subject])


class Writer:
    """Threads may share it. Each call sends one request at a time, and calls are in no order among themselves."""

    def __init__(
        self,
        table: LiveTable,
        key: Key,
        limiter: Limiter,
        runtime: Runtime,
        on_doubt: Callable[[list[Item]], None] | None = None,
    ) -> None:
        """`on_doubt` gets the keys of a request whose outcome is unknown, before it is sent again.

        That request may still land after later writes to those keys.
        """
        self._table = table
        self._key = key
        self._limiter = limiter
        self._runtime = runtime
        self._on_doubt = on_doubt
        self._markup = 1.0  # what DynamoDB last charged for each unit of ours: indexes and replaced items add to it

    def write(self, changes: Iterable[Change], guard: Guard | None = None) -> None:
        """Returns once the table holds the last change of each key."""
        self.send(map(self.prepare, changes), guard)

    def prepare(self, change: Change) -> Write:
        """Numbers go in plain digits, since not every server that speaks DynamoDB takes 3E+3 for the key 3000."""
        item, digest = change.item, key_digest(change.item, self._key)
        if change.deleted:
            return Write(digest, _encode({"DeleteRequest": {"Key": in_plain_digits(key_of(item, self._key))}}), 1)
        if isinstance(change, Verbatim):
            body = b'{"PutRequest":%b}' % change.record
            if not _needs_rewriting(body) and not self._must_measure(body):
                return Write(digest, body, 1)
            item = change.whole_item()
        body = _encode({"PutRequest": {"Item": item}})
        if _needs_rewriting(body):
            item = in_plain_digits(without_replication_attributes(item))
            body = _encode({"PutRequest": {"Item": item}})
        return Write(digest, body, write_units(item) if self._must_measure(body) else 1)

    def send(self, writes: Iterable[Write], guard: Guard | None = None) -> None:
        waiting, backoff = self.latest(writes), Backoff(self._runtime)
        while waiting:
            try:
                self.attempt(waiting, guard)
            except TransientError as error:
                if isinstance(error, _MostlyProcessedError):
                    backoff = Backoff(self._runtime)
                self._runtime.sleep(backoff.delay_after(error))
            else:
                backoff = Backoff(self._runtime)

    @staticmethod
    def latest(writes: Iterable[Write]) -> deque[Write]:
        """Two writes to one key would have DynamoDB refuse the batch, and a retry of the first undo the second."""
        return deque({write.digest: write for write in writes}.values())

    def attempt(self, waiting: deque[Write], guard: Guard | None = None) -> None:
        """One request. Unless it wrote all that it took, the rest is put back and a TransientError raised."""
        batch = self._take_batch(waiting)
        try:
            unprocessed = self._request(batch, guard)
        except TransientError:
            waiting.extend(batch)
            raise
        if unprocessed:
            waiting.extend(unprocessed)
            error = _MostlyProcessedError if len(unprocessed) <= len(batch) / 2 else ThrottledError
            raise error(f"Table {self._table.address.name} left writes unprocessed, for lack of capacity.")

    def _must_measure(self, body: bytes) -> bool:
        """An item is never larger than its JSON, so most cost one unit."""
        return bool(self._limiter.rate) and len(body) > UNIT_BYTES

    def _take_batch(self, waiting: deque[Write]) -> list[Write]:
        room, budget = _MAX_BYTES, self._limiter.rate * _REQUEST_SECONDS / self._markup or math.inf
        batch: list[Write] = []
        while waiting and len(batch) < MAX_WRITES and room > 0 and budget > 0:
            batch.append(write := waiting.popleft())
            room -= len(write.body)
            budget -= write.units
        return batch

    def _request(self, batch: list[Write], guard: Guard | None) -> list[Write]:
        """Returns what was left unprocessed."""
        self._limiter.wait(self._runtime)
        estimate = _units(batch) * self._markup
        self._limiter.charge(estimate)
        self._runtime.raise_if_stopped()
        if guard:
            guard()
        try:
            reply = self._call(batch)
        except ThrottledError:
            self._limiter.charge(-estimate)
            raise
        except TransientError:
            if self._on_doubt:
                self._on_doubt([self._key_in(write.body) for write in batch])
            raise
        returned = (body for bodies in reply.UnprocessedItems.values() for body in bodies)
        digests = {key_digest(self._key_in(body), self._key) for body in returned}
        unprocessed = [write for write in batch if write.digest in digests]
        least = _units(batch) - _units(unprocessed)
        charged = max(least, sum(capacity.CapacityUnits for capacity in reply.ConsumedCapacity or ()))
        self._limiter.charge(charged - estimate)
        self._markup = charged / least if least else self._markup
        return unprocessed

    def _call(self, batch: list[Write]) -> _Reply:
        name = self._table.address.reference
        body = {"RequestItems": {name: [Raw(write.body) for write in batch]}, "ReturnConsumedCapacity": "TOTAL"}
        try:
            response = self._table.client.attempt("batch_write_item", RequestItems={name: [{}]}, Raw=_encode(body))
        except AwsError as error:
            if error.code in CONFLICTS:
                raise ThrottledError(str(error)) from None
            raise
        return self._table.client.decoded(response, _Reply)

    def _key_in(self, body: bytes | Raw) -> Item:
        (subject,) = _decode_write(body).values()
        return key_of(subject.item or subject.key, self._key)


def _needs_rewriting(body: bytes) -> bool:
    return REPLICATION_PREFIX.encode() in body or bool(_has_odd_number(body))


def _units(writes: list[Write]) -> int:
    return sum(write.units for write in writes)
