"""The terminal of a demo: the `tailrace` commands that it runs, and what it prints."""

import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from rich.console import Console
from rich.text import Text

from tailrace.errors import TailraceError

T = TypeVar("T")

_PATIENCE_SECONDS = 60
_POLL_SECONDS = 0.03
_INDENT = "   "
_CELL_WIDTH = 13
_BEAT_SECONDS = 0.8
_UNWATCHED_BEAT_SECONDS = 0.2


def polls(seconds: float, pause: float = _POLL_SECONDS) -> Iterator[None]:
    """The turns of a loop that waits for something: one at once, and one after each pause until the time is up."""
    end = time.monotonic() + seconds
    yield
    while time.monotonic() <= end:
        time.sleep(pause)
        yield


class CommandError(TailraceError):
    def __init__(self, summary: str, log: str) -> None:
        super().__init__(f"{summary} Its log:\n{log[-2000:]}")
        self.summary = summary
        self.log = log


@dataclass(frozen=True)
class Command:
    """The real `tailrace` command as a child process, which never outlives its demo or self-test."""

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

    def await_delivery(self, look: Callable[[], T | None], awaited: str = "deliver an order") -> T:
        for _ in polls(_PATIENCE_SECONDS):
            if found := look():
                return found
            self.require_running()
        raise self.failure(f"did not {awaited} within {_PATIENCE_SECONDS} seconds")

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


class Screen:
    """What a demo prints: the same lines everywhere, in colour on a terminal."""

    def __init__(self) -> None:
        # Lines are never wrapped, so that a command can be copied.
        self._console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
        self._steps = 0

    def pause(self, lines: int = 1) -> None:
        """Leave time to read, which a file or a pipe does not need."""
        time.sleep(lines * (_BEAT_SECONDS if self._console.is_terminal else _UNWATCHED_BEAT_SECONDS))

    def step(self, title: str) -> None:
        if self._steps:
            self._console.print()
        self._steps += 1
        self._console.print(f"{self._steps}. {title}", style="bold")

    def say(self, text: str, style: str = "") -> None:
        for line in text.splitlines():
            self._console.print(Text(_INDENT + line, style))

    def command(self, *words: str) -> None:
        self.say(f"$ {shlex.join(words)}", "cyan")

    @contextmanager
    def tailrace(self, *arguments: str) -> Iterator[Command]:
        """Shows a command, and runs it for the length of the block."""
        self.command("tailrace", *arguments)
        with running_tailrace(*arguments) as command:
            yield command

    def run(self, *arguments: str, status: int = 0) -> None:
        """Shows a command, waits for it to end with this status, and shows its output."""
        with self.tailrace(*arguments) as command:
            self.say(command.finish(may_exit_with=(status,)))
        if status:
            self.say(f"Exit status {status}.", "yellow")

    def sql(self, statement: str) -> None:
        self.say("sql> " + statement.replace("\n", "\n     "), "cyan")

    def row(self, cells: Iterable[object], remark: str = "", style: str = "") -> None:
        figures = "".join(f"{cell!s:<{_CELL_WIDTH}}" for cell in cells)
        self._console.print(Text.assemble(_INDENT, figures, (remark, style)))

    def heading(self, names: Iterable[str]) -> None:
        self.say("".join(f"{name:<{_CELL_WIDTH}}" for name in names).rstrip(), "dim")

    def field(self, name: str, column_type: str, value: object) -> None:
        self._console.print(Text.assemble(_INDENT, f"{name:<15}", (f"{column_type:<15}", "dim"), str(value)))
