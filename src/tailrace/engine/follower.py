"""What a job needs of the reader of its stream, and gives to it."""

from collections.abc import Callable, Sized
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from tailrace.engine.scheduler import Scheduler
from tailrace.model.changes import Changes
from tailrace.model.checkpoint import StreamPosition
from tailrace.workers import Executor

T = TypeVar("T", bound=Sized)


@dataclass(frozen=True)
class Outlet(Generic[T]):
    scheduler: Scheduler
    executor: Executor
    prepare: Callable[[Changes], T]
    """Runs in the worker that read them, so it must be picklable."""
    deliver: Callable[[T], None]


class Follower(Protocol):
    changes: int
    unreadable: int
    """Records that were reported and left out."""

    @property
    def caught_up(self) -> bool:
        """A guess. It may end a run or show in a status, and never decides what is skipped."""

    def aim(self) -> None:
        """From here on, having caught up means having read all that was written before now."""

    def tend(self) -> None:
        """List the shards again when it is time."""

    def position(self) -> StreamPosition: ...

    def current_to(self) -> float | None: ...

    def lag(self) -> float | None: ...
