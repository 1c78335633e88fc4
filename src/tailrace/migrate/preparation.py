"""What comes before the copy: checking both sides, beginning the journal, and making the target.

`start --dry-run` makes the same checks, changes nothing, and says what the migration needs and costs.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec.structs import replace

from tailrace.clients.aws.access import partition_of
from tailrace.clients.aws.client import AwsError, ignoring, policy_advice
from tailrace.clients.aws.limiter import Limiter
from tailrace.clients.aws.policy import (
    IamStatement,
    allow,
    bucket_arn,
    bucket_key_statement,
    export_statements_at,
    key_statement,
    policy,
    table_statements,
)
from tailrace.clients.aws.s3 import S3_SCHEME
from tailrace.engine.check import Finding
from tailrace.errors import TailraceError, UsageError
from tailrace.migrate.lease import Lease
from tailrace.migrate.migration import Migration
from tailrace.migrate.settings import MigrationSettings, StartFlags
from tailrace.migrate.state import MigrationPhase, MigrationState, Side, TableIdentity
from tailrace.migrate.streams import require_stream
from tailrace.model.changes import Change
from tailrace.model.consequences import Consequence, Effect, RefusedError, listed
from tailrace.model.values import Value
from tailrace.runtime import FIRST_CONTACT_SECONDS, Runtime
from tailrace.sources.export.places import S3Place
from tailrace.sources.export.source import seed_exports
from tailrace.sources.snapshot import START
from tailrace.sources.stream import Stream
from tailrace.sources.table import DOLLARS_PER_MILLION_READS, READ_UNIT_BYTES, LiveTable, Scan, TableInfo, for_request
from tailrace.transfer.definition import (
    IN_USE_TAG,
    PROTECTION,
    STREAM,
    Definition,
    create_like,
    is_empty,
    lacks_recovery,
    mismatches,
    read_definition,
    reading_statements,
    writing_statements,
)
from tailrace.transfer.items import UNIT_BYTES
from tailrace.transfer.writer import Writer

log = logging.getLogger(__name__)

_DENIAL_ADVICE = "The IAM policies of this dry run allow that."
_NEW_ON_DEMAND_WRITE_UNITS = 4000  # what an on-demand table can take from the start
_DOLLARS_PER_MILLION_WRITES = 0.625  # on demand, in us-east-1
_DIGITS = 38  # as many as a number may have


def begin(migration: Migration, settings: MigrationSettings) -> None:
    """Nothing is written until all that can be refused has been checked."""
    source = migration.describe(Side.SOURCE, None, FIRST_CONTACT_SECONDS)
    require_stream(source, settings)
    _require_vacant_journal(migration)
    _require_joinable_export(migration, source, settings)
    definition = read_definition(migration.tables[Side.SOURCE], migration.runtime)
    _check_target(migration, source, definition, settings)
    state = MigrationState(
        tables={Side.SOURCE: TableIdentity(source.arn, source.id)}, definition=definition, settings=settings
    )
    migration.journal.swap(None, state)  # if another process was quicker, its state serves


def make_target(migration: Migration, lease: Lease) -> None:
    state = lease.state
    _check_target(migration, migration.describe(Side.SOURCE, state), state.definition, state.settings)
    table, protected = migration.tables[Side.TARGET], PROTECTION in state.definition.left_behind
    create_like(table, state.definition, migration.runtime, kms_key=state.settings.kms_key, protected=protected)
    target = migration.describe(Side.TARGET, None)
    definition = replace(state.definition, left_behind=_not_carried(migration, state.definition))
    lease.save(tables=state.tables | {Side.TARGET: TableIdentity(target.arn, target.id)}, definition=definition)


def _not_carried(migration: Migration, definition: Definition) -> list[str]:
    """Deletion protection is carried to a new target. One that exists has its own, or none."""
    table = migration.tables[Side.TARGET]
    is_protected = not table.exists() or table.description().get("DeletionProtectionEnabled")
    return [each for each in definition.left_behind if not (each == PROTECTION and is_protected)]


def unrecoverable(migration: Migration) -> list[Consequence]:
    """Warns of each table without point-in-time recovery.

    A target that is yet to be made counts as lacking it, so ask only if it will not get the source's.
    """
    runtime = migration.runtime
    tables = migration.tables.items()
    off = [side for side, table in tables if not table.exists() or lacks_recovery(table, runtime)]
    if not off:
        return []
    text = (
        f"Point-in-time recovery is off on {listed(f'the {side}' for side in off)}. "
        "A bad write or delete is carried to the other table like any other, and a rollback does not undo it."
    )
    return [Consequence(Effect.NO_WAY_BACK, listed(off), text, "Turn it on before the cutover.")]


def tag_target(migration: Migration, state: MigrationState, phase: MigrationPhase) -> None:
    """Marks the target as in use, or no longer, so that no other journal begins a copy over it.

    A refusal is only reported, since the application may be waiting.
    """
    tag = {"Key": IN_USE_TAG, "Value": str(phase.leader is Side.TARGET).lower()}
    call, arn = migration.tables[Side.TARGET].client.call, state.tables[Side.TARGET].arn
    try:
        call("tag_resource", ResourceArn=arn, Tags=[tag])
    except AwsError as error:
        log.warning("The target's tag %s was not set: %s.", IN_USE_TAG, error.code)


def refreshed_definition(migration: Migration, state: MigrationState) -> Definition:
    """The source may have gained an index, a trigger or a TTL since the target was made."""
    definition = read_definition(migration.tables[Side.SOURCE], migration.runtime)
    found = mismatches(definition, read_definition(migration.tables[Side.TARGET], migration.runtime))
    is_our_stream = Side.SOURCE in state.streams_turned_on
    left_behind = [each for each in _not_carried(migration, definition) if not (each == STREAM and is_our_stream)]
    return replace(definition, left_behind=left_behind + [f"a later change ({each})" for each in found])


def _check_target(migration: Migration, source: TableInfo, definition: Definition, settings: MigrationSettings) -> bool:
    """Refuses a target that the copy must not write to. Returns whether it exists."""
    table, runtime = migration.tables[Side.TARGET], migration.runtime
    if not table.exists(FIRST_CONTACT_SECONDS):
        if table.address.reference != table.address.name:
            raise TailraceError(
                f"There is no target {table.address.reference}, and a table named by its ARN cannot be created. "
                f"Write dynamodb://{table.address.name}?profile=… or ?role_arn=… with credentials of its account."
            )
        return False
    target = migration.describe(Side.TARGET, None)
    if (target.arn, target.id) == (source.arn, source.id):
        raise UsageError(
            f"SOURCE and TARGET are the same table, {source.arn}. Add ?profile=…, ?role_arn=… or ?region=… to one."
        )
    own = read_definition(table, runtime)
    if found := mismatches(definition, own):
        raise TailraceError(
            f"The target, {target.arn}, is not like the source: {'; '.join(found)}. Change it, or name a new table."
        )
    require_encryption(target, settings.kms_key)
    if own.tags.get(IN_USE_TAG) == "true":
        text = (
            f"The target, {target.arn}, has taken over from another table. "
            "A copy would revert what was written to it since, and bring back deleted items."
        )
        remedy = f"Check --journal. Only if nothing uses that table any more, remove its tag {IN_USE_TAG}."
    elif settings.allow_items or is_empty(table, runtime):
        return True
    else:
        text = f"The target, {target.arn}, is not empty, and a copy replaces the items that have the source's keys."
        remedy = (
            "To go on with a move, name its --journal. For a new one, name a new table, "
            "or if nothing uses this one and its items may be lost, add --allow-items."
        )
    raise RefusedError([Consequence(Effect.REPLACED_ITEMS, target.arn, text, remedy, stops=True)])


def require_encryption(target: TableInfo, kms_key: str | None) -> None:
    if kms_key not in (None, target.kms_key_arn):
        raise UsageError(f"The target, {target.arn}, exists and is not encrypted with that key. Leave out --kms-key.")


def _require_vacant_journal(migration: Migration) -> None:
    if not (migration.journal.is_vacant() or migration.journal.find()):
        raise UsageError(f"{migration.journal} holds other files. Give --journal a new or empty folder or prefix.")


def _require_joinable_export(migration: Migration, source: TableInfo, settings: MigrationSettings) -> None:
    if not settings.from_export:
        return
    if not source.stream_arn:
        raise UsageError(
            f"The source, {source.arn}, has no stream, so changes since the export are unknown. "
            "Turn its stream on and make a new export, or leave out --from-export."
        )
    stream = Stream(migration.tables[Side.SOURCE], source.key, None)
    created_at = stream.list_shards(source.stream_arn, migration.runtime).created_at
    seed_exports(settings.from_export, source, created_at, stream.client.now(), migration.runtime)


@dataclass(frozen=True)
class CopyEstimate:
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
class MigrationPlan:
    findings: list[Finding] = field(default_factory=list)
    estimate: CopyEstimate | None = None
    left_behind: list[str] = field(default_factory=list)
    consequences: list[Consequence] = field(default_factory=list)
    iam_policies: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For the credentials of the source, the target, and any journal or export in S3."""

    @property
    def ok(self) -> bool:
        return all(finding.ok for finding in self.findings)


def plan(migration: Migration, flags: StartFlags) -> MigrationPlan:
    return _DryRun(migration, flags).run()


class _DryRun:
    def __init__(self, migration: Migration, flags: StartFlags) -> None:
        self._migration = migration
        self._runtime = migration.runtime
        self._flags = flags
        self._settings = MigrationSettings().amended(flags)
        self._result = MigrationPlan()
        self._state: MigrationState | None = None
        self._infos: dict[Side, TableInfo] = {}

    def run(self) -> MigrationPlan:
        self._attempt("journal", self._try_journal)
        self._attempt("source", self._try_source)
        if source := self._infos.get(Side.SOURCE):
            definition = read_definition(self._migration.tables[Side.SOURCE], self._runtime)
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
            if error.remedy == policy_advice():
                error.remedy = _DENIAL_ADVICE
            self._result.findings.append(Finding(name, False, str(error)))

    def _try_journal(self) -> str:
        journal = self._migration.journal
        if journal.find(FIRST_CONTACT_SECONDS):
            saved = journal.read()
            self._state, self._settings = saved.state, saved.state.settings.amended(self._flags)
            return f"{journal} holds a migration that is {saved.state.phase}, which `start` goes on with"
        _require_vacant_journal(self._migration)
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
        Stream(self._migration.tables[Side.SOURCE], source.key, None).list_shards(source.stream_arn, self._runtime)
        has_both = source.has_new_images and source.has_old_images
        return "has new and old images" if has_both else "lacks new or old images, so the cutover needs a pause"

    def _try_export(self, source: TableInfo) -> str:
        _require_joinable_export(self._migration, source, self._settings)
        return "joins the stream"

    def _try_target(self, source: TableInfo, definition: Definition) -> str:
        is_known = self._state and Side.TARGET in self._state.tables
        exists = is_known or _check_target(self._migration, source, definition, self._settings)
        self._result.left_behind = _not_carried(self._migration, definition)
        if is_known or not definition.point_in_time_recovery:
            self._result.consequences = unrecoverable(self._migration)
        if not exists:
            table = self._migration.tables[Side.TARGET]
            return f"{table.address.name} will be created in {table.client.region}"
        target = self._infos[Side.TARGET] = self._migration.describe(Side.TARGET, self._state)
        return target.arn

    def _try_writes(self, side: Side, definition: Definition) -> str:
        _probe_writes(self._migration.tables[side], definition, self._runtime)
        return "are allowed" if side is Side.TARGET else "are allowed, which the way back needs"

    def _statements(self) -> dict[str, list[IamStatement]]:
        statements = {str(side): self._table_statements(side) for side in Side}
        if isinstance(place := self._migration.journal.place, S3Place):
            statements["journal"] = _journal_statements(place)
        if (export := self._settings.from_export or "").startswith(S3_SCHEME):
            statements["export"] = export_statements_at(export)
        return statements

    def _table_statements(self, side: Side) -> list[IamStatement]:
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


def _journal_statements(place: S3Place) -> list[IamStatement]:
    partition = partition_of(place.client.region)
    bucket = bucket_arn(partition, place.bucket)
    return [
        # Not narrowed to the prefix, or S3 would answer a read of a missing file with a denial.
        allow("ListJournal", "s3", ["ListBucket"], bucket),
        allow("KeepJournal", "s3", ["GetObject", "PutObject", "DeleteObject"], f"{bucket}/{(place / '*').key}"),
        bucket_key_statement("UseKeyOfJournal", partition, [place.bucket], writes=True),
    ]


def _estimate(source: TableInfo, definition: Definition, settings: MigrationSettings) -> CopyEstimate:
    scan_units = math.ceil(source.size_bytes / READ_UNIT_BYTES)
    copy_reads = 0 if settings.from_export else scan_units
    table_writes = source.item_count * math.ceil(source.size_bytes / max(source.item_count, 1) / UNIT_BYTES)
    reads, writes = copy_reads + 2 * scan_units, table_writes * (1 + len(definition.indexes))
    seconds = max(
        copy_reads / (settings.read_rate(source.read_capacity) or math.inf),
        writes / (settings.max_wcu or math.inf),
        table_writes / (definition.throughput.write or _NEW_ON_DEMAND_WRITE_UNITS),
    )
    dollars = (reads * DOLLARS_PER_MILLION_READS + writes * _DOLLARS_PER_MILLION_WRITES) / 1e6
    return CopyEstimate(source.item_count, source.size_bytes, reads, writes, math.ceil(seconds), round(dollars, 2))


def _probe_writes(table: LiveTable, definition: Definition, runtime: Runtime) -> None:
    """Finds out whether the table may be written to, by writes that change nothing.

    A batch takes no condition, so it deletes a random key. The other two have a condition that cannot hold.
    """
    key = {name: _random_value(definition.types[name], runtime) for name in definition.key}
    Writer(table, definition.key, Limiter(0, runtime.now), runtime).write([Change(key, "", deleted=True)])
    request = {
        "TableName": table.address.reference,
        "ConditionExpression": "attribute_exists(#k) AND attribute_not_exists(#k)",
        "ExpressionAttributeNames": {"#k": definition.key[0]},
        "ReturnConsumedCapacity": "TOTAL",
    }
    for operation, subject in (("put_item", "Item"), ("delete_item", "Key")):
        with ignoring("ConditionalCheckFailedException"):
            table.client.call(operation, **request, **{subject: for_request(key)})


def _random_value(kind: str, runtime: Runtime) -> Value:
    digits = str(runtime.random.randrange(10 ** (_DIGITS - 1), 10**_DIGITS))
    return Value(S=digits) if kind == "S" else Value(N=digits) if kind == "N" else Value(B=digits.encode())
