"""Whether a small commit to PostgreSQL costs more on a larger table."""

from benchmarks import commits, runs
from benchmarks.destinations import EmptyDestination, postgres_server
from benchmarks.measuring import in_another_process
from benchmarks.report import Report
from benchmarks.server import serving
from benchmarks.workload import Workload

_COMMIT_COST_GROWTH = 1.5


def commit_cost(report: Report, _: EmptyDestination, items: int = 2_000_000, repeats: int = 1) -> None:
    report.section(f"A commit of {commits.CHANGES:,} changes to PostgreSQL, median of {commits.COMMITS}")
    with postgres_server() as new_database:
        tables = []
        for workload in (Workload(items // 10), Workload(items)):
            destination = new_database()
            with serving(workload) as server:
                tables.append((workload, destination, runs.sync(server, destination, workload)))
        for run in range(repeats):
            seconds = []
            for workload, destination, usage in tables:
                destination.query("CHECKPOINT")  # so that both tables start with no page waiting to be written
                seconds.append(in_another_process(commits.median_seconds, destination.url, workload, run))
                report.figure(f"{workload.items:,} rows", seconds[-1] * 1000, "ms", detail=f"loaded in {usage}")
            report.ratio("ratio", seconds[1] / seconds[0], at_most=_COMMIT_COST_GROWTH)
