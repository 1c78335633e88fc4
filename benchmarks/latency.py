"""How much throughput is left when AWS is further away than loopback."""

from benchmarks import runs
from benchmarks.destinations import Destination, EmptyDestination
from benchmarks.report import Report
from benchmarks.server import Server, serving
from benchmarks.workload import Workload

_DELAY_MS = 30
_KEPT_PERCENT = 80


def latency(report: Report, empty_destination: EmptyDestination, items: int = 500_000) -> None:
    workload = Workload(items, changes=items)
    report.section(f"{_DELAY_MS} ms added to each call: {items:,} items, then as many changes")
    with serving(workload) as server, empty_destination() as near, empty_destination() as far:
        _compare(report, "snapshot", server, {0: near, _DELAY_MS: far}, workload.unchanged)
        server.release_changes()
        _compare(report, "catch-up", server, {0: near, _DELAY_MS: far}, workload)


def _compare(report: Report, job: str, server: Server, by_delay: dict[int, Destination], workload: Workload) -> None:
    seconds = []
    for delay_ms, destination in by_delay.items():
        server.delay(delay_ms / 1000)
        usage = runs.sync(server, destination, workload)
        report.wall_time(f"{job}, {delay_ms} ms added", usage)
        seconds.append(usage.wall_seconds)
    report.figure(f"{job}, throughput kept", 100 * seconds[0] / seconds[1], "%", at_least=_KEPT_PERCENT)
