"""Removing what the test made, however it ends."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from tailrace.errors import TailraceError

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Scratch(Protocol):
    what: str
    may_exist: bool

    def remove(self) -> None: ...

    def removal_command(self, *, public: bool) -> str:
        """If `public`, with placeholders for the user's own names."""


class Interruption:
    """The first signal ends the work. No signal ends the removal, but each leaves it only so long."""

    def __init__(self, grace: float) -> None:
        self.deadline = math.inf
        self._grace = grace
        self._is_working = False

    @property
    def has_come(self) -> bool:
        return self.deadline < math.inf

    @contextmanager
    def handling_signals(self) -> Iterator[None]:
        heeded = [number for number in _SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]  # as under nohup
        before = {number: signal.signal(number, self._on_signal) for number in heeded}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def run(self, work: Callable[[], None]) -> None:
        try:
            try:
                self._is_working = True
                if not self.has_come:
                    work()
            finally:
                self._is_working = False
        except KeyboardInterrupt:
            pass

    def _on_signal(self, *_: object) -> None:
        self.deadline = min(self.deadline, time.monotonic() + self._grace)
        if self._is_working:
            self._is_working = False
            raise KeyboardInterrupt


def remove_all(things: Sequence[Scratch], interruption: Interruption, patience: float) -> dict[Scratch, Exception]:
    """Side by side, so that a warehouse which hangs cannot keep a billed table alive. Returns what stays, and why."""
    made = [thing for thing in things if thing.may_exist]
    staying: dict[Scratch, Exception] = dict.fromkeys(made, TailraceError("There was no answer in time."))

    def remove(thing: Scratch) -> None:
        try:
            thing.remove()
        except Exception as error:
            staying[thing] = error
        else:
            del staying[thing]

    threads = [threading.Thread(target=remove, args=[thing], daemon=True) for thing in made]
    for thread in threads:
        thread.start()
    end = time.monotonic() + patience
    for thread in threads:
        while thread.is_alive() and time.monotonic() < min(end, interruption.deadline):
            thread.join(0.1)
    return staying.copy()
