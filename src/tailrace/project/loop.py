"""The loop, whose one thread takes the steps of all tables. What may block runs beside it, on a few threads."""

import heapq
import itertools
import logging
import math
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from tailrace.engine.steps import Step, Steps
from tailrace.lane import Lane, Places
from tailrace.runtime import Runtime

log = logging.getLogger(__name__)

_THREADS = 16
_LONGEST_TURN_SECONDS = 0.2
_SHORTEST_TURN_SECONDS = 0.005  # results gather meanwhile, and one step takes in several


@dataclass(eq=False)
class _Task:
    steps: Steps[None]
    context: Context = field(default_factory=copy_context)
    step: Step | None = None
    resumption: Future[Step | None] | None = None
    """While its generator runs. It gives the next step, or None at the end."""
    due_at: float = math.inf
    awaited: Collection[Future[Any]] = ()


class Loop:
    """Only one thread may call it."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._lane = Lane(runtime, Places(_THREADS, runtime.now))
        self._tasks: set[_Task] = set()
        self._woken: SimpleQueue[_Task] = SimpleQueue()
        self._timers: list[tuple[float, int, _Task]] = []
        self._arrivals = itertools.count()
        self._turned_at = -math.inf
        self._has_told_of_stop = False

    def __len__(self) -> int:
        return len(self._tasks)

    def add(self, steps: Steps[None]) -> None:
        self._tasks.add(task := _Task(steps))
        self._resume(task, steps.__next__)

    def turn(self) -> None:
        """Wait a moment at most, and take the steps that are due."""
        self._lane.tend()
        for task in self._due():
            if task.resumption and task.resumption.done():
                task.step, task.resumption = task.resumption.result(), None
                if not task.step:
                    self._tasks.remove(task)
            if task.step:
                self._take_step(task, task.step)

    def _due(self) -> list[_Task]:
        now, timers = self._runtime.now, self._timers
        if (early := self._turned_at + _SHORTEST_TURN_SECONDS - now()) > 0:
            time.sleep(early)
        while timers and timers[0][0] != timers[0][2].due_at:
            heapq.heappop(timers)
        seconds = min(timers[0][0] - now() if timers else math.inf, _LONGEST_TURN_SECONDS)
        due = []
        with suppress(Empty):
            due.append(self._woken.get(timeout=max(0, seconds)))
        due += [self._woken.get() for _ in range(self._woken.qsize())]
        self._turned_at = now()
        while timers and timers[0][0] <= self._turned_at:
            due_at, _, task = heapq.heappop(timers)
            if due_at == task.due_at:
                due.append(task)
        if self._runtime.stop.is_set() and not self._has_told_of_stop:
            self._has_told_of_stop = True
            due += self._tasks
        return list(dict.fromkeys(due))

    def _take_step(self, task: _Task, step: Step) -> None:
        try:
            wait = task.context.run(step)
        except BaseException as error:
            self._resume(task, partial(task.steps.throw, error))
            return
        if wait is None:
            self._resume(task, task.steps.__next__)
            return
        for future in wait.futures:
            if future not in task.awaited:
                future.add_done_callback(lambda _: self._woken.put(task))
        task.awaited, task.due_at = set(wait.futures), self._runtime.now() + wait.seconds
        heapq.heappush(self._timers, (task.due_at, next(self._arrivals), task))

    def _resume(self, task: _Task, resume: Callable[[], Step]) -> None:
        def run() -> Step | None:
            try:
                return task.context.run(resume)
            except StopIteration:
                return None
            except Exception:  # as from an observer, outside any attempt
                log.exception("A table's sync has ended unexpectedly, and the others go on.")
                return None

        task.step, task.awaited, task.due_at = None, (), math.inf
        task.resumption = self._lane.start(run)
        task.resumption.add_done_callback(lambda _: self._woken.put(task))
