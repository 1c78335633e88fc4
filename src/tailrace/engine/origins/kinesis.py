"""A Kinesis stream, by itself or joined to a Scan of its table."""

from collections.abc import Generator, Iterable, Iterator
from functools import cached_property, partial
from itertools import islice

from tailrace.clients.aws.client import AwsError
from tailrace.engine.follower import Follower, Outlet
from tailrace.engine.origins.base import Origin
from tailrace.engine.origins.feed import NO_HISTORY, KinesisFeed, label_in
from tailrace.engine.origins.live import LiveOrigin
from tailrace.engine.origins.route import Proof, Route
from tailrace.engine.shaping import Shaped
from tailrace.errors import TailraceError, UsageError
from tailrace.model.checkpoint import Checkpoint, Feed, Load, StreamPosition
from tailrace.model.consequences import Consequence, Effect
from tailrace.model.keys import Key
from tailrace.model.paths import is_within
from tailrace.model.rules import Rules
from tailrace.model.secret import Secrets
from tailrace.model.values import Item
from tailrace.runtime import Runtime
from tailrace.settings import Options
from tailrace.sources.bulk import Bulk
from tailrace.sources.kinesis.address import KinesisAddress
from tailrace.sources.kinesis.forwarder import deployed_masks
from tailrace.sources.kinesis.records import Masks
from tailrace.sources.kinesis.sifting import require_same_secret
from tailrace.sources.lineage import OVERLAP

_NO_SNAPSHOT = "A stream does not tell what its table holds. That takes a sync with ?table=TABLE."


class KinesisTableOrigin(LiveOrigin):
    """The table's changes come through Kinesis instead of its own stream."""

    def __init__(self, address: KinesisAddress, options: Options, runtime: Runtime) -> None:
        assert address.table
        self.feed = KinesisFeed(address, options, runtime)
        self._address = address
        self._met: list[Masks] = []
        super().__init__(address.table, options, runtime)
        self.route = Route(address, self.feed, self, runtime)

    def consequences(self, previous: Checkpoint | None) -> list[Consequence]:
        stream = previous.stream if previous else None
        if feed := stream.feed if stream and stream.arn == self.feed.info.identity else None:
            self.route.note(feed)
        verdict = self.route.verdict
        if verdict.proof is not Proof.WRONG:
            return []
        # A table that relies on this stream has a failing source, which its run must record.
        stops = feed is None or self.options.resync
        return [Consequence(Effect.NOT_FOUND, self._address.stream, verdict.finding, verdict.remedy, stops=stops)]

    def forwarded_masks(self, previous: Checkpoint | None) -> Rules:
        rules, check = Rules(), Secrets.of_environment().check
        for masks in filter(None, (self._deployed_masks(previous), *self._met)):
            if masks.hash and check:
                require_same_secret(masks, check)
            rules = rules.with_masks(masks.block, masks.hash)
        return rules

    def adopt(self, masks: Masks) -> bool:
        is_new = masks not in self._met
        self._met.append(masks)
        return is_new

    def _deployed_masks(self, previous: Checkpoint | None) -> Masks | None:
        try:
            return self.runtime.persist(partial(deployed_masks, self._address))
        except AwsError as error:
            if not error.is_denial:
                raise
        feed = previous.stream.feed if previous and previous.stream else None
        if feed and feed.is_forwarded is not None:  # its records have shown the masks, and will show a change
            return None
        if any(record.sender.stream_label is None for record in islice(self.feed.oldest_records(), 1)):
            return None  # DynamoDB itself fills the stream
        raise TailraceError(
            f"A forwarder may mask what it sends to stream {self._address.stream}, and the snapshot would then need "
            f"the same masks. Allow cloudformation:GetTemplate on the stack of that name, so that Tailrace can tell."
        )

    def prepare(self) -> None:
        pass

    def require_history(self) -> None:
        raise UsageError(NO_HISTORY)

    def lacks_stream(self) -> bool:
        return False

    def follow(self, checkpoint: Checkpoint, outlet: Outlet[Shaped]) -> Follower:
        def confirm_table(feed: Feed) -> None:
            self.confirm(checkpoint)
            if feed.is_forwarded and not self._stream_label:  # a new snapshot would be outdated at once
                raise TailraceError(
                    f"The stream of table {self.name} is turned off, so the forwarder gets no changes. "
                    "Run `tailrace streaming deploy` with --enable-stream, and then sync again."
                )
            # Until a record has come, the sender may be a forwarder.
            if feed.is_forwarded is not False and self._stream_label > (feed.stream_label or ""):
                cause = "the table has a new stream, which a forwarder reads only once it is deployed again"
                raise checkpoint.gap_until(self.now(), cause)
            self.route.confirm(feed, checkpoint.rules)

        self.route.glimpse = checkpoint.stream.feed.glimpse if checkpoint.stream and checkpoint.stream.feed else None
        return self.feed.follow(checkpoint, outlet, confirm_table, self.route)

    @property
    def _stream_label(self) -> str:
        return (self.info.stream_arn or "").partition("/stream/")[2]

    def _position_before_scan(self, previous: Checkpoint | None, rules: Rules) -> StreamPosition:
        self._refresh()
        label = max(self._stream_label, label_in(previous) or "")
        return self.feed.start(Feed(has_snapshot=True, table=self.name, stream_label=label), self.now() - OVERLAP)

    def _require_same_stream(self, checkpoint: Checkpoint, position: StreamPosition) -> None:
        self.feed.require_same(checkpoint)


class KinesisOrigin(Origin):
    """What the stream holds, and nothing from before."""

    def __init__(self, address: KinesisAddress, options: Options, runtime: Runtime) -> None:
        super().__init__(options, runtime)
        if options.export_to:
            raise UsageError("--export-to needs a table to export. Add ?table=TABLE to the stream's URL.")
        self.feed = KinesisFeed(address, options, runtime)
        self.name = address.stream
        self.source = self.source_id = self.feed.info.arn

    def now(self) -> float:
        return self.feed.stream.client.now()

    def require_history(self) -> None:
        raise UsageError(NO_HISTORY)

    def objection(self, checkpoint: Checkpoint, rules: Rules) -> str | None:
        if set(self.options.key or checkpoint.key) != set(checkpoint.key):
            return f"it was loaded with the key {','.join(checkpoint.key)}"
        feed = checkpoint.stream and checkpoint.stream.feed
        for path in feed.hashed if feed else ():
            if any(is_within(path, own) for own in rules.hash):
                return f"it holds the forwarder's hashes of {path}, which the new rule would hash a second time"
        return None

    def reason_to_ask(self, checkpoint: Checkpoint) -> str | None:
        return "Without ?table= there is no snapshot to mend that, and a resync only reads the stream again"

    def key(self, previous: Checkpoint | None) -> Key:
        return self.options.key or (previous.key if previous else self._key_in_records)

    def first_pages(self, previous: Checkpoint | None) -> Generator[Iterable[Item], None, None]:
        return ([record.image or record.key] for record in self.feed.oldest_records())

    def begin(self, previous: Checkpoint | None) -> Checkpoint:
        start = self.feed.start(Feed(stream_label=label_in(previous)), floor=None)
        return self._generation_after(previous, self.key(previous), stream=start)

    def resume(self, checkpoint: Checkpoint) -> Checkpoint:
        self.feed.require_same(checkpoint)
        return checkpoint

    def follow(self, checkpoint: Checkpoint, outlet: Outlet[Shaped]) -> Follower:
        return self.feed.follow(checkpoint, outlet, confirm_table=lambda _: None)

    def bulk(self, checkpoint: Checkpoint, load: Load) -> Bulk:
        raise UsageError(_NO_SNAPSHOT)

    def contents(self, checkpoint: Checkpoint) -> Iterator[Bulk]:
        raise UsageError(_NO_SNAPSHOT)

    @cached_property
    def _key_in_records(self) -> Key:
        for record in self.feed.oldest_records():
            return tuple(record.key)
        raise UsageError(f"No record of stream {self.name} shows the key yet. Add ?table=TABLE, or --key PK[,SK].")
