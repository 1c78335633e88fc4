"""One generation at work: its snapshots one after another, and its stream alongside.

Each page is decoded in the worker that read it, and then goes to the committer.
"""

import logging
from collections import Counter
from concurrent.futures import Future
from functools import partial

from msgspec.structs import replace

from tailrace.decode.transform import MAX_WITHHELD
from tailrace.engine.committer import Committer, Origin, Ties
from tailrace.engine.pages import DecodedPage, PageDecoder
from tailrace.engine.preview import Preview
from tailrace.engine.progress import Observer, Phase, Progress, phase_of
from tailrace.engine.steps import Steps, repeat
from tailrace.health import Health, Outages
from tailrace.model.checkpoint import Checkpoint, ExportOrder
from tailrace.model.consequences import listed
from tailrace.model.secret import hash_secret
from tailrace.model.types import ColumnType, Kind
from tailrace.replica.replica import Replica
from tailrace.sources.scheduler import Scheduler, Wait
from tailrace.sources.snapshot import SnapshotRun
from tailrace.sources.source import Sink, Source, StreamReader
from tailrace.wording import counted

log = logging.getLogger(__name__)

BULK_INTERVAL = 2.0
"""Commits are at least this far apart while there is a backlog, since large ones cost far less per row."""

_HEAD_START_SECONDS = 10
"""Among many tables, the stream waits so long for the snapshot. A small table then crosses empty pages only once."""


class Permit:
    """Lets a table take its snapshot. This one is always free, as for a table that is synced alone."""

    @property
    def is_one_of_many(self) -> bool:
        """Whether so many tables ask for it that each should be sparing."""
        return False

    def ask(self) -> bool:
        """Whether the permit is this table's. It never blocks, and is asked again until it is."""
        return True

    def calls(self) -> list[Future[None]]:
        """After a refusal, one of these is done when it is time to ask again."""
        return []

    def leave(self) -> None:
        """Give up the permit, or the place in the queue. It may be called at any time."""


class Generation:
    def __init__(
        self,
        checkpoint: Checkpoint,
        source: Source,
        replica: Replica,
        observe: Observer,
        permit: Permit,
        found: Preview,
        health: Health,
    ) -> None:
        self._checkpoint = checkpoint
        self._source = source
        self._options = source.options
        self._interval = (
            replica.destination.capabilities.default_interval
            if source.options.interval is None
            else source.options.interval
        )
        self._runtime = source.runtime
        self._replica = replica
        self._observe = observe
        self._permit = permit
        self._health = health
        self._scheduler = Scheduler(self._runtime)
        self._snapshot_reads = self._scheduler.queue(self._options.reads_at_once, source.limiter)
        self._secret = hash_secret(checkpoint.rules)
        self._decoder = PageDecoder(checkpoint, self._secret, found.attributes)
        self._warnings = _RuleWarnings()
        self._executor = replica.destination.workers = source.execution.executor(source.runtime)
        # Ties in Kinesis are found among the rows that pass through here.
        self._stages = self._executor.is_cluster and not (checkpoint.stream and checkpoint.stream.feed)
        self._ties = Ties(replica, checkpoint.key, source.fetcher, self._decoder.batch)
        self._committer = Committer(
            replica, self._runtime, health, self.position, self._ties.settled, is_one_of_many=permit.is_one_of_many
        )
        self._snapshot_run: SnapshotRun[DecodedPage] | None = None
        self._stream_reader: StreamReader | None = None
        self._shown: tuple[Phase, Outages] | None = None
        self._has_waited = False
        self._has_unsaved_order = False

    @property
    def committed(self) -> Counter[Origin]:
        return self._committer.committed

    @property
    def uncommitted(self) -> int:
        return self._committer.read.total() - self.committed.total()

    @property
    def unreadable(self) -> int:
        return self._stream_reader.unreadable if self._stream_reader else 0

    @property
    def unsettled(self) -> int:
        return self._ties.unsettled

    def begin(self) -> None:
        """Save the stream's shards before any item is read, and bring the stored rows under the rules."""
        self._replica.revise(self.position(), self._secret)

    def run(self, follow: bool) -> Steps[bool]:
        """Until all is read, or a stop is asked for. Returns whether all was read. `save` commits the remainder."""
        try:
            delay = _HEAD_START_SECONDS if self._checkpoint.loads and self._permit.is_one_of_many else 0
            sink = Sink(
                self._scheduler, self._executor, self._decoder, self._deliver, DecodedPage.with_timed_keys, delay
            )
            self._stream_reader = self._source.follow(self._checkpoint, sink, self._note_order)
            if self._checkpoint.awaited_export:
                self._permit.leave()  # others need not wait for DynamoDB too
            while not self._runtime.stop.is_set():
                self._tend_snapshots()
                if self._is_done(follow):
                    return True
                yield from self._read_on(follow)
            return False
        finally:
            self._permit.leave()
            if self._snapshot_run:
                self._snapshot_run.close()

    def save(self, checkpoint: Checkpoint) -> None:
        """Commit what has been read, under `position()` or a variation of it."""
        self._committer.flush(checkpoint)

    def close(self) -> None:
        self._scheduler.abandon()
        self._committer.close()
        if self._stages:  # or rows could be staged after the destination has cleared its staging
            self._runtime.wait_for_all(self._scheduler.running)

    def position(self) -> Checkpoint:
        """The checkpoint that goes with everything read so far."""
        checkpoint = replace(self._checkpoint, saved_at=self._source.now(), commit_interval=self._interval)
        checkpoint = replace(checkpoint, saved_locally_at=self._runtime.wall_time())
        if self._snapshot_run:
            checkpoint = replace(checkpoint, loads=(self._snapshot_run.position(), *checkpoint.loads[1:]))
        checkpoint = replace(
            checkpoint.without_hashed_keys(), doubts=self._decoder.doubts, outages=self._health.outages
        )
        if self._stream_reader:
            current_to = self._stream_reader.current_to() or checkpoint.current_to
            checkpoint = replace(checkpoint, stream=self._stream_reader.position(), current_to=current_to)
        elif checkpoint.stream:  # that an earlier run had caught up says nothing of this one
            checkpoint = replace(checkpoint, stream=replace(checkpoint.stream, caught_up=False))
        return checkpoint

    def _is_done(self, follow: bool) -> bool:
        is_behind = self._stream_reader and not self._stream_reader.caught_up
        return self._checkpoint.awaits_admission or not (self._checkpoint.loads or follow or is_behind)

    def _read_on(self, follow: bool) -> Steps[None]:
        """Until something is to be done that may block."""
        try:
            if self._stream_reader and self._stream_reader.may_block:
                repeat(partial(self._step, follow), self._runtime)
            else:
                yield partial(self._step, follow)
        finally:
            if self._has_unsaved_order:  # before the next request, and also if the export has failed
                self._has_unsaved_order = False
                self._committer.flush()

    def _step(self, follow: bool) -> Wait | None:
        if self._has_waited:
            self._has_waited = False
            self._scheduler.take_results()
            self._report()
        if self._runtime.stop.is_set() or self._has_unsaved_order or self._is_snapshot_due() or self._is_done(follow):
            return None
        self._has_waited = True
        return self._start_due()

    def _is_snapshot_due(self) -> bool:
        """To begin, or to end."""
        if self._snapshot_run:
            return self._snapshot_run.done
        return bool(self._checkpoint.loads) and not self._checkpoint.awaited_export and self._permit.ask()

    def _start_due(self) -> Wait:
        stream, run, committer = self._stream_reader, self._snapshot_run, self._committer
        self._health.review()
        outages = self._health.outages
        if stream:
            if self._shown and self._shown[1] and not outages:
                stream.aim()  # it is live again only once it has read what the outage held up
            stream.tend()
        is_live = stream is not None and stream.caught_up
        phase = Phase.LIVE if is_live else Phase.CATCHING_UP
        if self._checkpoint.loads:
            is_busy = run or self._checkpoint.awaited_export
            phase = phase_of(self._checkpoint, running=True) if is_busy else Phase.WAITING
        if is_news := bool(self._shown and self._shown != (phase, outages)):
            committer.hurry()  # so that `status` shows it
        self._shown = phase, outages
        if self._stages:
            self._decoder.stager = self._replica.stager()
        # An interval that the user has set may be meant to let a warehouse sleep.
        is_usual = self._options.interval is None
        if is_live and not run:
            interval, rest = self._interval, self._replica.destination.rest_left() if is_usual else 0
        else:
            interval, rest = max(self._interval, BULK_INTERVAL), 0
        seconds = committer.tend(interval, rest, pings=is_usual, is_reading=bool(self._scheduler.running))
        wait = self._scheduler.start_due(
            paused=committer.full, seconds=0 if is_news else seconds, also=committer.futures
        )
        return Wait([*wait.futures, *self._permit.calls()], wait.seconds) if phase is Phase.WAITING else wait

    def _report(self) -> None:
        assert self._shown
        stream, run, (phase, outages) = self._stream_reader, self._snapshot_run, self._shown
        lag = stream.lag() if stream else None
        self._observe(
            Progress(
                Phase.STALLED if outages else phase,
                items=run.items if run else 0,
                expected_items=run.expected_items if run else None,
                changes=stream.changes if stream else 0,
                # Reading goes on while the destination is down or locked.
                lag_seconds=None if lag is None else max(lag, self._committer.waited()),
                outages=outages,
            )
        )

    def _tend_snapshots(self) -> None:
        while self._checkpoint.loads:
            if not self._snapshot_run:
                if self._checkpoint.awaited_export or not self._permit.ask():
                    return
                state, generation = self._checkpoint.loads[0], self._checkpoint.generation
                reader = self._source.reader(self._checkpoint, state)
                self._snapshot_run = SnapshotRun(
                    state, reader, generation, self._snapshot_reads, self._executor, self._decoder, self._deliver_items
                )
            if not self._snapshot_run.done:
                return
            self._end_run(self._snapshot_run)
        self._permit.leave()
        if self._checkpoint.next_mode:
            self._end_mode_change()

    def _note_order(self, order: ExportOrder) -> None:
        self._checkpoint = replace(self._checkpoint, loads=(replace(self._checkpoint.loads[0], order=order),))
        self._has_unsaved_order = True

    def _deliver(self, decoded: DecodedPage, origin: Origin = Origin.STREAM) -> None:
        self._warnings.note(decoded)
        self._decoder.note(decoded)
        self._committer.add(decoded.rows, origin)

    def _deliver_items(self, decoded: DecodedPage) -> None:
        assert self._snapshot_run
        self._snapshot_run.left_out += decoded.left_out
        self._deliver(decoded, Origin.SNAPSHOT)

    def _end_run(self, run: SnapshotRun[DecodedPage]) -> None:
        self._committer.flush()
        state, *later = self._checkpoint.loads
        ended = replace(self.position(), loads=tuple(later))
        if not self._stream_reader:
            ended = replace(ended, current_to=None if later else ended.exported_until or ended.started_at)
        if state.full:
            if 0 < run.items - run.left_out == self.committed[Origin.SNAPSHOT]:
                self._warnings.warn_of_unseen(self._replica)
            ended = self._end_snapshot(ended, run.items - run.left_out, run.left_out)
        else:
            self._committer.flush(ended)
            log.info("Loaded %s from %s.", counted(run.items, "change"), state.name)
        run.close()
        self._checkpoint, self._snapshot_run = ended, None
        if self._stream_reader:
            self._stream_reader.aim()

    def _end_snapshot(self, ended: Checkpoint, items: int, left_out: int) -> Checkpoint:
        before = self._replica.summary()
        ended = self._source.end_snapshot(ended, duplicates=max(0, items - before.rows_of_generation))
        if ended.is_partial:
            self._committer.flush(ended)
            return ended
        hashed = dict.fromkeys(ended.rules.hashed_part(ended.key), ColumnType(Kind.TEXT))
        ended = replace(ended, baseline=None)
        self._replica.sweep(ended, {**self._source.key_types, **hashed})
        others = f" Another {left_out:,} do not match the filter." if left_out else ""
        log.info("The snapshot is complete, with %s.%s", counted(items, "item"), others)
        if ended.generation > 1 and (swept := before.live_rows - self._replica.summary().live_rows):
            log.info("It lacks the items of %s, now flagged as deleted.", counted(swept, "row"))
        return ended

    def _end_mode_change(self) -> None:
        self._committer.flush()
        mode = self._checkpoint.wanted_mode
        self._replica.revise(replace(self.position(), mode=mode, next_mode=None), self._secret)
        self._checkpoint = replace(self._checkpoint, mode=mode, next_mode=None)
        log.info("The table is now %s.", mode)


class _RuleWarnings:
    """What the user should hear of how the rules meet the items."""

    def __init__(self) -> None:
        self._withheld: set[str] = set()
        self._unseen: set[str] | None = None

    def note(self, decoded: DecodedPage) -> None:
        self._unseen = decoded.unseen if self._unseen is None else self._unseen & decoded.unseen
        for attribute in sorted(decoded.withheld - self._withheld)[: MAX_WITHHELD - len(self._withheld)]:
            self._withheld.add(attribute)
            message = "The new attribute %r is not synced. To let it in, add it to `attributes`."
            log.warning(message, attribute, extra={"topic": "schema_change"})

    def warn_of_unseen(self, replica: Replica) -> None:
        """Once every item has been read and stored. Only the child tables show what members the elements have."""
        if self._unseen and (stored := replica.peek()):
            members = (table.layout.columns for table in stored.tables if table.layout.path)
            if unseen := self._unseen.difference(*members):
                log.warning("No item has %s, which the settings name. Check the spelling.", listed(sorted(unseen)))
