"""The demo's DuckDB file, used as any other program would use it."""

import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb

from tailrace.demo.shop import TABLE
from tailrace.destinations.protocol import STATE_TABLES
from tailrace.errors import BusyError, TailraceError, UsageError

_MARK = "_tailrace_demo"
_DEMO_TABLES = {_MARK, TABLE, *STATE_TABLES}
_RETRY_SECONDS = 0.01
_PATIENCE_SECONDS = 20


class Replica:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._log = Path(f"{path}.wal")

    def require_ours(self) -> None:
        """Refuse a path at which the demo would destroy anything but its own earlier work."""
        if self.path.suffix != ".duckdb" or not self.path.parent.is_dir():
            raise UsageError(f"--dest is {self.path}, but must be a .duckdb file in a folder that exists.")
        present = [path for path in (self.path, self._log) if os.path.lexists(path)]
        if present and not self._is_from_a_demo():
            raise UsageError(
                f"{present[0]} exists, and holds something that no demo made. Move it, or choose another --dest."
            )

    def start_afresh(self) -> None:
        self.require_ours()
        # Marked before it gets its name, so that the next demo knows the file however this one ends.
        with tempfile.TemporaryDirectory(prefix=".tailrace-", dir=self.path.parent) as folder:
            draft = Path(folder, "new.duckdb")
            with _connect(draft, read_only=False) as connection:
                connection.execute(f"CREATE TABLE {_MARK} AS SELECT 'The next demo replaces this file.' AS note")
            self._log.unlink(missing_ok=True)
            draft.replace(self.path)

    def query(self, sql: str, *parameters: object) -> list[dict[str, Any]]:
        return query_file(self.path, sql, parameters, "Close it, or choose another --dest.")

    def column_types(self) -> dict[str, str]:
        """Empty until the first rows arrive."""
        columns = self.query("SELECT column_name, data_type FROM duckdb_columns() WHERE table_name = ?", TABLE)
        return {column["column_name"]: column["data_type"] for column in columns}

    def order(self, order_id: int) -> dict[str, Any] | None:
        rows = self.query(f"FROM {TABLE} WHERE order_id = ?", order_id)
        return rows[0] if rows else None

    def _is_from_a_demo(self) -> bool:
        if self.path.is_symlink() or not self.path.is_file():
            return False
        try:
            tables = self.query("SELECT table_schema, table_name FROM information_schema.tables")
        except BusyError:
            raise
        except TailraceError:
            return False
        # A table or view that someone added while exploring makes the file theirs.
        names = {table["table_name"] for table in tables}
        return _MARK in names and names <= _DEMO_TABLES and all(table["table_schema"] == "main" for table in tables)


def query_file(
    path: Path, sql: str, parameters: Sequence[object], if_held: str, *, read_only: bool = True
) -> list[dict[str, Any]]:
    """The sync holds the file during each commit, so others connect briefly and try again when refused."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            with _connect(path, read_only) as connection:
                result = connection.execute(sql, parameters)
                names = [column[0] for column in result.description]
                return [dict(zip(names, row, strict=True)) for row in result.fetchall()]
        except duckdb.Error as error:
            if "Could not set lock" not in str(error):
                raise TailraceError(f"Cannot {'read' if read_only else 'write'} {path}: {error}") from None
        if time.monotonic() > deadline:
            raise BusyError(f"Another program holds {path}. {if_held}")
        time.sleep(_RETRY_SECONDS)


def _connect(path: Path, read_only: bool) -> duckdb.DuckDBPyConnection:
    # The prefix and the setting keep DuckDB from fetching an extension for a file that is something else.
    return duckdb.connect(
        f"duckdb:{path.absolute()}", read_only=read_only, config={"autoinstall_known_extensions": False}
    )
