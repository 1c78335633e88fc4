"""The write-ahead log, in which commits of wide rows gather, since their row groups cannot be merged later."""

import os
import secrets
from pathlib import Path

from duckdb import DuckDBPyConnection as Connection

from tailrace.clients.sql import quoted
from tailrace.destinations.duckdb.replacement import made_alike

TIE = "_tailrace_log_"


class WriteAheadLog:
    def __init__(self, database: Path) -> None:
        self._database = database
        self._tie: str | None = None

    @property
    def path(self) -> Path:
        return Path(f"{os.path.realpath(self._database)}.wal")

    def size(self) -> int:
        try:
            return self.path.stat().st_size
        except FileNotFoundError:
            return 0

    def tie_to_file(self, connection: Connection) -> bool:
        """DuckDB replays a log into whatever file has the name, and would so damage a backup that was put back.

        So a log begins by dropping a sequence that only this state of the file has. Returns whether there was one.
        One from before another's write does not count, since a backup of the earlier state has it too.
        """
        if self.size():
            return True
        names = connection.execute(
            "SELECT sequence_name FROM duckdb_sequences() "
            "WHERE database_name = current_database() AND schema_name = 'main' AND starts_with(sequence_name, ?)",
            [TIE],
        ).fetchall()
        drops = "".join(f"DROP SEQUENCE {quoted(name)}; " for (name,) in names)
        is_tied, self._tie = (self._tie,) in names, f"{TIE}{secrets.token_hex(8)}"
        connection.execute(f"{drops}CREATE SEQUENCE {self._tie}")
        return is_tied

    def forget_tie(self) -> None:
        self._tie = None

    def share_like_file(self) -> bool:
        """Returns whether all who reach the file now reach the log too, and nobody else does."""
        is_mounted_alone = self._database.stat().st_dev != self.path.parent.stat().st_dev
        return not is_mounted_alone and made_alike(self.path, self._database)
