"""Where a tool writes, and how to look at the result without that tool."""

import json
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

import duckdb
import psycopg
from psycopg.rows import dict_row
from psycopg.types.json import set_json_loads

from benchmarks.measuring import BenchmarkError
from tailrace.demo.postgres import find_binaries, running_postgres

_LOCK_TRIES = 200


class Destination(Protocol):
    @property
    def url(self) -> str: ...

    def query(self, sql: str) -> list[dict[str, Any]]:
        """JSON comes back parsed, with exact numbers."""

    def locked(self) -> AbstractContextManager[object]:
        """Meanwhile a sync that has opened its table cannot commit."""

    def copied(self) -> AbstractContextManager["Destination"]:
        """A copy for one run to change. It is wholly on disk, so that the run does not pay for writing it."""


@dataclass(frozen=True)
class DuckDBFile:
    url: str

    def query(self, sql: str) -> list[dict[str, Any]]:
        with self._reader() as connection:
            connection.execute("SET enable_progress_bar = false").fetchall()
            result = connection.sql(sql)
            columns = list(zip(result.columns, map(str, result.types), strict=True))
            return [
                {name: _parsed(value, kind) for (name, kind), value in zip(columns, row, strict=True)}
                for row in result.fetchall()
            ]

    def locked(self) -> AbstractContextManager[object]:
        for _ in range(_LOCK_TRIES):
            with suppress(duckdb.IOException):  # the sync is committing
                return self._reader()
            time.sleep(0.05)
        raise BenchmarkError(f"{self.url} was never free to be locked.")

    @contextmanager
    def copied(self) -> Iterator[Destination]:
        with tempfile.TemporaryDirectory(prefix="tailrace-benchmark-") as folder:
            shutil.copytree(Path(self.url).parent, folder, dirs_exist_ok=True)  # with its log, if it has one
            for path in Path(folder).iterdir():
                with path.open("rb") as file:
                    os.fsync(file)
            yield DuckDBFile(str(Path(folder, Path(self.url).name)))

    def _reader(self) -> duckdb.DuckDBPyConnection:
        return duckdb.connect(self.url, read_only=True, config={"autoinstall_known_extensions": False})


def _parsed(value: Any, column_type: str) -> Any:
    return json.loads(value, parse_float=Decimal) if column_type == "JSON" and value is not None else value


@contextmanager
def empty_duckdb() -> Iterator[Destination]:
    with tempfile.TemporaryDirectory(prefix="tailrace-benchmark-") as folder:
        yield DuckDBFile(str(Path(folder, "benchmark.duckdb")))


@dataclass(frozen=True)
class PostgresDatabase:
    url: str

    def query(self, sql: str) -> list[dict[str, Any]]:
        with psycopg.connect(self.url, row_factory=dict_row) as connection:
            set_json_loads(lambda text: json.loads(text, parse_float=Decimal), connection)
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []

    @contextmanager
    def locked(self) -> Iterator[None]:
        with psycopg.connect(self.url) as connection:
            connection.execute("LOCK TABLE _tailrace_checkpoints")
            yield

    @contextmanager
    def copied(self) -> Iterator[Destination]:
        address, name = urlsplit(self.url), f"copy_{secrets.token_hex(4)}"
        with psycopg.connect(self.url, dbname="postgres", autocommit=True) as connection:
            connection.execute(f'CREATE DATABASE {name} TEMPLATE "{address.path[1:]}"')
            connection.execute("CHECKPOINT")
            yield PostgresDatabase(address._replace(path=f"/{name}").geturl())
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def postgres_server() -> Iterator[Callable[[], Destination]]:
    """A server with default settings, fsync included. Yields a maker of empty databases."""
    if not find_binaries():
        raise BenchmarkError("PostgreSQL is not installed.")
    with running_postgres(durable=True) as server:
        yield lambda: PostgresDatabase(server.url(server.create_database()))


@contextmanager
def empty_postgres() -> Iterator[Destination]:
    with postgres_server() as new_database:
        yield new_database()


@dataclass(frozen=True)
class IcebergFolder:
    url: str

    def table(self, name: str) -> Any:
        from pyiceberg.catalog.sql import SqlCatalog  # here, so that other benchmarks' own process stays small

        return SqlCatalog("default", uri=f"sqlite:///{self.url}/catalog.db").load_table(("main", name))

    def query(self, sql: str) -> list[dict[str, Any]]:
        """PyIceberg reads the one table that it names."""
        from tailrace.demo.lake import query_rows

        table = self.table(name := sql.partition(" FROM ")[2].split()[0])
        types = {field.name: field.doc for field in table.schema().fields}
        rows = query_rows(table.scan().to_arrow(), name, sql)
        return [{column: _parsed(value, types.get(column)) for column, value in row.items()} for row in rows]

    def locked(self) -> AbstractContextManager[object]:
        from tailrace.destinations.iceberg.storage import locked

        return locked(Path(self.url, "main/_tailrace.state/tables"))

    @contextmanager
    def copied(self) -> Iterator[Destination]:
        """Its paths are absolute, so the run gets the folder itself, and the copy then takes its place."""
        shutil.copytree(self.url, aside := f"{self.url}.aside")
        os.sync()
        yield self
        shutil.rmtree(self.url)
        shutil.move(aside, self.url)


@contextmanager
def empty_iceberg() -> Iterator[IcebergFolder]:
    with tempfile.TemporaryDirectory(prefix="tailrace-benchmark-") as folder:
        yield IcebergFolder(str(Path(folder, "benchmark.iceberg")))


EmptyDestination = Callable[[], AbstractContextManager[Destination]]

DESTINATIONS: dict[str, EmptyDestination] = {
    "duckdb": empty_duckdb,
    "postgres": empty_postgres,
    "iceberg": empty_iceberg,
}
