"""One generation at work: its loads one after another, and its stream alongside."""

import logging

from msgspec.structs import replace

from tailrace.engine.committer import Committer
from tailrace.engine.exporting import await_export
from tailrace.engine.follower import Follower, Outlet
from tailrace.engine.loading import Loading
from tailrace.engine.origins import LiveOrigin, Origin
from tailrace.engine.planning import Look
from tailrace.engine.progress import Observer, Phase, Progress, phase_of
from tailrace.engine.scheduler import Scheduler
from tailrace.engine.shaping import Remarks, Shaped, Shaper
from tailrace.engine.ties import Ties
from tailrace.engine.turn import Turn
from tailrace.health import Health, Outages
from tailrace.model.checkpoint import Checkpoint, ExportOrder
from tailrace.model.secret import hash_secret
from tailrace.model.types import ColumnType, Kind
from tailrace.replica.replica import Replica

log = logging.getLogger(__name__)

BULK_INTERVAL = 2.0
"""Commits are at least this far apart while there is a backlog, since large ones cost far less per row."""

_TURN_SECONDS = 0.2  # how soon a table notices that its turn has come


class Generation:
    def __init__(
        self,
        checkpoint: Checkpoint,
        origin: Origin,
        replica: Replica,
        observe: Observer,
        turn: Turn,
        found: Look,
        health: Health,
    ) -> None:
        self.items = 0
        """Read from loads in this run."""
        self._checkpoint = checkpoint
        self._origin = origin
        self._options = origin.options
        self._interval = (
            replica.destination.capabilities.default_interval
            if origin.options.interval is None
            else origin.options.interval
        )
        self._runtime = origin.runtime
        self._replica = replica
        self._observe = observe
        self._turn = turn
        self._health = health
        self._scheduler = Scheduler(self._runtime)
        self._load_reads = self._scheduler.queue(self._options.reads_at_once, origin.limiter)
        self._secret = hash_secret(checkpoint.rules)
        self._shaper = Shaper(checkpoint, self._secret, found.plan.voice, found.attributes)
        self._remarks = Remarks()
        self._executor = origin.executor()
        # Ties in Kinesis are found among the rows that pass through here.
        self._stages = self._executor.is_cluster and not (checkpoint.stream and checkpoint.stream.feed)
        fetcher = origin.fetcher() if isinstance(origin, LiveOrigin) else None
        self._ties = Ties(replica, checkpoint.key, fetcher, self._shaper.batch)
        self._committer = Committer(replica, self._runtime, health, self.position, self._ties.settled)
        self._loading: Loading[Shaped] | None = None
        self._following: Follower | None = None
        self._shown: tuple[Phase, Outages] | None = None

    @property
    def changes(self) -> int:
        return self._following.changes if self._following else 0

    @property
    def unreadable(self) -> int:
        return self._following.unreadable if self._following else 0

    @property
    def unsettled(self) -> int:
        return self._ties.unsettled

    def begin(self) -> None:
        """Save the stream's shards before any item is read, and bring the stored rows under the rules."""
        self._replica.revise(self.position(), self._secret)

    def run(self, follow: bool) -> bool:
        """Until all is read, or a stop is asked for. Returns whether all was read. `save` commits the remainder."""
        try:
            outlet = Outlet(self._scheduler, self._executor, self._shaper, self._deliver)
            self._following = self._origin.follow(self._checkpoint, outlet)
            if (order := self._checkpoint.awaited_export) and isinstance(self._origin, LiveOrigin):
                self._turn.leave()  # others need not wait for DynamoDB too
                await_export(order, self._origin.exporter(self._checkpoint), self._scheduler, self._save_order)
            while not self._runtime.stop.is_set():
                self._tend_loads()
                if self._is_done(follow):
                    return True
                self._step()
            return False
        finally:
            self._turn.leave()
            if self._loading:
                self._loading.close()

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
        checkpoint = replace(self._checkpoint, saved_at=self._origin.now(), commit_interval=self._interval)
        checkpoint = replace(checkpoint, saved_locally_at=self._runtime.wall_time())
        if self._loading:
            checkpoint = replace(checkpoint, loads=(self._loading.position(), *checkpoint.loads[1:]))
        checkpoint = replace(checkpoint.without_hashed_keys(), doubts=self._shaper.doubts, outages=self._health.outages)
        if self._following:
            current_to = self._following.current_to() or checkpoint.current_to
            checkpoint = replace(checkpoint, stream=self._following.position(), current_to=current_to)
        elif checkpoint.stream:  # that an earlier run had caught up says nothing of this one
            checkpoint = replace(checkpoint, stream=replace(checkpoint.stream, caught_up=False))
        return checkpoint

    def _is_done(self, follow: bool) -> bool:
        is_behind = self._following and not self._following.caught_up
        return self._checkpoint.awaits_admission or not (self._checkpoint.loads or follow or is_behind)

    def _step(self) -> None:
        following, loading = self._following, self._loading
        self._health.review()
        outages = self._health.outages
        if following:
            if self._shown and self._shown[1] and not outages:
                following.aim()  # it is live again only once it has read what the outage held up
            following.tend()
        is_live = following is not None and following.caught_up
        phase = Phase.LIVE if is_live else Phase.CATCHING_UP
        if self._checkpoint.loads:
            is_busy = loading or self._checkpoint.awaited_export
            phase = phase_of(self._checkpoint, running=True) if is_busy else Phase.WAITING
        if self._shown and self._shown != (phase, outages):
            self._committer.hurry()  # so that `status` shows it
        self._shown = phase, outages
        if self._stages:
            self._shaper.stager = self._replica.stager()
        if phase is Phase.LIVE:
            rest = self._replica.destination.rest_left() if self._options.interval is None else 0
            until_commit = self._committer.tend(self._interval, rest)
        else:
            until_commit = self._committer.tend(max(self._interval, BULK_INTERVAL))
        if self._options.interval is None:  # one that the user has set may be meant to let a warehouse sleep
            self._committer.probe()
        seconds = min(until_commit, _TURN_SECONDS) if phase is Phase.WAITING else until_commit
        self._scheduler.step(paused=self._committer.full, seconds=seconds, also=self._committer.in_flight)
        lag = following.lag() if following else None
        self._observe(
            Progress(
                Phase.STALLED if outages else phase,
                items=loading.items if loading else 0,
                expected_items=loading.expected_items if loading else None,
                changes=self.changes,
                # Reading goes on while the destination is down or locked.
                lag_seconds=None if lag is None else max(lag, self._committer.waited()),
                outages=outages,
            )
        )

    def _tend_loads(self) -> None:
        while self._checkpoint.loads:
            if not self._loading:
                if self._checkpoint.awaited_export or not self._turn.ask():
                    return
                load, generation = self._checkpoint.loads[0], self._checkpoint.generation
                bulk = self._origin.bulk(self._checkpoint, load)
                self._loading = Loading(
                    load, bulk, generation, self._load_reads, self._executor, self._shaper, self._deliver_items
                )
            if not self._loading.done:
                return
            self._end_load(self._loading)
        self._turn.leave()
        if self._checkpoint.next_mode:
            self._end_mode_change()

    def _save_order(self, order: ExportOrder) -> None:
        self._checkpoint = replace(self._checkpoint, loads=(replace(self._checkpoint.loads[0], order=order),))
        self._committer.flush()

    def _deliver(self, shaped: Shaped) -> None:
        self._remarks.note(shaped)
        self._shaper.note(shaped)
        self._committer.add(shaped.rows)

    def _deliver_items(self, shaped: Shaped) -> None:
        self._deliver(shaped)
        self.items += len(shaped)

    def _end_load(self, loading: Loading[Shaped]) -> None:
        self._committer.flush()
        load, *later = self._checkpoint.loads
        ended = replace(self.position(), loads=tuple(later))
        if not self._following:
            ended = replace(ended, current_to=None if later else ended.exported_until or ended.started_at)
        if load.full:
            if 0 < loading.items == self.items:
                self._remarks.warn_of_unseen()
            ended = self._end_snapshot(ended, loading.items)
        else:
            self._committer.flush(ended)
            log.info("Loaded the incremental export %s, with %s changes.", load.name, f"{loading.items:,}")
        loading.close()
        self._checkpoint, self._loading = ended, None
        if self._following:
            self._following.aim()

    def _end_snapshot(self, ended: Checkpoint, items: int) -> Checkpoint:
        before = self._replica.summary()
        if isinstance(self._origin, LiveOrigin):
            self._origin.confirm(ended)  # a Scan of a table that was replaced halfway proves no row gone
        else:
            ended = replace(ended, shadowed_items=max(0, items - before.rows_of_generation))
        if self._origin.is_partial():
            ended = replace(ended, is_partial=True)
            self._committer.flush(ended)
            return ended
        hashed = dict.fromkeys(ended.rules.hashed_part(ended.key), ColumnType(Kind.TEXT))
        ended = replace(ended, baseline=None)
        self._replica.sweep(ended, {**self._origin.key_types, **hashed})
        log.info("The snapshot is complete, with %s items.", f"{items:,}")
        if ended.generation > 1 and (swept := before.live_rows - self._replica.summary().live_rows):
            log.info("It lacks the items of %s row(s), which are now flagged as deleted.", f"{swept:,}")
        return ended

    def _end_mode_change(self) -> None:
        self._committer.flush()
        mode = self._checkpoint.wanted_mode
        self._replica.revise(replace(self.position(), mode=mode, next_mode=None), self._secret)
        self._checkpoint = replace(self._checkpoint, mode=mode, next_mode=None)
        log.info("The table is now %s.", mode)
