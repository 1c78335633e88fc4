"""`tailrace backfill`: many small manifests into the Redshift stand-in, and one large file into PostgreSQL."""

import os
import sys
import tempfile
import time

import boto3

from benchmarks.destinations import Destination, EmptyDestination, postgres_server
from benchmarks.measuring import Usage, in_another_process, measure
from benchmarks.outage import Outage, delayed
from benchmarks.report import Report
from tailrace.demo.emulator import loopback_only, running_ministack

_SPEEDUP = 5
_MEMORY_GROWTH = 1.2
_S3_SECONDS = 0.02
_COPY_SECONDS = 0.2
_ROWS_IN_A_SMALL_FILE = 10
_ITEMS_PER_MANIFEST = 500
_LOOP_MANIFESTS = 200  # each takes it as long as the last, and all would take ten minutes


def backfill(report: Report, _: EmptyDestination, items: int = 1_000_000) -> None:
    with postgres_server() as new_database, running_ministack() as endpoint:
        _memory(report, endpoint, new_database(), items)
        _speed(report, endpoint, max(1, items // _ITEMS_PER_MANIFEST))


def _memory(report: Report, endpoint: str, destination: Destination, rows: int) -> None:
    report.section("Backfill of one file into PostgreSQL")
    with loopback_only(endpoint):
        s3 = boto3.Session().client("s3")
    peaks = []
    for outage in (Outage("smaller", 1, rows // 10), Outage("larger", 1, rows)):
        destination.query(outage.create_table)
        outage.write(s3)
        usage = measure(_tailrace(outage, destination.url), endpoint)
        outage.check(s3, tuple(destination.query(outage.summary)[0].values()))
        report.memory(f"{outage.rows_per_file:,} rows", usage)
        peaks.append(usage.peak_mb)
    report.ratio("peak memory ratio", peaks[1] / peaks[0], at_most=_MEMORY_GROWTH)


def _speed(report: Report, endpoint: str, manifests: int) -> None:
    report.section(
        f"Backfill of {manifests:,} manifests into the Redshift stand-in, "
        f"with {_S3_SECONDS * 1000:g} ms added to each S3 call and {_COPY_SECONDS * 1000:g} ms to each COPY"
    )
    sample = min(manifests, _LOOP_MANIFESTS)
    ours, loop = in_another_process(_race, endpoint, manifests, sample)
    theirs = float(loop.output) * manifests / sample
    report.wall_time("tailrace backfill", ours)
    report.figure("a loop", theirs, "s", detail=f"from {float(loop.output):.1f} s for {sample:,} manifests")
    report.ratio("wall time ratio", theirs / ours.wall_seconds, at_least=_SPEEDUP)


def _race(endpoint: str, manifests: int, sample: int) -> tuple[Usage, Usage]:
    from tailrace.clients.sql.redshift import PASSWORD_VARIABLE, RedshiftAddress
    from tailrace.demo.postgres import running_postgres
    from tests.redshift.standin.cluster import PASSWORD, running_cluster

    def slow_copy() -> None:
        time.sleep(_COPY_SECONDS)
        cluster.once("before", "COPY", slow_copy)

    def run(outage: Outage, command: list[str]) -> Usage:
        outage.write(cluster.s3)
        with RedshiftAddress.parse(dest).connect() as connection:
            connection.execute(outage.create_table)
            usage = measure(command, slow_endpoint)
            outage.check(cluster.s3, connection.execute(outage.summary).fetchone())
        return usage

    with (
        loopback_only(endpoint),
        running_postgres() as postgres,
        tempfile.TemporaryDirectory() as folder,
        running_cluster(postgres, endpoint, folder) as cluster,
        delayed(endpoint, _S3_SECONDS) as slow_endpoint,
    ):
        os.environ[PASSWORD_VARIABLE] = PASSWORD
        cluster.once("before", "COPY", slow_copy)
        dest = cluster.url(endpoint=None)
        ours, theirs = Outage("ours", manifests, _ROWS_IN_A_SMALL_FILE), Outage("theirs", sample, _ROWS_IN_A_SMALL_FILE)
        loop = [sys.executable, "-m", "benchmarks.replay_loop", theirs.name, dest]
        return run(ours, _tailrace(ours, dest)), run(theirs, loop)


def _tailrace(outage: Outage, dest: str) -> list[str]:
    flags = [f"--dest-table={outage.name}", "--done-prefix=done/"]
    return [sys.executable, "-m", "tailrace", "backfill", "run", f"s3://{outage.name}/errors/", dest, *flags]
