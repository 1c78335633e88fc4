"""The committer, which gathers batches and commits them in the background, so that reading goes on meanwhile."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakKeyDictionary

from tailrace.decode.batch import Batch, each_header
from tailrace.destinations.staging import StagedFile
from tailrace.errors import BusyError, End, TailraceError, TransientError
from tailrace.health import Effort, Health
from tailrace.model.changes import Change, Changes, above_ties, deletion, time_part
from tailrace.model.checkpoint import HEARTBEAT_SECONDS, Checkpoint
from tailrace.model.keys import Key, key_digest
from tailrace.model.layout import MAX_COLUMNS
from tailrace.model.values import Item
from tailrace.replica.replica import Replica
from tailrace.runtime import Runtime
from tailrace.sources.table import Fetcher

_CELL_BYTES = 8  # a staged row has a cell in every column, even where its item has no attribute
_JOB_BYTES = 160 * 2**20  # more than one table ever holds
_SMALL_SHARE_BYTES = 2**20
_MISSED_HEARTBEAT_SECONDS = 5

log = logging.getLogger(__name__)


class _Holdings:
    """The bytes that each table of a job has read and not yet committed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._bytes: WeakKeyDictionary[Committer, int] = WeakKeyDictionary()  # a failed table's rows go with it

    def note(self, committer: "Committer", held: int) -> None:
        with self._lock:
            self._bytes[committer] = held

    def is_tight(self) -> bool:
        with self._lock:
            return sum(self._bytes.values()) > _JOB_BYTES


@dataclass
class _Pending:
    """What one commit carries."""

    batches: list[Batch] = field(default_factory=list)
    files: list[StagedFile] = field(default_factory=list)
    since: float | None = None
    """When the first of them was read."""
    # Of the batches alone, since staged files take no memory here.
    bytes: int = 0
    rows: int = 0
    attributes: set[str] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.batches or self.files)

    def add(self, read: Batch | StagedFile, now: float) -> None:
        if not self:
            self.since = now
        if isinstance(read, StagedFile):
            self.files.append(read)
            return
        self.batches.append(read)
        self.bytes += read.bytes
        self.rows += len(read)
        self.attributes.update(read.attributes)

    @property
    def staged_bytes(self) -> int:
        return max(self.bytes, self.rows * min(len(self.attributes), MAX_COLUMNS) * _CELL_BYTES)


@dataclass(frozen=True)
class _RunningCommit:
    """A commit under way. It does not keep the batches, so that they are freed as soon as it ends."""

    future: Future[object]
    bytes: int
    since: float | None


class Committer:
    def __init__(
        self,
        replica: Replica,
        runtime: Runtime,
        health: Health,
        position: Callable[[], Checkpoint],
        complete: Callable[[list[Batch]], list[Batch]] = list,
    ) -> None:
        """`position` gives the checkpoint for all batches so far. `complete` may add batches to each commit."""
        self._complete = complete
        self._replica = replica
        self._runtime = runtime
        self._health = health
        self._missed_heartbeat: Effort | None = None
        self._position = position
        self._started_at = runtime.now()
        self._probed_at: float | None = None
        self._hurried = False
        self._holdings = runtime.shared(_Holdings, _Holdings)
        self._gathered = _Pending()
        self._running: _RunningCommit | None = None

    def add(self, read: Batch | StagedFile) -> None:
        self._gathered.add(read, self._runtime.now())
        self._note_holdings()

    @property
    def futures(self) -> list[Future[object]]:
        return [self._running.future] if self._running else []

    @property
    def full(self) -> bool:
        """One more commit's worth may be gathered while a commit is under way, and then reading pauses.

        When many tables have a backlog at once, each gets a small share only. One with a few fresh changes reads on.
        """
        if self._held_bytes() >= _SMALL_SHARE_BYTES and self._holdings.is_tight():
            return True
        gathered, replica = self._gathered, self._replica
        return (
            gathered.staged_bytes >= replica.destination.capabilities.commit_bytes
            or len(gathered.files) >= replica.destination.capabilities.commit_files
        )

    def waited(self) -> float:
        """Seconds since the oldest batch was read that is not committed."""
        since = self._running.since if self._running and self._running.since is not None else self._gathered.since
        return 0 if since is None else self._runtime.now() - since

    def hurry(self) -> None:
        """Save the checkpoint at the next chance, even if no row changes."""
        self._hurried = True

    def tend(self, interval: float, rest: float = 0) -> float:
        """Start a commit if one is due, but not within `rest`. Returns the seconds until one will be."""
        if self._running and self._running.future.done():
            self.settle()
        if self._running:
            return HEARTBEAT_SECONDS
        due = self._started_at + interval if self._gathered else self._next_heartbeat(interval)
        remaining = max(due - self._runtime.now(), rest)
        if remaining > 0 and not self.full and not self._hurried:
            return remaining
        pending, checkpoint = self._take(), self._position()
        commit = partial(self._commit, pending, checkpoint) if pending else partial(self._heartbeat, checkpoint)
        self._running = _RunningCommit(self._runtime.start(commit), pending.bytes, pending.since)
        return HEARTBEAT_SECONDS

    def probe(self) -> None:
        """Where commits are far apart, ask between them whether the destination still answers."""
        period = _MISSED_HEARTBEAT_SECONDS if self._missed_heartbeat else HEARTBEAT_SECONDS
        # The first comes at once, since `status` goes by their pulse.
        is_due = self._probed_at is None or self._runtime.now() - max(self._probed_at, self._started_at) >= period
        if is_due and not self._running and self._replica.destination.capabilities.default_interval > HEARTBEAT_SECONDS:
            self._probed_at = self._runtime.now()
            self._running = _RunningCommit(
                self._runtime.start(partial(self._try_once, self._replica.destination.ping)), 0, None
            )

    def flush(self, checkpoint: Checkpoint | None = None) -> None:
        self.settle()
        self._commit(self._gathered, checkpoint or self._position())
        self._take()
        self._note_holdings()

    def settle(self) -> None:
        """Wait for the commit under way."""
        if not self._running:
            return
        future = self._running.future
        while not future.done():
            self._runtime.wait([future], HEARTBEAT_SECONDS)
        # A commit that failed stays here and fails every later one, whose checkpoint would lie past its rows.
        self._running = _RunningCommit(future, 0, None) if future.exception() else None
        self._note_holdings()
        future.result()

    def close(self) -> None:
        """Let the commit under way end, so that none outlives the job."""
        with suppress(TailraceError):
            self.settle()
        self._end_missed_heartbeat(has_succeeded=False)

    def _held_bytes(self) -> int:
        return self._gathered.bytes + (self._running.bytes if self._running else 0)

    def _note_holdings(self) -> None:
        self._holdings.note(self, self._held_bytes())

    def _next_heartbeat(self, interval: float) -> float:
        """On a beat that all tables share, so that theirs take one opening of a DuckDB file and not one each."""
        period = _MISSED_HEARTBEAT_SECONDS if self._missed_heartbeat else HEARTBEAT_SECONDS + interval
        return (self._started_at // period + 1) * period

    def _commit(self, pending: _Pending, checkpoint: Checkpoint) -> None:
        self._replica.commit([*self._complete(pending.batches), *pending.files], checkpoint)
        self._note_commit(checkpoint, has_rows=bool(pending))

    def _heartbeat(self, checkpoint: Checkpoint) -> None:
        """No row is waiting, so it does not wait either, and a reader may keep the destination."""
        if self._try_once(partial(self._replica.commit, [], checkpoint, wait=False)):
            self._note_commit(checkpoint, has_rows=False)

    def _try_once(self, contact: Callable[[], None]) -> bool:
        self._missed_heartbeat = effort = self._missed_heartbeat or Effort(End.DESTINATION)
        try:
            with Effort(End.DESTINATION):
                contact()
        except (BusyError, TransientError) as error:
            effort.note(error)
            return False
        self._end_missed_heartbeat(has_succeeded=True)
        return True

    def _note_commit(self, checkpoint: Checkpoint, has_rows: bool) -> None:
        self._end_missed_heartbeat(has_succeeded=True)
        if has_rows or (checkpoint.stream and checkpoint.stream.caught_up):
            self._health.prove()

    def _end_missed_heartbeat(self, has_succeeded: bool) -> None:
        effort, self._missed_heartbeat = self._missed_heartbeat, None
        if effort:
            effort.finish(has_succeeded=has_succeeded)

    def _take(self) -> _Pending:
        pending, self._gathered = self._gathered, _Pending()
        self._started_at = self._runtime.now()
        self._hurried = False
        return pending


class Ties:
    """DynamoDB's Kinesis destination orders changes by time alone. Where two of a key share one, the item decides."""

    def __init__(self, replica: Replica, key: Key, fetcher: Fetcher | None, decode: Callable[[Changes], Batch]) -> None:
        self.unsettled = 0
        self._replica = replica
        self._key = key
        self._fetcher = fetcher
        self._decode = decode

    def settled(self, batches: list[Batch]) -> list[Batch]:
        """Adds a batch that settles their ties. It runs between commits, so each earlier change is here or stored."""
        tied = self._tied(batches)
        if not tied:
            return batches
        if self._fetcher is None:
            self.unsettled += len(tied)
            log.warning("%s item(s) changed twice at one time, and only ?table= could tell which was last.", len(tied))
            return batches
        items = self._fetcher.fetch(key for key, _, _ in tied)
        changes = []
        for key, version, time in tied:
            # The item may be newer than the tie. Then a later record follows.
            item = items.get(key_digest(key, self._key))
            changes.append(Change(item, version, time=time) if item else deletion(key, None, version, time))
        return [*batches, self._decode(changes)]

    def _tied(self, batches: Sequence[Batch]) -> list[tuple[Item, str, float]]:
        """Each key, with the version that outranks its tie, and the time."""
        arrived: dict[bytes, dict[str, tuple[Item, float]]] = defaultdict(dict)
        for batch in batches:
            for group in batch.groups.values() if batch.timed_keys else ():
                for header in each_header(group.headers):
                    if key := batch.timed_keys.get(header.version):
                        arrived[header.key][header.version] = key, header.time
        stored = self._replica.versions(arrived) if arrived else {}
        tied = []
        for digest, changes in arrived.items():
            versions = {*changes, stored.get(digest, "")}
            latest, highest = max(changes), max(versions)
            if sum(time_part(version) == time_part(highest) for version in versions) > 1:
                key, time = changes[latest]
                tied.append((key, above_ties(highest), time))
        return tied
