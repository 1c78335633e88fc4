"""Bidirectional replication, for the `shifting` phase: each key's changes go from the table that is ahead to the other.

Nothing marks a write as ours, and nothing needs to. A key has one write under way, which the journal holds before it
is sent. The next record from the other table is then either that same item, so the tables agree, whoever wrote it;
or it is not, so both have changed, which is a conflict.
"""

import sqlite3
from decimal import Decimal
from enum import StrEnum, auto
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from tailrace.clients.aws.client import AwsError
from tailrace.errors import ThrottledError, TransientError
from tailrace.migrate.applier import ApplierContext
from tailrace.migrate.journal import FindingKind, PendingLine, SettledLine
from tailrace.migrate.migration import Endpoint
from tailrace.migrate.state import Side
from tailrace.migrate.streams import CapturedChange
from tailrace.model.changes import Change
from tailrace.model.values import Item, Value
from tailrace.runtime import Runtime
from tailrace.sources.scheduler import Read
from tailrace.sources.table import for_request
from tailrace.transfer.items import are_same, fingerprint, is_expired, write_units
from tailrace.transfer.writer import CONFLICTS, Guard

_decode = msgspec.json.Decoder(PendingLine).decode
_decode_held = msgspec.json.Decoder(Item | None).decode
_REVIEWS_AT_ONCE = 1000  # so that many pending keys do not keep the lease waiting
_RESTORES_REMEMBERED = 4  # for each contested key, so that their records are not reported as further conflicts


class _Step(StrEnum):
    """What this run knows of a pending key's write. The journal does not keep it."""

    DUE = auto()
    SENT = auto()
    REFUSED = auto()
    """It waits for the record that says why."""
    UNSURE = auto()
    """It waits to see whether a record of it comes."""


class _PendingKey(NamedTuple):
    digest: bytes
    pending: PendingLine
    step: _Step
    since: float
    held: Item | None
    """What the table held when it refused."""


class _Result(StrEnum):
    WRITTEN = auto()
    """So the table's stream will have a record of it."""
    REFUSED = auto()
    """Or it changed nothing. Either way there is no record."""
    UNKNOWN = auto()


class _Outcome(NamedTuple):
    result: _Result
    held: Item | None = None
    """What the table held when it refused, or what was replaced."""


def is_ignored(record: CapturedChange) -> bool:
    """Each table's TTL deletes for itself: the other may hold the item with a later time."""
    return record.expired or are_same(record.old, record.new)


class BidirectionalApplier:
    wants_commit = False

    def __init__(self, context: ApplierContext) -> None:
        state = context.lease.state
        self._context = context
        self._buffer = context.buffer
        self._runtime = context.migration.runtime
        self._version_attribute = str(state.version_attribute)
        self._ttl_attribute = state.definition.ttl_attribute
        self._workers = state.settings.workers
        self._queue = context.scheduler.queue(self._workers)
        self._source_writer = context.writer(Side.SOURCE)
        self._pending_keys = _PendingKeys(context.scratch)
        self._in_flight: set[bytes] = set()
        self._restored: dict[bytes, tuple[bytes | None, ...]] = {}
        self._recall()

    @property
    def is_settled(self) -> bool:
        return not self._in_flight and self._pending_keys.first_page() is None

    def is_ahead(self, side: Side) -> bool:
        return self._pending_keys.has_any_of(side)

    def take(self, record: CapturedChange) -> None:
        if is_ignored(record):
            return
        task = self._pending_keys.get(record.digest)
        if self._pending_keys.is_contested(record.digest):
            self._take_contested(record)
        elif task is None:
            self._buffer.add_write(record)
            self._begin(record.digest, record.side, record.key, record.old, record.new)
        elif task.pending.side is record.side:
            self._buffer.add_write(record)
            self._save(task._replace(pending=replace(task.pending, latest=record.new)))
        elif not self._has_arrived(task, record.new):
            self._buffer.add_write(record)
            self._contest(task, record.new)

    def tend(self) -> None:
        if self._context.lease.state.repair_at is not None:
            return
        for step in (_Step.REFUSED, _Step.UNSURE):
            self._review(step)
        # Only what is committed. After a crash, a write that the journal lacks would pass for the application's.
        for task in self._pending_keys.due(self._buffer.page, 2 * self._workers - len(self._in_flight)):
            if task.digest not in self._in_flight:
                self._in_flight.add(task.digest)
                self._pending_keys.put(task.digest, task.pending, _Step.SENT)
                self._queue.add(Read(partial(self._write, task.pending), partial(self._written, task)))

    def first_unapplied(self) -> int:
        page = self._pending_keys.first_page()
        return self._buffer.page if page is None else page

    def position(self) -> dict[str, Any]:
        return {"applied": self.first_unapplied()}

    def repair(self, key: Item, held: dict[Side, Item | None], changed: set[Side]) -> None:
        digest = self._context.digest(key)
        if self._pending_keys.is_contested(digest):
            self._restore(digest, key)
        elif task := self._pending_keys.get(digest):
            behind = task.pending.side.other
            base = self._outline(held[behind], key)
            if behind in changed or are_same(base, task.pending.base) or are_same(*held.values()):
                return
            if behind is Side.TARGET and not _is_newer(held[Side.SOURCE], held[behind], self._version_attribute):
                self._contest(task, held[behind])
            else:
                self._buffer.report(FindingKind.MERGED, behind, key, held[behind])
                self._save(
                    task._replace(pending=replace(task.pending, base=base, base_print=fingerprint(held[behind])))
                )
        elif not (changed or are_same(*held.values())):
            is_source_newer = _is_newer(held[Side.SOURCE], held[Side.TARGET], self._version_attribute)
            winner = Side.SOURCE if is_source_newer else Side.TARGET
            self._buffer.report(FindingKind.MERGED, winner.other, key, held[winner.other])
            self._begin(digest, winner, key, held[winner.other], held[winner])

    def _take_contested(self, record: CapturedChange) -> None:
        if record.side is Side.TARGET:
            self._buffer.add_write(record)
        elif record.fingerprint not in self._restored.get(record.digest, ()):
            self._buffer.add_write(record)
            self._buffer.report(FindingKind.CONFLICT, Side.SOURCE, record.key, record.new)
        self._restore(record.digest, record.key)

    def _recall(self) -> None:
        lease, journal = self._context.lease, self._context.migration.journal
        state = lease.state
        for number in range(state.open_findings, state.findings.end):
            lease.keep()
            for finding in journal.findings.read(state.findings, number):
                if finding.kind is FindingKind.CONFLICT:
                    self._pending_keys.contest(self._context.digest(finding.key))
        # Any of them may have been sent, and the application may have built on it since.
        now = self._runtime.now()
        for number in range(state.applied, state.pages.end):
            lease.keep()
            for line in journal.pages.read(state.pages, number):
                if isinstance(line, PendingLine):
                    self._pending_keys.put(self._context.digest(line.key), line, _Step.UNSURE, now)
                elif isinstance(line, SettledLine):
                    self._pending_keys.remove(self._context.digest(line.key))

    def _begin(self, digest: bytes, side: Side, key: Item, base: Item | None, item: Item | None) -> None:
        pending = PendingLine(
            side, key, self._buffer.page, self._outline(base, key), item, item, base_print=fingerprint(base)
        )
        self._save(_PendingKey(digest, pending, _Step.DUE, 0, None))

    def _has_arrived(self, task: _PendingKey, held: Item | None) -> bool:
        """Moves on if the table that was behind now holds a state of the one ahead."""
        pending = task.pending
        if not are_same(held, pending.sending):
            return False
        if are_same(held, pending.latest):
            self._settle(task)
        else:
            self._begin(task.digest, pending.side, pending.key, held, pending.latest)
        return True

    def _contest(self, task: _PendingKey, held: Item | None) -> None:
        pending = task.pending
        self._buffer.report(
            FindingKind.CONFLICT, Side.SOURCE, pending.key, pending.latest if pending.side is Side.SOURCE else held
        )
        self._pending_keys.contest(task.digest)
        self._restore(task.digest, pending.key)

    def _restore(self, digest: bytes, key: Item) -> None:
        """Our own write comes back and asks for this again. The second changes nothing, so it ends there."""
        task = self._pending_keys.get(digest)
        if not (task and task.pending.contested and task.step is _Step.DUE):
            self._save(
                _PendingKey(
                    digest, PendingLine(Side.TARGET, key, self._buffer.page, contested=True), _Step.DUE, 0, None
                )
            )

    def _save(self, task: _PendingKey) -> None:
        self._buffer.add(task.pending)
        self._pending_keys.put(*task)

    def _settle(self, task: _PendingKey) -> None:
        self._buffer.add(SettledLine(task.pending.key))
        self._pending_keys.remove(task.digest)

    def _write(self, pending: PendingLine) -> _Outcome:
        ends, guard = self._context.ends, self._context.guard
        if not pending.contested:
            return _write_if_unchanged(ends[pending.side.other], pending, self._version_attribute, guard, self._runtime)
        item = next(iter(ends[Side.TARGET].fetcher.fetch([pending.key]).values()), None)
        digest = self._context.digest(pending.key)
        self._restored[digest] = (fingerprint(item), *self._restored.get(digest, ()))[:_RESTORES_REMEMBERED]
        self._source_writer.write([Change(item or pending.key, "", deleted=not item)], guard)
        return _Outcome(_Result.WRITTEN)

    def _written(self, sent: _PendingKey, outcome: _Outcome) -> None:
        self._in_flight.remove(sent.digest)
        if outcome.result is _Result.UNKNOWN:
            self._buffer.doubt(sent.pending.side.other, [sent.pending.key])
        elif outcome.result is _Result.WRITTEN and sent.pending.base_print not in (None, fingerprint(outcome.held)):
            self._buffer.report(FindingKind.OVERWRITTEN, sent.pending.side.other, sent.pending.key, outcome.held)
        task = self._pending_keys.get(sent.digest)
        if not task or task.step is not _Step.SENT:  # a record has overtaken the reply
            return
        if task.pending.contested:
            self._settle(task)
        elif outcome.result is not _Result.WRITTEN:
            step = _Step.REFUSED if outcome.result is _Result.REFUSED else _Step.UNSURE
            self._pending_keys.put(task.digest, task.pending, step, self._runtime.now(), outcome.held)

    def _review(self, step: _Step) -> None:
        """Decides on the waiting keys for which the streams, read past that moment, have brought no record."""
        for _ in range(_REVIEWS_AT_ONCE):
            task = self._pending_keys.longest_waiting(step)
            if not (task and self._context.have_read(task.since)):
                return
            if step is _Step.UNSURE:
                # Not sooner: had an insert arrived and been deleted since, its condition would hold again.
                self._pending_keys.put(task.digest, task.pending, _Step.DUE)
            else:
                self._explain(task)

    def _explain(self, task: _PendingKey) -> None:
        pending, held, now = task.pending, task.held, self._context.migration.now()
        if are_same(held, pending.latest):
            self._settle(task)
        elif is_expired(held or pending.base, self._ttl_attribute, now):  # one table's TTL was the quicker
            self._begin(task.digest, pending.side, pending.key, held, pending.latest)
        elif not self._has_arrived(task, held):
            self._contest(task, held)

    def _outline(self, item: Item | None, key: Item) -> Item | None:
        kept = (self._version_attribute, self._ttl_attribute)
        return item and key | {name: value for name, value in item.items() if name in kept}


class _PendingKeys:
    """The pending keys. They are kept on disk, since after an outage they may be most of the table."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.executescript("""
            CREATE TABLE pending_keys (digest PRIMARY KEY, pending, step, since, held, page, ahead);
            CREATE INDEX pending_keys_by_side ON pending_keys (ahead);
            CREATE INDEX pending_keys_by_page ON pending_keys (page);
            CREATE INDEX pending_keys_by_step ON pending_keys (step, since, page);
            CREATE TABLE contested (digest PRIMARY KEY) WITHOUT ROWID;
        """)

    def get(self, digest: bytes) -> _PendingKey | None:
        return next(iter(self._select("digest = ?", digest)), None)

    def put(self, digest: bytes, pending: PendingLine, step: _Step, since: float = 0, held: Item | None = None) -> None:
        ahead = None if pending.contested else pending.side
        row = (digest, msgspec.json.encode(pending), step, since, msgspec.json.encode(held), pending.page, ahead)
        self._database.execute("INSERT OR REPLACE INTO pending_keys VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def remove(self, digest: bytes) -> None:
        self._database.execute("DELETE FROM pending_keys WHERE digest = ?", (digest,))

    def due(self, before_page: int, limit: int) -> list[_PendingKey]:
        return self._select("step = ? AND since = 0 AND page < ? ORDER BY page LIMIT ?", _Step.DUE, before_page, limit)

    def longest_waiting(self, step: _Step) -> _PendingKey | None:
        return next(iter(self._select("step = ? ORDER BY since LIMIT 1", step)), None)

    def first_page(self) -> int | None:
        page: int | None = self._database.execute("SELECT min(page) FROM pending_keys").fetchone()[0]
        return page

    def has_any_of(self, side: Side) -> bool:
        return bool(self._select("ahead = ? LIMIT 1", side))

    def contest(self, digest: bytes) -> None:
        self._database.execute("INSERT OR IGNORE INTO contested VALUES (?)", (digest,))

    def is_contested(self, digest: bytes) -> bool:
        return bool(self._database.execute("SELECT 1 FROM contested WHERE digest = ?", (digest,)).fetchone())

    def _select(self, where: str, *values: object) -> list[_PendingKey]:
        rows = self._database.execute(
            f"SELECT digest, pending, step, since, held FROM pending_keys WHERE {where}", values
        )
        return [_PendingKey(row[0], _decode(row[1]), _Step(row[2]), row[3], _decode_held(row[4])) for row in rows]


def _write_if_unchanged(
    end: Endpoint, pending: PendingLine, version_attribute: str, guard: Guard, runtime: Runtime
) -> _Outcome:
    """Writes one item only if the table still holds the version that it is meant to replace.

    After a ThrottledError nothing was written. No other failure may simply be tried again.
    """
    end.writes.wait(runtime)
    estimate = write_units(pending.sending) if pending.sending else 1
    end.writes.charge(estimate)
    guard()
    operation, subject = ("put_item", "Item") if pending.sending else ("delete_item", "Key")
    try:
        reply = end.table.client.attempt(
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
        return _Outcome(_Result.UNKNOWN)
    except AwsError as error:
        if error.code in CONFLICTS:
            return _Outcome(_Result.UNKNOWN)
        if error.code != "ConditionalCheckFailedException":
            raise
        return _Outcome(_Result.REFUSED, next(iter(end.fetcher.fetch([pending.key]).values()), None))
    end.writes.charge(max(0, reply.get("ConsumedCapacity", {}).get("CapacityUnits", 0) - estimate))
    before = msgspec.convert(reply["Attributes"], Item) if reply.get("Attributes") else None
    return _Outcome(_Result.REFUSED if are_same(before, pending.sending) else _Result.WRITTEN, before)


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


def _is_newer(item: Item | None, other: Item | None, version_attribute: str) -> bool:
    """An item counts as newer than none, since a delete leaves no version, and is the easier one to repeat."""
    if item is None or other is None:
        return item is not None
    ours, theirs = (each.get(version_attribute, Value()) for each in (item, other))
    if ours.N is not None and theirs.N is not None:
        return Decimal(ours.N) > Decimal(theirs.N)
    return ours.S is not None and theirs.S is not None and ours.S > theirs.S
