"""Working files, in which a job keeps what would not fit in memory."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tailrace.decode.rows import scratch_folder
from tailrace.errors import TailraceError


@contextmanager
def temporary_database() -> Iterator[sqlite3.Connection]:
    with (
        as_lack_of_room(sqlite3.OperationalError),
        scratch_folder() as folder,
        closing(sqlite3.connect(Path(folder, "work.sqlite"))) as database,
    ):
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;")
        yield database


@contextmanager
def as_lack_of_room(*failures: type[Exception]) -> Iterator[None]:
    try:
        yield
    except failures as error:
        raise TailraceError(
            f"Cannot keep working files in {tempfile.gettempdir()}: {error}.", "Free some space, or set TMPDIR."
        ) from None
