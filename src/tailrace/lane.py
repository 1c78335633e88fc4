"""Bounds on the threads that the tables of a job take. Work waits in a queue, and not on a thread."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from tailrace.runtime import Runtime

T = TypeVar("T")
_Queued = tuple[Future[Any], Callable[[], Any]]

_STANDSTILL_SECONDS = 1
_STUCK_SECONDS = 30


class Places:
    """So many holders are at work at once. With a `clock`, those that are stuck lose their place, and go on without."""

    def __init__(self, count: int, clock: Callable[[], float] | None = None) -> None:
        self._count = count
        self._clock = clock or (lambda: 0.0)
        self._lock = threading.Lock()
        self._taken_at: dict[object, float] = {}
        self._moved_at = 0.0

    def take(self, holder: object) -> bool:
        """Returns whether there was room."""
        with self._lock:
            now = self._clock()
            if len(self._taken_at) >= self._count:
                # A mere overload keeps them moving, and more holders would only make it worse.
                if now - self._moved_at > _STANDSTILL_SECONDS:
                    self._taken_at.clear()
                elif now - self._taken_at[oldest := next(iter(self._taken_at))] > _STUCK_SECONDS:
                    del self._taken_at[oldest]
                else:
                    return False
            self._taken_at[holder] = self._moved_at = now
            return True

    def note_progress(self) -> None:
        """Of any holder, also one that has lost its place: those that came after it may merely be waiting for it."""
        self._moved_at = self._clock()

    def leave(self, holder: object) -> None:
        with self._lock:
            self._taken_at.pop(holder, None)
            self.note_progress()


class Lane:
    """Runs work in order of arrival, on as many threads as it has places."""

    def __init__(self, runtime: Runtime, places: Places) -> None:
        self._runtime = runtime
        self._places = places
        self._lock = threading.Lock()
        self._queue: deque[_Queued] = deque()

    def start(self, work: Callable[[], T]) -> Future[T]:
        with self._lock:
            if self._queue or not self._places.take(holder := object()):
                future: Future[T] = Future()
                self._queue.append((future, partial(copy_context().run, work)))
                return future
        future = self._runtime.start(work)
        future.add_done_callback(partial(self._pass_on, holder))
        return future

    def tend(self) -> None:
        """Let the queue go past work that is stuck. Whoever waits for queued work calls this now and then."""
        while self._queue and (queued := self._next()):
            first = [queued]
            try:
                self._runtime.start(partial(self._work_off, first))
            except RuntimeError as error:  # no thread will run it, so nobody must go on waiting for it
                with suppress(IndexError):
                    future, _ = first.pop()
                    self._places.leave(future)
                    future.set_exception(self._runtime.refusal(error))

    def _pass_on(self, holder: object, _: object) -> None:
        with self._lock:  # `start` may have found no room, and be about to queue its work
            self._places.leave(holder)
        self.tend()

    def _next(self) -> _Queued | None:
        with self._lock:
            return self._queue.popleft() if self._queue and self._places.take(self._queue[0][0]) else None

    def _work_off(self, first: list[_Queued]) -> None:
        """The first comes in a list, so that the rows that it holds are freed as soon as it is done."""
        queued: _Queued | None = first.pop()
        while queued:
            future, work = queued
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)
            self._places.leave(future)
            queued = self._next()
