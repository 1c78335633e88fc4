"""Transactions on the one connection of a run, and the SQL that Redshift and PostgreSQL spell alike."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import psycopg

from tailrace.backfill.deadline import TimedRuntime
from tailrace.backfill.names import Spelling, TableName, listed, quoted
from tailrace.clients.sql.backends import PostgresBackends, RedshiftBackends
from tailrace.clients.sql.connection import Connection
from tailrace.clients.sql.redshift import Address
from tailrace.clients.sql.server import Pool, Server, connect, lost_race_to_create
from tailrace.errors import TransientError

T = TypeVar("T")
Row = tuple[Any, ...]

_ROWS_PER_STATEMENT = 500
_LAST_SECONDS = 10  # even when time is up, so that what was committed is still written into the history
# Each statement must see what the last holder of the lock committed. A wait for it gives way, to notice a stop.
_POSTGRES_BEGIN = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '5s'; "
    "SET LOCAL idle_in_transaction_session_timeout = '5min'; SET LOCAL timezone = 'UTC'"
)


@dataclass(frozen=True)
class Column:
    type: str
    default: str | None


class Sql:
    """One open transaction."""

    def __init__(self, connection: Connection, runtime: TimedRuntime) -> None:
        self.connection = connection
        self._runtime = runtime

    def query(self, sql: str, *parameters: object) -> list[Row]:
        # As untyped text, the one form that Redshift is sure to take.
        values = [None if value is None else str(value) for value in parameters]
        cursor = self.connection.execute(sql.encode(), values or None)
        return cursor.fetchall() if cursor.description else []

    def among(self, sql: str, values: Iterable[str], *parameters: object) -> Iterator[Row]:
        """Run a query that ends in IN, for any number of values."""
        for some in in_groups(list(values), _ROWS_PER_STATEMENT):
            marks = ", ".join(f"${len(parameters) + number}" for number in range(1, len(some) + 1))
            yield from self.query(f"{sql} ({marks})", *parameters, *some)

    def insert(self, table: TableName, types: Mapping[str, str], rows: Sequence[Row]) -> None:
        """A value that repeats in a column is sent once. Text is not cast, since a cast would cut it in silence."""
        spellings = ["${}" if kind.startswith("VARCHAR") else f"CAST(${{}} AS {kind})" for kind in types.values()]
        for some in in_groups(rows, _ROWS_PER_STATEMENT):
            numbers: dict[tuple[int, object], int] = {}
            tuples = []
            for row in some:
                marks = (
                    spellings[cell[0]].format(numbers.setdefault(cell, len(numbers) + 1)) for cell in enumerate(row)
                )
                tuples.append(f"({', '.join(marks)})")
            statement = f"INSERT INTO {table.sql} ({listed(tuple(types))}) VALUES {', '.join(tuples)}"
            self.query(statement, *(value for _, value in numbers))

    def columns(self, table: TableName) -> dict[str, Column]:
        """In their order. There are none if there is no such table."""
        rows = self.query(
            "SELECT a.attname, format_type(a.atttypid, a.atttypmod), pg_get_expr(d.adbin, d.adrelid) "
            "FROM pg_catalog.pg_attribute AS a JOIN pg_catalog.pg_class AS c ON a.attrelid = c.oid "
            "JOIN pg_catalog.pg_namespace AS n ON c.relnamespace = n.oid "
            "LEFT JOIN pg_catalog.pg_attrdef AS d ON a.attrelid = d.adrelid AND a.attnum = d.adnum "
            "WHERE n.nspname = $1 AND c.relname = $2 AND c.relkind IN ('r', 'p') AND a.attnum > 0 "
            "AND NOT a.attisdropped ORDER BY a.attnum",
            table.schema,
            table.name,
        )
        return {name: Column(kind, default) for name, kind, default in rows}

    def create(self, table: TableName, types: Mapping[str, str]) -> None:
        definitions = ", ".join(f"{quoted(name)} {kind}" for name, kind in types.items())
        with self.racing(table):
            self.query(f"CREATE TABLE {table.sql} ({definitions})")

    @contextmanager
    def racing(self, table: TableName) -> Iterator[None]:
        """For a change of the catalog that another run may be making too."""
        try:
            yield
        except psycopg.Error as error:
            if lost_race_to_create(error):
                raise TransientError(f"Another process is setting up {table}, or its name is taken.") from None
            raise

    def start_afresh(self) -> None:
        """Give up the transaction, with its lock, but keep the connection."""
        self.query("ROLLBACK")
        self.query("BEGIN")

    def mind_the_time(self) -> None:
        """Before a statement that may take long. Behind a pooler, a session's setting would pass to other clients."""
        if math.isfinite(seconds := self._runtime.seconds_left):
            self.query(f"SET LOCAL statement_timeout TO {math.ceil(max(seconds, _LAST_SECONDS) * 1000)}")


class Database:
    def __init__(self, place: Address | Mapping[str, Any], runtime: TimedRuntime) -> None:
        """`place` is a Redshift, or the settings of a connection to PostgreSQL."""
        self.redshift = place if isinstance(place, Address) else None
        self.spelling = Spelling(is_redshift=bool(self.redshift))
        self._runtime = runtime
        if isinstance(place, Address):
            self._name, self._begin = str(place), "BEGIN"
            self._server = Server(self._name, place.connect, RedshiftBackends(), Pool(1), runtime)
        else:
            where = "/".join(str(place.get(part) or "") for part in ("host", "dbname")).rstrip("/")
            self._name, self._begin = f"PostgreSQL at {where}".removesuffix(" at "), _POSTGRES_BEGIN
            self._server = Server(
                self._name, partial(connect, self._name, dict(place)), PostgresBackends(), Pool(1), runtime
            )

    def __str__(self) -> str:
        return self._name

    def transact(self, work: Callable[[Sql], T]) -> T:
        """After a lost reply to COMMIT, `work` runs again although it took effect, so it must be safe to repeat."""

        def timed(connection: Connection) -> T:
            sql = Sql(connection, self._runtime)
            sql.mind_the_time()
            try:
                return work(sql)
            except psycopg.errors.QueryCanceled:
                self._runtime.raise_if_stopped()
                raise

        return self._server.transact(self._begin, timed)

    def if_allowed(self, question: Callable[[Sql], T]) -> T | None:
        """None if the user lacks the right."""

        def ask(sql: Sql) -> T | None:
            try:
                return question(sql)
            except psycopg.errors.InsufficientPrivilege:
                sql.start_afresh()
                return None

        return self.transact(ask)

    def close(self) -> None:
        self._server.close()


def in_groups(values: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (values[start : start + size] for start in range(0, len(values), size))
