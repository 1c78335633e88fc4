"""The main job: take over a table, run its generation, and begin another after a gap."""

import logging
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from tailrace.destinations.protocol import Destination, Stored
from tailrace.engine.generation import Generation
from tailrace.engine.origins import LiveOrigin, Origin
from tailrace.engine.origins.files import FILE_PREFIX
from tailrace.engine.progress import Observer
from tailrace.engine.ruling import (
    check_of_secret,
    hash_secret,
    require_workable,
    under_wanted_rules,
    wanted_rules,
    with_attributes_admitted,
)
from tailrace.engine.turn import Turn
from tailrace.errors import ResyncNeededError, RewoundError, StoppedError, TailraceError, UsageError
from tailrace.model.checkpoint import Checkpoint, Gap, GapError
from tailrace.model.intake import Intake
from tailrace.model.masking import SECRET_VARIABLE
from tailrace.model.revision import reason_to_resync

log = logging.getLogger(__name__)

_MAX_GAPS_IN_A_ROW = 5


@dataclass(frozen=True)
class SyncResult:
    table: str
    generation: int | None
    """None if the run was stopped before it began one."""
    items: int
    """Read from Scans, exports and files in this run."""
    changes: int
    """Read from the stream in this run."""
    gaps: list[Gap]
    """Found in this run, and mended by a new snapshot."""
    unloaded: list[str]
    """What the source holds and the table lacks. Empty if the job is complete."""


def require_same_source(stored: Stored, origin: Origin) -> None:
    source = stored.checkpoint.source
    if source != origin.source and not (source.startswith(FILE_PREFIX) and origin.source.startswith(FILE_PREFIX)):
        raise TailraceError(
            f"Table {stored.table} was filled from {source}, not from {origin.source}. "
            "Choose another --dest-table or --schema."
        )


def require_synced(origin: Origin, destination: Destination) -> Stored:
    stored = destination.peek()
    if stored is None:
        raise TailraceError("The destination holds no table from this source. Run `tailrace sync` first.")
    require_same_source(stored, origin)
    return stored


def intake_for(stored: Stored) -> Intake:
    """For a job that follows the table's rules as they are."""
    rules = stored.checkpoint.rules
    if check_of_secret(rules) != stored.checkpoint.secret_check:
        raise UsageError(f"{SECRET_VARIABLE} is not the secret that the hashes of table {stored.table} were made with.")
    return Intake(stored.checkpoint, hash_secret(rules))


def can_resume(stored: Stored | None, origin: Origin) -> bool:
    """False where a new generation begins anyway. Raises where the user must decide."""
    options = origin.options
    rules = wanted_rules(options, stored.checkpoint if stored else None)
    secret_check = check_of_secret(rules)
    if rules.history:
        origin.require_history()
    if isinstance(origin, LiveOrigin):
        require_workable(rules, origin.info.key, options.mode or (stored.checkpoint.wanted_mode if stored else None))
    if stored is None:
        return False
    checkpoint = stored.checkpoint
    objection = origin.objection(checkpoint) or reason_to_resync(checkpoint, rules, secret_check)
    if options.mode and options.mode is not checkpoint.wanted_mode:
        objection = f"it is {checkpoint.wanted_mode}, not {options.mode}"
    starts_anew = options.resync and (objection is not None or not origin.is_taking_snapshot(checkpoint))
    if not stored.tables:  # a first attempt that stored no row binds the table to nothing
        return not (objection or starts_anew or checkpoint.source != origin.source)
    require_same_source(stored, origin)
    if objection and not options.resync:
        raise UsageError(
            f"Table {stored.table} cannot go on as it is: {objection}. "
            "Undo that, run `tailrace resync` with the same arguments, or choose another --dest-table."
        )
    return not starts_anew


class Sync:
    def __init__(self, origin: Origin, destination: Destination, observe: Observer, turn: Turn | None = None) -> None:
        self._origin = origin
        self._options = origin.options
        self._destination = destination
        self._observe = observe
        self._turn = turn or Turn()
        self._saved: Checkpoint | None = None
        self._items = 0
        self._changes = 0
        self._unreadable = 0
        self._unsettled = 0
        self._gaps: list[Gap] = []
        self._gaps_in_a_row = 0

    def run(self) -> SyncResult:
        done = False
        with suppress(StoppedError):
            done = self._replicate()
        return self._result(done)

    def _replicate(self) -> bool:
        """Returns whether all was read."""
        # Judged before taking over too, so that a mistaken command does not stop the sync that is running.
        self._destination.check()
        if not can_resume(self._destination.peek(), self._origin):
            self._origin.require_snapshot()
        self._origin.executor()  # joins the cluster, if there is one
        self._origin.prepare()
        checkpoint = self._starting_point(self._destination.open())
        while True:
            try:
                checkpoint, outcome = self._run_generation(checkpoint)
            except RewoundError as error:
                log.warning("%s Going on from the last one that it has.", error)
                checkpoint = self._starting_point(self._destination.open())
                continue
            if isinstance(outcome, Gap):
                checkpoint = self._after_gap(checkpoint, outcome)
            elif not outcome:
                return False
            elif checkpoint.awaits_admission:
                checkpoint = with_attributes_admitted(checkpoint, self._destination)
            elif not (checkpoint := self._origin.follow_up(checkpoint)).loads:
                break
        if self._saved and checkpoint.gap != self._saved.gap:
            self._destination.commit([], checkpoint)
        return True

    def _starting_point(self, stored: Stored | None) -> Checkpoint:
        if stored is None or not can_resume(stored, self._origin):
            return self._origin.begin(stored.checkpoint if stored else None)
        checkpoint = stored.checkpoint
        if checkpoint.needs_resync and checkpoint.gap:
            return self._after_gap(checkpoint, checkpoint.gap)
        try:
            return self._origin.resume(checkpoint)
        except GapError as error:
            return self._after_gap(checkpoint, error.gap)

    def _run_generation(self, checkpoint: Checkpoint) -> tuple[Checkpoint, bool | Gap]:
        """Returns the checkpoint that was saved last, and the gap that ended the run or whether all was read."""
        outcome: bool | Gap = False
        checkpoint = under_wanted_rules(checkpoint, self._options)
        generation = Generation(checkpoint, self._origin, self._destination, self._observe, self._turn)
        try:
            generation.begin()
            try:
                with suppress(StoppedError):
                    outcome = generation.run()
            except GapError as error:
                outcome = error.gap
            checkpoint = replace(generation.position(), commit_interval=None)
            generation.save(checkpoint)
        finally:  # the run goes on after a rewind, so these count then too
            generation.close()
            self._items += generation.items
            self._changes += generation.changes
            self._unreadable += generation.unreadable
            self._unsettled += generation.unsettled
        self._saved = checkpoint
        if checkpoint.stream and checkpoint.stream.caught_up:
            self._gaps_in_a_row = 0
        return checkpoint, outcome

    def _after_gap(self, checkpoint: Checkpoint, gap: Gap) -> Checkpoint:
        checkpoint = replace(checkpoint, gap=gap, needs_resync=True, commit_interval=None)
        self._destination.commit([], checkpoint)
        self._gaps_in_a_row += 1
        reason = "--on-gap is fail" if self._options.fail_on_gap else self._origin.reason_to_ask(checkpoint)
        is_behind = checkpoint.stream and not checkpoint.stream.caught_up
        if self._options.resync and checkpoint.rules.needs_every_record and is_behind and not self._gaps:
            reason = None  # the resync that was asked for went on from the old position, and found this gap there
        if not reason and self._gaps_in_a_row > _MAX_GAPS_IN_A_ROW:
            reason = f"That makes {self._gaps_in_a_row} gaps without catching up"
        if reason:
            raise ResyncNeededError(f"{gap} {reason}. Run `tailrace resync` to take a new snapshot.")
        log.warning("%s Taking a new snapshot; the table stays readable.", gap, extra={"topic": "gap"})
        self._gaps.append(gap)
        return self._origin.begin(checkpoint)

    def _result(self, done: bool) -> SyncResult:
        saved = self._saved
        unloaded = [self._origin.shortfall] if self._origin.shortfall else []
        if not done and not self._options.follow:
            unloaded.append("Stopped before catching up. Run again to go on from here.")
        if self._unreadable:
            unloaded.append(f"{self._unreadable:,} record(s) could not be read, and were left out. The log names them.")
        if self._unsettled:
            unloaded.append(f"{self._unsettled:,} item(s) changed twice at one time, and may hold the earlier values.")
        if saved and saved.shadowed_items:
            unloaded.append(
                f"{saved.shadowed_items:,} item(s) share their key ({','.join(saved.key)}) with another, and only one "
                "row is kept for each key. If the table has a sort key, run again with --key PK,SK."
            )
        if saved and saved.is_partial:
            unloaded.append("The input holds only part of its table, so no row was flagged as deleted.")
        generation = saved.generation if saved else None
        return SyncResult(self._destination.table, generation, self._items, self._changes, self._gaps, unloaded)
