"""The jobs as functions. Arguments are those of the command line, described in docs/backfill.md."""

import threading
from collections.abc import Sequence
from contextlib import closing
from datetime import date
from os import PathLike
from pathlib import Path
from typing import TypedDict, Unpack

from tailrace.backfill.database import DEFAULT_SCHEMA, Database, Sql, TimedRuntime
from tailrace.backfill.function.stack import DEFAULT_SCHEDULE, FunctionPlan, Hosting, write_plan
from tailrace.backfill.history import History, HistoryRow
from tailrace.backfill.results import RunResult
from tailrace.backfill.runner import Observer, backfill
from tailrace.backfill.settings import BackfillFlags
from tailrace.clients.aws.access import AwsAccess
from tailrace.clients.sql.postgres import PostgresAddress
from tailrace.clients.sql.redshift import RedshiftAddress
from tailrace.errors import TailraceError, UsageError

_LONGEST_LIMIT = 24 * 86_400  # a statement's timeout is an integer of milliseconds


class LoadSettings(TypedDict, total=False):
    dest_table: str | None
    schema: str | None
    delivery_stream: str | None
    streams: str | None
    columns: str | None
    copy_options: str | None
    dedupe_key: str | None
    done_prefix: str | None
    history_table: str | None
    staging: str | None


def run(
    source: str | None,
    dest: str,
    *,
    since: str | date | None = None,
    until: str | date | None = None,
    all_manifests: bool = False,
    trust_options: bool = False,
    reload: bool = False,
    assume_loaded: bool = False,
    dry_run: bool = False,
    time_limit: float | None = None,
    stop: threading.Event | None = None,
    on_progress: Observer | None = None,
    **settings: Unpack[LoadSettings],
) -> RunResult:
    """Load the files of failed deliveries, each once. `source` may be None if `delivery_stream` is given."""
    if time_limit is not None and not 0 < time_limit <= _LONGEST_LIMIT:
        raise UsageError(f"--time-limit is {time_limit:g}, but must be above 0 and at most {_LONGEST_LIMIT} seconds.")
    flags = BackfillFlags(
        since=since,
        until=until,
        all_manifests=all_manifests,
        trust_options=trust_options,
        reload=reload,
        assume_loaded=assume_loaded,
        dry_run=dry_run,
        **settings,
    )
    place = _database_at(dest)
    if flags.staging and not isinstance(place, RedshiftAddress):
        raise UsageError("--staging is for Redshift only. Leave it out.")
    source, access = _with_access(source, place)
    return backfill(source, place, flags, access, TimedRuntime(stop, time_limit), on_progress)


def log(
    dest: str,
    *,
    dest_table: str | None = None,
    schema: str | None = None,
    history_table: str | None = None,
    limit: int = 100,
) -> list[HistoryRow]:
    """The latest rows of the history table, oldest first."""
    if limit < 1:
        raise UsageError(f"--limit is {limit}, but must be at least 1.")
    with closing(TimedRuntime()) as runtime, closing(Database(_database_at(dest), runtime)) as database:
        table = database.identifiers.table(dest_table or "any", schema or DEFAULT_SCHEMA)

        def read(sql: Sql) -> list[HistoryRow]:
            history = History(database, sql, history_table, table.schema)
            if not history.exists:
                raise TailraceError(
                    f"There is no table {history.table} in {database}. "
                    "Run `tailrace backfill run` first, or correct --history-table and --schema."
                )
            return history.read(sql, table if dest_table else None, limit)

        return database.transact(read)


def plan(
    source: str | None,
    dest: str,
    *,
    out: str | PathLike[str],
    name: str | None = None,
    schedule: str | None = None,
    kms_key: str | None = None,
    subnets: Sequence[str] = (),
    security_groups: Sequence[str] = (),
    alarm_topic: str | None = None,
    **settings: Unpack[LoadSettings],
) -> FunctionPlan:
    """Write the template and zip of a Lambda function that runs the backfill on a schedule. Changes nothing in AWS."""
    address = _database_at(dest)
    if not isinstance(address, RedshiftAddress):
        raise UsageError("The function loads into Redshift. For PostgreSQL, schedule `tailrace backfill run`.")
    source, access = _with_access(source, address)
    hosting = Hosting(name, schedule or DEFAULT_SCHEDULE, kms_key, tuple(subnets), tuple(security_groups), alarm_topic)
    return write_plan(Path(out).expanduser(), source, address, access, BackfillFlags(**settings), hosting)


def _database_at(dest: str) -> RedshiftAddress | PostgresAddress:
    scheme, _, rest = dest.partition("://")
    if scheme.lower() == "redshift":
        return RedshiftAddress.parse(dest)
    if scheme.lower() not in ("postgresql", "postgres"):
        # Not quoted, since it may hold a password.
        raise UsageError("DEST is not redshift://… or postgresql://…. It comes last, after s3://BUCKET/PREFIX.")
    return PostgresAddress(f"postgresql://{rest}", needs_utf8=False)


def _with_access(source: str | None, dest: RedshiftAddress | PostgresAddress) -> tuple[str | None, AwsAccess]:
    """S3 and Firehose are reached as SOURCE's query says, or else as Redshift's does."""
    url, _, query = (source or "").partition("?")
    return url or None, dest.access if isinstance(dest, RedshiftAddress) and not query else AwsAccess.from_query(query)
