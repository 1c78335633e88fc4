"""What surrounds every command: logs, progress, signals, and errors without a traceback."""

import inspect
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import typer

from tailrace.cli.reports import EXIT_FAILED, EXIT_USAGE, Report
from tailrace.errors import TailraceError, UsageError

if TYPE_CHECKING:
    from tailrace.cli.display import Display


T = TypeVar("T")

GRACE_SECONDS = 25
"""From a signal to the exit. A service gives its workers less, and supervisors usually allow 30."""

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def session(stoppable: bool = True) -> Iterator[tuple[threading.Event, "Display"]]:
    """Yields what a signal sets, and where progress is shown."""
    from tailrace.cli.display import Bars, Lines  # it brings rich, which `--help` should not wait for

    display = Bars() if sys.stderr.isatty() else Lines()
    logger = logging.getLogger("tailrace")
    logger.setLevel(logging.INFO)
    logger.addHandler(display)
    try:
        with _stop_on_signals(stoppable) as stop:
            yield stop, display
    except (TailraceError, OSError) as error:
        display.close()
        fail(str(error), EXIT_USAGE if isinstance(error, UsageError) else EXIT_FAILED)
    finally:
        logger.removeHandler(display)
        display.close()


@contextmanager
def job_session(stoppable: bool = True) -> Iterator[tuple[threading.Event, "Display"]]:
    """For a job that may use Ray, which prints its news to stdout. That is for the result alone."""
    with session(stoppable) as controls, redirect_stdout(sys.stderr):
        yield controls


def run_job(job: Callable[..., T], report: Report[T], as_json: bool, *places: str | None, **keywords: Any) -> NoReturn:
    """Run a job, show its result and exit. The job gets `stop` and `on_progress` if it takes them."""
    takes = inspect.signature(job).parameters
    with job_session(stoppable="stop" in takes) as (stop, display):
        controls = {"stop": stop, "on_progress": partial(display.show, "")}
        result = job(*places, **keywords, **{name: each for name, each in controls.items() if name in takes})
    raise typer.Exit(report.show(result, as_json))


def bound_stopping() -> None:
    """Whatever hangs, the process ends within its grace time. Every job can be killed at any point.

    Not in a signal handler, which runs only once the main thread comes back to Python.
    """
    signals, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.detach())

    def watch() -> None:
        while signals.recv(1)[0] not in _STOP_SIGNALS:
            pass
        time.sleep(GRACE_SECONDS)
        try:
            os.write(2, b"Error: Stopping took too long. What was committed stays valid, and a rerun goes on.\n")
        finally:
            os._exit(EXIT_FAILED)

    threading.Thread(target=watch, name="tailrace", daemon=True).start()


def fail(message: str, status: int = EXIT_USAGE) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    raise typer.Exit(status) from None


def confirm(question: str, preview: Callable[[], None] = lambda: None) -> None:
    if not _has_terminal():
        fail(f"{question} There is no terminal to ask on, so add --yes.")
    preview()
    typer.confirm(question, abort=True, err=True)


def _has_terminal() -> bool:
    return sys.stdin.isatty()


@contextmanager
def _stop_on_signals(stoppable: bool) -> Iterator[threading.Event]:
    stop = threading.Event()

    def ask_to_stop(*_: object) -> None:
        # From another thread: the one that was interrupted may hold the event's lock.
        threading.Thread(target=stop.set).start()
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)  # a second signal ends the process at once, which is safe too

    handler: Callable[..., Any] = signal.default_int_handler
    if stoppable:
        handler = ask_to_stop
    before = {number: signal.signal(number, handler) for number in _STOP_SIGNALS}
    try:
        yield stop
    finally:
        if not stop.is_set():
            for number, previous in before.items():
                signal.signal(number, previous)
