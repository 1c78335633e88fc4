"""The copy, during which the source's changes only go into the journal."""

import logging
from contextlib import closing
from functools import partial

from tailrace.engine import progress
from tailrace.engine.progress import Progress
from tailrace.errors import InputError
from tailrace.migrate.lease import LEASE_SECONDS
from tailrace.migrate.relay import Relay
from tailrace.migrate.state import Phase, Side
from tailrace.model.checkpoint import Load
from tailrace.sources.bulk import Bulk
from tailrace.sources.export import ExportReader, find_exports
from tailrace.sources.scan import estimate
from tailrace.transfer.cluster_copy import ClusterCopying, Fence
from tailrace.transfer.copy import OPEN_PARTS, Copying, VerbatimScan

log = logging.getLogger(__name__)


def fill(relay: Relay) -> None:
    while relay.state.loads:
        _copy(relay, *relay.state.loads)
    relay.commit(phase=Phase.FOLLOWING)


def _copy(relay: Relay, load: Load, *later: Load) -> None:
    copying = _copying(relay, load)
    with closing(copying):
        relay.also_commit = lambda: {"loads": (copying.position(), *later)}
        while not copying.done:
            position = copying.position()
            relay.progress = Progress(progress.Phase.SNAPSHOTTING, position.items, position.expected_items)
            relay.step()
    relay.also_commit = dict
    relay.commit(loads=later, copied=relay.state.copied + copying.position().items)


def _copying(relay: Relay, load: Load) -> Copying | ClusterCopying:
    bulk, workers, scheduler = _bulk(relay, load), relay.state.settings.workers, relay.scheduler
    read_limiter = relay.ends[Side.SOURCE].reads if load.segments else None
    if not (executor := relay.migration.executor).is_cluster:
        writer = relay.tools.writer(Side.TARGET)
        return Copying(
            load, bulk, writer, scheduler, workers=workers, read_limiter=read_limiter, guard=relay.tools.guard
        )
    target, parts = relay.ends[Side.TARGET], max(workers, OPEN_PARTS)
    reads, writes = scheduler.queue(parts, read_limiter), scheduler.queue(parts, target.writes)
    fence = Fence(relay.lease.permit, LEASE_SECONDS, partial(relay.draft.doubt, Side.TARGET))
    return ClusterCopying(load, bulk, target.table, target.info.key, reads, writes, executor, fence)


def _bulk(relay: Relay, load: Load) -> Bulk:
    source, location = relay.ends[Side.SOURCE], str(relay.state.settings.from_export)
    if load.segments:
        log.info("Copying %s: %s.", source.info.arn, estimate(source.info, source.reads.rate))
        return VerbatimScan(source.table, source.info, load.segments, source.reads.rate)
    for export in relay.migration.runtime.persist(lambda: find_exports(location)):
        if export.id == load.name:
            return ExportReader(export, source.info.key)
    raise InputError(
        f"The export {load.name} is not in {location}. Put it back, or say where it is with --from-export."
    )
