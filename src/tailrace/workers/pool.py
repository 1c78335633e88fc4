"""Workers that are started as the work calls for them, replaced when lost, and stopped when idle."""

import pickle
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar
from weakref import WeakSet

from tailrace.errors import StoppedError, ThrottledError, TransientError
from tailrace.runtime import Runtime
from tailrace.wording import current_fronts
from tailrace.workers.executor import Affinity, Task
from tailrace.workers.serving import THREADS, Call, UnknownTaskError

T = TypeVar("T")

_IDLE_SECONDS = 60
_QUEUE_SECONDS = 10
_POLL_SECONDS = 0.02
_FIRST_WORKERS = 2  # then their number doubles for as long as all are busy


class WorkerLostError(TransientError):
    """The call may have run, and may even be running still."""


class Worker(Protocol):
    name: str
    """Where it runs."""

    def exchange(self, request: bytes) -> bytes:
        """Has its `Server` answer. Many threads call at once."""

    def close(self) -> None:
        """Calls that are waiting raise WorkerLostError."""


@dataclass(eq=False)
class Member:
    worker: Worker
    warming: Future[None]
    used_at: float
    calls: int = 0
    affinities: WeakSet[Affinity] = field(default_factory=WeakSet)


class WorkerPool:
    def __init__(self, start_worker: Callable[[], Worker], size: int, runtime: Runtime) -> None:
        self.losses = 0
        """Of workers, however many calls each had under way."""
        self._start_worker = start_worker
        self._size = size
        self._runtime = runtime
        self._members: list[Member] = []
        self._lock = threading.Lock()
        runtime.on_close(self.close)

    @property
    def is_open(self) -> bool:
        return self._size > 0

    def engage(self, task: Task[Any], affinity: Affinity | None, is_light: bool = False) -> Member | None:
        """A worker for one `call`, or None while none is ready. Raises what kept one from starting."""
        with self._lock:
            ready = self._ready()
            # Light calls are packed, so that a job that only polls leaves the other workers to end.
            free = next((member for member in ready if member.calls < (THREADS if is_light else 1)), None)
            if not free:
                while len(self._members) < min(self._size, max(_FIRST_WORKERS, 2 * len(ready))):
                    self._start(task)
            if not ready:
                return None
            member = _preferred(affinity, ready) if affinity else free or min(ready, key=lambda member: member.calls)
            member.calls += 1
            return member

    def await_worker(self, task: Task[Any], affinity: Affinity | None, is_light: bool = False) -> Member:
        """A call that had to wait is sent back. Or all that a capacity limit let through since would run at once."""
        if member := self.engage(task, affinity, is_light):
            return member
        deadline = self._runtime.now() + _QUEUE_SECONDS
        while not self._has_ready_worker():
            if not self.is_open:
                raise StoppedError("The job has ended.")
            if self._runtime.now() > deadline:
                raise TransientError("No worker has started. The cluster may have no free CPU.")
            self._runtime.sleep(_POLL_SECONDS)
        raise ThrottledError("The workers have only just started.")

    def call(self, member: Member, task: Task[T], arguments: tuple[Any, ...]) -> T:
        try:
            return _ask(member.worker, task, arguments)
        except WorkerLostError:
            with self._lock:
                self.losses += member in self._members
                self._dismiss(member)
            raise
        finally:
            with self._lock:
                member.calls -= 1
                member.used_at = self._runtime.now()

    def shrink(self) -> bool:
        """Stop the idle workers. Returns whether that has left none."""
        with self._lock:
            since = self._runtime.now() - _IDLE_SECONDS
            is_slack = any(member.warming.done() and not member.calls for member in self._members)
            idle = [member for member in self._members if is_slack and not member.calls and member.used_at < since]
            for member in idle:
                self._dismiss(member)
            return bool(idle) and not self._members

    def empty(self) -> None:
        with self._lock:
            while self._members:
                self._dismiss(self._members[0])

    def close(self) -> None:
        self._size = 0
        self.empty()

    def _has_ready_worker(self) -> bool:
        with self._lock:
            return bool(self._ready())

    def _ready(self) -> list[Member]:
        warm = [member for member in self._members if member.warming.done()]
        for member in warm:
            if error := member.warming.exception():
                self.losses += 1
                self._dismiss(member)
                raise error
        return warm

    def _start(self, task: Task[Any]) -> None:
        def warm() -> None:
            # An error in the reply is for the task's own calls to meet, and not for those of another table.
            worker.exchange(pickle.dumps(Call(task.token, task.pickled, None)))
            with self._lock:
                member.used_at = self._runtime.now()  # it may have waited minutes for a new node

        worker = self._start_worker()
        member = Member(worker, self._runtime.start(warm), self._runtime.now())
        self._members.append(member)

    def _dismiss(self, member: Member) -> None:
        if member in self._members:
            self._members.remove(member)
            member.worker.close()


def _preferred(affinity: Affinity, ready: list[Member]) -> Member:
    """An affinity moves only to even out the workers, since whatever it had open must be opened again."""
    emptiest = min(ready, key=lambda member: len(member.affinities))
    for member in ready:
        if affinity in member.affinities and len(member.affinities) <= len(emptiest.affinities) + 1:
            return member
        member.affinities.discard(affinity)
    emptiest.affinities.add(affinity)
    return emptiest


def _ask(worker: Worker, task: Task[T], arguments: tuple[Any, ...]) -> T:
    result: T
    call = Call(task.token, None, arguments, current_fronts())
    result, error = pickle.loads(worker.exchange(pickle.dumps(call)))
    if isinstance(error, UnknownTaskError):
        result, error = pickle.loads(worker.exchange(pickle.dumps(call._replace(function=task.pickled))))
    if error:
        if not isinstance(error, TransientError):
            error.finding = f"On {worker.name}: {error.finding}"  # it may lack credentials or files that the job has
        raise error
    return result
