"""The main job: take over a table, run its generation, and begin another after a gap."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from dataclasses import replace as copy_with

from msgspec.structs import replace

from tailrace.decode.transform import Transform
from tailrace.engine.committer import Origin
from tailrace.engine.generation import Generation, Permit
from tailrace.engine.preview import Peers, Preview, another_table, preview, require_same_source, under_rules
from tailrace.engine.progress import Observer, Phase, Progress
from tailrace.engine.steps import Steps, run_alone
from tailrace.errors import (
    End,
    ReopenError,
    ResyncNeededError,
    RewoundError,
    StoppedError,
    TailraceError,
    UsageError,
    explained,
)
from tailrace.health import Health
from tailrace.model.checkpoint import Checkpoint, Gap, GapError
from tailrace.model.consequences import Consequence, Effect, announce, listed, require_allowed
from tailrace.model.layout import MAX_COLUMNS
from tailrace.model.secret import SECRET_VARIABLE, check_of_secret, hash_secret, how_to_replace
from tailrace.replica.replica import Replica
from tailrace.replica.view import Stored
from tailrace.runtime import Restarts
from tailrace.sources.source import Source
from tailrace.sources.table import NoSuchTableError
from tailrace.wording import Front, caller, counted, job, say

log = logging.getLogger(__name__)

_MAX_GAPS_IN_A_ROW = 5
_STOPPED = "Stopped before catching up. Run again to go on from here."


@dataclass(frozen=True)
class SyncResult:
    table: str
    generation: int | None
    """None if the run was stopped before it began one."""
    items: int
    """Read from Scans, exports and files in this run, and committed."""
    changes: int
    """Read from the stream in this run, and committed."""
    gaps: list[Gap]
    """Found in this run, and mended by a new snapshot."""
    unloaded: list[str]
    """What the source holds and the table lacks. Empty if the job is complete."""
    plain_copies: list[str]
    """The source's other tables that still hold what is masked in this one."""

    @classmethod
    def never_begun(cls, table: str, follow: bool) -> "SyncResult":
        return cls(table, None, 0, 0, [], [] if follow else [_STOPPED], [])


class Sync:
    def __init__(
        self,
        source: Source,
        replica: Replica,
        observe: Observer,
        permit: Permit | None = None,
        peers: Peers | None = None,
        health: Health | None = None,
    ) -> None:
        self._source = source
        self._options = source.options
        self._replica = replica
        self._observe = observe
        self._permit = permit or Permit()
        self._peers = peers
        self._health = health or Health(source.runtime.now)
        self._has_begun = False
        self._consequences: list[Consequence] = []
        self._saved: Checkpoint | None = None
        self._items = 0
        self._changes = 0
        self._uncommitted = 0
        self._unreadable = 0
        self._unsettled = 0
        self._gaps: list[Gap] = []
        self._gaps_in_a_row = 0

    def run(self) -> SyncResult:
        return run_alone(self.steps(), self._source.runtime)

    def steps(self) -> Steps[SyncResult]:
        try:
            with noting_failure(self._replica, self._health, self._options.follow):
                done = yield from self._replicate()
        except StoppedError as stop:
            return self._result(done=False, stop=stop)
        return self._result(done)

    def run_with_restarts(self) -> SyncResult:
        restarts, now = Restarts(), self._source.runtime.now
        while True:
            started = now()
            try:
                return self.run()
            except (TailraceError, OSError) as error:
                if not self._await_restart(error, restarts.delay_after(now() - started)):
                    raise

    def _await_restart(self, error: Exception, seconds: float) -> bool:
        """A follower that has begun outlives any fault that is not lasting. Before that, a setting may be wrong."""
        if _is_final(error) or not (self._options.follow and self._has_begun):
            return False
        log.error("%s Trying again in %g seconds.", self._health.outages[-1], seconds)
        self._observe(Progress(Phase.STALLED, changes=self._changes, outages=self._health.outages))
        self._options = copy_with(self._options, resync=False)  # its snapshot has begun, and goes on
        self._source.runtime.wait((), seconds)
        return not self._source.runtime.stop.is_set()

    def _replicate(self) -> Steps[bool]:
        """Returns whether all was read."""
        # Judged before taking over too, so that a mistaken command does not stop the sync that is running.
        with self._replica.destination.ending_frozen_owner():
            self._replica.check()
        found = self._preview(None)
        begins_anew = not can_resume(found, self._source)
        self._source.execution.executor(self._source.runtime)  # joins the cluster, if there is one
        self._source.prepare(begins_anew)
        found, checkpoint = self._take_over(found)
        while True:
            try:
                checkpoint, outcome = yield from self._run_generation(checkpoint, found)
            except RewoundError as error:
                if not isinstance(error, ReopenError):  # then the next preview says what has changed
                    log.warning("%s Going on from the last one that it has.", error)
                found, checkpoint = self._take_over(found)
                continue
            if isinstance(outcome, Gap):
                checkpoint = self._after_gap(checkpoint, outcome)
            elif not outcome:
                return False
            elif checkpoint.awaits_admission:
                checkpoint = _with_attributes_admitted(checkpoint, self._replica)
            elif checkpoint.rules == found.plan.rules and not (checkpoint := self._source.follow_up(checkpoint)).loads:
                break
        if self._saved and checkpoint.gap != self._saved.gap:
            self._replica.commit([], checkpoint)
        return True

    def _preview(self, earlier: Preview | None) -> Preview:
        self._source.options = self._options
        found = preview(self._source, self._replica, self._peers, earlier)
        self._source.options = copy_with(self._options, rules=found.plan.rules)
        return found

    def _take_over(self, earlier: Preview) -> tuple[Preview, Checkpoint]:
        """Another process may have changed the masks since the earlier preview."""
        self._replica.open()
        found = self._preview(earlier)
        resumes = can_resume(found, self._source)
        announce((each for each in found.consequences if each not in self._consequences), log)
        self._consequences, self._saved = found.consequences, None
        return found, self._starting_point(found.plan.inventory.checkpoint, resumes)

    def _starting_point(self, checkpoint: Checkpoint | None, resumes: bool) -> Checkpoint:
        if checkpoint is None or not resumes:
            return self._source.begin(checkpoint)
        if checkpoint.needs_resync and checkpoint.gap:
            return self._after_gap(checkpoint, checkpoint.gap)
        try:
            return self._source.resume(checkpoint)
        except GapError as error:
            return self._after_gap(checkpoint, error.gap)

    def _run_generation(self, checkpoint: Checkpoint, found: Preview) -> Steps[tuple[Checkpoint, bool | Gap]]:
        """Returns the checkpoint that was saved last, and the gap that ended the run or whether all was read."""
        outcome: bool | Gap = False
        plan = found.plan
        saved, rules = self._saved, plan.rules
        doubts = (saved and saved.doubts) or plan.doubts(found.evidence)
        # A history that ends first takes in the changes that are unread, so that it holds up to this run.
        is_last_history = checkpoint.rules.history and not (rules.history or saved or checkpoint.loads)
        if is_last_history:
            rules = replace(rules, history=True, history_table=checkpoint.rules.history_table)
        checkpoint = under_rules(checkpoint, rules, doubts)
        generation = Generation(
            checkpoint, self._source, self._replica, self._observe, self._permit, found, self._health
        )
        try:
            generation.begin()
            self._has_begun = True
            try:
                with suppress(StoppedError):
                    outcome = yield from generation.run(follow=self._options.follow and not is_last_history)
            except GapError as error:
                outcome = error.gap
            # Stopping mends no source, and this commit is about to show that the destination works.
            outages = () if outcome else tuple(each for each in self._health.outages if each.end is End.SOURCE)
            checkpoint = replace(generation.position(), commit_interval=None, outages=outages)
            generation.save(checkpoint)
        finally:  # the run goes on after a rewind, so these count then too
            generation.close()
            self._items += generation.committed[Origin.SNAPSHOT]
            self._changes += generation.committed[Origin.STREAM]
            self._uncommitted = generation.uncommitted
            self._unreadable += generation.unreadable
            self._unsettled += generation.unsettled
        self._saved = checkpoint
        if checkpoint.stream and checkpoint.stream.caught_up:
            self._gaps_in_a_row = 0
        return checkpoint, outcome

    def _after_gap(self, checkpoint: Checkpoint, gap: Gap) -> Checkpoint:
        checkpoint = replace(checkpoint, gap=gap, needs_resync=True, commit_interval=None)
        self._replica.commit([], checkpoint)
        self._gaps_in_a_row += 1
        reason = f"{say('on_gap')} is fail" if self._options.fail_on_gap else self._source.reason_to_ask(checkpoint)
        is_behind = checkpoint.stream and not checkpoint.stream.caught_up
        if self._options.resync and checkpoint.rules.needs_every_record and is_behind and not self._gaps:
            reason = None  # the resync that was asked for went on from the old position, and found this gap there
        if not reason and self._gaps_in_a_row > _MAX_GAPS_IN_A_ROW:
            reason = f"That makes {self._gaps_in_a_row} gaps without catching up"
        if reason:
            setting = "on_gap" if self._options.fail_on_gap else None
            raise ResyncNeededError(f"{gap} {reason}.", f"Run {job('resync')} to take a new snapshot.", setting=setting)
        log.warning("%s Taking a new snapshot; the table stays readable.", gap, extra={"topic": "gap"})
        self._gaps.append(gap)
        return self._source.begin(checkpoint)

    def _result(self, done: bool, stop: StoppedError | None = None) -> SyncResult:
        saved = self._saved
        unloaded = [self._source.shortfall] if self._source.shortfall else []
        if stop and self._uncommitted:
            unloaded.append(
                f"Another {counted(self._uncommitted, 'item or change was', 'items or changes were')} read, but not "
                f"committed. {stop} Run again once the destination is free, and before they expire from the source."
            )
        elif not done and not self._options.follow:
            unloaded.append(_STOPPED)
        if self._unreadable:
            unloaded.append(
                f"Left out {counted(self._unreadable, 'record')} that could not be read. The log names each."
            )
        if self._unsettled:
            unloaded.append(
                f"{counted(self._unsettled, 'item')} changed twice at one time, and may hold the earlier values."
            )
        if saved and saved.shadowed_items:
            unloaded.append(
                f"{counted(saved.shadowed_items, 'item shares its', 'items share their')} key ({','.join(saved.key)}) "
                "with another, and only one row is kept for each key. "
                f"If the table has a sort key, run again with {say('key', 'PK,SK')}."
            )
        if misfits := self._replica.misfits:
            unloaded.append(
                f"Some values do not fit the pin of {listed(sorted(misfits))}, which is NULL in their rows. They are "
                f"rescued, and {job('status')} counts them. Change the pin. One for numbers or times can round, "
                'as in "decimal(12,2) rounded".'
            )
        if saved and saved.is_partial:
            unloaded.append("The input holds only part of its table, so no row was flagged as deleted.")
        generation = saved.generation if saved else None
        plain = [str(each) for each in self._consequences if each.kind is Effect.PLAIN_COPY]
        return SyncResult(self._replica.table, generation, self._items, self._changes, self._gaps, unloaded, plain)


def not_synced() -> TailraceError:
    remedy = f"Run {job('sync')} first, unless the destination has moved, or it or {say('dest_table')} is wrong."
    return TailraceError("The destination holds no table from this source.", remedy)


def require_synced(source: Source, replica: Replica) -> Stored:
    stored = replica.peek()
    if stored is None:
        raise not_synced()
    require_same_source(stored.table, stored.checkpoint, source.uri)
    return stored


def transform_for(stored: Stored) -> Transform:
    """For a job that follows the table's rules as they are."""
    rules = stored.checkpoint.rules
    if check_of_secret(rules) != stored.checkpoint.secret_check:
        raise UsageError(
            f"{SECRET_VARIABLE} is not the secret that the hashes of table {stored.table} were made with.",
            "Set it as for the table's sync.",
        )
    return Transform(replace(stored.checkpoint, stream=None), hash_secret(rules))


def can_resume(found: Preview, source: Source) -> bool:
    """False where a new generation begins anyway. Raises where the user must decide."""
    require_allowed(found.consequences)
    plan, checkpoint = found.plan, found.plan.inventory.checkpoint
    if checkpoint is None:
        return False
    if plan.needs_resync:
        remedy = f"Undo that, run {job('resync')} with the same arguments, or choose {another_table(checkpoint)}."
        if caller() is Front.API:
            remedy = f"Undo that, or run {job('resync')}."
        if checkpoint.secret_check and plan.secret_check not in (None, checkpoint.secret_check):
            remedy += f" {how_to_replace(checkpoint.secret_check)}"  # other tables and erasures may need the old one
        raise UsageError(f"Table {plan.inventory.table} cannot go on as it is: {plan.objection}.", remedy)
    starts_anew = plan.request.resync and not source.is_taking_snapshot(checkpoint)
    # A first attempt that stored no row binds the table to nothing.
    return not (plan.objection or starts_anew or checkpoint.source != source.uri)


@contextmanager
def noting_failure(replica: Replica, health: Health, follows: bool) -> Iterator[None]:
    """Work counts for the table's health, and a failure is noted."""
    try:
        with health.watching():
            yield
    except (TailraceError, OSError) as error:
        note_failure(error, replica, health, follows)
        raise
    except Exception as error:  # after a bug, nothing more is written
        health.fail(explained(error))
        raise


def note_failure(error: Exception, replica: Replica, health: Health, follows: bool) -> None:
    """Leave it where `status` finds it."""
    if isinstance(error, StoppedError):
        return
    health.fail(error)
    # A command that was refused says nothing of a table that it never took over.
    if replica.destination.owner is not None or health.outages[-1].end is End.SOURCE:
        with suppress(TailraceError, OSError):  # `status` then goes by the silence
            replica.note_failure(health.outages, is_retried=follows and not _is_final(error))


def _is_final(error: Exception) -> bool:
    """A table that is deleted can come back only as another, which takes a resync."""
    return isinstance(error, TailraceError) and (error.is_lasting or isinstance(error, NoSuchTableError))


def _with_attributes_admitted(checkpoint: Checkpoint, replica: Replica) -> Checkpoint:
    """The attributes that are stored now are those that are synced from here on."""
    stored = replica.peek()
    layouts = [table.layout for table in stored.tables] if stored else []
    names = {*checkpoint.key, *checkpoint.rules.attributes}.union(*(layout.attributes for layout in layouts))
    if any(layout.packed or len(layout.columns) >= MAX_COLUMNS for layout in layouts):
        for row in replica.read():
            names.update(row.item())
    return replace(checkpoint, admitted=frozenset(names))
