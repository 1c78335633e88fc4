"""A cluster in this process. All that goes to a worker and back is pickled, and replies can be lost."""

import threading

from tailrace.workers import Executor, WorkerLostError
from tailrace.workers.pool import WorkerPool
from tailrace.workers.serving import TaskServer


class ShakyCluster(Executor):
    is_cluster = True

    def __init__(self, runtime, loses):
        """`loses(number)` says whether a worker dies with the reply of that number."""
        self.lost = self.replies = self.bytes_received = 0
        self.workers = set()
        self._loses = loses
        self._counting = threading.Lock()
        self._pool = WorkerPool(lambda: _Worker(self), 3, runtime)

    def call(self, task, *arguments, affinity=None, is_light=False):
        return self._pool.call(self._pool.await_worker(task, affinity, is_light), task, arguments)

    def rest(self):
        self._pool.empty()

    def pass_on(self, reply):
        with self._counting:
            self.replies += 1
            self.bytes_received += len(reply)
            if self._loses(self.replies):
                self.lost += 1
                raise WorkerLostError("A worker was lost.")
        return reply


class _Worker:
    name = "a node"

    def __init__(self, cluster):
        self._cluster = cluster
        self._server = TaskServer()
        cluster.workers.add(self)

    def exchange(self, request):
        return self._cluster.pass_on(self._server.serve(request))

    def close(self):
        self._cluster.workers.remove(self)
