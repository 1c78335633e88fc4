"""A table in PostgreSQL."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import TypeVar

from tailrace.destinations.parcel import Parcel, sorted_out
from tailrace.destinations.postgres.address import Address
from tailrace.destinations.postgres.parcels import PostgresStager
from tailrace.destinations.postgres.statements import Statements
from tailrace.destinations.protocol import Stager, Stored, Target
from tailrace.destinations.server.connection import Server
from tailrace.destinations.server.pool import Pool
from tailrace.destinations.sql import SqlDestination
from tailrace.errors import End, TailraceError
from tailrace.model.batch import Batch
from tailrace.model.checkpoint import Checkpoint
from tailrace.model.layout import Limits, Table
from tailrace.runtime import FIRST_CONTACT_SECONDS, Runtime

log = logging.getLogger(__name__)

T = TypeVar("T")

_CONNECTIONS = 4  # for all tables of a job
_BEGIN_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL statement_timeout = 0"
# Waiting for a lock, ALTER TABLE holds up every query that comes after it, so it gives way and tries again.
# The idle timeout frees the table of an owner that hangs.
_BEGIN_WRITE = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '5s'; "
    "SET LOCAL idle_in_transaction_session_timeout = '5min'"
)
# pg_dump locks every table for as long as it runs, and that must not hold up commits.
_BEGIN_TIDY = "BEGIN; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '200ms'"


class Postgres(SqlDestination[Statements]):
    limits = Limits(
        name_bytes=63,
        decimal_digits=1000,  # NUMERIC holds every number that DynamoDB does
        decimal_scale=1000,
        reserved_columns=frozenset({"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}),
        fixes_scale=False,
    )
    remaining_copies = "PostgreSQL's dead rows until VACUUM FULL, and its write-ahead log, replicas and backups."

    def __init__(self, url: str, target: Target, runtime: Runtime) -> None:
        super().__init__(target, default_schema="public")
        address = Address(url)
        self._url, self._name, self._runtime = url, str(address), runtime
        pool = runtime.shared((Pool, url), lambda: Pool(_CONNECTIONS))
        self._server = Server(self._name, address.connect, pool, runtime)

    def check(self) -> None:
        self.peek()
        if self._query(lambda sql: sql.query("SELECT pg_is_in_recovery()")[0][0]):
            raise TailraceError(f"{self._name} is a read-only standby. Name the primary.")
        if not self._query(Statements.may_create):
            raise TailraceError(
                f"Tailrace's user may not create tables in schema {self._schema} of {self._name}. "
                "Grant it CREATE there, or choose another --schema."
            )

    def open(self) -> Stored | None:
        stored = super().open()
        self._drop_leftovers()
        return stored

    def stager(self) -> Stager | None:
        if (plan := self._planner.hand_out()) is None:
            return None
        return PostgresStager(plan, self._url, self._schema)

    def commit(self, batches: Sequence[Batch | Parcel], checkpoint: Checkpoint, *, wait: bool = True) -> None:
        super().commit(batches, checkpoint, wait=wait)
        if places := [parcel.place for parcel in sorted_out(batches)[1]]:
            with _tidying():
                self._attempt_tidily(partial(Statements.drop_parcels, table=self.table, places=places))

    def close(self) -> None:
        for beginning in self._planner.beginnings_to_clear():
            self._drop_leftovers(beginning)
        self._server.close()

    def _unload(self, sql: Statements, table: Table, parcels: Sequence[Parcel], synced: datetime) -> None:
        sql.unload(table, parcels, synced)

    def _drop_leftovers(self, beginning: str = "") -> None:
        drop = partial(Statements.drop_some_parcels, table=self.table, beginning=beginning)
        with _tidying():
            while self._runtime.persist(partial(self._attempt_tidily, drop), FIRST_CONTACT_SECONDS, End.DESTINATION):
                pass

    def _attempt_tidily(self, work: Callable[[Statements], T]) -> T:
        return self._server.attempt(_BEGIN_TIDY, lambda connection: work(Statements(connection, self._schema)))

    def _remove_remnants(self) -> None:
        def resample(sql: Statements) -> None:
            for table in self._tables(sql):
                sql.resample(table)

        while self._write(partial(Statements.drop_some_parcels, table=self.table)):
            pass
        self._write(resample)

    def _write(self, work: Callable[[Statements], T], *, wait: bool = True) -> T:
        run = self._server.transact if wait else self._server.attempt
        return run(_BEGIN_WRITE, lambda connection: work(Statements(connection, self._schema)))

    def _query(self, work: Callable[[Statements], T]) -> T:
        return self._server.transact(_BEGIN_READ, lambda connection: work(Statements(connection, self._schema)))


@contextmanager
def _tidying() -> Iterator[None]:
    try:
        yield
    except TailraceError as error:
        log.warning("Tables of staged rows stay until a run begins or ends. %s", error)
