"""One run of one connection, in a process of its own.

A snapshot keeps the interpreter busy, and would hold up the API. Apart, it also gives all its memory back when it ends,
and a crash takes no other connection with it. It reads an order from stdin, and stops when stdin closes.
"""

import logging
import math
import os
import pickle
import sys
import threading
import time
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import msgspec

from tailrace.connections import jobs
from tailrace.connections.choosing import Choice
from tailrace.connections.outcome import Outcome
from tailrace.connections.steward import Steward
from tailrace.engine.progress import Phase, Progress
from tailrace.engine.ruling import wanted_rules
from tailrace.engine.sync import SyncResult
from tailrace.errors import BusyError, OvertakenError, ResyncNeededError, StoppedError, UsageError
from tailrace.health import Outages
from tailrace.model.checkpoint import Checkpoint
from tailrace.model.layout import Table
from tailrace.model.revision import reason_to_resync
from tailrace.replica.replica import Listener, Replica
from tailrace.replica.view import Stored
from tailrace.server import messages
from tailrace.server.logs import trace_of
from tailrace.server.messages import Cause, Failure, Holding, Message, Order, columns_of
from tailrace.server.overlaps import overlap
from tailrace.server.scrubber import Scrubber
from tailrace.server.selection import lost_masks
from tailrace.settings import Options

log = logging.getLogger(__name__)

GRACE_SECONDS = 20
"""For the last commit. Being killed after that loses nothing."""

_PROGRESS_SECONDS = 0.5
_PULSE_SECONDS = 2
_sending = threading.Lock()


def work() -> None:
    order: Order = pickle.load(sys.stdin.buffer)
    stop = threading.Event()
    threading.Thread(target=_stop_with_service, args=(stop,), daemon=True).start()
    threading.Thread(target=_beat, daemon=True).start()
    logging.getLogger("tailrace").setLevel(logging.INFO)
    logging.getLogger("tailrace").addHandler(_Relay())
    steward = _Steward(order, stop)
    try:
        steward.run()
    except Exception:
        log.exception("The run failed unexpectedly. This is a bug.")
        raise SystemExit(1) from None


def _stop_with_service(stop: threading.Event) -> None:
    os.read(sys.stdin.fileno(), 1)  # not the buffered reader, whose lock would block the interpreter's exit
    stop.set()
    time.sleep(GRACE_SECONDS)
    os._exit(1)


def _beat() -> None:
    """An empty line says that the process lives."""
    with suppress(BrokenPipeError):
        while True:
            with _sending:
                os.write(sys.stdout.fileno(), b"\n")  # not the buffered writer, for the same reason
            time.sleep(_PULSE_SECONDS)


def _send(message: Message) -> None:
    with _sending, suppress(BrokenPipeError):  # the service is gone, and this process is about to stop
        sys.stdout.buffer.write(msgspec.json.encode(message) + b"\n")
        sys.stdout.buffer.flush()


class _Relay(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        table = getattr(record, "label", None)
        text = record.getMessage().removeprefix(f"{table}: ").encode(errors="replace").decode()
        _send(messages.Logged(table, record.levelno, text, getattr(record, "topic", None), trace_of(record)))


class _Steward(Steward):
    def __init__(self, order: Order, stop: threading.Event) -> None:
        self._order = order
        self._stop = stop
        self._follows = order.connection.sync_frequency is None
        self._noted: dict[str, tuple[Phase, float]] = {}
        self._scrubber = Scrubber(order, _send, stop)
        self._aside = ThreadPoolExecutor(1)
        self._scrubbing: Future[None] | None = None
        self._is_over = threading.Event()

    def run(self) -> None:
        """Of a paused connection, it only scrubs."""
        connection = self._order.connection
        try:
            if not connection.paused:
                jobs.sync(
                    [connection],
                    (),
                    follow=self._follows,
                    resync=False,
                    stop=self._stop,
                    observe=self.note,
                    steward=self,
                )
        finally:
            self._is_over.set()
        self._scrub_others(()).result()

    def note(self, table: str, progress: Progress) -> None:
        phase, noted_at = self._noted.get(table, (None, -math.inf))
        if phase is not progress.phase or time.monotonic() - noted_at >= _PROGRESS_SECONDS:
            self._noted[table] = progress.phase, time.monotonic()
            _send(messages.Moved(table, progress))

    def listed(self, choice: Choice) -> None:
        if not isinstance(choice.error, StoppedError):
            failure = Failure.of(choice.error) if choice.error else None
            _send(messages.Listed(choice.tables, failure, choice.link.idle_patterns))
            self._scrub_others(choice.tables)

    def prepare(self, table: str, replica: Replica, options: Options) -> Options:
        if problem := overlap(self._order.connection, table, self._order.earlier):
            raise UsageError(problem)
        replica.listener = _Listener(table, self._order)
        if table in self._order.owners.keys() - self._order.lost:
            replica.destination.expect_database()
        stored = replica.peek()
        _send(messages.Found.of(table, replica, stored))
        if table in self._order.lost or (stored and self._is_anothers(table, stored)):
            raise OvertakenError(f"Another Tailrace process has taken over table {replica.table}.")
        if stored is None:
            return options
        self._scrubber.scrub(table, replica, stored)  # if that fails, the sync tries, with the source to judge by
        objection, owed = _objection(stored.checkpoint, options), self._order.resyncs.get(table)
        if lost_masks(stored.checkpoint.rules, wanted_rules(options, stored.checkpoint)) and owed is None:
            return options  # no re-sync would settle that, and the sync says what would
        if objection and owed is None and stored.tables:  # a change by hand must not start a full read
            raise ResyncNeededError(f"Table {stored.table} needs a new snapshot to follow the file: {objection}.")
        return replace(options, resync=bool(owed or objection))

    def judged(self, table: str, outages: Outages) -> None:
        _send(messages.Judged(table, outages))

    def ended(self, outcome: Outcome[SyncResult]) -> None:
        assert outcome.table is not None
        self._noted.pop(outcome.table, None)
        if self._stop.is_set() and not isinstance(outcome.error, OvertakenError):
            _send(messages.Ended(outcome.table, None))
        elif outcome.error:
            failure = Failure.of(outcome.error)
            _send(messages.Ended(outcome.table, failure))
            # Only a new process reads credentials again, or tries a table that has waited out its lock_timeout.
            if failure.cause is Cause.CREDENTIALS or (isinstance(outcome.error, BusyError) and self._follows):
                self._stop.set()
        elif outcome.result:
            _send(messages.Ended(outcome.table, None, is_complete=True, unloaded=outcome.result.unloaded))

    def _scrub_others(self, synced: Collection[str]) -> Future[None]:
        self._scrubbing = self._scrubbing or self._aside.submit(self._scrubber.scrub_others, synced, self._is_over)
        return self._scrubbing

    def _is_anothers(self, table: str, stored: Stored) -> bool:
        """Between two attempts, no commit of ours would have found that out."""
        return self._order.owners.get(table, stored.owner) != stored.owner and stored.checkpoint.is_running(time.time())


def _objection(checkpoint: Checkpoint, options: Options) -> str | None:
    """Not a changed secret, which is more likely a mistake than a wish."""
    if options.mode and options.mode is not checkpoint.wanted_mode:
        return f"it is {checkpoint.wanted_mode}, not {options.mode}"
    return reason_to_resync(checkpoint, wanted_rules(options, checkpoint), checkpoint.secret_check)


class _Listener(Listener):
    def __init__(self, table: str, order: Order) -> None:
        self._table = table
        self._order = order
        self._layouts: tuple[Table, ...] | None = None

    def opened(self, owner: int) -> None:
        self._order.owners[self._table] = owner
        _send(messages.Opened(self._table, owner))

    def committed(self, stored: Stored, rows: int, rescued: int) -> None:
        self._order.resyncs.pop(self._table, None)  # a retry goes on with the snapshot that has now begun
        columns = None if stored.tables == self._layouts else columns_of(stored)
        self._layouts = stored.tables
        _send(messages.Committed(self._table, Holding.of(stored), columns, rows, rescued))
