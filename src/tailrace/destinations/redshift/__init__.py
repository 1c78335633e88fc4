"""A table in Amazon Redshift, provisioned or Serverless."""

import logging
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeVar

from tailrace.clients.aws.client import AwsClient
from tailrace.clients.aws.policy import IamStatement
from tailrace.clients.aws.s3 import Bucket, S3Location
from tailrace.clients.sql.connection import SqlConnection
from tailrace.clients.sql.redshift import RedshiftAddress, RedshiftServer
from tailrace.clients.sql.server import ConnectionPool
from tailrace.destinations.protocol import CHECKPOINTS, PULSES, Destination, Patience, Target, Transaction
from tailrace.destinations.redshift.bucket import (
    StagingFolder,
    read_kept,
    staging_at,
    staging_client,
    staging_statements,
    table_location,
)
from tailrace.destinations.redshift.staging import RedshiftStager
from tailrace.destinations.redshift.statements import RedshiftTransaction
from tailrace.destinations.staging import Stager, StagingPlan
from tailrace.errors import End, TailraceError, UsageError
from tailrace.model.layout import Table
from tailrace.runtime import FIRST_CONTACT_SECONDS, Runtime
from tailrace.wording import say

log = logging.getLogger(__name__)

T = TypeVar("T")

# Whatever the warehouse's own settings are, names inside SUPER keep their case, and nothing is cut or merged.
_SESSION_SETTINGS = (
    "SET enable_case_sensitive_super_attribute TO TRUE",
    "SET json_parse_truncate_strings TO FALSE",
    "SET json_parse_dedup_attributes TO FALSE",
)
_PULSE_SECONDS = 10  # with the 20 between a table's pings, well within the silence that `status` allows


class Redshift(Destination):
    capabilities = RedshiftTransaction.capabilities

    def __init__(self, url: str, target: Target, runtime: Runtime) -> None:
        super().__init__(target)
        self.schema = self.schema.encode().lower().decode()  # Redshift folds even quoted names, in ASCII only
        self._address = runtime.shared(
            (RedshiftAddress, url), lambda: RedshiftAddress.parse(url)
        )  # with its AWS clients
        self._staging = staging_at(target.staging) if target.staging else None
        self._runtime = runtime
        # Writers of a schema share one lock, so more connections would only wait for it, in no fair order.
        pool = runtime.shared((ConnectionPool, url), lambda: ConnectionPool(1))
        self._pulse = runtime.shared((Pulse, url, self.schema), lambda: Pulse(runtime))
        self._server = RedshiftServer(self._address, runtime, pool, _SESSION_SETTINGS)
        self._has_pulse = False
        self._staged_prefixes: set[str] = set()
        self._folder_in_use: StagingFolder | None = None

    def check(self, find_tables: Callable[[], Sequence[Table]]) -> None:
        self._required_staging()
        find_tables()
        if not self.inspect(RedshiftTransaction.may_create):
            raise TailraceError(
                f"Tailrace's user may not create tables in schema {self.schema} of {self._address}.",
                f"Grant it CREATE there, or choose another {say('schema')}.",
                setting="schema",
            )
        self.transact(RedshiftTransaction.try_loading)

    def inspect(self, work: Callable[[RedshiftTransaction], T], wait: bool = True) -> T:
        def explained(connection: SqlConnection) -> T:
            sql = self._statements(connection)
            with sql.explaining_failures(self.table):
                return work(sql)

        return (self._server.transact if wait else self._server.attempt)("BEGIN", explained)

    def transact(self, work: Callable[[RedshiftTransaction], T], patience: Patience = Patience.UNBOUNDED) -> T:
        def with_pulse(sql: RedshiftTransaction) -> tuple[T, dict[str, int]]:
            self._pulse.leave(self.table, self.owner)  # other tables must not speak for one whose work fails
            result = work(sql)
            self._join_pulse()
            if owners := self._pulse.due() if sql.is_locked else {}:
                self._pulse.write(sql, owners)
            return result, owners

        try:
            result, pulsed = self.inspect(with_pulse, wait=patience is not Patience.ONCE)
            if pulsed:
                self._pulse.note_commit(pulsed)
            return result
        finally:
            if self._folder_in_use:
                self._tidy(self._folder_in_use.remove_own_files)

    def purge(self, find_tables: Callable[[Transaction], Sequence[Table]]) -> None:
        def remove(sql: RedshiftTransaction) -> None:
            in_use = {url for table in find_tables(sql) for url in sql.kept_urls(table)}
            sql.meanwhile(partial(self._folder().remove_kept_files, but=in_use))
            sql.meanwhile(self._folder().remove_all_staged_files)

        self.transact(remove)

    def close(self) -> None:
        self._pulse.leave(self.table, self.owner)
        while self._staged_prefixes:
            self._tidy(partial(self._folder().remove_staged, self._staged_prefixes.pop()))
        self._server.close()

    @contextmanager
    def taking_over(self, settle_name: Callable[[], object]) -> Iterator[None]:
        def remove_leftovers(sql: RedshiftTransaction) -> None:
            sql.lock(self.table)  # so that no commit is loading them
            sql.meanwhile(self._folder().remove_all_staged_files)

        # Before a running sync is overtaken.
        staging = self._required_staging()
        Bucket(self._s3, staging.bucket).within(FIRST_CONTACT_SECONDS).first_key(staging.prefix)
        with self.ending_frozen_owner():
            yield
        self.transact(remove_leftovers)

    def ending_frozen_owner(self) -> AbstractContextManager[None]:
        return self._server.succeeding(CHECKPOINTS)

    def stager(self, plan: StagingPlan) -> Stager:
        self._staged_prefixes.add(plan.preconditions.prefix)
        return RedshiftStager(plan, replace(self._address.access), self._place())  # a copy has no clients

    def ping(self) -> None:
        self._has_pulse = True
        self._join_pulse()
        is_due = bool(self._pulse.due())
        self.transact(lambda sql: sql.lock(self.table) if is_due else sql.query("SELECT 1"), Patience.ONCE)

    def pulse(self, owner: int) -> float | None:
        return self.inspect(partial(last_pulse, owner=owner))

    def iam_statements(self) -> list[IamStatement]:
        staging = staging_statements(self._staging, self._address.access.partition) if self._staging else []
        return self._address.iam_statements() + staging

    @cached_property
    def _s3(self) -> AwsClient:
        return staging_client(self._address.access, self._runtime)

    def _required_staging(self) -> S3Location:
        if self._staging is None:
            raise UsageError(
                "Redshift loads from files in S3.",
                f"Add {say('staging', 's3://BUCKET/PREFIX')}, in its own Region.",
                setting="staging",
            )
        return self._staging

    def _place(self) -> S3Location:
        address = self._address
        return table_location(self._required_staging(), address.host, address.database, self.schema, self.table)

    def _folder(self) -> StagingFolder:
        if self._folder_in_use is None:
            # Its client tries once, since the whole transaction is repeated.
            self._folder_in_use = StagingFolder(staging_client(self._address.access), self._place())
        return self._folder_in_use

    def _statements(self, connection: SqlConnection) -> RedshiftTransaction:
        return RedshiftTransaction(
            connection, self.schema, self._address.iam_role, self._folder, lambda url: read_kept(self._s3, url)
        )

    def _join_pulse(self) -> None:
        if self._has_pulse and self.owner is not None:
            self._pulse.join(self.table, self.owner)

    def _tidy(self, remove: Callable[[], None]) -> None:
        try:
            self._runtime.persist(remove, FIRST_CONTACT_SECONDS, End.DESTINATION)
        except TailraceError as error:
            log.warning("Staged files stay until the next commit or run. %s", error)


class Pulse:
    """How `status` knows that a sync still gets through, between commits that are a minute apart.

    Each commit waits in the warehouse's one queue, so one write speaks for all tables that a job has in a schema.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._lock = threading.Lock()
        self._owners: dict[str, int] = {}
        self._written: dict[str, int] = {}
        self._written_at = -math.inf

    def join(self, table: str, owner: int) -> None:
        with self._lock:
            self._owners[table] = owner

    def leave(self, table: str, owner: int | None) -> None:
        with self._lock:
            if owner is not None and self._owners.get(table) == owner:
                del self._owners[table]

    def due(self) -> dict[str, int]:
        """The owner of each table, unless all have been written lately."""
        with self._lock:
            is_fresh = self._runtime.now() - self._written_at < _PULSE_SECONDS
            return {} if is_fresh and self._owners.items() <= self._written.items() else dict(self._owners)

    def write(self, sql: RedshiftTransaction, owners: dict[str, int]) -> None:
        table, now = sql.qualified(PULSES), int(self._runtime.wall_time())
        if not sql.columns(PULSES):
            sql.query(f"CREATE TABLE {table} (owner BIGINT NOT NULL, pulsed_at BIGINT NOT NULL)")
        elif not sql.query("SELECT has_table_privilege($1, 'insert') AND has_table_privilege($1, 'delete')", table)[0][
            0
        ]:
            return  # it is another user's, so `status` goes by this one's commits
        ours = ", ".join(map(str, owners.values()))
        sql.query(f"DELETE FROM {table} WHERE owner IN ({ours}) OR pulsed_at < {now - 24 * 3600}")
        sql.query(f"INSERT INTO {table} VALUES {', '.join(f'({owner}, {now})' for owner in owners.values())}")

    def note_commit(self, owners: dict[str, int]) -> None:
        with self._lock:
            self._written, self._written_at = owners, self._runtime.now()


def last_pulse(sql: RedshiftTransaction, owner: int) -> float | None:
    if PULSES not in sql.tables_with("pulsed_at"):  # or this user may not read it
        return None
    ((time,),) = sql.query(f"SELECT MAX(pulsed_at) FROM {sql.qualified(PULSES)} WHERE owner = {owner}")
    return None if time is None else float(time)
