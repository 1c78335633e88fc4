"""Items and changes per CPU-second, beside a bare boto3 that stores nothing."""

import json
import sys

from benchmarks import runs
from benchmarks.destinations import EmptyDestination
from benchmarks.measuring import BenchmarkError, Usage, measure
from benchmarks.report import Rate, Report
from benchmarks.server import Server, serving
from benchmarks.tools import TAILRACE
from benchmarks.workload import MIX, Workload

_SNAPSHOT_SPEEDUP = 5
_STREAM_SPEEDUP = 7

# boto3 is slow and its rate does not depend on the count, so it reads no more than this.
_BASELINE_ITEMS = 100_000
_BASELINE_CHANGES = 50_000


def snapshot(report: Report, empty_destination: EmptyDestination, items: int = 1_000_000) -> None:
    report.section(f"Snapshot of {items:,} items")
    workload = Workload(items)
    with serving(workload) as server, empty_destination() as destination:
        usage = runs.sync(server, destination, workload)
        rate = Rate(items, usage.cpu_seconds)
        report.rate(TAILRACE.name, rate, "items", usage)
        baseline, usage = _baseline(server, "scan", min(items, _BASELINE_ITEMS))
    report.rate("boto3 Scan", baseline, "items", usage)
    report.speedup(rate, baseline, _SNAPSHOT_SPEEDUP)


def stream(report: Report, empty_destination: EmptyDestination, items: int = 500_000) -> None:
    workload = Workload(items, changes=items)
    mix = ", ".join(f"{percent}% {event}" for event, percent in MIX.items())
    report.section(f"Catching up on {items:,} changes ({mix}) in {workload.shards} shards, onto {items:,} rows")
    with serving(workload) as server, empty_destination() as destination:
        runs.sync(server, destination, workload.unchanged)
        server.release_changes()
        usage = runs.sync(server, destination, workload)
        rate = Rate(workload.changes, usage.cpu_seconds)
        report.rate(TAILRACE.name, rate, "changes", usage)
        baseline, usage = _baseline(server, "stream", min(workload.changes, _BASELINE_CHANGES))
    report.rate("boto3 GetRecords", baseline, "changes", usage)
    report.speedup(rate, baseline, _STREAM_SPEEDUP)


def _baseline(server: Server, job: str, at_least: int) -> tuple[Rate, Usage]:
    usage = measure([sys.executable, "-m", "benchmarks.baseline", job, str(at_least)], server.endpoint)
    result = json.loads(usage.output)
    if result["count"] < at_least:
        raise BenchmarkError(f"boto3 read {result['count']:,} of {at_least:,}.")
    return Rate(result["count"], usage.cpu_seconds - result["startup_seconds"]), usage
