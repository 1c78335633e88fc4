"""The real command as a child process, and whatever it leaves behind when it is killed."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tailrace.demo.emulator import loopback_environment

_GRACE_SECONDS = 10
_LONGEST_RUN_SECONDS = 600
_AS_IT_IS = ("-m", "tailrace")
# A load as light as the soak's would never make it start worker processes.
_WITH_WORKERS = (
    "-c",
    "from tailrace import cli; from tailrace.workers import processes; processes.WORTHWHILE_SECONDS *= 0; cli.main()",
)
_ALL_ON_WORKERS = ("-c", f"from tailrace.sources import stream_reader as r; r.FEW_CHANGES = -1; {_WITH_WORKERS[1]}")


class Command:
    """One process at a time. All write to the same log."""

    def __init__(self, folder, endpoint):
        self._log = (folder / "log").open("a", buffering=1)
        self._unread = (folder / "log").open()
        environment = loopback_environment(endpoint) | {"TMPDIR": str(folder)}
        self._settings = {"cwd": folder, "env": environment, "stdin": subprocess.DEVNULL, "stderr": self._log}
        self._process = None
        self._deadlines = {}
        self.children = 0
        self.survivors = 0
        """Children that were still there ten seconds after their parent was killed."""

    def result_of(self, *arguments):
        """Its exit status, and what it printed."""
        line = self._line(_AS_IT_IS, *arguments, "--json")
        done = subprocess.run(line, stdout=subprocess.PIPE, timeout=_LONGEST_RUN_SECONDS, **self._settings)
        return done.returncode, json.loads(done.stdout or "{}")

    def start(self, *arguments, with_workers, for_every_page=False):
        program = _ALL_ON_WORKERS if for_every_page else _WITH_WORKERS if with_workers else _AS_IT_IS
        line = self._line(program, *arguments)
        self._process = subprocess.Popen(line, stdout=self._log, **self._settings)

    @property
    def is_running(self):
        return self._process is not None and self._process.poll() is None

    def freeze(self):
        """So that what it was doing at its death can be seen."""
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    @property
    def exit_status(self):
        return self._process.poll()

    def workers(self):
        return set(_descendants(self._process.pid, _living_processes()))

    def kill(self):
        """Only the process itself: its children must notice."""
        children = _descendants(self._process.pid, _living_processes())
        self._process.kill()
        self._process.wait()
        self.children += len(children)
        self._deadlines |= dict.fromkeys(children, time.monotonic() + _GRACE_SECONDS)

    def count_survivors(self):
        living = _living_processes() if self._deadlines else {}
        self._deadlines = {child: deadline for child, deadline in self._deadlines.items() if child in living}
        for child in [child for child, deadline in self._deadlines.items() if deadline < time.monotonic()]:
            del self._deadlines[child]
            self.survivors += 1
            self.note(f"process {child.pid} outlived its parent")
            with suppress(ProcessLookupError):
                os.kill(child.pid, signal.SIGKILL)

    def news(self):
        """What was logged since the last call."""
        return self._unread.read()

    def note(self, text):
        print(f"--- {time.strftime('%X')} {text}", file=self._log)

    def close(self):
        if self.is_running:
            self.kill()
        while self._deadlines:
            time.sleep(0.1)
            self.count_survivors()
        self._log.close()
        self._unread.close()

    def _line(self, program, *arguments):
        self.note(" ".join(arguments))
        return [sys.executable, *program, *arguments]


class _Process(NamedTuple):
    pid: int
    started: str  # since an id may be used again


def _living_processes():
    """Each with the id of its parent. Only Linux lists them so."""
    parents = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError):
            state, parent, *others = Path("/proc", pid, "stat").read_text().rpartition(")")[2].split()
            if state != "Z":
                parents[_Process(int(pid), started=others[17])] = int(parent)
    return parents


def _descendants(pid, parents):
    children = [process for process, parent in parents.items() if parent == pid]
    return children + [each for child in children for each in _descendants(child.pid, parents)]
