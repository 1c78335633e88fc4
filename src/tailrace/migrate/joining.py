"""Joining a table's stream: turning it on if need be, and fixing where its capture begins."""

from msgspec.structs import replace

from tailrace.engine.origins.exports import loads_of
from tailrace.engine.origins.seed import seed_exports
from tailrace.errors import UsageError
from tailrace.migrate.lease import Lease
from tailrace.migrate.migration import End, Migration
from tailrace.migrate.settings import Settings
from tailrace.migrate.state import Capture, Phase, Side
from tailrace.sources.lineage import Lineage
from tailrace.sources.table import TableInfo
from tailrace.transfer.copy import scan_load

_CLOCK_SECONDS = 2  # by which AWS's time may be ahead of what is known of it


def require_stream(source: TableInfo, settings: Settings) -> None:
    if not (source.stream_arn or settings.enable_stream):
        raise UsageError(
            f"The source, {source.arn}, has no stream, which a migration needs. "
            "Add --enable-stream to `start` to turn one on."
        )


def join_streams(migration: Migration, lease: Lease) -> None:
    """Those that the phase needs and the journal lacks. The target's is left off while the copy would fill it."""
    for side in [Side.SOURCE] if lease.state.phase is Phase.COPYING else Side:
        if side not in lease.state.captures:
            _join(migration, lease, side, _with_stream(migration, lease, side))


def _with_stream(migration: Migration, lease: Lease, side: Side) -> End:
    end = migration.end(side, lease.state)
    if not end.info.stream_arn:
        if side is Side.SOURCE:
            require_stream(end.info, lease.state.settings)
        # Noted first, or a crash would leave a stream that `cleanup` takes for the user's.
        lease.save(streams_turned_on=lease.state.streams_turned_on | {side: ""})
        end.info = end.table.enable_stream(migration.runtime)
    if lease.state.streams_turned_on.get(side) == "":
        lease.save(streams_turned_on=lease.state.streams_turned_on | {side: end.info.stream_arn})
    return end


def _join(migration: Migration, lease: Lease, side: Side, end: End) -> None:
    state, runtime, arn = lease.state, migration.runtime, str(end.info.stream_arn)
    loads, exported_at = state.loads, None
    location = state.settings.from_export if loads is None else None
    stream = end.stream()
    if location:
        stream_created_at = stream.list_shards(arn, runtime).created_at
        exports = seed_exports(location, end.info, stream_created_at, stream.client.now(), runtime)
        loads, exported_at = loads_of(exports), exports[-1].until
    elif loads is None:
        loads = (scan_load(end.info),)
    shards = stream.first_listing(arn, runtime, exported_at)
    now = stream.client.now()
    capture = Capture(Lineage.before_snapshot(arn, shards, now, exported_at).position())
    if state.phase is Phase.SHIFTING or side is not state.phase.leader:
        # Its earlier records are writes of ours that nothing is left to match, or are covered by a comparison.
        capture = replace(capture, ignore_before=now + _CLOCK_SECONDS)
    lease.save(loads=loads, captures=state.captures | {side: capture})
