"""The commands `backup` and `restore`. Each imports its job only when it runs, so that `--help` is quick."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from tailrace.cli.flags import Json
from tailrace.cli.reports import EXIT_INCOMPLETE, EXIT_USAGE, Report
from tailrace.cli.session import session
from tailrace.model.checkpoint import iso_time

if TYPE_CHECKING:
    from tailrace.transfer.backup import BackupResult
    from tailrace.transfer.restore import RestoreResult

_TABLE_HELP = "dynamodb://TABLE or a table ARN."

Url = Annotated[str, Argument(metavar="URL", help="s3://BUCKET/PREFIX or a folder.")]
Workers = Annotated[int, Option(metavar="N", help="Requests under way at once.")]


def backup(
    source: Annotated[str, Argument(metavar="SOURCE", help=_TABLE_HELP)],
    url: Url,
    max_rcu: Annotated[float | None, Option(metavar="N", help="Read units to use each second; 0 for no limit.")] = None,
    read_percent: Annotated[
        float | None, Option(metavar="N", help="The same, as a share of the table's capacity. [default: 50]")
    ] = None,
    workers: Workers = 8,
    json: Json = False,
) -> None:
    """Write a table and its definition to files. It is read by a Scan, which is not a point in time."""
    from tailrace.transfer.backup import backup

    with session() as (stop, display):
        show = partial(display.show, "")
        result = backup(
            source, url, max_rcu=max_rcu, read_percent=read_percent, workers=workers, stop=stop, on_progress=show
        )
    raise typer.Exit(Report(_describe_backup).show(result, json))


def restore(
    url: Url,
    target: Annotated[str, Argument(metavar="TARGET", help=_TABLE_HELP)],
    key: Annotated[str | None, Option(metavar="PK[,SK]", help="The key attributes, for an export by AWS.")] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Allow a table with items, and replace those with the same keys.")
    ] = False,
    from_table: Annotated[
        str | None, Option(metavar="NAME", help="Whose backup is meant. Needed to overwrite an unrelated table.")
    ] = None,
    newest: Annotated[
        bool, Option("--newest", help="Take the newest backup, even if it seems to be of a lost table.")
    ] = False,
    ttl: Annotated[
        bool | None,
        Option("--ttl/--no-ttl", help="Turn on the backup's TTL. [default: in a new table, if no item has expired]"),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Count what would be written, replaced and deleted. Change nothing.")
    ] = False,
    kms_key: Annotated[str | None, Option(metavar="ARN", help="Encrypt the new table under this KMS key.")] = None,
    max_wcu: Annotated[float, Option(metavar="N", help="Write units to use each second; 0 for no limit.")] = 0,
    max_rcu: Annotated[
        float | None, Option(metavar="N", help="Read units each second, to count what a table would lose.")
    ] = None,
    workers: Workers = 8,
    json: Json = False,
) -> None:
    """Load a backup or AWS's exports into a new or empty table. Exports may be full or incremental."""
    from tailrace.transfer.restore import restore

    with session() as (stop, display):
        result = restore(
            url,
            target,
            key=key,
            overwrite=overwrite,
            from_table=from_table,
            newest=newest,
            ttl=ttl,
            dry_run=dry_run,
            kms_key=kms_key,
            max_rcu=max_rcu,
            max_wcu=max_wcu,
            workers=workers,
            stop=stop,
            on_progress=partial(display.show, ""),
        )
    raise typer.Exit(Report(_describe_restore, _status_of_restore).show(result, json))


def _describe_backup(result: "BackupResult") -> Iterator[str]:
    size = f"{result.files:,} file(s) of {result.size_bytes / 1e6:,.1f} MB in all"
    yield f"Backed up {result.items:,} items of {result.table} to {result.location}, as {size}."
    window = f"{iso_time(result.started_at)} and {iso_time(result.ended_at)}"
    yield f"A Scan is not a point in time: it holds only some of any writes between {window}."
    yield from (f"Not included: {name}." for name in result.left_behind)


def _describe_restore(result: "RestoreResult") -> Iterator[str]:
    changes = f" and {result.changes:,} changes" if result.changes else ""
    table = f"{'the new ' if result.created else ''}table {result.table}"
    verb, time = "Would restore" if result.dry_run else "Restored", f"as of {iso_time(result.as_of)}"
    if result.scan_ended_at:
        time = f"as scanned between {iso_time(result.as_of)} and {iso_time(result.scan_ended_at)}"
    yield f"{verb} {result.items:,} items{changes} into {table}, from {result.source} {time}."
    yield from (f"Not restored: {name}." for name in result.left_behind)
    yield from (f"{'Refused: ' if each.stops else ''}{each}" for each in result.consequences)
    yield from result.unloaded


def _status_of_restore(result: "RestoreResult") -> int:
    if any(each.stops for each in result.consequences):
        return EXIT_USAGE
    return EXIT_INCOMPLETE if result.unloaded else 0
