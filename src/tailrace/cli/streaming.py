"""The commands of `tailrace streaming`. Each imports its job only when it runs, so that `--help` is quick."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import update_wrapper
from pathlib import Path
from typing import Annotated, Any, NoReturn, TypeVar

import typer
from typer import Argument, Option

from tailrace import streaming
from tailrace.cli import streaming_reports as reports
from tailrace.cli.parameters import Json, Yes
from tailrace.cli.reports import Report
from tailrace.cli.session import confirm, fail, session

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
    _run(streaming.plan, reports.PLAN, json, source, out=out, **flags)


@app.command()
@_with_flags
def deploy(source: Source, dest: Dest = None, json: Json = False, **flags: Any) -> None:
    """Create or update the pipeline. A flag that is left out keeps its deployed value."""
    _run(streaming.deploy, reports.DEPLOY, json, source, dest, **flags)


@app.command()
def status(source: Source, dest: Dest = None, name: Name = None, json: Json = False) -> None:
    """Show the health of each hop."""
    with session(stoppable=False):
        health = streaming.status(source, dest, name=name)
    raise typer.Exit(reports.STATUS.show(health, json))


@app.command()
def redrive(source: Source, dest: Dest = None, name: Name = None, json: Json = False) -> None:
    """Send failed batches to Kinesis again, with the deployed masks. DEST gets them from there."""
    _run(streaming.redrive, reports.REDRIVE, json, source, name=name)


@app.command()
def destroy(
    source: Source, dest: Dest = None, name: Name = None, schema: Schema = None, yes: Yes = False, json: Json = False
) -> None:
    """Remove what deploy made. The table's masks stay, and so does a bucket with failures or overflow objects."""
    if not yes:
        confirm(f"Remove the pipeline{', its views' if dest else ''} and the records in its Kinesis stream?")
    _run(streaming.destroy, reports.DESTROY, json, source, dest, name=name, schema=schema)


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
