"""`start`: copy the table and follow its changes, stepping aside whenever another command needs the lease."""

import logging
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from tailrace.engine import progress
from tailrace.engine.progress import Progress
from tailrace.errors import BusyError, InputError, StoppedError
from tailrace.migrate.backlog import require_few_deletes
from tailrace.migrate.comparison import adopt_stragglers, repair_gap
from tailrace.migrate.journal import FinishedError
from tailrace.migrate.lease import LEASE_SECONDS, START, Lease
from tailrace.migrate.migration import Migration, require_no_gap, require_not_cleaning
from tailrace.migrate.preparation import begin, make_target, require_encryption, unrecoverable
from tailrace.migrate.replicator import LeaseAskedForError, Replicator, holding_lease, replicating
from tailrace.migrate.settings import MigrationSettings, StartFlags
from tailrace.migrate.state import MigrationPhase, Side
from tailrace.migrate.status_report import MigrationStatus, status_of
from tailrace.model.checkpoint import GapError, SnapshotState
from tailrace.runtime import FIRST_CONTACT_SECONDS
from tailrace.sources.export.discovery import find_exports
from tailrace.sources.export.reader import ExportReader
from tailrace.sources.snapshot import SnapshotReader
from tailrace.sources.table import estimate
from tailrace.transfer.copy import OPEN_PARTS, ClusterCopy, LocalCopy, VerbatimScan, WriteFence

log = logging.getLogger(__name__)

_RESTART_SECONDS = 300  # within which a follower goes on as if it had never stopped


@dataclass(frozen=True)
class StartResult:
    complete: bool
    """False if it was stopped before it had caught up, unless it was following."""
    status: MigrationStatus


def start(migration: Migration, flags: StartFlags, follow: bool) -> StartResult:
    if not migration.journal.find(FIRST_CONTACT_SECONDS):
        begin(migration, MigrationSettings().amended(flags))
    require_not_cleaning(state := migration.peek())
    if Side.TARGET in state.tables and (key := flags.get("kms_key")) != state.settings.kms_key:
        require_encryption(migration.describe(Side.TARGET, state), key)
    complete = True
    try:
        _take_turns(migration, flags, follow)
    except StoppedError:
        complete = follow
    except FinishedError:
        log.info("The move has been cleaned up meanwhile.")
    return StartResult(complete, status_of(migration))


def _take_turns(migration: Migration, flags: StartFlags, follow: bool) -> None:
    standby = False
    while True:
        try:
            with holding_lease(migration, START, standby) as lease:
                require_not_cleaning(lease.state)
                lease.save(settings=lease.state.settings.amended(flags), has_standby=False)
                flags = {}  # a later `start` may set others
                _work(migration, lease, follow, is_first_turn=not standby)
            return
        except LeaseAskedForError:
            log.info("Stepping aside for another command, which carries the changes meanwhile.")
        except BusyError:
            if not follow:
                raise
        migration.executor.rest()  # the other command may be waiting for the same cluster
        standby = True


def _work(migration: Migration, lease: Lease, follow: bool, is_first_turn: bool) -> None:
    if Side.TARGET not in lease.state.tables:
        make_target(migration, lease)
        if left_behind := lease.state.definition.left_behind:
            log.warning("Not carried over to the target: %s.", "; ".join(left_behind))
    if is_first_turn:
        for consequence in unrecoverable(migration):
            log.warning("%s", consequence)
    if migration.now() - lease.state.followed_at > _RESTART_SECONDS:
        require_few_deletes(migration, lease)
    while True:
        # The source was someone's production table, and may still be. Only the user can say that it is stale.
        if lease.state.phase is MigrationPhase.CUT_OVER:
            require_no_gap(lease.state)
        try:
            with replicating(migration, lease) as replicator:
                if lease.state.phase is not MigrationPhase.COPYING:
                    _keep_in_step(replicator, follow)
                    return
                _copy_all(replicator)
        except GapError as error:
            log.warning("%s", error)


def _keep_in_step(replicator: Replicator, follow: bool) -> None:
    if follow:
        replicator.also_commit = lambda: {"followed_at": replicator.migration.now()}
    repair_gap(replicator)
    adopt_stragglers(replicator)
    replicator.drain()
    replicator.commit()
    replicator.until(lambda: not follow)


def _copy_all(replicator: Replicator) -> None:
    """Copies the items into the target. Meanwhile the source's changes only go into the journal."""
    while replicator.state.loads:
        _copy_one(replicator, *replicator.state.loads)
    replicator.commit(phase=MigrationPhase.FOLLOWING)


def _copy_one(replicator: Replicator, load: SnapshotState, *later: SnapshotState) -> None:
    copy = _open_copy(replicator, load)
    with closing(copy):
        replicator.also_commit = lambda: {"loads": (copy.position(), *later)}
        while not copy.done:
            position = copy.position()
            replicator.progress = Progress(progress.Phase.SNAPSHOTTING, position.items, position.expected_items)
            replicator.step()
    replicator.also_commit = dict
    replicator.commit(loads=later, copied=replicator.state.copied + copy.position().items)


def _open_copy(replicator: Replicator, load: SnapshotState) -> LocalCopy | ClusterCopy:
    bulk, workers, scheduler = _bulk(replicator, load), replicator.state.settings.workers, replicator.scheduler
    read_limiter = replicator.ends[Side.SOURCE].reads if load.segments else None
    if not (executor := replicator.migration.executor).is_cluster:
        writer = replicator.context.writer(Side.TARGET)
        return LocalCopy(
            load, bulk, writer, scheduler, workers=workers, read_limiter=read_limiter, guard=replicator.context.guard
        )
    target, parts = replicator.ends[Side.TARGET], max(workers, OPEN_PARTS)
    reads, writes = scheduler.queue(parts, read_limiter), scheduler.queue(parts, target.writes)
    fence = WriteFence(replicator.lease.permit, LEASE_SECONDS, partial(replicator.buffer.doubt, Side.TARGET))
    return ClusterCopy(load, bulk, target.table, target.info.key, reads, writes, executor, fence)


def _bulk(replicator: Replicator, load: SnapshotState) -> SnapshotReader:
    source, location = replicator.ends[Side.SOURCE], str(replicator.state.settings.from_export)
    if load.segments:
        log.info("Copying %s: %s.", source.info.arn, estimate(source.info, source.reads.rate))
        return VerbatimScan(source.table, source.info, load.segments, source.reads.rate)
    for export in replicator.migration.runtime.persist(lambda: find_exports(location)):
        if export.id == load.name:
            return ExportReader(export, source.info.key)
    raise InputError(
        f"The export {load.name} is not in {location}. Put it back, or say where it is with --from-export."
    )
