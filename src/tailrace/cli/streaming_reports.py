"""The results of `tailrace streaming`, for people."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tailrace.cli.reports import Report
from tailrace.cli.session import EXIT_INCOMPLETE, EXIT_USAGE

if TYPE_CHECKING:
    from tailrace.streaming.desired_state import PipelinePlan
    from tailrace.streaming.health import PipelineHealth
    from tailrace.streaming.lifecycle import DeployResult, DestroyResult
    from tailrace.streaming.stored_records import RedriveResult


def _of_plan(result: "PipelinePlan") -> Iterator[str]:
    yield from (f"{'STOPS  ' if each.stops else ''}{each}" for each in result.consequences)
    if not result.ok:
        return
    yield from (f"Wrote {path}" for path in result.files)
    yield f"The template expects the zip at {result.code_url}. Deploy makes that private bucket itself.\n"
    yield from _resources(result)
    yield f"\nEstimated dollars a month, for records of {result.cost.record_bytes:,} bytes at us-east-1 list prices:"
    yield "".join(f"{heading:>12}" for heading in ("changes/s", "Kinesis", "Lambda", "other", "total"))
    for month in result.cost.months:
        dollars = (month.kinesis, month.function, month.other, month.total)
        yield f"{month.changes_per_second:>12,}" + "".join(f"{amount:>12,.2f}" for amount in dollars)
    yield "Redshift is extra, and a view that refreshes itself keeps Serverless running.\n"
    yield from result.how_to_attach


def _of_deploy(result: "DeployResult") -> Iterator[str]:
    yield f"Stack {result.name} {'is deployed' if result.changed else 'needed no change'}."
    yield from _resources(result)
    yield from result.notes
    yield from (f"NOT DONE  {copy}" for copy in result.plain_copies)


def _resources(result: "PipelinePlan | DeployResult") -> Iterator[str]:
    settings = result.settings
    capacity = f"{settings.shards:,} shard(s)" if settings.shards else "on-demand"
    fields = {
        "kinesis": f"{result.name}: {capacity}, {settings.retention_days} day(s)",
        "function": f"{result.name}: {settings.memory:,} MB, {settings.timeout} s, batches of {settings.batch_size:,}",
        "bucket": result.bucket,
        "redshift role": result.redshift_role_arn,
        "blocked": ", ".join(settings.rules.block),
        "hashed": ", ".join(settings.rules.hash),
    }
    yield from (f"{name:<15}{value}" for name, value in fields.items() if value)


def _of_health(health: "PipelineHealth") -> Iterator[str]:
    for finding in health.findings:
        yield f"{'ok' if finding.ok else 'FAILED':<8}{finding.name}: {finding.detail}"


def _of_redrive(result: "RedriveResult") -> Iterator[str]:
    yield f"Sent {result.records:,} record(s) of {result.batches:,} batch(es) to {result.name}."
    yield from (f"Kept {url}, since {reason}." for url, reason in result.left.items())


def _of_destroy(result: "DestroyResult") -> Iterator[str]:
    yield f"Removed stack {result.name}." if result.removed_stack else f"There is no stack {result.name}."
    if result.removed_bucket:
        yield "Removed its bucket."
    yield from result.notes


PLAN = Report(_of_plan, lambda result: 0 if result.ok else EXIT_USAGE)
DEPLOY = Report(_of_deploy, lambda result: EXIT_INCOMPLETE if result.plain_copies else 0)
STATUS = Report(_of_health, lambda health: 0 if health.ok else EXIT_INCOMPLETE)
REDRIVE = Report(_of_redrive, lambda result: EXIT_INCOMPLETE if result.left else 0)
DESTROY = Report(_of_destroy)
