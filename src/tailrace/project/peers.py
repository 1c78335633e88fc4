"""A connection's rule is for all its tables, and needs to meet a value in only one of them."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from tailrace.decode.sample import Sample
from tailrace.engine.preview import Peers, sample_rows, sample_source
from tailrace.errors import StoppedError, TailraceError
from tailrace.model.checkpoint import Checkpoint
from tailrace.project.active_connection import ActiveConnection
from tailrace.sources.source import wanted_rules

T = TypeVar("T")

_FRESH_SECONDS = 600


class ConnectionPeers(Peers):
    def __init__(self, active: ActiveConnection, table: str, without_source: bool = False) -> None:
        self._link = active
        self._table = table
        self._without_source = without_source
        self._shared = active.shared_masks(table)
        self._memory = active.runtime.shared((_Memory, active, without_source), lambda: _Memory(active.runtime.now))

    def sample(self, take: Callable[[], Sample]) -> Sample:
        return self._memory.recall((Sample, self._table), take) if self._shared else take()

    def met(self, rules: Collection[str]) -> frozenset[str]:
        shared = self._shared.intersection(rules)
        return shared & self._memory.recall(Checkpoint, self._met_before) if shared else frozenset()

    def search(self, rules: Collection[str]) -> Sample:
        missing, items = set(wanted := self._shared.intersection(rules)), 0
        for sample in self._samples() if missing else ():
            missing -= sample.met
            items += sample.items
            if not missing:
                return Sample(met=wanted)
        return Sample(items, met=wanted - missing)

    def _tables(self) -> list[str]:
        active = self._link

        def find() -> list[str]:
            find_others = (
                active.remembered_tables if self._without_source else partial(active.found_tables, remember=False)
            )
            return sorted(active.named_tables() | (_unless_failing(find_others) or set()))

        return self._memory.recall(ActiveConnection, find)

    def _met_before(self) -> set[str]:
        checkpoints = (_unless_failing(partial(self._checkpoint, table)) for table in self._tables())
        judged = [checkpoint for checkpoint in checkpoints if checkpoint and checkpoint.unmet is not None]
        return {rule for each in judged for rule in each.rules.masked if rule not in (each.unmet or ())}

    def _checkpoint(self, table: str) -> Checkpoint | None:
        with closing(self._link.replica(table)) as replica:
            stored = replica.peek()
        return stored.checkpoint if stored else None

    def _samples(self) -> Iterator[Sample]:
        for table in self._tables():
            recall = partial(self._memory.recall, (Sample, table), partial(self._take, table))
            if table != self._table and (sample := _unless_failing(recall)):
                yield sample

    def _take(self, table: str) -> Sample:
        options, checkpoint = self._link.options(table), self._checkpoint(table)
        rules = wanted_rules(options, None)
        if not self._without_source:
            return sample_source(self._link.source(table, options), checkpoint, rules, rules.masked)
        with closing(self._link.replica(table)) as replica:
            return sample_rows(replica, checkpoint.key, rules, rules.masked) if checkpoint else Sample()


class _Memory:
    """All tables start at once, and each would otherwise ask the same of every other."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._answers: dict[Hashable, tuple[float, Any]] = {}
        self._locks: dict[Hashable, threading.Lock] = defaultdict(threading.Lock)
        self._lock = threading.Lock()

    def recall(self, question: Hashable, find_out: Callable[[], T]) -> T:
        with self._lock:
            lock = self._locks[question]
        with lock:
            if question not in self._answers or self._clock() > self._answers[question][0]:
                found = find_out()
                self._answers[question] = self._clock() + _FRESH_SECONDS, found
            answer: T = self._answers[question][1]
            return answer


def _unless_failing(work: Callable[[], T]) -> T | None:
    """Another table reports its own failure."""
    try:
        return work()
    except StoppedError:
        raise
    except TailraceError:
        return None
