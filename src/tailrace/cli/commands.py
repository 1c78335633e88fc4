"""The commands. Each imports its job only when it runs, so that `--help` is quick."""

import shlex
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import tailrace
from tailrace.cli import backfill, backup, migrate, reports, selftest, serve, streaming
from tailrace.cli import parameters as p
from tailrace.cli.request import Request, for_tables
from tailrace.cli.session import confirm, fail, session
from tailrace.errors import UsageError
from tailrace.runtime import require_supported_system

_USUAL_FILE = Path("tailrace.toml")
_USUAL_PACKAGE = Path("tailrace_dbt")

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
app.add_typer(streaming.app, name="streaming")
app.add_typer(backfill.app, name="backfill")
app.add_typer(migrate.app, name="migrate")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"tailrace {version('tailrace')}")
        raise typer.Exit


@app.callback()
def _main(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Replicate Amazon DynamoDB into DuckDB, PostgreSQL or Redshift, exactly.

    Try `tailrace sync dynamodb://orders shop.duckdb`, or with no AWS account `tailrace demo`.

    Exit status: 0 done, 1 failed, 2 wrong usage or refused, 3 done but something needs you.
    """
    try:
        require_supported_system()
    except UsageError as error:
        fail(str(error))


@app.command()
@for_tables(p.Syncing, p.Masking, p.Pacing, p.Reading, p.Placing)
def sync(request: Request) -> None:
    """Bring tables up to date, and with --follow keep them so."""
    request.run(tailrace.sync, tailrace.Config.sync, reports.SYNC)


@app.command()
@for_tables(p.Syncing, p.Masking, p.Pacing, p.Reading, p.Placing)
def resync(request: Request, yes: p.Yes = False) -> None:
    """Take a new snapshot, after a gap or to change mode. Tables stay readable."""
    if not yes:
        preview = partial(request.preview, tailrace.plan, tailrace.Config.plan, reports.PLAN, resync=True)
        confirm(f"Read {request.subject} again in full, and flag the rows of items that are gone as deleted?", preview)
    request.run(tailrace.resync, tailrace.Config.resync, reports.SYNC)


@app.command()
@for_tables(p.Syncing, p.Masking, p.Pacing, p.Reading, p.Placing)
def plan(
    request: Request, resync: Annotated[bool, typer.Option("--resync", help="Plan a resync, not a sync.")] = False
) -> None:
    """Show what a sync would reveal, scrub, drop, leave behind or read in full. Changes nothing."""
    request.run(tailrace.plan, tailrace.Config.plan, reports.PLAN, stoppable=False, resync=resync)


@app.command()
@for_tables(p.Masking, p.Placing)
def scrub(request: Request) -> None:
    """Apply new masks to the stored rows now, without the source. It cannot be undone."""
    request.run(tailrace.scrub, tailrace.Config.scrub, reports.SCRUB, stoppable=False)


@app.command()
@for_tables(p.Reading, p.Placing)
def verify(request: Request, repair: p.Repair = False) -> None:
    """Compare every key and value of source and destination."""
    request.run(tailrace.verify, tailrace.Config.verify, reports.VERIFY, repair=repair)


@app.command()
@for_tables(p.Placing)
def status(request: Request) -> None:
    """Show phase, progress, rows and lag, also while a sync runs."""
    request.run(tailrace.status, tailrace.Config.status, reports.STATUS, stoppable=False)


@app.command()
@for_tables(p.Syncing, p.Masking, p.Reading, p.Placing)
def check(request: Request) -> None:
    """Test access, and print the least IAM policy. Tries table, stream and destination, and changes nothing."""
    request.run(tailrace.check, tailrace.Config.check, reports.CHECK, stoppable=False)


@app.command()
@for_tables(p.Placing)
def erase(
    request: Request,
    item: p.Items = None,
    partition: p.Partitions = None,
    dry_run: p.DryRun = False,
    yes: p.Yes = False,
) -> None:
    """Clear every stored value of deleted items, in all tables of their source. It cannot be undone."""
    keys = {"item": item or [], "partition": partition or []}
    if not (item or partition):
        fail("Name what to erase, with --item KEY or --partition KEY.")
    if not (yes or dry_run):
        preview = partial(request.preview, tailrace.erase, tailrace.Config.erase, reports.ERASE, dry_run=True, **keys)
        counts = " and ".join(f"{len(given):,} {kind}(s)" for kind, given in keys.items() if given)
        confirm(f"Erase all that is stored of {counts} of {request.subject}, for good?", preview)
    request.run(tailrace.erase, tailrace.Config.erase, reports.ERASE, stoppable=False, dry_run=dry_run, **keys)


@app.command()
@for_tables(p.Placing)
def dbt(request: Request, out: p.Out = _USUAL_PACKAGE) -> None:
    """Write a dbt package for the synced tables. It has sources, staging models, tests and macros."""
    request.run_jointly(tailrace.write_dbt, tailrace.Config.write_dbt, reports.DBT, out=out)


@app.command()
def init(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="The account, as in 'dynamodb://?region=eu-west-1'.")
    ] = "dynamodb://",
    dest: Annotated[str, typer.Argument(metavar="DEST", help=p.DEST_HELP)] = "warehouse.duckdb",
    config: Annotated[Path, typer.Option("--config", "-c", metavar="FILE", help="The file to write.")] = _USUAL_FILE,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a commented configuration file for an account's tables. Reads no item."""
    from tailrace.config.draft import write_draft

    with session(stoppable=False):
        count = write_draft(config, source, dest, overwrite=force)
    print(f"Wrote {config} with {count:,} table(s). Edit it, then run `tailrace check -c {shlex.quote(str(config))}`.")


app.command()(selftest.selftest)
app.command()(backup.backup)
app.command()(backup.restore)


app.command()(serve.serve)
app.command(hidden=True)(serve.serve_worker)


class Tour(StrEnum):
    SYNC = "sync"
    STREAMING = "streaming"
    BACKFILL = "backfill"
    MIGRATE = "migrate"


@app.command()
def demo(
    tour: Annotated[Tour, typer.Argument(metavar="JOB", case_sensitive=False, help="The job to show.")] = Tour.SYNC,
    dest: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The DuckDB file that sync leaves. [default: demo.duckdb]")
    ] = None,
    as_service: Annotated[bool, typer.Option("--serve", help="Show the dashboard, live, until Ctrl-C.")] = False,
) -> None:
    """Watch a job at work on a small shop, with no AWS account. Needs the demo extra."""
    if dest and tour is not Tour.SYNC:
        fail(f"The demo of {tour} leaves nothing behind, so it takes no --dest.")
    if as_service and (dest or tour is not Tour.SYNC):
        fail("--serve is a demo of its own, and leaves nothing behind. Give it no other argument.")
    with session(stoppable=False) as (_, display):
        if as_service:
            from tailrace.demo.serve import run_service_tour

            display.addFilter(lambda _: False)  # the service has a log of its own
            run_service_tour()
        elif tour is Tour.STREAMING:
            from tailrace.demo.streaming import run_streaming_tour

            run_streaming_tour()
        elif tour is Tour.BACKFILL:
            from tailrace.demo.backfill import run_backfill_tour

            run_backfill_tour()
        elif tour is Tour.MIGRATE:
            from tailrace.demo.migrate import run_migration_tour

            run_migration_tour()
        else:
            from tailrace.demo.sync import run_sync_tour

            run_sync_tour(dest or Path("demo.duckdb"))
