"""The commands of `tailrace backfill`. Each imports its job only when it runs, so that `--help` is quick."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import update_wrapper
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from tailrace import backfill
from tailrace.backfill.results import RunResult, legible
from tailrace.cli.flags import Json
from tailrace.cli.reports import EXIT_INCOMPLETE, Report
from tailrace.cli.session import fail, session

if TYPE_CHECKING:
    from tailrace.backfill.function.stack import FunctionPlan
    from tailrace.backfill.history import HistoryRow

Command = Callable[..., None]

Places = Annotated[
    list[str],
    Argument(
        metavar="[SOURCE] DEST",
        help="s3://BUCKET/PREFIX, which --delivery-stream makes optional, and redshift://… or postgresql://…",
    ),
]
DestTable = Annotated[str | None, Option("--dest-table", metavar="NAME", help="The table that Firehose loads.")]
Schema = Annotated[str | None, Option("--schema", metavar="NAME", help="The table's schema. [default: public]")]
HistoryTable = Annotated[
    str | None, Option("--history-table", metavar="NAME", help="The history table. [default: error_copy_history]")
]

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Load what Firehose failed to deliver. Safe to run twice."
)


@dataclass
class _Flags:
    """Of run and plan. They are named as the Python functions' keywords."""

    dest_table: DestTable = None
    schema: Schema = None
    delivery_stream: Annotated[
        str | None, Option(metavar="NAME", help="Read bucket, prefix, table, columns and COPY options from Firehose.")
    ] = None
    streams: Annotated[str | None, Option(metavar="A,B", help="Load only these delivery streams' manifests.")] = None
    columns: Annotated[str | None, Option(metavar="A,B", help="The columns to load. [default: all]")] = None
    copy_options: Annotated[
        str | None, Option(metavar="SQL", help="How COPY reads the files. [default: JSON 'auto' GZIP]")
    ] = None
    dedupe_key: Annotated[
        str | None, Option(metavar="A,B", help="Keep one row of each key: the table's, or else the first loaded.")
    ] = None
    done_prefix: Annotated[
        str | None, Option(metavar="PREFIX", help="Move each loaded manifest to PREFIX + its key + .done.")
    ] = None
    history_table: HistoryTable = None
    staging: Annotated[
        str | None, Option(metavar="S3_URL", help="Where combined manifests are written. [default: beside errors/]")
    ] = None


def _with_flags(command: Command) -> Command:
    """Typer reads a command's parameters from its signature, in which this puts the flags for `**flags`."""
    places, *own, _ = inspect.signature(command).parameters.values()

    def entry(**given: Any) -> None:
        command(**given)

    update_wrapper(entry, command)
    parameters = [places, *inspect.signature(_Flags).parameters.values(), *own]
    entry.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in parameters])  # type: ignore[attr-defined]
    return entry


@app.command()
@_with_flags
def run(
    places: Places,
    since: Annotated[str | None, Option(metavar="TIME", help="Only manifests from this time on, in UTC.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Only manifests before this time, in UTC.")] = None,
    all_manifests: Annotated[
        bool, Option("--all-manifests", help="Also those outside errors/, which Firehose may have delivered.")
    ] = False,
    trust_options: Annotated[
        bool, Option("--trust-options", help="Try every file, even if the COPY options seem to fit none.")
    ] = False,
    reload: Annotated[
        bool, Option("--reload", help="Load again what a replaced or emptied table got, moved manifests too.")
    ] = False,
    assume_loaded: Annotated[
        bool, Option("--assume-loaded", help="Count the files that are in doubt as loaded, and load the rest.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List files, bytes and SQL, and change nothing.")] = False,
    time_limit: Annotated[float | None, Option(metavar="SECONDS", help="Stop in good order after so long.")] = None,
    json: Json = False,
    **flags: Any,
) -> None:
    """Load the data files of failed deliveries, each once."""
    from tailrace.engine.progress import Phase, Progress

    source, dest = _split(places)
    with session() as (stop, display):
        result = backfill.run(
            source,
            dest,
            since=since,
            until=until,
            all_manifests=all_manifests,
            trust_options=trust_options,
            reload=reload,
            assume_loaded=assume_loaded,
            dry_run=dry_run,
            time_limit=time_limit,
            stop=stop,
            on_progress=lambda done, total: display.show("", Progress(Phase.BACKFILLING, done, total)),
            **flags,
        )
    raise typer.Exit(Report(_of_run, lambda result: 0 if result.is_complete else EXIT_INCOMPLETE).show(result, json))


@app.command()
def log(
    dest: Annotated[str, Argument(metavar="DEST", help="redshift://… or postgresql://…")],
    dest_table: DestTable = None,
    schema: Schema = None,
    history_table: HistoryTable = None,
    limit: Annotated[int, Option(metavar="N", help="How many of the latest rows to print.")] = 100,
    json: Json = False,
) -> None:
    """Print the history table."""
    with session(stoppable=False):
        records = backfill.log(dest, dest_table=dest_table, schema=schema, history_table=history_table, limit=limit)
    raise typer.Exit(Report(_of_log).show(records, json))


@app.command()
@_with_flags
def plan(
    places: Places,
    out: Annotated[Path, Option("--out", metavar="DIR", help="The folder to write.")],
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="Of stack and function. [default: tailrace-backfill-TABLE]")
    ] = None,
    schedule: Annotated[str | None, Option(metavar="EXPRESSION", help="When it runs. [default: rate(1 hour)]")] = None,
    kms_key: Annotated[str | None, Option(metavar="ARN", help="Log in with a password that this key encrypts.")] = None,
    subnet: Annotated[list[str] | None, Option(metavar="ID", help="Run in this subnet of a VPC. Repeatable.")] = None,
    security_group: Annotated[list[str] | None, Option(metavar="ID", help="Goes with --subnet. Repeatable.")] = None,
    alarm_topic: Annotated[str | None, Option(metavar="ARN", help="The SNS topic that a failure notifies.")] = None,
    json: Json = False,
    **flags: Any,
) -> None:
    """Write the template and zip of a scheduled Lambda function. Changes nothing in AWS."""
    source, dest = _split(places)
    with session(stoppable=False):
        result = backfill.plan(
            source,
            dest,
            out=out,
            name=name,
            schedule=schedule,
            kms_key=kms_key,
            subnets=subnet or (),
            security_groups=security_group or (),
            alarm_topic=alarm_topic,
            **flags,
        )
    raise typer.Exit(Report(_of_plan).show(result, json))


def _split(places: list[str]) -> tuple[str | None, str]:
    if len(places) > 2:
        fail("Name only SOURCE and DEST. A value with spaces, such as that of --copy-options, goes in quotes.")
    return places[0] if len(places) == 2 else None, places[-1]


def _of_run(result: RunResult) -> Iterator[str]:
    would = result.dry_run
    yield from (f"{file.bytes:>13,}  {legible(file.url)}" for file in result.planned)
    yield from (f"{statement};" for statement in result.sql)
    loaded = "Would load" if would else f"Loaded {result.rows:,} row(s) from"
    yield (
        f"{loaded} {result.files:,} file(s) of {result.bytes:,} bytes into {result.table}. "
        f"Found {result.manifests:,} manifest(s)."
    )
    repeated = f"their key {'' if result.was_empty else 'was in the table or '}came more than once in the files"
    for count, text in (
        (result.done_before, "manifest(s) were finished by an earlier run."),
        (result.adopted, f"manifest(s) of an earlier script {'would be' if would else 'were'} adopted."),
        (result.files_loaded_before, "file(s) were loaded before."),
        (result.files_assumed_loaded, "file(s) count as loaded, as --assume-loaded says."),
        (result.duplicate_rows, f"row(s) were left out, since {repeated}. The first one loaded is kept."),
        (result.moved, f"manifest(s) {'would be' if would else 'were'} moved."),
        *((count, f"object(s) were passed over: {reason}.") for reason, count in result.passed_over.items()),
    ):
        if count:
            yield f"{count:,} {text}"
    if result.files_emptied:
        yield (
            f"Table {result.table} was found empty after it got {result.files_emptied:,} file(s). To load them again, "
            "add --reload, with --dedupe-key if it has rows from elsewhere."
        )
    yield from (
        f"Skipped {legible(url)}: the load logs prove that another COPY committed it." for url in result.delivered
    )
    for problem in result.problems:
        yield f"{'Not loaded' if problem.file else 'Left'}: {legible(problem.file or problem.manifest)}"
        yield f"  {legible(problem.reason)}"
        if problem.file:
            yield f"  Its manifest stays for the next run: {legible(problem.manifest)}"
    if result.stopped:
        yield f"Stopped with {result.remaining:,} manifest(s) to go. Run again to go on."


def _of_log(records: "list[HistoryRow]") -> Iterator[str]:
    yield f"{'PID':>6}  {'ENDED (UTC)':<19}  {'OUTCOME':<10}  {'ROWS':>9}  TABLE  MANIFEST"
    for record in records:
        ended, rows = str(record.end_time or "")[:19], "" if record.row_count is None else f"{record.row_count:,}"
        outcome = record.outcome or "inherited"
        names = legible(f"{record.table_name}  {record.file}")
        yield f"{record.pid or '':>6}  {ended:<19}  {outcome:<10}  {rows:>9}  {names}"
        if record.detail:
            yield f"{'':>8}{legible(record.detail)}"


def _of_plan(result: "FunctionPlan") -> Iterator[str]:
    yield f"Wrote {' and '.join(result.files)}. To deploy {result.name}:"
    yield from (f"  {command}" for command in result.commands)
    if result.routes:
        yield "A function in a VPC has no route to AWS by itself, even in a public subnet. It needs:"
        yield from (f"  {route}" for route in result.routes)
    else:
        yield "Outside a VPC it reaches only a public warehouse. For a private one, add --subnet and --security-group."
