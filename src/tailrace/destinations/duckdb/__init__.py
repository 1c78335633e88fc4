"""A table in a DuckDB file."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from duckdb import DuckDBPyConnection as Connection

from tailrace.destinations.duckdb.file import DatabaseFile
from tailrace.destinations.duckdb.statements import DECIMAL_DIGITS, Statements
from tailrace.destinations.protocol import Target
from tailrace.destinations.sql import SqlDestination
from tailrace.model.layout import Limits
from tailrace.runtime import Runtime

T = TypeVar("T")


class DuckDB(SqlDestination[Statements]):
    # DuckDB sets no limit on names. This one is DynamoDB's, for tables and key attributes.
    limits = Limits(name_bytes=255, decimal_digits=DECIMAL_DIGITS, decimal_scale=DECIMAL_DIGITS)
    remaining_copies = "Backups and copies of the DuckDB file, and disk blocks that its earlier version took up."

    def __init__(self, file: DatabaseFile, target: Target) -> None:
        super().__init__(target, default_schema="main")
        self._file = file
        self._merging = file.merging

    @classmethod
    def at(cls, path: Path, target: Target, runtime: Runtime, lock_timeout: float | None) -> "DuckDB":
        key = (DatabaseFile, path.absolute(), lock_timeout)
        return cls(runtime.shared(key, lambda: DatabaseFile(path, runtime, lock_timeout)), target)

    def check(self) -> None:
        self._file.check()
        self.peek()

    def rest_left(self) -> float:
        return self._file.rest_left()

    def expect_database(self) -> None:
        self._file.must_exist = True

    def close(self) -> None:
        self._file.close()

    def _remove_remnants(self) -> None:
        self._file.replace_with_copy()

    def _write(self, work: Callable[[Statements], T], *, wait: bool = True) -> T:
        return self._file.write(lambda connection: work(self._statements(connection)), wait=wait)

    def _statements(self, connection: Connection) -> Statements:
        return Statements(connection, self._schema, self._merging)

    def _query(self, work: Callable[[Statements], T]) -> T | None:
        return self._file.query(lambda connection: work(self._statements(connection)))
