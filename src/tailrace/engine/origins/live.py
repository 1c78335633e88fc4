"""A live table: a Scan or an export, joined to the table's stream."""

import logging
import uuid
from collections.abc import Generator, Iterable, Iterator

from msgspec.structs import replace

from tailrace.clients.aws.limiter import Limiter
from tailrace.engine.exporting import require_no_failed_export
from tailrace.engine.follower import Follower, Outlet
from tailrace.engine.following import Following
from tailrace.engine.origins.base import Origin
from tailrace.engine.origins.exports import loads_of, reader_for
from tailrace.engine.origins.seed import seed_exports
from tailrace.engine.ruling import wanted_rules
from tailrace.engine.shaping import Shaped
from tailrace.errors import UsageError
from tailrace.model.checkpoint import Baseline, Checkpoint, ExportOrder, Load, StreamPosition, iso_time
from tailrace.model.keys import Key
from tailrace.model.revision import reason_to_resync
from tailrace.model.rules import Rules
from tailrace.model.secret import check_of_secret
from tailrace.model.values import Item
from tailrace.runtime import FIRST_CONTACT_SECONDS, Runtime
from tailrace.settings import ExportTarget, Options
from tailrace.sources.bulk import Bulk
from tailrace.sources.export import ExportReader, find_exports, ordering, plan_exports
from tailrace.sources.export.ordering import Exporter
from tailrace.sources.fetch import Fetcher
from tailrace.sources.lineage import OVERLAP, Lineage, after
from tailrace.sources.scan import Scan, estimate, segment_count
from tailrace.sources.stream import Stream, StreamListing
from tailrace.sources.table import Table, TableAddress, TableInfo

log = logging.getLogger(__name__)

LARGE_TABLE_BYTES = 100 * 10**9

_SAMPLE_SEGMENTS = 4  # so that no one large partition fills the sample
_SCAN = "scan"
_ORDERED = "ordered export"


class LiveOrigin(Origin):
    info: TableInfo
    limiter: Limiter

    def __init__(self, address: TableAddress, options: Options, runtime: Runtime) -> None:
        super().__init__(options, runtime)
        self.table = Table(address)
        self.name = address.name
        self._refresh(FIRST_CONTACT_SECONDS)
        self.source = self.info.arn
        if options.key and options.key != self.info.key:
            raise UsageError(f"The key of table {self.name} is {','.join(self.info.key)}. Leave out --key.")
        self._rate = self.info.read_capacity / 2 if options.max_rcu is None else options.max_rcu
        self.limiter = Limiter(self._rate, runtime.now)

    def prepare(self) -> None:
        if self.info.stream_arn:
            return
        remedy = "Add --enable-stream to turn one on."
        if self.options.enable_stream:
            self.info = self.table.enable_stream(self.runtime)  # the only write that is ever made to a source
        elif flag := self.flag_that_needs_stream():
            raise UsageError(f"Table {self.name} has no stream, which {flag} needs. {remedy}")
        else:
            log.warning("Table %s has no stream, so every run takes a whole snapshot. %s", self.name, remedy)

    def flag_that_needs_stream(self) -> str | None:
        options = self.options
        flags = {"--follow": options.follow, "--from-export": options.from_export, "--export-to": options.export_to}
        return next((flag for flag, given in flags.items() if given), None)

    def require_snapshot(self) -> None:
        if self.options.export_to and not self.options.from_export:
            self.exporter().require_possible()

    def is_taking_snapshot(self, checkpoint: Checkpoint) -> bool:
        order = checkpoint.ordered_export
        if not order or order.failure or checkpoint.needs_resync or checkpoint.source_id != self.info.id:
            return False
        if self.options.from_export or not self.options.export_to:
            return False
        return self.exporter(checkpoint).target == self.exporter().target

    def objection(self, checkpoint: Checkpoint, rules: Rules) -> str | None:
        if checkpoint.awaited_export and self.options.export_to:
            ordered, wanted = self.exporter(checkpoint).target, self.exporter().target
            if ordered != wanted:
                return f"its export goes to {_with_owner(ordered)}, not to {_with_owner(wanted)}"
        return None

    def key(self, previous: Checkpoint | None) -> Key:
        return self.info.key

    def cost(self) -> str:
        if self.options.from_export:
            return "from the export, with no read of the table"
        return ordering.estimate(self.info) if self.options.export_to else estimate(self.info, self._rate)

    def first_pages(self, previous: Checkpoint | None) -> Generator[Iterable[Item], None, None]:
        if (location := self.options.from_export) and previous is None:
            for export in plan_exports(self.runtime.persist(lambda: find_exports(location)), None).exports:
                yield from self._pages(ExportReader(export, self.info.key), in_turn=False)
        else:
            yield from self._pages(Scan(self.table, self.info, _SAMPLE_SEGMENTS, self._rate), in_turn=True)

    def now(self) -> float:
        return self.table.client.now()

    def reason_to_ask(self, checkpoint: Checkpoint) -> str | None:
        self._refresh()
        if self.info.size_bytes > LARGE_TABLE_BYTES:
            return f"The table holds {self.info.size_bytes / 1e9:,.0f} GB, too much to snapshot again unasked"
        if (self.options.follow or self.options.export_to) and self.lacks_stream():
            return "The table has no stream now, which --enable-stream would turn on"
        return super().reason_to_ask(checkpoint)

    def lacks_stream(self) -> bool:
        return not self.info.stream_arn

    def require_history(self) -> None:
        if not (self.info.has_new_images if self.info.stream_arn else self.options.enable_stream):
            remedy = "Replace it with one of NEW_AND_OLD_IMAGES." if self.info.stream_arn else "Add --enable-stream."
            raise UsageError(f"History needs a stream with new images, and table {self.name} has none. {remedy}")

    def begin(self, previous: Checkpoint | None) -> Checkpoint:
        arn, location = self.info.stream_arn, self.options.from_export
        rules = wanted_rules(self.options, previous)
        if rules.history:
            self.require_history()
        if previous and previous.needs_resync and not self.options.resync:
            location = None  # nothing shows that the export holds what the gap lost
        if previous and previous.rules.history and rules.history and location:
            log.info("Taking a new snapshot instead of using the export, which would take the history back in time.")
            location = None
        if arn and location:
            begun = self._from_export(previous, arn, location)
        elif self.options.export_to:
            begun = self._from_order(previous, rules)
        else:
            begun = self._from_scan(previous, rules)
        return replace(begun, baseline=_baseline(previous, begun, rules))

    def resume(self, checkpoint: Checkpoint) -> Checkpoint:
        require_no_failed_export(checkpoint)
        self._require_continuity(checkpoint)
        if checkpoint.stream:
            return checkpoint
        if self.lacks_stream() and checkpoint.loads and checkpoint.loads[0].name == _SCAN:
            self.shortfall = (
                f"This run finished a Scan that began at {iso_time(checkpoint.started_at)}, and the table has no "
                "stream to bring that up to date. Run again for a new snapshot."
            )
            return checkpoint
        return self.begin(checkpoint)

    def confirm(self, checkpoint: Checkpoint) -> None:
        """Raise GapError if the table or its stream has been replaced."""
        self._refresh()
        self._require_continuity(checkpoint)

    def bulk(self, checkpoint: Checkpoint, load: Load) -> Bulk:
        if load.order:
            return ExportReader(self.exporter(checkpoint).delivered(load.order), checkpoint.key)
        if checkpoint.export_location is None:
            return self._scan(load.segments)
        location = self.options.from_export or checkpoint.export_location
        return reader_for(load, self.runtime.persist(lambda: find_exports(location)), location, checkpoint.key)

    def contents(self, checkpoint: Checkpoint) -> Iterator[Bulk]:
        yield self._scan(segment_count(self.info, self.options.reads_at_once))

    def fetcher(self) -> Fetcher:
        return Fetcher(self.table, self.info.key, self.limiter, self.runtime)

    def exporter(self, checkpoint: Checkpoint | None = None) -> Exporter:
        """For the export that `checkpoint` has ordered, or else for a new one."""
        urls = (checkpoint and checkpoint.export_location, self.options.export_to)
        targets = [ExportTarget.parse(url) for url in urls if url]
        # The same place may now be reached with other credentials.
        target = targets[-1] if targets[0] == targets[-1] else targets[0]
        return Exporter(self.table, self.info.arn, target, self.runtime)

    def stream(self) -> Stream:
        return Stream(self.table, self.info.key, None if self.info.has_new_images else self.fetcher())

    def follow(self, checkpoint: Checkpoint, outlet: Outlet[Shaped]) -> Follower | None:
        if (position := checkpoint.stream) is None:
            return None
        stream = self.stream()

        def list_shards() -> StreamListing:
            self.confirm(checkpoint)
            return stream.list_shards(position.arn, self.runtime)

        return Following(
            position, stream, checkpoint.generation, list_shards, outlet, self.runtime, self.options.reads_at_once
        )

    def _from_export(self, previous: Checkpoint | None, arn: str, location: str) -> Checkpoint:
        stream_created_at = self.stream().list_shards(arn, self.runtime).created_at
        exports = seed_exports(location, self.info, stream_created_at, self.now(), self.runtime)
        until = exports[-1].until
        shards = self.stream().first_listing(arn, self.runtime, exported_at=until)
        return self._generation_after(
            previous,
            self.info.key,
            loads=loads_of(exports),
            stream=Lineage.before_snapshot(arn, shards, self.now(), until).position(),
            export_location=location,
            exported_until=until,
        )

    def _from_scan(self, previous: Checkpoint | None, rules: Rules) -> Checkpoint:
        stream = self._position_before_scan(previous, rules)
        scan = Load(_SCAN, segments=segment_count(self.info, self.options.reads_at_once))
        return self._generation_after(previous, self.info.key, loads=(scan,), stream=stream)

    def _from_order(self, previous: Checkpoint | None, rules: Rules) -> Checkpoint:
        """The export's time is still to come, so it holds all that a Scan would, and joins the stream as one does."""
        stream = self._position_before_scan(previous, rules)
        order = ExportOrder(token=str(uuid.uuid4()), time=self.now() + OVERLAP)
        target = self.exporter().target
        log.info("Exporting table %s to %s: %s.", self.name, target, ordering.estimate(self.info))
        log.info("It will show %s, and is requested about five minutes after that.", iso_time(order.time))
        if rules.block or rules.hash:
            log.warning("The export in %s will hold the plain values of blocked and hashed attributes.", target)
        loads = (Load(_ORDERED, order=order),)
        return self._generation_after(
            previous, self.info.key, loads=loads, stream=stream, export_location=self.options.export_to
        )

    def _position_before_scan(self, previous: Checkpoint | None, rules: Rules) -> StreamPosition | None:
        if (arn := self.info.stream_arn) is None:
            return None
        read = previous.stream if previous and rules.needs_every_record else None
        if previous and read and read.arn == arn and not previous.needs_resync:
            return replace(read, caught_up=False)  # what is unread there is an unbroken tail too
        shards = self.stream().first_listing(arn, self.runtime)
        position = Lineage.before_snapshot(arn, shards, self.now()).position()
        return after(read, position) if read else position

    def _refresh(self, patience: float | None = None) -> None:
        self.info = self.runtime.persist(self.table.describe, patience)
        self.source_id = self.info.id
        self.key_types = self.info.key_types

    def _scan(self, segments: int) -> Scan:
        log.info("Scanning table %s: %s.", self.name, estimate(self.info, self._rate))
        return Scan(self.table, self.info, segments, self._rate)

    def _require_continuity(self, checkpoint: Checkpoint) -> None:
        if checkpoint.source_id != self.info.id:
            raise checkpoint.gap_until(self.now(), "the table was deleted and created again")
        if checkpoint.stream:
            self._require_same_stream(checkpoint, checkpoint.stream)

    def _require_same_stream(self, checkpoint: Checkpoint, position: StreamPosition) -> None:
        if position.feed:
            raise checkpoint.gap_until(self.now(), "the changes no longer come from Kinesis")
        if position.arn != self.info.stream_arn:
            fate = "replaced" if self.info.stream_arn else "turned off"
            raise checkpoint.gap_until(self.now(), f"the table's stream was {fate}")


def _with_owner(target: ExportTarget) -> str:
    return f"{target} of account {target.owner}" if target.owner else str(target)


def _baseline(previous: Checkpoint | None, begun: Checkpoint, rules: Rules) -> Baseline | None:
    if not rules.history:
        return None
    baseline = Baseline(begun.generation, begun.exported_until or begun.started_at, complete_until=None)
    if previous is None or not previous.rules.history:
        return baseline
    pending = previous.baseline
    certain = [pending.complete_until] if pending and pending.complete_until is not None else []
    if previous.has_lost_rows:
        return replace(baseline, complete_until=min([*certain, previous.synced_until]))
    if previous.needs_resync and previous.gap:
        certain.append(previous.gap.since)  # the position says nothing of a shard that was never listed
    if previous.needs_resync or not (previous.stream and begun.stream and previous.stream.arn == begun.stream.arn):
        certain.append(previous.complete_until)
    elif not reason_to_resync(previous, rules, check_of_secret(rules)):
        return pending
    return replace(baseline, complete_until=min(certain, default=None))
