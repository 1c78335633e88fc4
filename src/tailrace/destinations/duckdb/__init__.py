"""A table in a DuckDB file."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from duckdb import DuckDBPyConnection as Connection

from tailrace.destinations.duckdb.file import DatabaseFile
from tailrace.destinations.duckdb.statements import DuckDBTransaction
from tailrace.destinations.protocol import Destination, Patience, Target, Transaction
from tailrace.model.layout import Table
from tailrace.runtime import Runtime

T = TypeVar("T")


class DuckDB(Destination):
    capabilities = DuckDBTransaction.capabilities

    def __init__(self, file: DatabaseFile, target: Target) -> None:
        super().__init__(target)
        self._file = file
        self.home = file, self.schema

    @classmethod
    def at(cls, path: Path, target: Target, runtime: Runtime, lock_timeout: float | None) -> "DuckDB":
        key = (DatabaseFile, path.absolute(), lock_timeout)
        file = runtime.shared(key, lambda: DatabaseFile(path, runtime, lock_timeout))
        file.join(target)
        return cls(file, target)

    def check(self, find_tables: Callable[[], Sequence[Table]]) -> None:
        self._file.check()
        find_tables()

    def inspect(self, work: Callable[[Transaction], T]) -> T | None:
        return self._file.query(lambda connection: work(self._begun(connection)))

    def transact(self, work: Callable[[Transaction], T], patience: Patience = Patience.UNBOUNDED) -> T:
        return self._file.write(lambda connection: work(self._begun(connection)), wait=patience is not Patience.ONCE)

    def purge(self, find_tables: Callable[[Transaction], Sequence[Table]]) -> None:
        self._file.replace_with_copy()

    def close(self) -> None:
        self._file.close()

    def rest_left(self) -> float:
        return self._file.rest_left()

    def expect_database(self) -> None:
        self._file.must_exist = True

    def _begun(self, connection: Connection) -> Transaction:
        return DuckDBTransaction(
            connection, self.schema, self._file.row_groups, self._file.key_indexes, self._file.memory(self.schema)
        )
