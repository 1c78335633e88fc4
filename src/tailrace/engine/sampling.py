"""The first items of a source or of the stored rows, within bounds, to hold new masks against."""

import logging
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing

import msgspec

from tailrace.decode.sample import Sample, met_by, sample_of
from tailrace.engine.origins import Origin
from tailrace.model.checkpoint import Checkpoint
from tailrace.model.keys import Key
from tailrace.model.rules import Rules
from tailrace.model.values import Item
from tailrace.replica.replica import Replica

log = logging.getLogger(__name__)

SAMPLE_ITEMS = 10_000
SAMPLE_BYTES = 32 * 2**20

_PATIENCE_SECONDS = 10
_LONGEST_SECONDS = 60
_AT_ONCE = 2  # of all tables of a job, since each sample is in memory as a whole


def sample_source(origin: Origin, previous: Checkpoint | None, rules: Rules, watched: Collection[str]) -> Sample:
    runtime = origin.runtime
    with runtime.shared(sample_source, lambda: threading.Semaphore(_AT_ONCE)):
        if watched:
            log.info("Checking the masks against up to %s items.", f"{SAMPLE_ITEMS:,}")
        started = runtime.now()
        with closing(origin.first_pages(previous)) as pages:
            items = _first(pages, watched, lambda: runtime.now() - started)
        return sample_of(items, rules, origin.key(previous), watched)


def sample_rows(replica: Replica, key: Key, rules: Rules, watched: Collection[str]) -> Sample:
    with closing(replica.read_some(SAMPLE_ITEMS)) as rows:
        items = _first(([row.item()] for row in rows), watched, lambda: 0)
    return sample_of(items, rules, key, watched)


def _first(pages: Iterator[Iterable[Item]], watched: Collection[str], elapsed: Callable[[], float]) -> list[Item]:
    """A table with little capacity is slow to read, so that ends early, and sooner once every rule has met a value."""
    items: list[Item] = []
    size = 0
    for page in pages:
        for item in page:
            items.append(item)
            size += len(msgspec.json.encode(item))
            if len(items) >= SAMPLE_ITEMS or size >= SAMPLE_BYTES:
                return items
        if (
            items
            and elapsed() > _PATIENCE_SECONDS
            and (elapsed() > _LONGEST_SECONDS or met_by(items, watched) >= {*watched})
        ):
            break
    return items
