"""Loading a backup, or AWS's own exports, into a table."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike

import msgspec
from msgspec.structs import replace

from tailrace.aws.limiter import Limiter
from tailrace.aws.session import check_workers
from tailrace.copying.copy import copy
from tailrace.copying.definition import (
    FORMAT,
    Definition,
    create_like,
    enable_ttl,
    is_empty,
    mismatches,
    read_definition,
)
from tailrace.copying.settings import DEFAULT_WORKERS, check_rate, checked_location, running
from tailrace.copying.undefined import KeyCheckingReader, definition_from_items
from tailrace.copying.writer import Writer
from tailrace.engine.options import Options, key_of
from tailrace.engine.progress import Observer, Phase, Progress
from tailrace.errors import InputError, TailraceError, UsageError
from tailrace.model.checkpoint import Load, iso_time
from tailrace.model.keys import Key
from tailrace.runtime import FIRST_CONTACT_SECONDS, Runtime
from tailrace.sources.export import Export, ExportPlan, ExportReader, find_exports, plan_exports, stated_key
from tailrace.sources.export.reader import VerbatimReader
from tailrace.sources.table import Table, TableAddress

log = logging.getLogger(__name__)

SETTLING_SECONDS = 30


@dataclass(frozen=True)
class RestoreResult:
    table: str
    created: bool
    exports: list[str]
    """Their ids, in the order of loading."""
    items: int
    """Of the backup or full export."""
    changes: int
    """Of the incremental exports."""
    as_of: float
    left_behind: list[str]
    unloaded: list[str]


def restore(
    url: str | PathLike[str],
    target: str,
    *,
    key: str | Sequence[str] | None = None,
    overwrite: bool = False,
    kms_key: str | None = None,
    max_wcu: float = 0,
    workers: int = DEFAULT_WORKERS,
    stop: threading.Event | None = None,
    on_progress: Observer | None = None,
) -> RestoreResult:
    """Load the newest backup or full export at `url`, and the incremental exports that join it, into a table."""
    location = checked_location(url)
    check_workers(workers)
    check_rate("--max-wcu", max_wcu)
    given_key = Options(key=None if key is None else key_of(key)).key
    table = Table(TableAddress.parse(target))
    with running(stop) as runtime:
        found = runtime.persist(partial(find_exports, location), FIRST_CONTACT_SECONDS)
        plan = plan_exports(found, None)
        exports = plan.exports
        for export in exports:  # a broken manifest should not leave a table behind
            runtime.persist(ExportReader(export, ()).parts)
        if runtime.persist(table.exists, FIRST_CONTACT_SECONDS):
            if kms_key:
                raise UsageError(f"Table {table.address.name} exists, and keeps its encryption. Leave out --kms-key.")
            created, definition = False, _accept(table, exports, given_key, overwrite, runtime)
        else:
            created, definition = True, _create(table, exports, given_key, kms_key, runtime)
        try:
            counts = _load(exports, table, definition.key, Limiter(max_wcu, runtime.now), workers, runtime, on_progress)
        except TailraceError:
            log.warning("Table %s may be partly filled. To start over in it, add --overwrite.", table.address.name)
            raise
        if created and definition.ttl_attribute:
            log.info("Turning on TTL by %s. DynamoDB will delete the items that are due.", definition.ttl_attribute)
            enable_ttl(table, definition, runtime)
    return RestoreResult(
        table=table.address.name,
        created=created,
        exports=[export.id for export in exports],
        items=counts[0],
        changes=sum(counts[1:]),
        as_of=exports[-1].until,
        left_behind=definition.left_behind,
        unloaded=_unloaded(plan, found),
    )


def _create(table: Table, exports: list[Export], key: Key | None, kms_key: str | None, runtime: Runtime) -> Definition:
    definition = _saved_definition(exports[0], key) or runtime.persist(partial(definition_from_items, exports, key))
    _require_key(definition.key, exports, runtime)
    if not create_like(table, definition, runtime, kms_key=kms_key):
        raise TailraceError(f"Someone else has just created table {table.address.name}. Check it, and run again.")
    return definition


def _accept(table: Table, exports: list[Export], key: Key | None, overwrite: bool, runtime: Runtime) -> Definition:
    """A table that exists keeps its indexes and settings, which may differ on purpose. Only its key must fit."""
    name, own = table.address.name, read_definition(table, runtime)
    saved = _saved_definition(exports[0], key)
    if key and key != own.key:
        raise UsageError(f"The key of table {name} is {','.join(own.key)}. Leave out --key, or name a new table.")
    if saved and (wrong := mismatches(_key_alone(saved), _key_alone(own))):
        raise TailraceError(f"Table {name} cannot hold the backup: {wrong[0]}. Name a new table.")
    _require_key(own.key, exports, runtime)
    create_like(table, _key_alone(own), runtime)  # it may not be active yet
    if not overwrite and not is_empty(table, runtime):
        raise TailraceError(
            f"Table {name} is not empty. Name a new table, or add --overwrite to replace the items with the same keys."
        )
    return replace(own, left_behind=saved.left_behind + _lacking(own, saved) if saved else [])


def _key_alone(definition: Definition) -> Definition:
    return Definition(key=definition.key, types=definition.types)


def _lacking(own: Definition, saved: Definition) -> list[str]:
    kept = {index.name for index in own.indexes}
    lacks = {f"the index {index.name}": index.name not in kept for index in saved.indexes} | {
        f"TTL by {saved.ttl_attribute}": saved.ttl_attribute not in (None, own.ttl_attribute),
        "point-in-time recovery": saved.point_in_time_recovery and not own.point_in_time_recovery,
    }
    return [name for name, is_lacking in lacks.items() if is_lacking]


def _saved_definition(export: Export, key: Key | None) -> Definition | None:
    if export.backup is None:
        return None
    if export.backup.definition.get("format") != FORMAT:
        raise InputError(f"The backup in {export.folder} was made by a newer Tailrace. Upgrade to restore it.")
    try:
        definition = msgspec.convert(export.backup.definition, Definition)
    except msgspec.ValidationError as error:
        raise InputError(f"The table's definition in {export.folder} is damaged: {error}. Copy it again.") from None
    if key and key != definition.key:
        raise UsageError(f"The key of the backup is {','.join(definition.key)}. Leave out --key.")
    return definition


def _require_key(key: Key, exports: list[Export], runtime: Runtime) -> None:
    stated = runtime.persist(partial(stated_key, exports))
    if stated and set(stated) != set(key):
        raise UsageError(
            f"The key of the exported table is {' and '.join(stated)}, not {' and '.join(key)}. "
            "Correct --key, or name a new table."
        )


def _load(
    exports: list[Export],
    table: Table,
    key: Key,
    limiter: Limiter,
    workers: int,
    runtime: Runtime,
    observe: Observer | None,
) -> list[int]:
    """One export after another, since a table keeps the last write and not the newest."""
    in_doubt = threading.Event()
    writer = Writer(table, key, limiter, runtime, on_doubt=lambda keys: in_doubt.set())

    def show(position: Load) -> None:
        if observe:
            phase = Phase.SNAPSHOTTING if position.full else Phase.CATCHING_UP
            observe(Progress(phase, position.items, position.expected_items))

    counts = []
    for export in exports:
        if in_doubt.is_set():
            log.info("A write went unanswered. Waiting %d seconds, lest it land on a newer one.", SETTLING_SECONDS)
            runtime.sleep(SETTLING_SECONDS)
            in_doubt.clear()
        log.info("Loading %s, which shows the table at %s.", export.folder, iso_time(export.until))
        load, reader = Load(export.id, export.full), _reader(export, key)
        counts.append(copy(load, reader, writer, runtime, workers=workers, on_position=show).items)
    return counts


def _reader(export: Export, key: Key) -> ExportReader:
    if export.backup:
        return VerbatimReader(export, key)
    return KeyCheckingReader(export, key) if export.full else ExportReader(export, key)


def _unloaded(plan: ExportPlan, found: list[Export]) -> list[str]:
    last = plan.exports[-1]
    if plan.hole:
        since, until = map(iso_time, plan.hole)
        return [
            f"No incremental export covers {since} to {until}, so later ones were not loaded. "
            "Export that window, and run again with --overwrite."
        ]
    if last.backup and found[-1].until > last.until:
        return [
            f"Incremental exports reach {iso_time(found[-1].until)}, but cannot carry a backup on, so they were not "
            "loaded. To restore from AWS's exports instead, move the backups to another prefix."
        ]
    return []
