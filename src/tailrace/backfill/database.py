"""The database of a run: its names, its transactions and their time limit, and the SQL that both kinds share."""

import math
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import psycopg

from tailrace.clients.sql import quoted
from tailrace.clients.sql.connection import SqlConnection
from tailrace.clients.sql.postgres import BEGIN_WRITE, PostgresAddress, PostgresServer
from tailrace.clients.sql.redshift import RedshiftAddress, RedshiftServer
from tailrace.clients.sql.server import lost_race_to_create
from tailrace.errors import StoppedError, TransientError, UsageError
from tailrace.model.sequences import batches
from tailrace.runtime import Runtime

DEFAULT_SCHEMA = "public"

# Both cut a longer name, so that it means the same table as its beginning.
_POSTGRES_BYTES = 63
_REDSHIFT_BYTES = 127
_NAME = r'\s*("(?:[^"\0]|"")+"|[^\s".,;()\0]+)\s*'

T = TypeVar("T")
Row = tuple[Any, ...]

_ROWS_PER_STATEMENT = 500
_LAST_SECONDS = 10  # even when time is up, so that what was committed is still written into the history
_POSTGRES_BEGIN = f"{BEGIN_WRITE}; SET LOCAL timezone = 'UTC'"


class TimedRuntime(Runtime):
    """A runtime that stops in good order when its time is up."""

    def __init__(self, stop: threading.Event | None = None, seconds: float | None = None) -> None:
        super().__init__(stop)
        self._end = math.inf if seconds is None else self.now() + seconds

    @property
    def seconds_left(self) -> float:
        return max(0, self._end - self.now())

    def sleep(self, seconds: float) -> None:
        super().sleep(min(seconds, self.seconds_left))

    def raise_if_stopped(self) -> None:
        super().raise_if_stopped()
        if not self.seconds_left:
            raise StoppedError("The time limit was reached.")


@dataclass(frozen=True)
class TableName:
    schema: str
    name: str

    @property
    def sql(self) -> str:
        return f"{quoted(self.schema)}.{quoted(self.name)}"

    def __str__(self) -> str:
        return self.name if self.schema == DEFAULT_SCHEMA else f"{self.schema}.{self.name}"


@dataclass(frozen=True)
class IdentifierRules:
    """Reads names as the database would. Every spelling of a table must lead to the same rows of the ledger."""

    is_redshift: bool

    def table(self, text: str, schema: str | None = None) -> TableName:
        """`schema` applies unless the text names its own."""
        match self._split(text, "."), self._split(schema or DEFAULT_SCHEMA, "."):
            case ([name], [own]) | ([own, name], [_]):
                return TableName(own, name)
        raise UsageError(f"{text!r} is not a table in one schema. Write TABLE or SCHEMA.TABLE, as in SQL.")

    def columns(self, text: str | None) -> tuple[str, ...]:
        if not (text and text.strip()):
            return ()
        names = self._split(text, ",")
        if not names or len(set(names)) < len(names):
            raise UsageError(f"{text!r} is not a list of different columns. Separate their names with commas.")
        return names

    def _split(self, text: str, separator: str) -> tuple[str, ...]:
        if not re.fullmatch(f"{_NAME}(?:[{separator}]{_NAME})*", text):
            return ()
        return tuple(map(self._folded, re.findall(_NAME, text)))

    def _folded(self, name: str) -> str:
        is_quoted = name.startswith('"')
        if is_quoted:
            name = name[1:-1].replace('""', '"')
        spelled = name.encode(errors="replace")
        if self.is_redshift or not is_quoted:  # Redshift turns even quoted names into lower case
            spelled = spelled.lower()  # in ASCII only
        return spelled[: _REDSHIFT_BYTES if self.is_redshift else _POSTGRES_BYTES].decode(errors="ignore")


def listed(columns: tuple[str, ...]) -> str:
    return ", ".join(map(quoted, columns))


@dataclass(frozen=True)
class CatalogColumn:
    type: str
    default: str | None


class Sql:
    """One open transaction."""

    def __init__(self, connection: SqlConnection, runtime: TimedRuntime) -> None:
        self.connection = connection
        self.query = connection.query
        self._runtime = runtime

    def among(self, sql: str, values: Iterable[str], *parameters: object) -> Iterator[Row]:
        """Run a query that ends in IN, for any number of values."""
        for some in batches(values, _ROWS_PER_STATEMENT):
            marks = ", ".join(f"${len(parameters) + number}" for number in range(1, len(some) + 1))
            yield from self.query(f"{sql} ({marks})", *parameters, *some)

    def insert(self, table: TableName, types: Mapping[str, str], rows: Sequence[Row]) -> None:
        """A value that repeats in a column is sent once. Text is not cast, since a cast would cut it in silence."""
        spellings = ["${}" if kind.startswith("VARCHAR") else f"CAST(${{}} AS {kind})" for kind in types.values()]
        for some in batches(rows, _ROWS_PER_STATEMENT):
            numbers: dict[tuple[int, object], int] = {}
            tuples = []
            for row in some:
                marks = (
                    spellings[cell[0]].format(numbers.setdefault(cell, len(numbers) + 1)) for cell in enumerate(row)
                )
                tuples.append(f"({', '.join(marks)})")
            statement = f"INSERT INTO {table.sql} ({listed(tuple(types))}) VALUES {', '.join(tuples)}"
            self.query(statement, *(value for _, value in numbers))

    def columns(self, table: TableName) -> dict[str, CatalogColumn]:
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
        return {name: CatalogColumn(kind, default) for name, kind, default in rows}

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

    def restart(self) -> None:
        """Give up the transaction, with its lock, but keep the connection."""
        self.query("ROLLBACK")
        self.query("BEGIN")

    def set_timeout(self) -> None:
        """Before a statement that may take long. Behind a pooler, a session's setting would pass to other clients."""
        if math.isfinite(seconds := self._runtime.seconds_left):
            self.query(f"SET LOCAL statement_timeout TO {math.ceil(max(seconds, _LAST_SECONDS) * 1000)}")


class Database:
    def __init__(self, place: RedshiftAddress | PostgresAddress, runtime: TimedRuntime) -> None:
        self.redshift = place if isinstance(place, RedshiftAddress) else None
        self.identifiers = IdentifierRules(is_redshift=bool(self.redshift))
        self._runtime = runtime
        self._server = (RedshiftServer if self.redshift else PostgresServer)(place, runtime)
        self._begin = "BEGIN" if self.redshift else _POSTGRES_BEGIN

    def __str__(self) -> str:
        return str(self._server.address)

    def transact(self, work: Callable[[Sql], T]) -> T:
        """After a lost reply to COMMIT, `work` runs again although it took effect, so it must be safe to repeat."""

        def timed(connection: SqlConnection) -> T:
            sql = Sql(connection, self._runtime)
            sql.set_timeout()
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
                sql.restart()
                return None

        return self.transact(ask)

    def close(self) -> None:
        self._server.close()
