"""What a restore would write, key by key, and how a table differs from that. It is kept on disk, whatever its size."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

from tailrace.clients.aws.limiter import Limiter
from tailrace.engine.cursors import Cursors
from tailrace.engine.progress import Observer, Phase, Progress
from tailrace.engine.scheduler import Read, Scheduler
from tailrace.errors import InputError, TailraceError
from tailrace.model.checkpoint import Load
from tailrace.model.keys import Key, key_digest
from tailrace.runtime import Runtime
from tailrace.sources.bulk import Bulk
from tailrace.sources.export import Export
from tailrace.sources.scan import Scan, page_capacity_of
from tailrace.transfer.fingerprints import fingerprint

_Entries = list[tuple[bytes, bytes | None]]
"""A key's digest, and its item's fingerprint or None for a delete."""


@dataclass(frozen=True)
class Overlap:
    """What becomes of the items that a table holds."""

    replaced: int = 0
    """By other values."""
    deleted: int = 0
    kept: int = 0
    """No export mentions their keys."""
    foreign: int = 0
    """Of all its items, those that no export holds, so that no unfinished restore can have left them."""


class Inventory:
    def __init__(
        self, database: sqlite3.Connection, key: Key, workers: int, runtime: Runtime, observe: Observer | None
    ) -> None:
        self._database = database
        self._key = key
        self._workers = workers
        self._runtime = runtime
        self._observe = observe
        self._exports = 0
        database.execute("PRAGMA journal_mode = OFF")
        database.execute("CREATE TABLE items (digest, export, fingerprint, PRIMARY KEY (digest, export)) WITHOUT ROWID")

    def add(self, export: Export, reader: Bulk) -> None:
        """In the order of loading. An export has each key once, so a second one shows that the key is wrong."""
        self._exports += 1
        insert = f"INSERT {'' if export.full else 'OR REPLACE'} INTO items VALUES (?, {self._exports}, ?)"
        try:
            self._read(reader, partial(self._database.executemany, insert))
        except sqlite3.IntegrityError:
            raise InputError(
                f"Several items in {export.folder} have the same {' and '.join(self._key)}, so that is not "
                "their whole key. Restore into a new table, with the right --key PK,SK."
            ) from None

    def compare(self, scan: Scan, limiter: Limiter) -> Overlap:
        counts: Counter[str] = Counter()
        query = "SELECT fingerprint FROM items WHERE digest = ? ORDER BY export"

        def tally(entries: _Entries) -> None:
            for digest, held in entries:
                versions = [version for (version,) in self._database.execute(query, (digest,))]
                counts["foreign"] += held not in versions
                if not versions:
                    counts["kept"] += 1
                elif versions[-1] != held:
                    counts["replaced" if versions[-1] else "deleted"] += 1

        self._read(scan, tally, limiter)
        return Overlap(**counts)

    def _read(self, bulk: Bulk, take: Callable[[_Entries], object], limiter: Limiter | None = None) -> None:
        """Workers read and hash. `take` is called on this thread, which owns the database."""
        scheduler, estimate = Scheduler(self._runtime), page_capacity_of(bulk)
        queue, cursors = scheduler.queue(self._workers, limiter), Cursors(Load("inventory"), bulk, self._runtime)

        def read(part: str, cursor: str) -> tuple[str, str | None, _Entries]:
            page = bulk.read(part, cursor, 0)
            if limiter:
                limiter.charge(page.capacity - estimate)
            entries = [
                (key_digest(change.item, self._key), None if change.deleted else fingerprint(change.item))
                for change in page.changes
            ]
            return part, page.cursor, entries

        def take_in(page: tuple[str, str | None, _Entries]) -> None:
            part, cursor, entries = page
            take(entries)
            start(cursors.move(part, cursor, len(entries)))

        def start(parts: list[str]) -> None:
            for part in parts:
                queue.add(Read(partial(read, part, cursors[part]), take_in, estimate))

        start(cursors.open(self._workers))
        try:
            while not cursors.done:
                self._runtime.raise_if_stopped()
                scheduler.step()
                if self._observe:
                    self._observe(Progress(Phase.VERIFYING, cursors.items, cursors.expected_items))
        finally:
            self._runtime.wait_for_all(scheduler.running)
            bulk.close()


@contextmanager
def empty_inventory(key: Key, workers: int, runtime: Runtime, observe: Observer | None) -> Iterator[Inventory]:
    try:
        with closing(sqlite3.connect("")) as database:  # a temporary file, which goes with the process
            yield Inventory(database, key, workers, runtime, observe)
    except sqlite3.OperationalError as error:
        raise TailraceError(f"Cannot keep a temporary list of keys: {error}. Free some space, or set TMPDIR.") from None
