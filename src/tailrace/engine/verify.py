"""Compare every key and value of source and destination, and mend what differs."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from tailrace.decode.rows import Stamp
from tailrace.engine.fingerprinting import Fingerprinter
from tailrace.engine.ledger import Ledger, Suspect, temporary_ledger
from tailrace.engine.loading import Loading
from tailrace.engine.mending import Mender
from tailrace.engine.origins import LiveOrigin, Origin
from tailrace.engine.progress import Observer, Phase, Progress
from tailrace.engine.ruling import require_scrubbed
from tailrace.engine.scheduler import Scheduler
from tailrace.engine.sync import require_synced, transform_for
from tailrace.errors import InputError, TailraceError
from tailrace.model.changes import Change
from tailrace.model.checkpoint import Load
from tailrace.model.keys import key_digest, key_of
from tailrace.model.values import Item, encode_json, plain
from tailrace.replica.replica import Replica
from tailrace.replica.view import Stored
from tailrace.sources.fetch import MAX_KEYS

log = logging.getLogger(__name__)

MAX_LISTED = 1000

_ROUNDS = 4
_SETTLE_SECONDS = 3
_LONGEST_PAUSE = 130  # two of Redshift's usual commits

Problem = Literal["missing", "extra", "different", "duplicated"]


@dataclass(frozen=True)
class Difference:
    key: str
    """As plain JSON."""
    problem: Problem


@dataclass
class VerifyResult:
    table: str
    items: int = 0
    """In the source."""
    differences: int = 0
    listed: list[Difference] = field(default_factory=list)
    """The first thousand differences."""
    repaired: int = 0
    changing: int = 0
    """Keys that kept changing on both sides, and so could not be compared."""
    rescued: dict[str, int] = field(default_factory=dict)
    """By column, the live rows in which it is NULL because the value did not fit. These are no differences."""


class _Row(NamedTuple):
    stamp: Stamp
    fingerprint: bytes | None
    key: Item
    entity: str
    copies: int


class _Finding(NamedTuple):
    """What the source has for a suspect now, as the rules leave it."""

    key: Item
    change: Change | None
    fingerprint: bytes | None
    is_stale: bool = False
    """The Scan did not find it, and the row has no plain key to fetch it by."""


def verify(origin: Origin, replica: Replica, observe: Observer, repair: bool) -> VerifyResult:
    stored = require_synced(origin, replica)
    require_scrubbed(stored, origin.options)
    if stored.checkpoint.loads or stored.checkpoint.next_mode:
        raise TailraceError(f"Table {stored.table} is still being loaded. Let `tailrace sync` finish that first.")
    # Repairs from anything but the very source that filled the table would amount to a resync that nobody confirmed.
    if repair and not origin.is_source_of(stored.checkpoint):
        raise TailraceError(
            f"Table {stored.table} was filled from an earlier or later state of this source, so it cannot be repaired "
            "from it. Run `tailrace sync` first."
        )
    with temporary_ledger() as ledger:
        return _Comparison(origin, replica, stored, ledger, repair).run(observe)


class _Comparison:
    def __init__(self, origin: Origin, replica: Replica, stored: Stored, ledger: Ledger, repair: bool) -> None:
        self._origin = origin
        self._runtime = origin.runtime
        self._replica = replica
        self._transform = transform_for(stored)
        self._checkpoint = stored.checkpoint
        self._key = stored.checkpoint.key
        self._has_hashed_key = bool(stored.checkpoint.rules.hashed_part(self._key))
        self._ledger = ledger
        self._fetcher = origin.fetcher() if isinstance(origin, LiveOrigin) else None
        self._mender = Mender(replica, stored.checkpoint) if repair else None
        self._fingerprinter = Fingerprinter(
            replace(stored.checkpoint, stream=None),
            self._transform,
            replica.erasures(),
            is_scan=self._fetcher is not None,
            keeps_items=repair and self._fetcher is None,
        )
        self._executor = origin.executor()
        self._result = VerifyResult(stored.table)

    def run(self, observe: Observer) -> VerifyResult:
        # Rows first: then an item that the Scan lacks has gone, and is not one that is newer than the Scan.
        self._ledger.add_stored(self._stored_entries())
        self._read_source(observe)
        self._result.items = self._ledger.compare()
        for round_number in range(_ROUNDS):
            pause = self._time_to_catch_up()
            for suspects in self._ledger.suspects(round_number):
                self._recheck(suspects, round_number, patient=pause > 0)
            if next(self._ledger.suspects(round_number + 1), None) is None:
                break
            log.info("Some keys differ, and a sync seems to be running. Giving it %.0f seconds to catch up.", pause)
            self._runtime.sleep(pause)
        self._result.repaired = self._mender.mended if self._mender else 0
        self._result.rescued = self._replica.rescued()
        return self._result

    def _read_source(self, observe: Observer) -> None:
        scheduler = Scheduler(self._runtime)
        queue = scheduler.queue(self._origin.options.reads_at_once, self._origin.limiter)
        for bulk in self._origin.contents(self._checkpoint):
            loading = Loading(
                Load("verify"), bulk, 0, queue, self._executor, self._fingerprinter, self._ledger.add_source
            )
            with closing(loading):
                while not loading.done:
                    self._runtime.raise_if_stopped()
                    scheduler.step()
                    observe(Progress(Phase.VERIFYING, loading.items, loading.expected_items))

    def _stored_entries(self) -> Iterator[tuple[bytes, bytes | None, str]]:
        for row in self._replica.read():
            self._runtime.raise_if_stopped()
            yield row.key, row.fingerprint(), str(row.stamp.synced)

    def _time_to_catch_up(self) -> float:
        """How long a running sync needs to deliver what the source holds now, or 0 if none runs."""
        stored = self._replica.peek()
        if not (self._fetcher and stored and stored.checkpoint.is_running(self._origin.now())):
            return 0
        checkpoint = stored.checkpoint
        lag = checkpoint.saved_at - (checkpoint.current_to or checkpoint.saved_at)
        return min(_SETTLE_SECONDS + 2 * (checkpoint.commit_interval or 0) + max(0, lag), _LONGEST_PAUSE)

    def _recheck(self, suspects: list[Suspect], round_number: int, patient: bool) -> None:
        # Rows are read before items. A repair applies only if its row is unchanged since then.
        rows = self._rows([suspect.digest for suspect in suspects])
        for suspect, finding in self._current(suspects, rows):
            self._runtime.raise_if_stopped()
            row, expected = rows.get(suspect.digest), finding.fingerprint
            found, stamp = (row.fingerprint, str(row.stamp.synced)) if row else (None, None)
            moved = stamp != suspect.stamp
            # A row that has since reached the value seen before is right, and only a moment behind.
            if (not row or row.copies == 1) and (found == expected or (moved and found == suspect.fingerprint)):
                continue
            at_rest = round_number > 0 and not moved and expected == suspect.fingerprint
            if moved and finding.is_stale:
                self._result.changing += 1
            elif patient and not at_rest and round_number + 1 < _ROUNDS:
                self._ledger.carry(suspect._replace(fingerprint=expected, stamp=stamp), round_number + 1)
            elif patient and moved:
                self._result.changing += 1
            else:
                self._report(suspect.digest, finding, row)
        if self._mender:
            self._mender.flush()

    def _rows(self, digests: list[bytes]) -> dict[bytes, _Row]:
        rows = {}
        copies: Counter[bytes] = Counter()
        for row in self._replica.read(digests):
            copies[row.key] += 1
            key = key_of(row.item(), self._key)
            rows[row.key] = _Row(row.stamp, row.fingerprint(), key, row.table.entity, copies[row.key])
        return rows

    def _current(self, suspects: list[Suspect], rows: dict[bytes, _Row]) -> Iterator[tuple[Suspect, _Finding]]:
        for start in range(0, len(suspects), MAX_KEYS):
            read = {suspect: self._as_read(suspect, rows) for suspect in suspects[start : start + MAX_KEYS]}
            fetched = self._fetch([change.item for change in read.values() if change])
            for suspect, as_read in read.items():
                row = rows.get(suspect.digest)
                (change,) = self._transform.all([as_read]) if as_read else (None,)
                key = key_of(change.item, self._key) if change else row.key if row else {}
                if self._fetcher:
                    change = fetched.get(suspect.digest)
                    expected = self._fingerprinter.of(change) if change else None
                    yield suspect, _Finding(key, change, expected, is_stale=as_read is None)
                else:
                    yield suspect, _Finding(key, change if suspect.fingerprint else None, suspect.fingerprint)

    def _as_read(self, suspect: Suspect, rows: dict[bytes, _Row]) -> Change | None:
        """What is known of its item in plain form: at least the key."""
        if suspect.entry is not None:
            item, time = msgspec.json.decode(self._ledger.item(suspect.entry), type=tuple[Item, float])
            return Change(item, "", time=time)
        row = rows.get(suspect.digest)
        if row and not self._has_hashed_key and self._is_key(row.key, suspect.digest):
            return Change(row.key, "")
        return None

    def _fetch(self, keys: list[Item]) -> dict[bytes, Change]:
        items = self._fetcher.fetch(keys).values() if self._fetcher else ()
        changes = self._transform.all(Change(item, "", time=self._origin.now()) for item in items)
        return {key_digest(change.item, self._key): change for change in changes}

    def _is_key(self, key: Item, digest: bytes) -> bool:
        """A row that someone added or altered by hand may hold anything in its key columns."""
        try:
            return key_digest(key, self._key) == digest
        except InputError:
            return False

    def _report(self, digest: bytes, finding: _Finding, row: _Row | None) -> None:
        key, change = finding.key, finding.change
        problem: Problem = "extra" if change is None else "different" if row and row.fingerprint else "missing"
        self._result.differences += 1
        if len(self._result.listed) < MAX_LISTED:
            text = encode_json({name: plain(value) for name, value in key.items()}).decode()
            self._result.listed.append(Difference(text, "duplicated" if row and row.copies > 1 else problem))
        if self._mender and change:
            self._mender.mend(digest, row and row.stamp, change)
        elif self._mender and row:
            self._mender.mend(digest, row.stamp, Change(key, "", True, key_only=row.copies == 1, entity=row.entity))
