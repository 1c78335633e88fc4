"""Fingerprints of both sides of a comparison, kept on disk so that memory stays flat."""

import secrets
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from hashlib import shake_256
from pathlib import Path
from typing import NamedTuple

from tailrace.errors import TailraceError

CHUNK = 5000

_STEPS_BETWEEN_CALLS = 1_000_000  # of SQLite's, which take a small part of a second


class ItemFingerprint(NamedTuple):
    digest: bytes
    version: str
    fingerprint: bytes | None
    """None for a delete."""
    item: bytes
    """Its key, or all of it if it cannot be fetched again."""


class Suspect(NamedTuple):
    """A key on which the two sides disagreed when they were last read."""

    digest: bytes
    fingerprint: bytes | None
    """The source's."""
    stamp: str | None
    """The row's."""
    entry: int | None


class FingerprintStore:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._secret = secrets.token_bytes(32)
        database.executescript("""
            CREATE TABLE source (digest, version, fingerprint, item);
            CREATE TABLE stored (digest, fingerprint, stamp);
            CREATE TABLE suspects (digest, fingerprint, stamp, entry, round);
        """)

    def add_source(self, entries: Iterable[ItemFingerprint]) -> None:
        sealed = ((*entry[:-1], self._veiled(entry.item, entry.digest, entry.version)) for entry in entries)
        self._database.executemany("INSERT INTO source VALUES (?, ?, ?, ?)", sealed)

    def add_stored(self, rows: Iterable[tuple[bytes, bytes | None, str]]) -> None:
        self._database.executemany("INSERT INTO stored VALUES (?, ?, ?)", rows)

    def compare(self) -> int:
        """Make the suspects of round 0, and return how many items the source holds."""
        # With max(), SQLite takes the other columns from the row that has the maximum.
        self._database.executescript("""
            CREATE TABLE latest AS SELECT digest, fingerprint, rowid AS entry, max(version) FROM source GROUP BY digest;
            INSERT INTO suspects
            SELECT digest, max(expected), max(stamp), max(entry), 0 FROM (
                SELECT digest, fingerprint AS expected, NULL AS found, NULL AS stamp, entry FROM latest
                UNION ALL
                SELECT digest, NULL, fingerprint, stamp, NULL FROM stored
            ) GROUP BY digest HAVING max(expected) IS NOT max(found) OR count(stamp) > 1;
        """)
        return int(self._database.execute("SELECT count(fingerprint) FROM latest").fetchone()[0])

    @contextmanager
    def calling(self, meanwhile: Callable[[], None]) -> Iterator[None]:
        """Comparing a large table takes minutes, during which `meanwhile` is called now and then. It may raise."""
        failures: list[BaseException] = []

        def should_abort() -> bool:
            try:
                meanwhile()
            except BaseException as failure:  # SQLite would report it as a mere interruption
                failures.append(failure)
            return bool(failures)

        self._database.set_progress_handler(should_abort, _STEPS_BETWEEN_CALLS)
        try:
            yield
        finally:
            self._database.set_progress_handler(None, 0)
            if failures:
                raise failures[0]

    def suspects(self, round_number: int) -> Iterator[list[Suspect]]:
        select = "SELECT rowid, digest, fingerprint, stamp, entry FROM suspects WHERE rowid > ? AND round = ? LIMIT ?"
        after = 0
        while rows := self._database.execute(select, (after, round_number, CHUNK)).fetchall():
            after = rows[-1][0]
            yield [Suspect(*row[1:]) for row in rows]

    def carry(self, suspect: Suspect, into_round: int) -> None:
        self._database.execute("INSERT INTO suspects VALUES (?, ?, ?, ?, ?)", (*suspect, into_round))

    def item(self, entry: int) -> bytes:
        select = "SELECT item, digest, version FROM source WHERE rowid = ?"
        return self._veiled(*self._database.execute(select, (entry,)).fetchone())

    def _veiled(self, content: bytes, digest: bytes, version: str) -> bytes:
        """Its own inverse. A key that is to be hashed must not lie on disk in the clear, not even after a crash."""
        veil = shake_256(self._secret + digest + version.encode()).digest(len(content))
        return (int.from_bytes(content) ^ int.from_bytes(veil)).to_bytes(len(content))


@contextmanager
def temporary_store() -> Iterator[FingerprintStore]:
    with temporary_database() as database:
        yield FingerprintStore(database)


@contextmanager
def temporary_database() -> Iterator[sqlite3.Connection]:
    try:
        with (
            tempfile.TemporaryDirectory(prefix="tailrace-") as folder,
            closing(sqlite3.connect(Path(folder, "work.sqlite"))) as database,
        ):
            database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;")
            yield database
    except sqlite3.OperationalError as error:
        raise TailraceError(
            f"Cannot keep working files in {tempfile.gettempdir()}: {error}.", "Free some space, or set TMPDIR."
        ) from None
