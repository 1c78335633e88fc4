"""The commands of `tailrace streaming`. Each imports its job only when it runs, so that `--help` is quick."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import update_wrapper
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TypeVar

import typer
from typer import Argument, Option

from tailrace import streaming
from tailrace.cli.flags import Json, Yes
from tailrace.cli.reports import EXIT_INCOMPLETE, EXIT_USAGE, Report
from tailrace.cli.session import confirm, fail, session

if TYPE_CHECKING:
    from tailrace.streaming.desired_state import PipelinePlan
    from tailrace.streaming.health import PipelineHealth
    from tailrace.streaming.lifecycle import DeployResult, DestroyResult
    from tailrace.streaming.stored_records import RedriveResult


T = TypeVar("T")
Command = Callable[..., None]

Source = Annotated[str, Argument(metavar="SOURCE", help="dynamodb://TABLE or a table ARN.")]
Dest = Annotated[str | None, Argument(metavar="DEST", help="redshift://…, to include the views.")]
Name = Annotated[
    str | None,
    Option("--name", metavar="NAME", help="Of the stack, function and Kinesis stream. [default: tailrace-TABLE]"),
]
Schema = Annotated[str | None, Option("--schema", metavar="NAME", help="The views' schema. [default: public]")]

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Stream to Redshift with no server, through Lambda and Kinesis.",
)


@dataclass
class _Flags:
    """Of plan and deploy. They are named as the Python functions' keywords."""

    name: Name = None
    timeout: Annotated[int | None, Option(metavar="SECONDS", help="The function's timeout. [default: 900]")] = None
    memory: Annotated[int | None, Option(metavar="MB", help="The function's memory. [default: 128]")] = None
    batch_size: Annotated[int | None, Option(metavar="N", help="Most records in one call. [default: 500]")] = None
    parallelization: Annotated[int | None, Option(metavar="N", help="Calls at once for a shard. [default: 1]")] = None
    shards: Annotated[int | None, Option(metavar="N", help="Of Kinesis; 0 for on-demand. [default: 0]")] = None
    retention_days: Annotated[int | None, Option(metavar="N", help="Of Kinesis. [default: 15]")] = None
    alarm_topic: Annotated[str | None, Option(metavar="ARN", help="The SNS topic that alarms notify, or none.")] = None
    block: Annotated[
        list[str] | None, Option(metavar="ATTR", help="Never send this attribute or path. Repeatable.")
    ] = None
    hash: Annotated[
        list[str] | None, Option(metavar="ATTR", help="Send only its hash, keyed by TAILRACE_HASH_SECRET. Repeatable.")
    ] = None
    reveal: Annotated[
        list[str] | None, Option(metavar="ATTR", help="Send it plain: lift its mask, or keep a copy. Repeatable.")
    ] = None
    optional: Annotated[
        list[str] | None, Option(metavar="ATTR", help="This mask is for a rare attribute. Repeatable.")
    ] = None
    types: Annotated[
        list[str] | None, Option("--type", metavar="ATTR=TYPE", help="Pin a column's type, or auto. Repeatable.")
    ] = None
    schema: Schema = None
    staging: Annotated[str | None, Option(metavar="S3_URL", help="Where the snapshot is staged for Redshift.")] = None
    enable_stream: Annotated[bool, Option("--enable-stream", help="Turn the table's stream on if it has none.")] = False


def _with_flags(command: Command) -> Command:
    """Typer reads a command's parameters from its signature, in which this puts the flags for `**flags`."""
    *own, _ = inspect.signature(command).parameters.values()

    def entry(types: list[str] | None, **given: Any) -> None:
        command(types=_pins(types or []), **given)

    update_wrapper(entry, command)
    flags = inspect.signature(_Flags).parameters.values()
    entry.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
    return entry


@app.command()
@_with_flags
def plan(
    source: Source,
    out: Annotated[Path, Option("--out", metavar="DIR", help="The folder to write.")],
    json: Json = False,
    **flags: Any,
) -> None:
    """Write the template, zip and SQL, and estimate the cost. Changes nothing in AWS."""
    _run(streaming.plan, _PLAN, json, source, out=out, **flags)


@app.command()
@_with_flags
def deploy(source: Source, dest: Dest = None, json: Json = False, **flags: Any) -> None:
    """Create or update the pipeline. A flag that is left out keeps its deployed value."""
    _run(streaming.deploy, _DEPLOY, json, source, dest, **flags)


@app.command()
def status(source: Source, dest: Dest = None, name: Name = None, json: Json = False) -> None:
    """Show the health of each hop."""
    with session(stoppable=False):
        health = streaming.status(source, dest, name=name)
    raise typer.Exit(_STATUS.show(health, json))


@app.command()
def redrive(source: Source, dest: Dest = None, name: Name = None, json: Json = False) -> None:
    """Send failed batches to Kinesis again, with the deployed masks. DEST gets them from there."""
    _run(streaming.redrive, _REDRIVE, json, source, name=name)


@app.command()
def destroy(
    source: Source, dest: Dest = None, name: Name = None, schema: Schema = None, yes: Yes = False, json: Json = False
) -> None:
    """Remove what deploy made. The table's masks stay, and so does a bucket with failures or overflow objects."""
    if not yes:
        confirm(f"Remove the pipeline{', its views' if dest else ''} and the records in its Kinesis stream?")
    _run(streaming.destroy, _DESTROY, json, source, dest, name=name, schema=schema)


def _run(job: Callable[..., T], report: Report[T], as_json: bool, *places: str | None, **flags: Any) -> NoReturn:
    with session() as (stop, _):
        result = job(*places, stop=stop, **flags)
    raise typer.Exit(report.show(result, as_json))


def _pins(texts: list[str]) -> dict[str, str]:
    pins = {}
    for text in texts:
        attribute, _, type_name = text.rpartition("=")
        if not attribute:
            fail(f"--type is {text!r}, but must be ATTR=TYPE, as in 'total=decimal(10,2)'.")
        pins[attribute] = type_name
    return pins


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


_PLAN = Report(_of_plan, lambda result: 0 if result.ok else EXIT_USAGE)
_DEPLOY = Report(_of_deploy, lambda result: EXIT_INCOMPLETE if result.plain_copies else 0)
_STATUS = Report(_of_health, lambda health: 0 if health.ok else EXIT_INCOMPLETE)
_REDRIVE = Report(_of_redrive, lambda result: EXIT_INCOMPLETE if result.left else 0)
_DESTROY = Report(_of_destroy)
