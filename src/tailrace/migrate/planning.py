"""`start --dry-run`: check both sides, and say what a migration needs and costs. It changes nothing."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tailrace.clients.aws.client import DENIAL_ADVICE
from tailrace.clients.aws.policy import (
    Statement,
    allow,
    bucket_arn,
    bucket_key_statement,
    export_statements_at,
    key_statement,
    policy,
    table_statements,
)
from tailrace.clients.aws.session import partition_of
from tailrace.engine.check import Finding
from tailrace.errors import TailraceError
from tailrace.migrate import preparing
from tailrace.migrate.joining import require_stream
from tailrace.migrate.migration import Migration
from tailrace.migrate.probing import try_writes
from tailrace.migrate.settings import Flags, Settings
from tailrace.migrate.state import Side, State
from tailrace.model.consequences import Consequence
from tailrace.runtime import FIRST_CONTACT_SECONDS
from tailrace.sources.bulk import START
from tailrace.sources.export.places import S3_SCHEME, S3Place
from tailrace.sources.scan import Scan
from tailrace.sources.table import TableInfo
from tailrace.transfer.definition import Definition, reading_statements, writing_statements
from tailrace.transfer.sizes import UNIT_BYTES

_DENIAL_ADVICE = "The IAM policies of this dry run allow that."
_READ_UNIT_BYTES = 4096
_NEW_ON_DEMAND_WRITE_UNITS = 4000  # what an on-demand table can take from the start
_DOLLARS_PER_MILLION_READS = 0.125  # on demand, in us-east-1
_DOLLARS_PER_MILLION_WRITES = 0.625


@dataclass(frozen=True)
class Estimate:
    """Of the copy and one verification, from the table's own figures, which are up to six hours old."""

    items: int
    bytes: int
    read_units: int
    write_units: int
    """As if every index held every item whole."""
    copy_seconds: int
    """The least that the limits and the target's capacity allow."""
    dollars: float
    """On demand, at the us-east-1 price."""


@dataclass
class PlanResult:
    findings: list[Finding] = field(default_factory=list)
    estimate: Estimate | None = None
    left_behind: list[str] = field(default_factory=list)
    consequences: list[Consequence] = field(default_factory=list)
    iam_policies: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For the credentials of the source, the target, and any journal or export in S3."""

    @property
    def ok(self) -> bool:
        return all(finding.ok for finding in self.findings)


def plan(migration: Migration, flags: Flags) -> PlanResult:
    return _Planning(migration, flags).run()


class _Planning:
    def __init__(self, migration: Migration, flags: Flags) -> None:
        self._migration = migration
        self._runtime = migration.runtime
        self._flags = flags
        self._settings = Settings().amended(flags)
        self._result = PlanResult()
        self._state: State | None = None
        self._infos: dict[Side, TableInfo] = {}

    def run(self) -> PlanResult:
        self._attempt("journal", self._try_journal)
        self._attempt("source", self._try_source)
        if source := self._infos.get(Side.SOURCE):
            definition = preparing.source_definition(self._migration)
            self._result.left_behind = definition.left_behind
            self._attempt("stream", partial(self._try_stream, source))
            if self._settings.from_export:
                self._attempt("export", partial(self._try_export, source))
            self._attempt("target", partial(self._try_target, source, definition))
            for side in self._infos:
                self._attempt(f"{side} writes", partial(self._try_writes, side, definition))
            self._result.estimate = _estimate(source, definition, self._settings)
        self._result.iam_policies = {name: policy(statements) for name, statements in self._statements().items()}
        return self._result

    def _attempt(self, name: str, test: Callable[[], str]) -> None:
        try:
            self._result.findings.append(Finding(name, True, test()))
        except TailraceError as error:
            self._result.findings.append(Finding(name, False, str(error).replace(DENIAL_ADVICE, _DENIAL_ADVICE)))

    def _try_journal(self) -> str:
        journal = self._migration.journal
        if journal.find(FIRST_CONTACT_SECONDS):
            saved = journal.read()
            self._state, self._settings = saved.state, saved.state.settings.amended(self._flags)
            return f"{journal} holds a migration that is {saved.state.phase}, which `start` goes on with"
        preparing.require_vacant_journal(self._migration)
        return f"{journal} is empty"

    def _try_source(self) -> str:
        source = self._infos[Side.SOURCE] = self._migration.describe(Side.SOURCE, self._state, FIRST_CONTACT_SECONDS)
        scan = Scan(self._migration.tables[Side.SOURCE], source, segments=1, rate=1)
        self._runtime.persist(partial(scan.read, "0", START, 0))
        return source.arn

    def _try_stream(self, source: TableInfo) -> str:
        require_stream(source, self._settings)
        if not source.stream_arn:
            return "will be turned on"
        self._migration.tables[Side.SOURCE].stream(source.key).list_shards(source.stream_arn, self._runtime)
        has_both = source.has_new_images and source.has_old_images
        return "has new and old images" if has_both else "lacks new or old images, so the cutover needs a pause"

    def _try_export(self, source: TableInfo) -> str:
        preparing.require_joinable_export(self._migration, source, self._settings)
        return "joins the stream"

    def _try_target(self, source: TableInfo, definition: Definition) -> str:
        is_known = self._state and Side.TARGET in self._state.tables
        exists = is_known or preparing.check_target(self._migration, source, definition, self._settings)
        self._result.left_behind = preparing.not_carried(self._migration, definition)
        if is_known or not definition.point_in_time_recovery:
            self._result.consequences = preparing.unrecoverable(self._migration)
        if not exists:
            table = self._migration.tables[Side.TARGET]
            return f"{table.address.name} will be created in {table.client.region}"
        target = self._infos[Side.TARGET] = self._migration.describe(Side.TARGET, self._state)
        return target.arn

    def _try_writes(self, side: Side, definition: Definition) -> str:
        try_writes(self._migration.tables[side], definition, self._runtime)
        return "are allowed" if side is Side.TARGET else "are allowed, which the way back needs"

    def _statements(self) -> dict[str, list[Statement]]:
        statements = {str(side): self._table_statements(side) for side in Side}
        if isinstance(place := self._migration.journal.place, S3Place):
            statements["journal"] = _journal_statements(place)
        if (export := self._settings.from_export or "").startswith(S3_SCHEME):
            statements["export"] = export_statements_at(export)
        return statements

    def _table_statements(self, side: Side) -> list[Statement]:
        info = self._infos.get(side)
        arn = info.arn if info else self._migration.tables[side].address.arn_pattern
        turns_on_stream = side is Side.TARGET or self._settings.enable_stream
        return [
            *table_statements(arn, scan=True, stream=True, enable_stream=turns_on_stream),
            *reading_statements(arn),
            *(writing_statements(arn, self._settings.kms_key) if side is Side.TARGET else ()),
            allow("CarryChanges", "dynamodb", ["BatchWriteItem", "PutItem", "DeleteItem"], arn),
            *([key_statement(info.kms_key_arn)] if info and info.kms_key_arn else ()),
        ]


def _journal_statements(place: S3Place) -> list[Statement]:
    partition = partition_of(place.client.region)
    bucket = bucket_arn(partition, place.bucket)
    return [
        # Not narrowed to the prefix, or S3 would answer a read of a missing file with a denial.
        allow("ListJournal", "s3", ["ListBucket"], bucket),
        allow("KeepJournal", "s3", ["GetObject", "PutObject", "DeleteObject"], f"{bucket}/{(place / '*').key}"),
        bucket_key_statement("UseKeyOfJournal", partition, [place.bucket], writes=True),
    ]


def _estimate(source: TableInfo, definition: Definition, settings: Settings) -> Estimate:
    scan_units = math.ceil(source.size_bytes / _READ_UNIT_BYTES)
    copy_reads = 0 if settings.from_export else scan_units
    table_writes = source.item_count * math.ceil(source.size_bytes / max(source.item_count, 1) / UNIT_BYTES)
    reads, writes = copy_reads + 2 * scan_units, table_writes * (1 + len(definition.indexes))
    seconds = max(
        copy_reads / (settings.read_rate(source.read_capacity) or math.inf),
        writes / (settings.max_wcu or math.inf),
        table_writes / (definition.throughput.write or _NEW_ON_DEMAND_WRITE_UNITS),
    )
    dollars = (reads * _DOLLARS_PER_MILLION_READS + writes * _DOLLARS_PER_MILLION_WRITES) / 1e6
    return Estimate(source.item_count, source.size_bytes, reads, writes, math.ceil(seconds), round(dollars, 2))
