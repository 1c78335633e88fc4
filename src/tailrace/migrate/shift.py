"""Both tables take writes, and each key's changes go from whichever is ahead to the other.

Nothing marks a write as ours, and nothing needs to. A key has one write under way, which the journal holds before it
is sent. The next record from the other table is then either that same item, so the tables agree, whoever wrote it;
or it is not, so both have changed, which is a conflict.
"""

from functools import partial
from typing import Any

from msgspec.structs import replace

from tailrace.engine.scheduler import Read
from tailrace.migrate.backlog import Backlog, Step, Task
from tailrace.migrate.captures import Record
from tailrace.migrate.carrier import Tools
from tailrace.migrate.conditional import Outcome, Result, write_if_unchanged
from tailrace.migrate.items import is_newer
from tailrace.migrate.lines import Kind, Pending, Settled
from tailrace.migrate.state import Side
from tailrace.model.changes import Change
from tailrace.model.values import Item
from tailrace.transfer.fingerprints import are_same, fingerprint, is_expired

_REVIEWS_AT_ONCE = 1000  # so that a large backlog does not keep the lease waiting
_RESTORES_REMEMBERED = 4  # for each contested key, so that their records are not reported as further conflicts


def is_passed_over(record: Record) -> bool:
    """Each table's TTL deletes for itself: the other may hold the item with a later time."""
    return record.expired or are_same(record.old, record.new)


class Shift:
    wants_commit = False

    def __init__(self, tools: Tools) -> None:
        state = tools.lease.state
        self._tools = tools
        self._draft = tools.draft
        self._runtime = tools.migration.runtime
        self._version_attribute = str(state.version_attribute)
        self._ttl_attribute = state.definition.ttl_attribute
        self._workers = state.settings.workers
        self._queue = tools.scheduler.queue(self._workers)
        self._source_writer = tools.writer(Side.SOURCE)
        self._backlog = Backlog(tools.scratch)
        self._in_flight: set[bytes] = set()
        self._restored: dict[bytes, tuple[bytes | None, ...]] = {}
        self._recall()

    @property
    def is_settled(self) -> bool:
        return not self._in_flight and self._backlog.first_page() is None

    def is_ahead(self, side: Side) -> bool:
        return self._backlog.has_any_of(side)

    def take(self, record: Record) -> None:
        if is_passed_over(record):
            return
        task = self._backlog.get(record.digest)
        if self._backlog.is_contested(record.digest):
            self._take_contested(record)
        elif task is None:
            self._draft.add_write(record)
            self._begin(record.digest, record.side, record.key, record.old, record.new)
        elif task.pending.side is record.side:
            self._draft.add_write(record)
            self._save(task._replace(pending=replace(task.pending, latest=record.new)))
        elif not self._has_arrived(task, record.new):
            self._draft.add_write(record)
            self._contest(task, record.new)

    def tend(self) -> None:
        if self._tools.lease.state.repair_at is not None:
            return
        for step in (Step.REFUSED, Step.UNSURE):
            self._review(step)
        # Only what is committed. After a crash, a write that the journal lacks would pass for the application's.
        for task in self._backlog.due(self._draft.page, 2 * self._workers - len(self._in_flight)):
            if task.digest not in self._in_flight:
                self._in_flight.add(task.digest)
                self._backlog.put(task.digest, task.pending, Step.SENT)
                self._queue.add(Read(partial(self._write, task.pending), partial(self._written, task)))

    def first_unapplied(self) -> int:
        page = self._backlog.first_page()
        return self._draft.page if page is None else page

    def position(self) -> dict[str, Any]:
        return {"applied": self.first_unapplied()}

    def mend(self, key: Item, held: dict[Side, Item | None], changed: set[Side]) -> None:
        digest = self._tools.digest(key)
        if self._backlog.is_contested(digest):
            self._restore(digest, key)
        elif task := self._backlog.get(digest):
            behind = task.pending.side.other
            base = self._outline(held[behind], key)
            if behind in changed or are_same(base, task.pending.base) or are_same(*held.values()):
                return
            if behind is Side.TARGET and not is_newer(held[Side.SOURCE], held[behind], self._version_attribute):
                self._contest(task, held[behind])
            else:
                self._draft.report(Kind.MERGED, behind, key, held[behind])
                self._save(
                    task._replace(pending=replace(task.pending, base=base, base_print=fingerprint(held[behind])))
                )
        elif not (changed or are_same(*held.values())):
            is_source_newer = is_newer(held[Side.SOURCE], held[Side.TARGET], self._version_attribute)
            winner = Side.SOURCE if is_source_newer else Side.TARGET
            self._draft.report(Kind.MERGED, winner.other, key, held[winner.other])
            self._begin(digest, winner, key, held[winner.other], held[winner])

    def _take_contested(self, record: Record) -> None:
        if record.side is Side.TARGET:
            self._draft.add_write(record)
        elif record.fingerprint not in self._restored.get(record.digest, ()):
            self._draft.add_write(record)
            self._draft.report(Kind.CONFLICT, Side.SOURCE, record.key, record.new)
        self._restore(record.digest, record.key)

    def _recall(self) -> None:
        lease, journal = self._tools.lease, self._tools.migration.journal
        state = lease.state
        for number in range(state.open_findings, state.findings.end):
            lease.keep()
            for finding in journal.findings.read(state.findings, number):
                if finding.kind is Kind.CONFLICT:
                    self._backlog.contest(self._tools.digest(finding.key))
        # Any of them may have been sent, and the application may have built on it since.
        now = self._runtime.now()
        for number in range(state.applied, state.pages.end):
            lease.keep()
            for line in journal.pages.read(state.pages, number):
                if isinstance(line, Pending):
                    self._backlog.put(self._tools.digest(line.key), line, Step.UNSURE, now)
                elif isinstance(line, Settled):
                    self._backlog.remove(self._tools.digest(line.key))

    def _begin(self, digest: bytes, side: Side, key: Item, base: Item | None, item: Item | None) -> None:
        pending = Pending(
            side, key, self._draft.page, self._outline(base, key), item, item, base_print=fingerprint(base)
        )
        self._save(Task(digest, pending, Step.DUE, 0, None))

    def _has_arrived(self, task: Task, held: Item | None) -> bool:
        """Moves on if the table that was behind now holds a state of the one ahead."""
        pending = task.pending
        if not are_same(held, pending.sending):
            return False
        if are_same(held, pending.latest):
            self._settle(task)
        else:
            self._begin(task.digest, pending.side, pending.key, held, pending.latest)
        return True

    def _contest(self, task: Task, held: Item | None) -> None:
        pending = task.pending
        self._draft.report(
            Kind.CONFLICT, Side.SOURCE, pending.key, pending.latest if pending.side is Side.SOURCE else held
        )
        self._backlog.contest(task.digest)
        self._restore(task.digest, pending.key)

    def _restore(self, digest: bytes, key: Item) -> None:
        """Our own write comes back and asks for this again. The second changes nothing, so it ends there."""
        task = self._backlog.get(digest)
        if not (task and task.pending.contested and task.step is Step.DUE):
            self._save(Task(digest, Pending(Side.TARGET, key, self._draft.page, contested=True), Step.DUE, 0, None))

    def _save(self, task: Task) -> None:
        self._draft.add(task.pending)
        self._backlog.put(*task)

    def _settle(self, task: Task) -> None:
        self._draft.add(Settled(task.pending.key))
        self._backlog.remove(task.digest)

    def _write(self, pending: Pending) -> Outcome:
        ends, guard = self._tools.ends, self._tools.guard
        if not pending.contested:
            return write_if_unchanged(ends[pending.side.other], pending, self._version_attribute, guard, self._runtime)
        item = next(iter(ends[Side.TARGET].fetcher.fetch([pending.key]).values()), None)
        digest = self._tools.digest(pending.key)
        self._restored[digest] = (fingerprint(item), *self._restored.get(digest, ()))[:_RESTORES_REMEMBERED]
        self._source_writer.write([Change(item or pending.key, "", deleted=not item)], guard)
        return Outcome(Result.WRITTEN)

    def _written(self, sent: Task, outcome: Outcome) -> None:
        self._in_flight.remove(sent.digest)
        if outcome.result is Result.UNKNOWN:
            self._draft.doubt(sent.pending.side.other, [sent.pending.key])
        elif outcome.result is Result.WRITTEN and sent.pending.base_print not in (None, fingerprint(outcome.held)):
            self._draft.report(Kind.OVERWRITTEN, sent.pending.side.other, sent.pending.key, outcome.held)
        task = self._backlog.get(sent.digest)
        if not task or task.step is not Step.SENT:  # a record has overtaken the reply
            return
        if task.pending.contested:
            self._settle(task)
        elif outcome.result is not Result.WRITTEN:
            step = Step.REFUSED if outcome.result is Result.REFUSED else Step.UNSURE
            self._backlog.put(task.digest, task.pending, step, self._runtime.now(), outcome.held)

    def _review(self, step: Step) -> None:
        """Those for which the streams, read past that moment, have brought no record."""
        for _ in range(_REVIEWS_AT_ONCE):
            task = self._backlog.longest_waiting(step)
            if not (task and self._tools.have_read(task.since)):
                return
            if step is Step.UNSURE:
                # Not sooner: had an insert arrived and been deleted since, its condition would hold again.
                self._backlog.put(task.digest, task.pending, Step.DUE)
            else:
                self._explain(task)

    def _explain(self, task: Task) -> None:
        pending, held, now = task.pending, task.held, self._tools.migration.now()
        if are_same(held, pending.latest):
            self._settle(task)
        elif is_expired(held or pending.base, self._ttl_attribute, now):  # one table's TTL was the quicker
            self._begin(task.digest, pending.side, pending.key, held, pending.latest)
        elif not self._has_arrived(task, held):
            self._contest(task, held)

    def _outline(self, item: Item | None, key: Item) -> Item | None:
        kept = (self._version_attribute, self._ttl_attribute)
        return item and key | {name: value for name, value in item.items() if name in kept}
