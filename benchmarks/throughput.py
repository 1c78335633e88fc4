"""Items and changes per CPU-second, beside version 0.1.0."""

from benchmarks import runs
from benchmarks.destinations import EmptyDestination
from benchmarks.measuring import Usage
from benchmarks.release import released
from benchmarks.report import Rate, Report
from benchmarks.server import serving
from benchmarks.tools import TAILRACE
from benchmarks.workload import MIX, Workload

_SNAPSHOT_SPEEDUP = 2.2
_STREAM_SPEEDUP = 1.7


def snapshot(report: Report, empty_destination: EmptyDestination, items: int = 1_000_000, repeats: int = 1) -> None:
    tools = (TAILRACE, released())
    report.section(f"Snapshot of {items:,} items")
    workload = Workload(items)
    with serving(workload) as server:
        for _ in range(repeats):
            usages = {}
            for tool in tools:
                with empty_destination() as destination:
                    usages[tool.name] = runs.sync(server, destination, workload, tool)
            _compare(report, usages, items, "items", _SNAPSHOT_SPEEDUP)


def stream(report: Report, empty_destination: EmptyDestination, items: int = 1_000_000, repeats: int = 1) -> None:
    tools = (TAILRACE, released())
    workload = Workload(items, changes=items // 2)
    mix = ", ".join(f"{percent}% {event}" for event, percent in MIX.items())
    report.section(
        f"Catching up on {workload.changes:,} changes ({mix}) in {workload.shards} shards, onto {items:,} rows"
    )
    with serving(workload) as server, empty_destination() as ours, empty_destination() as theirs:
        filled = list(zip(tools, (ours, theirs), strict=True))
        for tool, destination in filled:
            runs.sync(server, destination, workload.unchanged, tool)
        server.release_changes()
        for _ in range(repeats):
            usages = {}
            for tool, destination in filled:
                with destination.copied() as copy:
                    usages[tool.name] = runs.sync(server, copy, workload, tool)
            _compare(report, usages, workload.changes, "changes", _STREAM_SPEEDUP)


def _compare(report: Report, usages: dict[str, Usage], count: int, unit: str, speedup: float) -> None:
    for name, usage in usages.items():
        report.rate(name, Rate(count, usage.cpu_seconds), unit, usage)
    ours, theirs = usages.values()
    report.ratio("ratio", theirs.cpu_seconds / ours.cpu_seconds, at_least=speedup)
