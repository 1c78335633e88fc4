"""The real `tailrace` command as a child process, which never outlives its demo or self-test."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from tailrace.errors import TailraceError

T = TypeVar("T")

_PATIENCE_SECONDS = 60
_POLL_SECONDS = 0.03


class CommandError(TailraceError):
    def __init__(self, finding: str, log: str) -> None:
        super().__init__(f"{finding} Its log:\n{log[-2000:]}")
        self.finding = finding
        self.log = log


@dataclass(frozen=True)
class Command:
    name: str
    process: subprocess.Popen[bytes]
    _stdout: Path
    _stderr: Path

    @property
    def log(self) -> str:
        return self._stderr.read_text(errors="replace")

    def finish(self, *, may_exit_with: tuple[int, ...] = (0,), patience: float = _PATIENCE_SECONDS) -> str:
        """Wait for its end, and return its output."""
        try:
            status = self.process.wait(patience)
        except subprocess.TimeoutExpired:
            raise self.failure(f"did not end within {patience:g} seconds") from None
        if status not in may_exit_with:
            raise self.failure(f"ended with status {status}")
        return self._stdout.read_text(errors="replace")

    def await_delivery(self, look: Callable[[], T | None]) -> T:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (found := look()):
            self.require_running()
            if time.monotonic() > deadline:
                raise self.failure(f"did not deliver an order within {_PATIENCE_SECONDS} seconds")
            time.sleep(_POLL_SECONDS)
        return found

    def require_running(self) -> None:
        if (status := self.process.poll()) is not None:
            raise self.failure(f"ended early with status {status}")

    def failure(self, finding: str) -> TailraceError:
        return CommandError(f"`tailrace {self.name}` {finding}.", self.log)


@contextmanager
def running_tailrace(name: str, *arguments: str) -> Iterator[Command]:
    with tempfile.TemporaryDirectory(prefix="tailrace-") as folder:
        stdout, stderr = Path(folder, "stdout"), Path(folder, "stderr")
        with stdout.open("wb") as output, stderr.open("wb") as log:
            command = [sys.executable, "-m", "tailrace", name, *arguments]
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=log)
        try:
            yield Command(name, process, stdout, stderr)
        finally:
            process.kill()
            process.wait()
