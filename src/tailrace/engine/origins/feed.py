"""Joining a Kinesis stream, which both of its origins do alike."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

from tailrace.engine.follower import Follower, Outlet
from tailrace.engine.kinesis_following import Expectation, KinesisFollowing
from tailrace.engine.shaping import Shaped
from tailrace.errors import InputError, UsageError
from tailrace.model.checkpoint import Checkpoint, Feed, Shard, ShardState, StreamPosition
from tailrace.runtime import FIRST_CONTACT_SECONDS, Runtime
from tailrace.settings import Options
from tailrace.sources.kinesis.address import KinesisAddress
from tailrace.sources.kinesis.records import Record, decode
from tailrace.sources.kinesis.stream import KinesisStream, Page, StreamInfo
from tailrace.sources.stream import Refusal

NO_HISTORY = "History needs the changes in order, which Kinesis does not keep. Use dynamodb://TABLE."

_OLDEST_PAGES = 50
_UNREAD = Shard(None, 0, ShardState.UNFINISHED, since=0)


class KinesisFeed:
    def __init__(self, address: KinesisAddress, options: Options, runtime: Runtime) -> None:
        for flag, given in {"--from-export": options.from_export, "--enable-stream": options.enable_stream}.items():
            if given:
                raise UsageError(f"{flag} does not go with a Kinesis stream. Use dynamodb://TABLE for that.")
        self.stream = KinesisStream(address)
        self.info = runtime.persist(self.stream.describe, FIRST_CONTACT_SECONDS)
        self._workers = options.reads_at_once
        self._runtime = runtime

    def start(self, feed: Feed, floor: float | None) -> StreamPosition:
        """Without a `floor`, from the oldest record."""
        self.info = self._runtime.persist(self.stream.describe)
        return StreamPosition(self.info.identity, floor or 0, floor or self.stream.client.now(), {}, feed=feed)

    def require_same(self, checkpoint: Checkpoint) -> None:
        if checkpoint.stream is None or checkpoint.stream.arn != self.info.identity:
            raise checkpoint.gap_until(self.stream.client.now(), "the changes now come from another stream")

    def follow(
        self,
        checkpoint: Checkpoint,
        outlet: Outlet[Shaped],
        confirm_table: Callable[[Feed], None],
        expectation: Expectation | None = None,
    ) -> Follower:
        def confirm(feed: Feed) -> StreamInfo:
            self.info = self.stream.describe()
            self.require_same(checkpoint)
            confirm_table(feed)
            return self.info

        return KinesisFollowing(checkpoint, self.stream, confirm, outlet, self._runtime, self._workers, expectation)

    def oldest_records(self) -> Iterator[Record]:
        for page in self.oldest_pages(_OLDEST_PAGES):
            for entry in page.records:
                with suppress(InputError):  # it is reported when the stream is read
                    yield decode(entry.data).whole(self.stream.overflow)

    def oldest_pages(self, per_shard: int) -> Iterator[Page]:
        for shard_id in self._runtime.persist(self.stream.shard_ids):
            yield from islice(self.pages(shard_id), per_shard)

    def pages(self, shard_id: str, since: float = 0) -> Iterator[Page]:
        """Up to the shard's tip."""
        iterator = None
        while True:
            page = self._runtime.persist(partial(self.stream.read, shard_id, _UNREAD, iterator, since, margin=0))
            if page is Refusal.VANISHED:
                return
            if isinstance(page, Refusal):
                iterator = None
                continue
            yield page
            if not (page.millis_behind_latest and (iterator := page.next_shard_iterator)):
                return


def label_in(checkpoint: Checkpoint | None) -> str | None:
    return checkpoint.stream.feed.stream_label if checkpoint and checkpoint.stream and checkpoint.stream.feed else None
