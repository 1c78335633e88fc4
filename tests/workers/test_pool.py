"""The pool and its two kinds of worker, with stand-ins for the process and the actor at the far end."""

import os
import pickle
import threading
import time
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pytest

from tailrace.errors import StoppedError, ThrottledError
from tailrace.runtime import Runtime
from tailrace.workers import Task, WorkerLostError, cluster, pool, processes
from tailrace.workers.pool import WorkerPool
from tailrace.workers.serving import THREADS, TaskServer

ANSWER = Task(partial(int, 42))


class LocalWorker:
    name = "a node"

    def __init__(self, may_start=None):
        self.is_closed = False
        self._may_start = may_start
        self._server = TaskServer()

    def exchange(self, request):
        if self._may_start:
            self._may_start.wait()
        if self.is_closed:
            raise WorkerLostError("A worker was lost.")
        return self._server.serve(request)

    def close(self):
        self.is_closed = True


@pytest.fixture
def runtime():
    with closing(Runtime()) as runtime:
        yield runtime


def engaged(workers, task=ANSWER):
    while not (member := workers.engage(task, None)):
        time.sleep(0.001)
    return member


def test_calls_that_waited_for_a_worker_go_back_to_the_capacity_limit(runtime):
    workers = WorkerPool(LocalWorker, 1, runtime)
    with pytest.raises(ThrottledError):
        workers.await_worker(ANSWER, None)
    assert workers.call(workers.await_worker(ANSWER, None), ANSWER, ()) == 42


def test_a_task_that_no_worker_can_load_fails_no_other(runtime):
    class Denied:
        def __reduce__(self):
            return os.stat, ("",)

    workers = WorkerPool(LocalWorker, 1, runtime)
    assert workers.engage(Task(Denied()), None) is None
    assert workers.call(engaged(workers), ANSWER, ()) == 42


def test_a_worker_that_was_long_in_coming_is_not_idle(runtime):
    has_node = threading.Event()
    workers = WorkerPool(partial(LocalWorker, has_node), 1, runtime)
    workers.engage(ANSWER, None)
    runtime.now = lambda: time.monotonic() + 2 * pool._IDLE_SECONDS
    has_node.set()
    workers._members[0].warming.result()
    assert not workers.shrink()


def test_polls_keep_to_one_worker_until_it_is_full(runtime):
    workers = WorkerPool(LocalWorker, 2, runtime)
    workers.engage(ANSWER, None)
    for member in workers._members:
        member.warming.result()
    members = [workers.engage(ANSWER, None, is_light=True) for _ in range(THREADS + 1)]
    assert [members.count(member) for member in workers._members] == [THREADS, 1]


def test_a_lost_worker_counts_once_however_many_calls_it_had(runtime):
    workers = WorkerPool(LocalWorker, 1, runtime)
    members = [engaged(workers) for _ in range(3)]
    members[0].worker.close()
    for member in members:
        with pytest.raises(WorkerLostError):
            workers.call(member, ANSWER, ())
    assert workers.losses == 1


def test_a_call_that_the_jobs_end_cuts_short_is_not_repeated(runtime, monkeypatch):
    class Interrupted(LocalWorker):
        def exchange(self, request):
            if pickle.loads(request).arguments is not None:
                runtime.close()
            return super().exchange(request)

    monkeypatch.setattr(processes, "_Process", Interrupted)
    monkeypatch.setattr(processes, "usable_cores", lambda: 2)
    monkeypatch.setattr(processes, "WORTHWHILE_SECONDS", 0)
    executor = processes.Processes(runtime)
    engaged(executor._pool)
    with pytest.raises(StoppedError):
        executor.call(ANSWER)


@pytest.fixture
def silent_actor(runtime, monkeypatch):
    """Returns it, and a list of what Ray was asked."""

    def ask(*_):
        asked.append("call")
        return SimpleNamespace(future=Future)

    asked, handle = [], SimpleNamespace(open=SimpleNamespace(remote=ask))
    monkeypatch.setattr(cluster, "_server_class", lambda: SimpleNamespace(remote=lambda: handle))
    monkeypatch.setattr(cluster.ray, "kill", lambda _: asked.append("kill"))
    monkeypatch.setattr(cluster, "_STOP_SECONDS", 0.01)
    return cluster._Actor("1.0", runtime), asked


def test_a_stopped_job_gives_up_on_a_silent_actor(runtime, silent_actor, caplog):
    actor, _ = silent_actor
    runtime.stop.set()
    with pytest.raises(WorkerLostError, match="no answer"):
        actor.exchange(b"")
    assert "take over" not in caplog.text


def test_a_closed_actor_ends_its_calls_and_asks_no_more_of_ray(runtime, silent_actor):
    actor, asked = silent_actor
    waiting = runtime.start(partial(actor.exchange, b""))
    while not asked:
        time.sleep(0.001)
    actor.close()
    assert isinstance(waiting.exception(), WorkerLostError)
    with pytest.raises(WorkerLostError):
        actor.exchange(b"")
    actor.close()
    assert asked == ["call", "kill"]
