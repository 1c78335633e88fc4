"""What a job tells of itself while it runs."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from tailrace.health import Outages
from tailrace.model.checkpoint import Checkpoint


class Phase(StrEnum):
    WAITING = "waiting"
    """For its turn to be snapshotted. Its stream is read meanwhile."""
    EXPORTING = "exporting"
    """DynamoDB has yet to deliver the export that was ordered. The stream is read meanwhile."""
    SNAPSHOTTING = "snapshotting"
    CATCHING_UP = "catching-up"
    LIVE = "live"
    STALLED = "stalled"
    """The sync is waiting out an outage."""
    FAILED = "failed"
    """The last run failed, or was killed."""
    IDLE = "idle"
    NEEDS_RESYNC = "needs-resync"
    VERIFYING = "verifying"
    BACKFILLING = "backfilling"
    """Its items are manifests."""


@dataclass(frozen=True)
class Progress:
    phase: Phase
    items: int = 0
    """Read so far from the Scan, export or file under way."""
    expected_items: int | None = None
    changes: int = 0
    """Read from the stream in this run."""
    lag_seconds: float | None = None
    outages: Outages = ()


Observer = Callable[[Progress], None]


def phase_of(checkpoint: Checkpoint, running: bool, outages: Outages = ()) -> Phase:
    order = checkpoint.awaited_export
    if checkpoint.needs_resync or (order and order.failure):
        return Phase.NEEDS_RESYNC
    if outages:
        return Phase.STALLED if running else Phase.FAILED
    if order:
        return Phase.EXPORTING
    if checkpoint.loads or checkpoint.next_mode:
        return Phase.SNAPSHOTTING if checkpoint.next_mode or checkpoint.loads[0].full else Phase.CATCHING_UP
    if checkpoint.stream and not checkpoint.stream.caught_up:
        return Phase.CATCHING_UP
    return Phase.LIVE if running and checkpoint.stream else Phase.IDLE
