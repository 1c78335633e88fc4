"""What all origins share."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

from tailrace.aws.limiter import Limiter
from tailrace.engine.follower import Follower, Outlet
from tailrace.engine.options import Options
from tailrace.engine.shaping import Shaped
from tailrace.errors import UsageError
from tailrace.model.checkpoint import Checkpoint, Load, Mode
from tailrace.model.keys import Key
from tailrace.model.types import Shape
from tailrace.runtime import Runtime
from tailrace.sources.bulk import Bulk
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
        self.key_shapes: Mapping[str, Shape] = {}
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

    def objection(self, checkpoint: Checkpoint) -> str | None:
        """Why going on from this checkpoint takes a resync that the user asks for."""
        return None

    def is_source_of(self, checkpoint: Checkpoint) -> bool:
        return checkpoint.source_id == self.source_id and not self.objection(checkpoint)

    def reason_to_ask(self, checkpoint: Checkpoint) -> str | None:
        """Why a gap must not start a new generation by itself."""
        if checkpoint.source_id != self.source_id:
            return "The table was deleted and created again, so a new snapshot may flag every row as deleted"
        return None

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

    def _generation_after(self, previous: Checkpoint | None, key: Key, **fields: Any) -> Checkpoint:
        mode = previous.mode if previous else self.options.mode or Mode.UNPACKED
        wanted = self.options.mode or (previous and previous.next_mode) or mode
        if previous:
            fields |= {name: getattr(previous, name) for name in ("gap", "rules", "secret_check", "admitted")}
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
