"""Waiting for the export that a generation has ordered, while its stream is read."""

import logging
from collections.abc import Callable
from functools import partial

from tailrace.engine.scheduler import Read, Scheduler
from tailrace.errors import ResyncNeededError
from tailrace.model.checkpoint import Checkpoint, ExportOrder
from tailrace.sources.export.ordering import Exporter

log = logging.getLogger(__name__)

POLL_SECONDS = 15


def await_export(
    order: ExportOrder, exporter: Exporter, scheduler: Scheduler, save: Callable[[ExportOrder], None]
) -> None:
    """Returns at once. The scheduler's steps then `save` each change of the order, until it is complete."""
    queue = scheduler.queue(workers=1, is_pausable=False)

    def poll(order: ExportOrder, delay: float) -> None:
        queue.add(Read(partial(exporter.advance, order), partial(take, order)), delay)

    def take(before: ExportOrder, order: ExportOrder) -> None:
        if order != before:
            save(order)
        _refuse_failed(order)
        if order.is_complete:
            log.info("The export is ready. It stays in %s until you remove it.", exporter.target)
            return
        if not before.arn and order.arn:
            log.info("Requested the export %s.", order.arn)
        poll(order, POLL_SECONDS)

    poll(order, delay=0)


def require_no_failed_export(checkpoint: Checkpoint) -> None:
    if order := checkpoint.awaited_export:
        _refuse_failed(order)


def _refuse_failed(order: ExportOrder) -> None:
    """Another export costs money and may fail alike, so the user must ask for it."""
    if order.failure:
        raise ResyncNeededError(
            f"The table's export failed: {order.failure}. Mend that, and run `tailrace resync` to request another."
        )
