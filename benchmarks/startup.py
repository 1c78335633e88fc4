"""How long the command takes to do nothing."""

import statistics
import sys
from pathlib import Path

from benchmarks.destinations import EmptyDestination
from benchmarks.measuring import BenchmarkError, measure
from benchmarks.report import Report

_HELP_MS = 300
_RUNS = 11
_NOWHERE = "http://127.0.0.1:1"


def help_time(report: Report, _: EmptyDestination) -> None:
    report.section(f"tailrace --help, {_RUNS} times")
    command = [str(Path(sys.executable).with_name("tailrace")), "--help"]
    # The first run leaves bytecode behind, as an installation does.
    _, *usages = (measure(command, _NOWHERE) for _ in range(1 + _RUNS))
    if not all("sync" in usage.output for usage in usages):
        raise BenchmarkError("The help does not list the commands.")
    times = [1000 * usage.wall_seconds for usage in usages]
    report.figure("median", statistics.median(times), "ms", at_most=_HELP_MS)
    report.figure("slowest", max(times), "ms")
