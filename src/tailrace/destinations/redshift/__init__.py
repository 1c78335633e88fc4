"""A table in Amazon Redshift, provisioned or Serverless."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial
from typing import TypeVar, cast

from tailrace.clients.aws.client import Client
from tailrace.clients.aws.policy import Statement
from tailrace.clients.sql.backends import RedshiftBackends
from tailrace.clients.sql.connection import Connection
from tailrace.clients.sql.redshift import Address
from tailrace.clients.sql.server import Pool, Server
from tailrace.destinations.parcel import Parcel
from tailrace.destinations.protocol import Stager, Stored, Target
from tailrace.destinations.redshift.bucket import Folder, Staging, read_kept
from tailrace.destinations.redshift.oversize import DECIMAL_DIGITS, DECIMAL_SCALE
from tailrace.destinations.redshift.parcels import FileParcel, RedshiftStager
from tailrace.destinations.redshift.pulse import Pulse, last_pulse
from tailrace.destinations.redshift.statements import Statements
from tailrace.destinations.sql import SqlDestination
from tailrace.destinations.sql.state import CHECKPOINTS
from tailrace.errors import End, TailraceError, UsageError
from tailrace.model.layout import Limits, Table
from tailrace.runtime import FIRST_CONTACT_SECONDS, Runtime

log = logging.getLogger(__name__)

T = TypeVar("T")

# Whatever the warehouse's own settings are, names inside SUPER keep their case, and nothing is cut or merged.
_SESSION_SETTINGS = (
    "SET enable_case_sensitive_super_attribute TO TRUE",
    "SET json_parse_truncate_strings TO FALSE",
    "SET json_parse_dedup_attributes TO FALSE",
)
_SYSTEM_COLUMNS = ("oid", "tableoid", "xmin", "cmin", "xmax", "cmax", "ctid", "insertxid", "deletexid")


class Redshift(SqlDestination[Statements]):
    limits = Limits(127, DECIMAL_DIGITS, DECIMAL_SCALE, frozenset(_SYSTEM_COLUMNS), scale_steps=(6, 18, 28))
    # A commit costs seconds and waits in the warehouse's one commit queue, so each should carry much.
    default_interval = 60.0
    commit_bytes = 64 * 2**20
    commit_parcels = 2000
    remaining_copies = (
        "Redshift's deleted rows until VACUUM, its snapshots, and old versions of objects in the staging bucket."
    )

    def __init__(self, url: str, target: Target, runtime: Runtime) -> None:
        super().__init__(target, default_schema="public")
        # Redshift folds even quoted names, in ASCII only.
        self._schema = self._schema.encode().lower().decode()
        self._address = runtime.shared((Address, url), lambda: Address.parse(url))  # with its AWS clients
        self._staging = Staging.parse(target.staging) if target.staging else None
        self._runtime = runtime
        # Writers of a schema share one lock, so more connections would only wait for it, in no fair order.
        pool = runtime.shared((Pool, url), lambda: Pool(1))
        self._backends = RedshiftBackends()
        self._pulse = runtime.shared((Pulse, url, self._schema), lambda: Pulse(runtime))
        self._server = Server(
            str(self._address), self._address.connect, self._backends, pool, runtime, _SESSION_SETTINGS
        )
        self._has_pulse = False
        self._folder_in_use: Folder | None = None

    def check(self) -> None:
        self._required_staging()
        with self._backends.succeeding(CHECKPOINTS):  # a frozen commit keeps out even this
            self.peek()
        if not self._query(Statements.may_create):
            raise TailraceError(
                f"Tailrace's user may not create tables in schema {self._schema} of {self._address}. "
                "Grant it CREATE there, or choose another --schema."
            )
        self._write(Statements.try_loading)

    def iam_statements(self) -> list[Statement]:
        staging = self._staging.iam_statements(self._address.access.partition) if self._staging else []
        return self._address.iam_statements() + staging

    def open(self) -> Stored | None:
        def remove_leftovers(sql: Statements) -> None:
            sql.lock(self.table)  # so that no commit is loading them
            self._folder().remove_all_staged_files()

        # Before a running sync is overtaken.
        self._runtime.persist(partial(self._required_staging().check, self._s3), FIRST_CONTACT_SECONDS, End.DESTINATION)
        with self._backends.succeeding(CHECKPOINTS):
            stored = super().open()
        self._write(remove_leftovers)
        return stored

    def ping(self) -> None:
        self._has_pulse = True
        self._join_pulse()
        is_due = bool(self._pulse.due())
        self._write(lambda sql: sql.lock(self.table) if is_due else sql.query("SELECT 1"), wait=False)

    def pulse(self, owner: int) -> float | None:
        return self._query(partial(last_pulse, owner=owner))

    def stager(self) -> Stager | None:
        if (plan := self._planner.hand_out()) is None:
            return None
        return RedshiftStager(plan, replace(self._address.access), self._place())  # a copy has no clients

    def close(self) -> None:
        self._pulse.leave(self.table, self.owner)
        for beginning in self._planner.beginnings_to_clear():
            self._tidy(partial(self._folder().remove_parcels, beginning))
        self._server.close()

    def _unload(self, sql: Statements, table: Table, parcels: Sequence[Parcel], synced: datetime) -> None:
        sql.unload(table, cast(Sequence[FileParcel], parcels), synced)

    def _remove_remnants(self) -> None:
        def remove(sql: Statements) -> None:
            in_use = {url for table in self._tables(sql) for url in sql.kept_urls(table)}
            self._folder().remove_kept_files(but=in_use)
            self._folder().remove_all_staged_files()

        self._write(remove)

    @cached_property
    def _s3(self) -> Client:
        return self._address.access.client("s3", "the staging bucket")

    def _required_staging(self) -> Staging:
        if self._staging is None:
            raise UsageError("Redshift loads from files in S3. Add --staging s3://BUCKET/PREFIX, in its own Region.")
        return self._staging

    def _place(self) -> Staging:
        identity = "/".join((self._address.host, self._address.database, self._schema, self.table))
        return self._required_staging().of_table(self.table, identity)

    def _folder(self) -> Folder:
        if self._folder_in_use is None:
            self._folder_in_use = Folder(self._s3, self._place())
        return self._folder_in_use

    def _statements(self, connection: Connection) -> Statements:
        def read(url: str) -> bytes | None:
            return self._runtime.persist(partial(read_kept, self._s3, url), end=End.DESTINATION)

        return Statements(connection, self._schema, self._address.iam_role, self._folder, read)

    def _write(self, work: Callable[[Statements], T], *, wait: bool = True) -> T:
        def with_pulse(sql: Statements) -> tuple[T, dict[str, int]]:
            self._pulse.leave(self.table, self.owner)  # other tables must not speak for one whose work fails
            result = work(sql)
            self._join_pulse()
            if owners := self._pulse.due() if sql.is_locked else {}:
                self._pulse.write(sql, owners)
            return result, owners

        try:
            result, pulsed = self._query(with_pulse, wait)
            if pulsed:
                self._pulse.note_commit(pulsed)
            return result
        finally:
            if self._folder_in_use:
                self._tidy(self._folder_in_use.remove_own_files)

    def _join_pulse(self) -> None:
        if self._has_pulse and self.owner is not None:
            self._pulse.join(self.table, self.owner)

    def _query(self, work: Callable[[Statements], T], wait: bool = True) -> T:
        def explained(connection: Connection) -> T:
            sql = self._statements(connection)
            with sql.explaining_failures(self.table):
                return work(sql)

        return (self._server.transact if wait else self._server.attempt)("BEGIN", explained)

    def _tidy(self, remove: Callable[[], None]) -> None:
        try:
            self._runtime.persist(remove, FIRST_CONTACT_SECONDS, End.DESTINATION)
        except TailraceError as error:
            log.warning("Staged files stay until the next commit or run. %s", error)
