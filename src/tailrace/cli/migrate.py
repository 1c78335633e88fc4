"""The commands of `tailrace migrate`. Each imports its job only when it runs, so that `--help` is quick."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, NoReturn, TypeVar

import typer
from typer import Argument, Option

from tailrace import migrate
from tailrace.cli import migrate_reports as reports
from tailrace.cli.parameters import ExecutorFlag, Json, RayAddress, Yes
from tailrace.cli.reports import Report
from tailrace.cli.session import confirm, job_session, session
from tailrace.model.consequences import require_allowed

T = TypeVar("T")

Source = Annotated[str, Argument(metavar="SOURCE", help="The table to move: dynamodb://TABLE[?profile=…] or its ARN.")]
Target = Annotated[str, Argument(metavar="TARGET", help="Where it goes, as in 'dynamodb://TABLE?role_arn=…'.")]
Journal = Annotated[
    str, Option("--journal", metavar="URL", help="s3://BUCKET/PREFIX or a folder, for this move alone.")
]
AllowDeletes = Annotated[
    bool, Option("--allow-deletes", help="Go on even if that deletes a large share of the source's items.")
]

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Move a live table to another account or Region, and back."
)


@app.command()
def start(
    source: Source,
    target: Target,
    journal: Journal,
    follow: Annotated[bool, Option("--follow", help="Keep carrying changes until stopped.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only check, estimate and print the IAM policies.")] = False,
    max_rcu: Annotated[float | None, Option(metavar="N", help="Read units each second; 0 for no limit.")] = None,
    read_percent: Annotated[
        float | None, Option(metavar="N", help="Instead, a share of each table's read capacity. [default: 50]")
    ] = None,
    max_wcu: Annotated[
        float | None, Option(metavar="N", help="Write units each second. [default: 0, no limit]")
    ] = None,
    workers: Annotated[int | None, Option(metavar="N", help="Requests of a kind at once. [default: 16]")] = None,
    from_export: Annotated[str | None, Option(metavar="URL", help="Copy from this export instead of a Scan.")] = None,
    kms_key: Annotated[str | None, Option(metavar="ARN", help="The key that encrypts a new target.")] = None,
    enable_stream: Annotated[bool, Option("--enable-stream", help="Turn the source's stream on if need be.")] = False,
    allow_items: Annotated[bool, Option("--allow-items", help="Accept a target that is not empty.")] = False,
    executor: ExecutorFlag = None,
    ray_address: RayAddress = None,
    json: Json = False,
) -> None:
    """Create the target, copy the items and carry the changes. Run it again to go on; the journal keeps the options."""
    flags: dict[str, Any] = {
        "journal": journal,
        "max_rcu": max_rcu,
        "read_percent": read_percent,
        "max_wcu": max_wcu,
        "workers": workers,
        "from_export": from_export,
        "kms_key": kms_key,
        "enable_stream": enable_stream or None,
        "allow_items": allow_items or None,
    }
    if dry_run:
        with session(stoppable=False):
            plan = migrate.plan(source, target, **flags)
        raise typer.Exit(reports.PLAN.show(plan, json))
    flags |= {"follow": follow, "executor": executor, "ray_address": ray_address}
    _run(migrate.start, reports.START, json, source, target, **flags)


@app.command()
def status(source: Source, target: Target, journal: Journal, json: Json = False) -> None:
    """Show phase, lag and the next step. Exits with 3 if no changes are being carried, or items are set aside."""
    with session(stoppable=False):
        result = migrate.status(source, target, journal=journal)
    raise typer.Exit(reports.STATUS.show(result, json))


@app.command()
def dismiss(source: Source, target: Target, journal: Journal, json: Json = False) -> None:
    """Say that the items set aside so far are dealt with. They stay in the journal until cleanup."""
    with session() as (stop, _):
        count = migrate.dismiss(source, target, journal=journal, stop=stop)
    raise typer.Exit(reports.DISMISS.show({"dismissed": count}, json))


@app.command()
def verify(
    source: Source,
    target: Target,
    journal: Journal,
    repair: Annotated[bool, Option("--repair", help="Make the other table equal to the one in use.")] = False,
    allow_deletes: AllowDeletes = False,
    executor: ExecutorFlag = None,
    ray_address: RayAddress = None,
    json: Json = False,
) -> None:
    """Compare every item while writes go on. A cutover needs this first."""
    flags = {"journal": journal, "repair": repair, "executor": executor, "ray_address": ray_address}
    _run(migrate.verify, reports.VERIFY, json, source, target, allow_deletes=allow_deletes, **flags)


@app.command()
def cutover(
    source: Source,
    target: Target,
    journal: Journal,
    version_attribute: Annotated[
        str | None, Option(metavar="ATTR", help="Need no pause: ATTR is a counter or time that every write changes.")
    ] = None,
    json: Json = False,
) -> None:
    """Switch to the target, if it is ready. Pause the source's writes first: it drains the stream and compares."""
    _run(migrate.cutover, reports.SWITCH, json, source, target, journal=journal, version_attribute=version_attribute)


@app.command()
def rollback(
    source: Source,
    target: Target,
    journal: Journal,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count the writes and deletes that it would make.")] = False,
    allow_deletes: AllowDeletes = False,
    json: Json = False,
) -> None:
    """Switch back to the source, if it is ready. Pause writes first. It is no undo: the source takes every change."""
    if dry_run:
        with session() as (stop, _):
            plan = migrate.plan_rollback(source, target, journal=journal, allow_deletes=allow_deletes, stop=stop)
        raise typer.Exit(reports.ROLLBACK_PLAN.show(plan, json))
    _run(migrate.rollback, reports.SWITCH, json, source, target, journal=journal, allow_deletes=allow_deletes)


@app.command()
def cleanup(
    source: Source,
    target: Target,
    journal: Journal,
    keep_streams: Annotated[bool, Option(help="Leave on the streams that start turned on.")] = True,
    allow_stragglers: Annotated[
        bool, Option("--allow-stragglers", help="Do not look for late writes to the table that was left.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would be lost.")] = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Empty the journal, and mark the move as finished. It never deletes a table."""
    if dry_run or not yes:
        with session(stoppable=False):
            consequences = migrate.plan_cleanup(source, target, journal=journal, allow_stragglers=allow_stragglers)
            if not dry_run:
                require_allowed(consequences)
        if dry_run:
            raise typer.Exit(reports.CLEANUP_PLAN.show({"consequences": consequences}, json))
        if consequences:
            confirm(" ".join([*map(str, consequences), "Finish the move?"]))
    with session() as (stop, _):
        result = migrate.cleanup(
            source, target, journal=journal, keep_streams=keep_streams, allow_stragglers=allow_stragglers, stop=stop
        )
    raise typer.Exit(reports.CLEANUP.show(result, json))


def _run(job: Callable[..., T], report: Report[T], as_json: bool, *tables: str, **flags: Any) -> NoReturn:
    with job_session() as (stop, display):
        result = job(*tables, stop=stop, on_progress=partial(display.show, ""), **flags)
    raise typer.Exit(report.show(result, as_json))
