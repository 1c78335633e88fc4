"""Runs a command, and writes what its whole process tree used: `python -m benchmarks.watcher FILE COMMAND...`.

The kernel adds a process's CPU time and peak memory to those of whoever waits for it. This process adopts the tree's
orphans and waits for them too, so that none is lost. It also keeps a large caller's size out of the command's peak.
"""

import ctypes
import json
import os
import resource
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from benchmarks import processes

_PR_SET_CHILD_SUBREAPER = 36  # from linux/prctl.h
_LOOK_SECONDS = 0.1
_LINGER_SECONDS = 10
_ROUNDING_SECONDS = 0.1


class _Tree:
    """What was last seen of each process. The kernel itself keeps only the largest peak."""

    def __init__(self) -> None:
        self.peaks_mb: dict[int, float] = {}
        self.cpu_seconds: dict[int, float] = {}

    def watch(self) -> None:
        descendants = processes.Descendants(os.getpid())
        while True:
            time.sleep(_LOOK_SECONDS)
            for pid in descendants.now():
                if peak := processes.peak_mb(pid):
                    self.peaks_mb[pid] = peak
                    self.cpu_seconds[pid] = processes.cpu_seconds(pid, with_children=False)


def _kill_all(*_: object) -> None:
    while pids := processes.Descendants(os.getpid()).now():
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        with suppress(ChildProcessError):
            os.wait()
    sys.exit("The command's processes were killed, because it was interrupted or left some running.")


def _run(command: list[str]) -> tuple[int, float]:
    """Its exit status and wall time. Returns once every descendant has ended."""
    started = time.monotonic()
    child = os.posix_spawnp(command[0], command, os.environ)
    signal.signal(signal.SIGTERM, lambda number, _: os.kill(child, number))
    while (ended := os.wait())[0] != child:
        pass
    wall_seconds = time.monotonic() - started
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.alarm(_LINGER_SECONDS)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    return os.waitstatus_to_exitcode(ended[1]), wall_seconds


def _watch(file: Path, command: list[str]) -> int:
    if sys.platform != "linux" or ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        sys.exit("Measuring a process tree needs Linux.")
    signal.signal(signal.SIGINT, _kill_all)
    signal.signal(signal.SIGALRM, _kill_all)
    tree = _Tree()
    threading.Thread(target=tree.watch, daemon=True).start()
    status, wall_seconds = _run(command)
    counted = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = counted.ru_utime + counted.ru_stime
    if sum(tree.cpu_seconds.values()) > cpu_seconds + _ROUNDING_SECONDS:
        sys.exit("A process ended with nobody waiting for it, so its CPU time is lost.")
    _, *others = sorted(tree.peaks_mb.values(), reverse=True) or [0]
    largest = max([counted.ru_maxrss * 1024 / 10**6, *tree.peaks_mb.values()])
    usage = {"cpu_seconds": cpu_seconds, "wall_seconds": wall_seconds, "peaks_mb": [largest, *others]}
    file.write_text(json.dumps(usage))
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(_watch(Path(sys.argv[1]), sys.argv[2:]))
