"""A table in PostgreSQL."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import TypeVar

from tailrace.clients.sql import quoted
from tailrace.clients.sql.backends import PostgresBackends
from tailrace.clients.sql.connection import Connection, Length, expecting
from tailrace.clients.sql.postgres import Address
from tailrace.clients.sql.publication import identification
from tailrace.clients.sql.server import Pool, Server
from tailrace.decode.batch import Batch
from tailrace.destinations.parcel import Parcel, sorted_out
from tailrace.destinations.postgres.locks import Alterations, end_frozen_owner, owners_mark
from tailrace.destinations.postgres.parcels import PostgresStager
from tailrace.destinations.postgres.statements import Statements
from tailrace.destinations.protocol import Stager, Stored, Target
from tailrace.destinations.sql import SqlDestination
from tailrace.destinations.sql.state import CHECKPOINTS, MASKS, STATE_TABLES
from tailrace.errors import End, TailraceError
from tailrace.model.checkpoint import Checkpoint
from tailrace.model.layout import Limits, Table
from tailrace.runtime import FIRST_CONTACT_SECONDS, Runtime

log = logging.getLogger(__name__)

T = TypeVar("T")

_CONNECTIONS = 4  # for all tables of a job
_BEGIN_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL statement_timeout = 0"
# The idle timeout frees the table of a writer that hangs, where no successor may end it.
_BEGIN_WRITE = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '5s'; "
    "SET LOCAL idle_in_transaction_session_timeout = '5min'"
)
_ROW_RIGHTS = ("SELECT", "INSERT", "UPDATE")
_STATE_RIGHTS = ("SELECT", "INSERT", "DELETE")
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
        self._server = Server(self._name, address.connect, PostgresBackends(), pool, runtime)
        self._is_opening = False

    def check(self) -> None:
        stored = self.peek()
        if self._query(lambda sql: sql.query("SELECT pg_is_in_recovery()")[0][0]):
            raise TailraceError(f"{self._name} is a read-only standby. Name the primary.")
        if not self._query(Statements.may_create):
            raise TailraceError(
                f"Tailrace's user may not create tables in schema {self._schema} of {self._name}. "
                "Grant it CREATE there, or choose another --schema."
            )

        def rehearse(connection: Connection) -> None:
            sql = Statements(connection, self._schema)
            sql.rehearse()
            self._require_rights(sql, stored.tables if stored else ())

        attempt = partial(self._server.attempt, _BEGIN_WRITE, rehearse, finish="ROLLBACK")
        self._runtime.persist(attempt, FIRST_CONTACT_SECONDS, End.DESTINATION)

    def open(self) -> Stored | None:
        if not self.table:  # its transactions are marked with the name
            self.peek()
        self._is_opening = True
        try:
            stored = super().open()
        finally:
            self._is_opening = False
        self._drop_leftovers()
        return stored

    def stager(self) -> Stager | None:
        if (plan := self._planner.hand_out()) is None:
            return None
        return PostgresStager(plan, self._url, self._schema)

    def commit(self, batches: Sequence[Batch | Parcel], checkpoint: Checkpoint, *, wait: bool = True) -> None:
        with expecting(Length.BOUNDED):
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
        with expecting(Length.BOUNDED):
            return self._server.attempt(
                self._marked(_BEGIN_TIDY), lambda connection: work(Statements(connection, self._schema))
            )

    def _remove_remnants(self) -> None:
        def resample(sql: Statements) -> None:
            for table in self._tables(sql):
                sql.resample(table)

        while self._write(partial(Statements.drop_some_parcels, table=self.table)):
            pass
        self._write(resample)

    def _create_state_tables(self, sql: Statements) -> None:
        sql.create_state_tables()

    def _require_rights(self, sql: Statements, tables: Sequence[Table]) -> None:
        """On the tables that are there, which another role may have made."""
        wanted = {CHECKPOINTS: _STATE_RIGHTS, MASKS: _STATE_RIGHTS} | {table.name: _ROW_RIGHTS for table in tables}
        for table, rights in wanted.items():
            if lacking := sql.lacking_rights(table, rights):
                raise TailraceError(
                    f"Tailrace's user lacks {', '.join(lacking)} on table {table} of {self._name}. "
                    "Make it the table's owner, or a member of the owner's role."
                )
        if table := next(filter(sql.cannot_identify, STATE_TABLES), ""):
            raise TailraceError(
                f"Table {table} of {self._name} is published, and has no replica identity. "
                f"Have its owner run: {identification(sql.qualified(table))}"
            )

    def _write(self, work: Callable[[Statements], T], *, wait: bool = True) -> T:
        begin, alterations = self._marked(_BEGIN_WRITE), Alterations()

        def transaction(connection: Connection) -> T:
            sql = Statements(connection, self._schema, alterations)
            if self._is_opening and self.owner is None:
                end_frozen_owner(sql, sql.qualified(self.table))
            return work(sql)

        if wait:
            return self._server.transact(begin, transaction)
        with expecting(Length.BRIEF):
            return self._server.attempt(begin, transaction)

    def _marked(self, begin: str) -> str:
        if self.owner is None and not self._is_opening:
            return begin
        mark = owners_mark(f"{quoted(self._schema)}.{quoted(self.table)}")
        return f"{begin}; SELECT pg_advisory_xact_lock_shared({mark})"

    def _query(self, work: Callable[[Statements], T]) -> T:
        return self._server.transact(_BEGIN_READ, lambda connection: work(Statements(connection, self._schema)))


@contextmanager
def _tidying() -> Iterator[None]:
    try:
        yield
    except TailraceError as error:
        log.warning("Tables of staged rows stay until a run begins or ends. %s", error)
