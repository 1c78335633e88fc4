"""A table in PostgreSQL."""

import atexit
import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import pyarrow as pa

from tailrace.clients.sql import quoted
from tailrace.clients.sql.connection import SqlConnection, StatementLength, expecting
from tailrace.clients.sql.postgres import BEGIN_WRITE, PostgresAddress, PostgresServer, identification
from tailrace.clients.sql.server import ConnectionPool, SqlServer
from tailrace.destinations.postgres.locks import Alterations, end_frozen_owner, owners_mark
from tailrace.destinations.postgres.statements import PostgresTransaction
from tailrace.destinations.protocol import CHECKPOINTS, MASKS, STATE_TABLES, Destination, Patience, Target, Transaction
from tailrace.destinations.sql.facts import SchemaFacts
from tailrace.destinations.staging import StagedFile, Stager, StagingPlan
from tailrace.errors import End, TailraceError
from tailrace.model.layout import Table
from tailrace.runtime import FIRST_CONTACT_SECONDS, Runtime
from tailrace.wording import say

log = logging.getLogger(__name__)

T = TypeVar("T")

_CONNECTIONS = 4  # for all tables of a job
_BEGIN_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL statement_timeout = 0"
_ROW_RIGHTS = ("SELECT", "INSERT", "UPDATE")
_STATE_RIGHTS = ("SELECT", "INSERT", "DELETE")
# pg_dump locks every table for as long as it runs, and that must not hold up commits.
_BEGIN_TIDY = "BEGIN; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '200ms'"
# A crash empties a staged table anyway, so its creation need not wait for the disk.
_BEGIN_STAGING = "BEGIN READ WRITE; SET LOCAL statement_timeout = 0; SET LOCAL synchronous_commit = off"
_LENGTHS = {
    Patience.UNBOUNDED: StatementLength.ANY,
    Patience.BOUNDED: StatementLength.BOUNDED,
    Patience.ONCE: StatementLength.BRIEF,
}


class Postgres(Destination):
    capabilities = PostgresTransaction.capabilities

    def __init__(self, url: str, target: Target, runtime: Runtime) -> None:
        super().__init__(target)
        address = PostgresAddress(url)
        self._url, self._name, self._runtime = url, str(address), runtime
        pool = runtime.shared((ConnectionPool, url), lambda: ConnectionPool(_CONNECTIONS))
        self._server = PostgresServer(address, runtime, pool)
        self.home = url, self.schema
        self._facts = runtime.shared((SchemaFacts, self.home), lambda: SchemaFacts(runtime.now))
        self._facts.join(target.name)
        self._is_opening = False
        self._staged_prefixes: set[str] = set()
        """One for each time that the run opened the table, since reads under way still stage for the former owner."""

    def check(self, find_tables: Callable[[], Sequence[Table]]) -> None:
        tables = find_tables()
        if self._facts.knows("writable"):
            if tables:
                self.inspect(lambda sql: self._require_rights(sql, {table.name: _ROW_RIGHTS for table in tables}))
            return
        if self.inspect(lambda sql: sql.query("SELECT pg_is_in_recovery()")[0][0]):
            raise TailraceError(f"{self._name} is a read-only standby.", "Name the primary.")
        if not self.inspect(PostgresTransaction.may_create):
            raise TailraceError(
                f"Tailrace's user may not create tables in schema {self.schema} of {self._name}.",
                f"Grant it CREATE there, or choose another {say('schema')}.",
                setting="schema",
            )

        def rehearse(connection: SqlConnection) -> None:
            sql = PostgresTransaction(connection, self.schema)
            sql.rehearse()
            wanted = {CHECKPOINTS: _STATE_RIGHTS, MASKS: _STATE_RIGHTS} | {table.name: _ROW_RIGHTS for table in tables}
            self._require_rights(sql, wanted)
            self._require_identities(sql)

        attempt = partial(self._server.attempt, BEGIN_WRITE, rehearse, finish="ROLLBACK")
        self._runtime.persist(attempt, FIRST_CONTACT_SECONDS, End.DESTINATION)
        self._facts.note("writable")

    def inspect(self, work: Callable[[PostgresTransaction], T]) -> T:
        def transaction(connection: SqlConnection) -> T:
            result = work(sql := PostgresTransaction(connection, self.schema, facts=self._facts))
            self._facts.accept(sql.facts)
            return result

        return self._server.transact(_BEGIN_READ, transaction)

    def transact(self, work: Callable[[PostgresTransaction], T], patience: Patience = Patience.UNBOUNDED) -> T:
        begin, alterations = self._marked(BEGIN_WRITE), Alterations()
        attempts: list[PostgresTransaction] = []  # one whose reply was lost may have been the one that counted

        def transaction(connection: SqlConnection) -> T:
            attempts.append(sql := PostgresTransaction(connection, self.schema, alterations, self._facts))
            if self._is_opening and self.owner is None:
                end_frozen_owner(sql, sql.qualified(self.table))
            return work(sql)

        with expecting(_LENGTHS[patience]):
            result = (self._server.attempt if patience is Patience.ONCE else self._server.transact)(begin, transaction)
        self._facts.accept(attempts[-1].facts)
        if loaded := list(dict.fromkeys(name for sql in attempts for name in sql.loaded)):
            with _tidying():
                self._attempt_tidily(lambda sql: sql.drop_staged(self.table, loaded))
        return result

    def purge(self, find_tables: Callable[[Transaction], Sequence[Table]]) -> None:
        def resample(sql: PostgresTransaction) -> None:
            for table in find_tables(sql):
                sql.resample(table)

        while self.transact(lambda sql: sql.drop_some_staged(self.table)):
            pass
        self.transact(resample)

    def close(self) -> None:
        while self._staged_prefixes:
            self._drop_leftovers(self._staged_prefixes.pop())
        self._server.close()

    @contextmanager
    def taking_over(self, settle_name: Callable[[], object]) -> Iterator[None]:
        settle_name()  # its transactions are marked with it
        self._is_opening = True
        try:
            yield
        finally:
            self._is_opening = False
        self._drop_leftovers()

    def stager(self, plan: StagingPlan) -> Stager:
        self._staged_prefixes.add(plan.preconditions.prefix)
        return PostgresStager(plan, self._url, self.schema)

    def _drop_leftovers(self, prefix: str = "") -> None:
        drop = partial(self._attempt_tidily, lambda sql: sql.drop_some_staged(self.table, prefix))
        with _tidying():
            while self._runtime.persist(drop, FIRST_CONTACT_SECONDS, End.DESTINATION):
                pass

    def _attempt_tidily(self, work: Callable[[PostgresTransaction], T]) -> T:
        with expecting(StatementLength.BOUNDED):
            return self._server.attempt(
                self._marked(_BEGIN_TIDY), lambda connection: work(PostgresTransaction(connection, self.schema))
            )

    def _require_rights(self, sql: PostgresTransaction, wanted: Mapping[str, Sequence[str]]) -> None:
        """On the tables that are there, which another role may have made."""
        for table, rights in wanted.items():
            if lacking := sql.lacking_rights(table, rights):
                raise TailraceError(
                    f"Tailrace's user lacks {', '.join(lacking)} on table {table} of {self._name}.",
                    "Make it the table's owner, or a member of the owner's role.",
                )

    def _require_identities(self, sql: PostgresTransaction) -> None:
        if table := next(filter(sql.cannot_identify, STATE_TABLES), ""):
            raise TailraceError(
                f"Table {table} of {self._name} is published, and has no replica identity.",
                f"Have its owner run: {identification(sql.qualified(table))}",
            )

    def _marked(self, begin: str) -> str:
        if self.owner is None and not self._is_opening:
            return begin
        mark = owners_mark(f"{quoted(self.schema)}.{quoted(self.table)}")
        return f"{begin}; SELECT pg_advisory_xact_lock_shared({mark})"


@contextmanager
def _tidying() -> Iterator[None]:
    try:
        yield
    except TailraceError as error:
        log.warning("Tables of staged rows stay until a run begins or ends. %s", error)


@dataclass(frozen=True)
class PostgresStager(Stager):
    """A file is an unlogged table: its values are parsed in the worker's session, and it leaves nothing to vacuum."""

    url: str = field(repr=False)
    schema: str

    def _store(self, rows: pa.Table, file: StagedFile) -> StagedFile:
        def store(connection: SqlConnection) -> bool:
            sql = PostgresTransaction(connection, self.schema)
            sql.store_staged(self.plan.table, file, rows)
            return sql.is_crowded()

        server = _server_at(self.url)
        with expecting(StatementLength.BRIEF):
            is_crowded = server.attempt(_BEGIN_STAGING, store)
        if is_crowded:  # or the idle connections of many workers would keep everyone else out
            server.close()
        return file


_servers: dict[str, SqlServer] = {}
_finding_server = threading.Lock()


def _server_at(url: str) -> SqlServer:
    """With the one connection that the threads of this process take turns on."""
    with _finding_server:
        if url not in _servers:
            _servers[url] = PostgresServer(PostgresAddress(url), Runtime())
            atexit.register(_servers[url].close)
        return _servers[url]
