"""Peak memory where it is hardest to bound: the largest items, the widest, and a destination that takes nothing."""

import time

from benchmarks import runs
from benchmarks.checking import check
from benchmarks.destinations import Destination, EmptyDestination
from benchmarks.measuring import BenchmarkError, Usage, running
from benchmarks.orders import ATTRIBUTES
from benchmarks.report import Report
from benchmarks.server import Server, serving
from benchmarks.tools import TAILRACE, tailrace_command
from benchmarks.workload import TABLE, Workload

_PEAK_MB = 500
_LARGE_BYTES = 400_000
_WIDE_ATTRIBUTES = 1000


def memory(report: Report, empty_destination: EmptyDestination, items: int = 500_000, minutes: float = 0.25) -> None:
    report.section("Peak memory of the largest process")
    large = max(4, items // 250)
    wide = 3 * large  # at full size, enough to fill three commits
    kinds = {
        f"of {_LARGE_BYTES // 1000} KB": Workload(large, large // 2, padding_bytes=_LARGE_BYTES),
        f"of {_WIDE_ATTRIBUTES:,} attributes": Workload(wide, wide // 2, extras=_WIDE_ATTRIBUTES - ATTRIBUTES),
    }
    for kind, workload in kinds.items():
        size = f"{workload.items:,} items {kind}"
        with serving(workload) as server, empty_destination() as destination:
            report.memory(f"snapshot, {size}", runs.sync(server, destination, workload.unchanged), _PEAK_MB)
            report.memory(f"verify, {size}", runs.verify(server, destination, workload), _PEAK_MB)
            server.release_changes()
            usage = runs.sync(server, destination, workload)
            report.memory(f"catch-up, {workload.changes:,} changes {kind}", usage, _PEAK_MB)

    workload = Workload(items, changes=items)
    with serving(workload) as server, empty_destination() as destination:
        usage = stalled_sync(report, server, destination, workload.unchanged, 60 * minutes)
        report.memory(f"stalled snapshot, {items:,} items", usage, _PEAK_MB)
        report.memory(f"verify, {items:,} items", runs.verify(server, destination, workload), _PEAK_MB)
        server.release_changes()
        usage = stalled_sync(report, server, destination, workload, 60 * minutes)
        report.memory(f"stalled catch-up, {items:,} changes", usage, _PEAK_MB)


def stalled_sync(report: Report, server: Server, destination: Destination, workload: Workload, seconds: float) -> Usage:
    """The destination is locked after the sync has opened it, and before the first page arrives."""
    server.withhold_pages()
    with running(tailrace_command("sync", destination), server.endpoint) as run:
        run.wait_until(server.withheld, "ask for a page")
        with destination.locked():
            before = server.served(TABLE)
            server.release_pages()
            time.sleep(seconds)
            if run.has_ended:
                run.wait()
                raise BenchmarkError("The sync ended while its destination was locked.")
            report.note(f"(locked for {seconds:g} s, in which it read {server.served(TABLE) - before:,})")
        usage = run.wait()
    check(destination, workload, TAILRACE.is_deleted)
    return usage
