"""Work that can be handed to another process, and the executor that keeps it here."""

import pickle
import uuid
from collections.abc import Callable
from functools import cached_property
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Task(Generic[T]):
    """A function that is called many times. A worker gets it once and keeps it, with its clients and open files.

    It, its arguments and its result must be picklable, and a call must be safe to repeat.
    """

    def __init__(self, function: Callable[..., T]) -> None:
        self.function = function
        self.token = uuid.uuid4().bytes

    @cached_property
    def pickled(self) -> bytes:
        return pickle.dumps(self.function)


class Affinity:
    """Calls with one affinity go to the same worker as a rule, which may hold something open for them."""


class Executor:
    """Runs each call in the thread that makes it."""

    is_cluster = False

    def call(self, task: Task[T], *arguments: Any, affinity: Affinity | None = None, is_light: bool = False) -> T:
        """A call that `is_light` is expected to take less work than handing it over would."""
        return task.function(*arguments)

    def rest(self) -> None:
        """No call is under way or soon to come, so other jobs may have the workers' CPUs."""
