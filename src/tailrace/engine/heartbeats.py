"""The heartbeats of the tables in one schema, which are saved together."""

import threading
from concurrent.futures import Future
from dataclasses import dataclass, field

from tailrace.errors import BusyError, HeldError, TailraceError, TransientError
from tailrace.health import Health, watching
from tailrace.model.checkpoint import Checkpoint
from tailrace.replica.replica import Replica
from tailrace.runtime import Runtime

Saved = bool | TailraceError
"""False if the table must try by itself. An error is one that may pass, and that every table would have met."""

_LULL_SECONDS = 0.05
_MOST_LULLS = 20
_TABLES_AT_ONCE = 100  # in one transaction, since each takes a few of a server's locks


@dataclass(frozen=True)
class _Beat:
    replica: Replica
    checkpoint: Checkpoint
    health: Health
    saved: Future[Saved] = field(default_factory=Future)


class Heartbeats:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._lock = threading.Lock()
        self._gathered: list[_Beat] = []

    def add(self, replica: Replica, checkpoint: Checkpoint, health: Health) -> Future[Saved]:
        """For a checkpoint that the replica finds `is_routine`."""
        with self._lock:
            self._gathered.append(beat := _Beat(replica, checkpoint, health))
            if len(self._gathered) == 1:
                try:
                    self._runtime.start(self._gather_and_save)
                except RuntimeError as error:  # later beats would wait behind this one for ever
                    self._gathered.clear()
                    raise self._runtime.refusal(error) from None
        return beat.saved

    def _gather_and_save(self) -> None:
        for _ in range(_MOST_LULLS):
            count = len(self._gathered)
            self._runtime.wait((), _LULL_SECONDS)
            if len(self._gathered) == count:
                break
        with self._lock:
            beats, self._gathered = self._gathered, []
        rest: Saved = False
        try:
            with watching(*(beat.health for beat in beats)):
                while beats:
                    some = beats[:_TABLES_AT_ONCE]
                    saved = _save(some)
                    del beats[:_TABLES_AT_ONCE]
                    for beat in some:
                        beat.saved.set_result(beat.replica in saved)
        except (BusyError, TransientError) as error:
            rest = error
        finally:
            for beat in beats:
                beat.saved.set_result(rest)


def _save(beats: list[_Beat]) -> set[Replica]:
    """Where one table may be to blame, each tries by itself, and so only that one fails."""
    try:
        return Replica.save_together({beat.replica: beat.checkpoint for beat in beats})
    except TailraceError as error:
        if isinstance(error, BusyError | TransientError) and not isinstance(error, HeldError):
            raise
        return set()
