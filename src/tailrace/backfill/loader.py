"""The loop that loads each data file once: under the ledger's lock, and in one transaction with its entry there."""

import uuid
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

from tailrace.backfill.database import Database, Sql
from tailrace.backfill.ledger import EntryKind, LedgerEntry, LoadLedger, LoadMethod
from tailrace.backfill.manifests import FirehoseFile
from tailrace.runtime import Runtime

FILE_REMEDY = "Correct the file, the table or --copy-options."

# Enough to spread the cost of a COPY and a commit, and little enough for one call of a Lambda function.
_MOST_FILES = 500
_MOST_BYTES = 256 * 2**20


@dataclass
class LoadResult:
    """What came of one transaction. A file that is neither loaded nor rejected is still to be tried."""

    loaded: dict[str, int | None] = field(default_factory=dict)
    """The rows of each file, where they are known."""
    rejected: dict[str, str] = field(default_factory=dict)
    """Why each file cannot be loaded."""
    rows: int = 0
    duplicate_rows: int = 0
    command: str = ""
    has_null_key: bool = False
    """A row was kept since its --dedupe-key could not be compared."""


class Loader(Protocol):
    """What Redshift and PostgreSQL each do in their own way."""

    columns: tuple[str, ...]
    """Those that the files fill."""
    ending: str
    """Of the text of each COPY with these options."""

    def tidy(self, sql: Sql) -> None:
        """Remove what a crash left. The ledger is locked, so no other load is under way."""

    def delivered(self, urls: Collection[str], since: datetime | None) -> set[str]:
        """The files that someone else is proved to have committed to the table, since it was last seen empty."""

    def possibly_delivered(self, urls: Collection[str], since: datetime | None) -> set[str]:
        """The files that another COPY has read, with no telling whether their rows are in the table."""

    def load(self, sql: Sql, files: Sequence[FirehoseFile]) -> LoadResult:
        """Load each file whole or not at all, and do not commit.

        If the transaction had to be given up, nothing counts as loaded. A single file is always loaded or rejected.
        """

    def statements(self) -> list[str]:
        """For a dry run."""


def load_once(
    files: Sequence[FirehoseFile], database: Database, ledger: LoadLedger, loader: Loader, runtime: Runtime
) -> Iterator[LoadResult]:
    """Yields each load once it is committed. The files that none mentions were loaded by another run."""
    waiting = deque(_batches(files))
    while waiting:
        runtime.raise_if_stopped()
        transaction = _Transaction(waiting.popleft(), ledger, loader)
        load = database.transact(transaction.run)
        yield load
        rest = [file for file in transaction.tried if file.url not in load.loaded and file.url not in load.rejected]
        # Where no culprit was named, halving finds it.
        middle = 0 if load.rejected else len(rest) // 2
        waiting.extendleft(part for part in (rest[middle:], rest[:middle]) if part)


class _Transaction:
    def __init__(self, files: Sequence[FirehoseFile], ledger: LoadLedger, loader: Loader) -> None:
        self.tried: list[FirehoseFile] = []
        self._files = files
        self._ledger = ledger
        self._loader = loader
        self._id = uuid.uuid4().hex
        self._load = LoadResult()

    def run(self, sql: Sql) -> LoadResult:
        self._ledger.lock(sql)
        known = self._ledger.files(sql, (file.url for file in self._files))
        if any(entry.load_id == self._id for entry in known.values()):
            return self._load  # the last attempt did commit, and only the reply was lost
        self.tried = [file for file in self._files if file.url not in known]
        self._load = load = self._loader.load(sql, self.tried) if self.tried else LoadResult()
        entries = [
            LedgerEntry(
                file.url,
                LoadMethod.LOADED,
                file.manifest,
                None,
                load.loaded[file.url],
                self._id,
                load.rows,
                load.command,
            )
            for file in self.tried
            if file.url in load.loaded
        ]
        self._ledger.add(sql, EntryKind.FILE, entries)
        return load


def _batches(files: Sequence[FirehoseFile]) -> Iterator[list[FirehoseFile]]:
    batch: list[FirehoseFile] = []
    size = 0
    for file in files:
        if batch and (len(batch) == _MOST_FILES or size + file.size > _MOST_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(file)
        size += file.size
    if batch:
        yield batch
