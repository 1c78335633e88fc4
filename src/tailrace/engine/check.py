"""Try everything that a sync needs, changing nothing, and report all failures at once."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tailrace.clients.aws.policy import (
    Statement,
    destinations_statement,
    export_statements_at,
    forwarder_statement,
    key_statement,
    kinesis_statement,
    ordering_statements,
    policy,
    table_statements,
)
from tailrace.engine.exporting import require_no_failed_export
from tailrace.engine.origins import KinesisOrigin, KinesisTableOrigin, LiveOrigin, Origin
from tailrace.engine.origins.route import Proof
from tailrace.engine.origins.seed import seed_exports
from tailrace.engine.planning import Peers, look
from tailrace.engine.sync import can_resume
from tailrace.errors import TailraceError, UsageError
from tailrace.model.checkpoint import Shard, ShardState, StreamPosition
from tailrace.model.consequences import Effect, RefusedError
from tailrace.model.types import Kind
from tailrace.model.values import Value
from tailrace.replica.replica import Replica
from tailrace.settings import ExportTarget, Options
from tailrace.sources.bulk import START
from tailrace.sources.export import ordering
from tailrace.sources.kinesis.address import KinesisAddress
from tailrace.sources.scan import Scan, estimate
from tailrace.sources.table import TableAddress
from tailrace.workers import ExecutorKind, Task

_DOUBTS = (Effect.UNMET_RULE, Effect.PLAIN_COPY)
_ANY_VALUE = {Kind.TEXT: Value(S="tailrace"), Kind.NUMBER: Value(N="0"), Kind.BINARY: Value(B=b"tailrace")}


@dataclass(frozen=True)
class Finding:
    name: str
    ok: bool
    detail: str


@dataclass
class CheckResult:
    findings: list[Finding] = field(default_factory=list)
    iam_policy: dict[str, Any] | None = None
    """The least that `sync` and `verify` need. None if the source is not in AWS."""

    @property
    def ok(self) -> bool:
        return all(finding.ok for finding in self.findings)


def check(
    source: str,
    options: Options,
    open_origin: Callable[[], Origin],
    replica_for: Callable[[Origin | None], Replica],
    peers: Peers | None = None,
) -> CheckResult:
    result = CheckResult()

    def attempt(name: str, test: Callable[[], str]) -> None:
        try:
            result.findings.append(Finding(name, True, test()))
        except TailraceError as error:
            result.findings.append(Finding(name, False, str(error)))

    origin = None

    def find_source() -> str:
        nonlocal origin
        origin = open_origin()
        return origin.source

    attempt("source", find_source)
    for name, test in _tests_of(origin).items() if origin else ():
        attempt(name, test)
    if origin and options.execution.kind is ExecutorKind.RAY:
        attempt("cluster", partial(_try_cluster, origin))
    statements: list[Statement] = []

    def try_destination() -> str:
        replica = replica_for(origin)
        statements.extend(replica.destination.iam_statements())
        with closing(replica):
            return _try_replica(replica, origin, peers, rules)

    rules: list[Finding] = []
    attempt("destination", try_destination)
    result.findings += rules
    if isinstance(origin, KinesisTableOrigin):
        attempt("sender", partial(_try_route, origin))
    statements[:0] = _statements(source, options, origin)
    if statements:
        result.iam_policy = policy(statements)
    return result


def _tests_of(origin: Origin) -> dict[str, Callable[[], str]]:
    if isinstance(origin, KinesisOrigin):
        return {"stream": partial(_try_kinesis, origin)}
    if not isinstance(origin, LiveOrigin):
        return {"snapshot": partial(_try_first_page, origin)}
    stream = partial(_try_kinesis, origin) if isinstance(origin, KinesisTableOrigin) else partial(_try_stream, origin)
    tests: dict[str, Callable[[], str]] = {}
    if origin.options.from_export or not origin.options.export_to:
        tests["snapshot"] = partial(_try_snapshot, origin)
    if origin.options.export_to:
        tests |= {"export": partial(_try_export, origin), "export tracking": partial(_try_export_tracking, origin)}
    return tests | {"stream": stream, "item reads": partial(_try_item_read, origin)}


def _try_cluster(origin: Origin) -> str:
    """A worker that is sent the table checks its own access to it."""
    task = Task(partial(bool, origin.table if isinstance(origin, LiveOrigin) else None))
    origin.runtime.persist(partial(origin.executor().call, task))
    return "a worker has started"


def _try_kinesis(origin: KinesisOrigin | KinesisTableOrigin) -> str:
    next(origin.feed.oldest_pages(per_shard=1), None)
    return f"readable; it keeps records for {origin.feed.info.retention_seconds // 3600:,} hours"


def _try_route(origin: KinesisTableOrigin) -> str:
    verdict = origin.route.verdict
    if verdict.proof in (Proof.WRONG, Proof.SUSPECT):
        raise TailraceError(str(verdict))
    return str(verdict)


def _try_snapshot(origin: LiveOrigin) -> str:
    runtime, info = origin.runtime, origin.info
    if location := origin.options.from_export:
        created_at = (
            origin.stream().list_shards(info.stream_arn, runtime).created_at if info.stream_arn else origin.now()
        )
        exports = seed_exports(location, info, created_at, origin.now(), runtime)
        return f"{exports[0].item_count:,} items from the export {exports[0].id}"
    runtime.persist(partial(Scan(origin.table, info, segments=1, rate=1).read_raw, "0", START))  # of one item
    return f"a Scan of {estimate(info, origin.limiter.rate)}"


def _try_export(origin: LiveOrigin) -> str:
    exporter = origin.exporter()
    exporter.require_possible()
    return f"{ordering.estimate(origin.info)}; only a real export shows whether {exporter.target} may be written"


def _try_export_tracking(origin: LiveOrigin) -> str:
    origin.exporter().try_tracking()
    return "allowed"


def _try_stream(origin: LiveOrigin) -> str:
    arn = origin.info.stream_arn
    if arn is None:
        if origin.options.enable_stream:
            return "none yet; sync will turn one on"
        if flag := origin.flag_that_needs_stream():
            raise TailraceError(f"The table has no stream, which {flag} needs. Add --enable-stream to turn one on.")
        return "none, so every run takes a whole snapshot and --follow is refused; --enable-stream turns one on"
    stream = origin.stream()
    listing = stream.list_shards(arn, origin.runtime)
    open_shards = [shard_id for shard_id, shard in listing.shards.items() if not shard.closed]
    for shard_id in open_shards[:1]:
        now = listing.began_at
        start = Shard(None, 0, ShardState.UNFINISHED, since=now)
        origin.runtime.persist(partial(stream.read, StreamPosition(arn, now, now, {}), shard_id, start, None, 0))
    images = "with new images" if origin.info.has_new_images else "without new images, so changed items are fetched"
    return f"{len(open_shards):,} open shard(s), {images}"


def _try_item_read(origin: LiveOrigin) -> str:
    origin.fetcher().fetch(
        [{name: _ANY_VALUE[column_type.kind] for name, column_type in origin.info.key_types.items()}]
    )
    return "allowed"


def _try_first_page(origin: Origin) -> str:
    checkpoint = origin.begin(None)
    with closing(origin.bulk(checkpoint, checkpoint.loads[0])) as bulk:
        for part in origin.runtime.persist(bulk.parts)[:1]:
            origin.runtime.persist(partial(bulk.read, part, START, 0))
    return f"readable, with the key {','.join(checkpoint.key)}"


def _try_replica(replica: Replica, origin: Origin | None, peers: Peers | None, rules: list[Finding]) -> str:
    """What the masks would run into is added to `rules`."""
    replica.check()
    stored = replica.peek()
    if origin:
        found = look(origin, replica, peers)
        of_rules = (each for each in found.consequences if each not in found.of_source)
        worth_saying = (each for each in of_rules if each.stops or each.kind in _DOUBTS)
        rules += [Finding("masks", not each.stops, str(each)) for each in worth_saying]
        with suppress(RefusedError):
            can_resume(found, origin)
    if stored is None or origin is None:
        return "writable"
    require_no_failed_export(stored.checkpoint)
    if stored.checkpoint.needs_resync:
        raise TailraceError(f"{stored.checkpoint.gap} Run `tailrace resync`.")
    return f"writable; table {stored.table} is on generation {stored.checkpoint.generation}"


def _statements(source: str, options: Options, origin: Origin | None) -> list[Statement]:
    statements = []
    kinesis = KinesisAddress.parse(source) if KinesisAddress.matches(source) else None
    if kinesis:
        stream = origin.feed.info if isinstance(origin, KinesisOrigin | KinesisTableOrigin) else None
        statements.append(kinesis_statement(stream_arn := stream.arn if stream else kinesis.arn_pattern))
        if kinesis.table:
            statements.append(forwarder_statement(stream_arn))
        if stream and stream.own_key_arn:
            statements.append(key_statement(stream.own_key_arn, "DecryptKinesis"))
    if table := kinesis.table if kinesis else TableAddress.parse(source) if TableAddress.matches(source) else None:
        info = origin.info if isinstance(origin, LiveOrigin) else None
        arn = info.arn if info else table.arn_pattern
        has_stream = info is None or bool(info.stream_arn) or options.enable_stream
        needs_changes = isinstance(origin, KinesisTableOrigin) and origin.route.has_sought_changes
        statements += table_statements(
            arn,
            scan=not (options.from_export or options.export_to) or bool(options.rules.block + options.rules.hash),
            stream=needs_changes if kinesis else has_stream,
            enable_stream=options.enable_stream,
        )
        if kinesis:
            statements.append(destinations_statement(arn))
        if options.export_to:
            target = ExportTarget.parse(options.export_to)
            statements += ordering_statements(arn, target.bucket, target.prefix)
        if info and info.kms_key_arn:
            statements.append(key_statement(info.kms_key_arn))
    export = options.from_export or source
    if export.startswith("s3://"):
        with suppress(UsageError):  # a finding says what is wrong with the URL
            statements += export_statements_at(export)
    return statements
