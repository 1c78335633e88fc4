"""A real Ray cluster of two nodes with one CPU each, on loopback. A process of its own runs it."""

import os
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this keeps Ray on loopback on any system
    "RAY_ENABLE_AUTO_CONNECT": "0",  # or a stray call would start a cluster of its own, on every interface
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}
"""For the cluster, and for whoever joins it."""


class RayCluster:
    def __init__(self, keeper):
        self._keeper = keeper
        self.address = self._answer()

    def add_node(self):
        self._order("add")

    def kill_node(self):
        """With SIGKILL, once it has a worker, which goes with it."""
        self._order("kill")

    def _order(self, order):
        print(order, file=self._keeper.stdin, flush=True)
        self._answer()

    def _answer(self):
        answer = self._keeper.stdout.readline().strip()
        assert answer, "Ray has ended"
        return answer


@contextmanager
def ray_cluster():
    with tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as home:  # short, for its sockets
        # Even with usage statistics off, a head without this file asks the clouds' metadata services where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        environment = os.environ | SETTINGS | {"HOME": home, "RAY_TMPDIR": home}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-P", __file__], env=environment, text=True, **pipes) as keeper:
            yield RayCluster(keeper)


def _await_workers(count):
    import psutil  # Ray brings it

    def is_worker(process):
        with suppress(psutil.Error):
            # Until it has imported Tailrace, Ray would quietly start it on another node.
            is_actor = "TailraceWorker" in " ".join(process.cmdline())
            return is_actor and any("msgspec" in part.path for part in process.memory_maps())

    deadline = time.monotonic() + 60
    while len(list(filter(is_worker, psutil.Process().children(recursive=True)))) != count:
        assert time.monotonic() < deadline, f"there are not {count} workers"
        time.sleep(0.1)


def _keep():
    from ray.cluster_utils import Cluster

    answers, sys.stdout = sys.stdout, sys.stderr
    size = {"num_cpus": 1, "object_store_memory": 200 * 10**6}
    cluster = Cluster()
    try:
        cluster.add_node(**size, include_dashboard=False, no_monitor=True)
        nodes = [cluster.add_node(**size)]
        print(cluster.address, file=answers, flush=True)
        for order in sys.stdin:
            if order.strip() == "add":
                nodes.append(cluster.add_node(**size))
            else:
                _await_workers(len(nodes) + 1)
                cluster.remove_node(nodes.pop(), allow_graceful=False)
                _await_workers(len(nodes) + 1)  # it outlives its node for a moment, in which a fast sync could end
            print("done", file=answers, flush=True)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    _keep()
