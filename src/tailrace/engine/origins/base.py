"""What all origins share."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import Any

from tailrace.clients.aws.limiter import Limiter
from tailrace.engine.follower import Follower, Outlet
from tailrace.engine.shaping import Shaped
from tailrace.errors import UsageError
from tailrace.model.checkpoint import Checkpoint, GapError, Load, Mode
from tailrace.model.consequences import Consequence
from tailrace.model.keys import Key
from tailrace.model.rules import Rules
from tailrace.model.types import ColumnType, Kind
from tailrace.model.values import Item
from tailrace.runtime import Runtime
from tailrace.settings import Options
from tailrace.sources.bulk import START, Bulk
from tailrace.sources.kinesis.records import Masks
from tailrace.workers import Executor


class Origin(ABC):
    name: str | None
    """The source table's, if it is known."""
    source: str
    source_id: str

    def __init__(self, options: Options, runtime: Runtime) -> None:
        self.options = options
        self.runtime = runtime
        self.limiter: Limiter | None = None
        self.key_types: Mapping[str, ColumnType] = {}
        self.shortfall: str | None = None
        """What the source holds but cannot be loaded."""

    def now(self) -> float:
        return time.time()

    def executor(self) -> Executor:
        return self.options.execution.executor(self.runtime)

    def prepare(self) -> None:  # noqa: B027 (most origins need nothing)
        """Called before a sync takes the table over."""

    def require_snapshot(self) -> None:  # noqa: B027 (as above)
        """Called before that, if a new generation is going to begin."""

    def is_taking_snapshot(self, checkpoint: Checkpoint) -> bool:
        """Whether all that a resync would do is already under way, and has been paid for."""
        return False

    def require_history(self) -> None:
        raise UsageError("History comes from a stream, so it needs a live table, as in dynamodb://TABLE.")

    def is_partial(self) -> bool:
        """Whether the full load that has just been read turned out to lack items."""
        return False

    def consequences(self, previous: Checkpoint | None) -> list[Consequence]:
        """Of reading from here at all, whatever the rules are."""
        return []

    def forwarded_masks(self, previous: Checkpoint | None) -> Rules:
        """Those that the changes come with, and that a snapshot must therefore have too."""
        return Rules()

    def adopt(self, masks: Masks) -> bool:
        """Take masks that a record has shown among the forwarded ones. False if that would not help."""
        return False

    def cost(self) -> str:
        """Of a snapshot, in words."""
        return ""

    def reason_to_read(self, checkpoint: Checkpoint) -> str | None:
        """Why a mere sync would read the source in full."""
        if checkpoint.needs_resync and checkpoint.gap:
            return checkpoint.gap.cause
        if checkpoint.stream and self.now() - checkpoint.complete_until > checkpoint.stream.retention_seconds:
            return "the stream no longer keeps the changes since the last sync"
        try:
            if self.resume(checkpoint).generation != checkpoint.generation:
                return "no stream tells what has changed"
        except GapError as error:
            return error.gap.cause
        return "its snapshot is unfinished" if any(load.full for load in checkpoint.loads) else None

    def first_pages(self, previous: Checkpoint | None) -> Generator[Iterable[Item], None, None]:
        """Items for a sample, for as long as they are asked for."""
        for bulk in self.contents(self.begin(previous)):
            yield from self._pages(bulk, in_turn=False)

    def key_kinds(self) -> dict[str, Kind]:
        """Of a source that nothing else tells from another table."""
        return {}

    def objection(self, checkpoint: Checkpoint, rules: Rules) -> str | None:
        """Why going on from this checkpoint takes a resync that the user asks for."""
        return None

    def is_source_of(self, checkpoint: Checkpoint) -> bool:
        return checkpoint.source_id == self.source_id and not self.objection(checkpoint, checkpoint.rules)

    def reason_to_ask(self, checkpoint: Checkpoint) -> str | None:
        """Why a gap must not start a new generation by itself."""
        if checkpoint.source_id != self.source_id:
            return "The table was deleted and created again, so a new snapshot may flag every row as deleted"
        return None

    @abstractmethod
    def key(self, previous: Checkpoint | None) -> Key: ...

    @abstractmethod
    def begin(self, previous: Checkpoint | None) -> Checkpoint:
        """The checkpoint of the next generation, with nothing read yet."""

    @abstractmethod
    def resume(self, checkpoint: Checkpoint) -> Checkpoint:
        """Where this run starts. Raises GapError if changes were missed."""

    def follow(self, checkpoint: Checkpoint, outlet: Outlet[Shaped]) -> Follower | None:
        """Begin to read the stream, if there is one."""
        return None

    def follow_up(self, checkpoint: Checkpoint) -> Checkpoint:
        """The checkpoint with any loads that are due now that its own are done."""
        return checkpoint

    @abstractmethod
    def bulk(self, checkpoint: Checkpoint, load: Load) -> Bulk: ...

    @abstractmethod
    def contents(self, checkpoint: Checkpoint) -> Iterator[Bulk]:
        """Everything that the source holds now, for `verify`."""

    def _pages(self, bulk: Bulk, in_turn: bool) -> Iterator[Iterable[Item]]:
        """Part after part, or a page of each `in_turn`."""
        with closing(bulk):
            waiting = deque((part, START) for part in self.runtime.persist(bulk.parts))
            while waiting:
                part, cursor = waiting.popleft()
                if self.limiter and (delay := self.limiter.delay()):
                    self.runtime.sleep(delay)
                self.runtime.raise_if_stopped()
                page = self.runtime.persist(partial(bulk.read, part, cursor, 0))
                if self.limiter:
                    self.limiter.charge(page.capacity)
                yield (change.item for change in page.changes)
                if page.cursor is not None:
                    waiting.insert(len(waiting) if in_turn else 0, (part, page.cursor))

    def _generation_after(self, previous: Checkpoint | None, key: Key, **fields: Any) -> Checkpoint:
        mode = previous.mode if previous else self.options.mode or Mode.UNPACKED
        wanted = self.options.mode or (previous and previous.next_mode) or mode
        if previous:
            lasting = ("gap", "rules", "secret_check", "doubts", "former_hashes", "admitted", "whole_entities")
            fields |= {name: getattr(previous, name) for name in lasting}
        return Checkpoint(
            source=self.source,
            source_id=self.source_id,
            key=key,
            generation=previous.generation + 1 if previous else 1,
            started_at=self.now(),
            mode=mode,
            next_mode=None if wanted is mode else wanted,
            **fields,
        )


def key_objection(checkpoint: Checkpoint, key: Key) -> str | None:
    """A key that never loaded in full, or that merged items, was a mistake and may simply be replaced."""
    was_mistake = checkpoint.shadowed_items or any(load.full for load in checkpoint.loads)
    if set(key) == set(checkpoint.key) or was_mistake:
        return None
    return f"it was loaded with the key {','.join(checkpoint.key)}, not {','.join(key)}"
