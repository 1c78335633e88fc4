"""Threads, their turns, time and retries: all that makes one run differ from the next."""

import logging
import math
import random
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Hashable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from contextvars import copy_context
from enum import StrEnum
from typing import Any, TypeVar, cast

from tailrace.errors import End, OutageError, StoppedError, ThrottledError, TransientError, UsageError, sentence
from tailrace.health import Effort

log = logging.getLogger(__name__)

T = TypeVar("T")

OUTAGE_SECONDS = 15 * 60
FIRST_CONTACT_SECONDS = 3  # what has never answered is more likely misspelled than down

_FIRST_DELAY = 0.05
_LONGEST_DELAY = 5
_FIRST_RESTART = 5
_LONGEST_RESTART = 40  # so that the end of an outage is known within a minute
_SOUND_RUN_SECONDS = 300
_SILENT_ATTEMPTS = 3
_WARNING_SECONDS = 30
_MAX_THREADS = 8192  # they start only as needed: callers bound what is in flight, but an outage may hold up every table

MAX_WORKERS = 256
FEW_TABLES = 8
"""In a job with more, the tables wait for each other here and there, so that they can share work."""


class ExecutorKind(StrEnum):
    PROCESSES = "processes"
    THREADS = "threads"
    RAY = "ray"


def require_supported_system() -> None:
    """Files are locked, linked and replaced as only these do it."""
    if sys.platform not in ("linux", "darwin"):
        raise UsageError(f"Tailrace runs on Linux, macOS and WSL, and this is {sys.platform}.", "On Windows, use WSL.")


class Runtime:
    def __init__(self, stop: threading.Event | None = None, patience: float = OUTAGE_SECONDS) -> None:
        require_supported_system()
        self.stop = stop or threading.Event()
        self.patience = patience
        """How long an outage is outlasted. Throttling is outlasted for ever."""
        self.random = random.Random()
        self._threads = ThreadPoolExecutor(_MAX_THREADS, thread_name_prefix="tailrace")
        self._warned_at = -math.inf
        self._shared: dict[Hashable, object] = {}
        self._sharing = threading.Lock()
        self._closing = ExitStack()

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """The one object that all tables of the job use for `key`."""
        with self._sharing:
            if key not in self._shared:
                self._shared[key] = make()
            return cast(T, self._shared[key])

    def now(self) -> float:
        """Seconds on a clock that only measures durations."""
        return time.monotonic()

    def wall_time(self) -> float:
        """Epoch seconds on this machine's clock, which may differ from AWS's."""
        return time.time()

    def sleep(self, seconds: float) -> None:
        self.stop.wait(seconds)
        self.raise_if_stopped()

    def raise_if_stopped(self) -> None:
        if self.stop.is_set():
            raise StoppedError("Stopped before the job was done.")

    def start(self, work: Callable[[], T]) -> Future[T]:
        return self._threads.submit(copy_context().run, work)  # so that its logs name the same table

    def refusal(self, error: RuntimeError) -> Exception:
        """For those who wait for work that `start` has refused, as it does once the job has ended."""
        return StoppedError("The job has ended.") if self.stop.is_set() else error

    def wait(self, futures: Collection[Future[Any]], seconds: float) -> None:
        """Until one of the futures is done or the time is up."""
        if futures:
            wait(futures, seconds, FIRST_COMPLETED)
        else:
            self.stop.wait(seconds)

    def wait_for_all(self, futures: Collection[Future[Any]]) -> None:
        while busy := [future for future in futures if not future.done()]:
            self.wait(busy, 1)

    def persist(self, work: Callable[[], T], patience: float | None = None, end: End = End.SOURCE) -> T:
        """Repeat `work` until it no longer fails in a way that may pass."""
        backoff = Backoff(self, patience)
        with Effort(end) as effort:
            while True:
                try:
                    return work()
                except TransientError as error:
                    effort.note(error)
                    self.sleep(backoff.delay_after(error))

    def warn_of_retries(self, error: TransientError) -> None:
        if self.now() - self._warned_at >= _WARNING_SECONDS:
            self._warned_at = self.now()
            log.warning("%s Backing off and trying again.", sentence(error))

    def on_close(self, release: Callable[[], None]) -> None:
        self._closing.callback(release)

    def close(self) -> None:
        self._closing.close()
        self._threads.shutdown(wait=False)  # what has been started still runs, since others may be waiting for it


class Backoff:
    """The waits between attempts at one piece of work."""

    def __init__(self, runtime: Runtime, patience: float | None = None) -> None:
        self._runtime = runtime
        self._patience = runtime.patience if patience is None else patience
        self._attempts = 0
        self._began = runtime.now()
        self._down_since: float | None = None

    def delay_after(self, error: TransientError) -> float:
        """Raises once an outage has lasted too long."""
        now = self._runtime.now()
        if isinstance(error, ThrottledError):
            self._down_since = None
        elif self._down_since is None:
            self._down_since = now
        elif now - self._down_since > self._patience:
            raise OutageError(error, now - self._began)
        self._attempts += 1
        if self._attempts > _SILENT_ATTEMPTS:
            self._runtime.warn_of_retries(error)
        longest = min(_LONGEST_DELAY, _FIRST_DELAY * 2 ** min(self._attempts, 10))
        return self._runtime.random.uniform(longest / 2, longest)


class Restarts:
    """The waits between runs of a follower that fail, though not in a lasting way."""

    def __init__(self) -> None:
        self._delay = 0

    def delay_after(self, run_seconds: float) -> float:
        if run_seconds > _SOUND_RUN_SECONDS:
            self._delay = 0
        self._delay = min(max(_FIRST_RESTART, 2 * self._delay), _LONGEST_RESTART)
        return self._delay


class Gate:
    """A semaphore that admits in order of arrival. With an ordinary one, a busy table could starve the others."""

    def __init__(self, width: int = 1) -> None:
        self._lock = threading.Lock()
        self._free = width
        self._queue: deque[threading.Event] = deque()

    @property
    def has_queue(self) -> bool:
        return bool(self._queue)

    def __enter__(self) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            admitted = threading.Event()
            self._queue.append(admitted)
        try:
            admitted.wait()
        except BaseException:  # an interrupt must not take the place with it
            with self._lock:
                if admitted.is_set():
                    self._pass_on()
                else:
                    self._queue.remove(admitted)
            raise

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._pass_on()

    def _pass_on(self) -> None:
        if self._queue:
            self._queue.popleft().set()
        else:
            self._free += 1
