"""The first items of a source or of the stored rows, within bounds, to hold new masks against."""

import logging
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing

import msgspec

from tailrace.destinations.protocol import Destination
from tailrace.engine.origins import Origin
from tailrace.model.checkpoint import Checkpoint
from tailrace.model.keys import Key
from tailrace.model.paths import covers
from tailrace.model.rules import Rules
from tailrace.model.sample import Sample, paths_in, sample_of
from tailrace.model.values import Item

log = logging.getLogger(__name__)

SAMPLE_ITEMS = 10_000
SAMPLE_BYTES = 32 * 2**20

_PATIENCE_SECONDS = 10
_AT_ONCE = 2  # of all tables of a job, since each sample is in memory as a whole


def sample_source(origin: Origin, previous: Checkpoint | None, rules: Rules, watched: Collection[str]) -> Sample:
    runtime = origin.runtime
    with runtime.shared(sample_source, lambda: threading.Semaphore(_AT_ONCE)):
        if watched:
            log.info("Checking the masks against up to %s items.", f"{SAMPLE_ITEMS:,}")
        due = runtime.now() + _PATIENCE_SECONDS
        with closing(origin.first_pages(previous)) as pages:
            items = _first(pages, watched, is_late=lambda: runtime.now() > due)
        return sample_of(items, rules, origin.key(previous), watched)


def sample_rows(destination: Destination, key: Key, rules: Rules, watched: Collection[str]) -> Sample:
    with closing(destination.read()) as rows:
        items = _first(([row.item()] for row in rows), watched, is_late=lambda: False)
    return sample_of(items, rules, key, watched)


def _first(pages: Iterator[Iterable[Item]], watched: Collection[str], is_late: Callable[[], bool]) -> list[Item]:
    """A table with little capacity is slow to read, so that ends early once every rule has met a value."""
    items: list[Item] = []
    unmet, size, checked = list(watched), 0, 0
    for page in pages:
        for item in page:
            items.append(item)
            size += len(msgspec.json.encode(item))
            if len(items) >= SAMPLE_ITEMS or size >= SAMPLE_BYTES:
                return items
        if is_late():
            paths, checked = paths_in(items[checked:]), len(items)
            if not (unmet := [rule for rule in unmet if not any(covers(rule, path) for path in paths)]):
                break
    return items
