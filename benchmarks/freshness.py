"""From a write until it is committed, for every change of a steady flow."""

import json
import math
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from benchmarks import runs
from benchmarks.checking import check
from benchmarks.destinations import Destination, EmptyDestination, IcebergFolder
from benchmarks.measuring import running
from benchmarks.report import Report
from benchmarks.server import Server, serving
from benchmarks.service import place_after
from benchmarks.tools import TAILRACE, tailrace_arguments
from benchmarks.workload import TABLE, Workload

_P99_MS = 500
_ICEBERG_P99_MS = 3000
_CHANGES_A_SECOND = 1000
_SHARDS = 16
_POLLS_BEFORE_WRITING = 26  # of each shard: a new run makes its first ones without a pause

Commit = tuple[float, dict[str, str]]
"""Its time, and each shard's last sequence number."""


def freshness(
    report: Report, empty_destination: EmptyDestination, items: int = 1_000_000, minutes: float = 1, repeats: int = 1
) -> None:
    workload = Workload(items, changes=math.ceil(60 * minutes * _CHANGES_A_SECOND), shards=_SHARDS)
    report.section(
        f"From write to commit: {workload.changes:,} changes, {_CHANGES_A_SECOND:,} a second, "
        f"{_SHARDS} shards, {items:,} rows"
    )
    with serving(workload) as server, empty_destination() as destination:
        runs.sync(server, destination, workload.unchanged)
        for _ in range(repeats):
            with destination.copied() as copy:
                follow(report, server, copy, workload)
            server.forget_changes(TABLE)


def follow(report: Report, server: Server, destination: Destination, workload: Workload) -> None:
    with tempfile.NamedTemporaryFile(prefix="tailrace-commits-") as file:
        log = Path(file.name)
        command = [sys.executable, "-m", "benchmarks.witnessed", file.name, *tailrace_arguments("sync", destination)]
        polls = server.calls("GetRecords") + _POLLS_BEFORE_WRITING * workload.shards
        with running([*command, "--follow"], server.endpoint) as run:
            run.wait_until(lambda: server.calls("GetRecords") >= polls, "begin to follow")
            written_at = server.write_steadily(TABLE, _CHANGES_A_SECOND)
            time.sleep(max(0, max(times[-1] for times in written_at.values() if times) - time.monotonic()))
            run.wait_until(lambda: len(delays(written_at, _commits(log))) == workload.changes, "commit every change")
            usage = run.stop()
        commits = _commits(log)
    check(destination, workload, TAILRACE.is_deleted)
    ordered = sorted(1000 * seconds for seconds in delays(written_at, commits))
    report.figure("median", percentile(ordered, 50), "ms")
    report.figure(
        "99th percentile",
        percentile(ordered, 99),
        "ms",
        at_most=_ICEBERG_P99_MS if isinstance(destination, IcebergFolder) else _P99_MS,
    )
    report.figure("slowest", ordered[-1], "ms")
    report.note(f"({len(ordered):,} changes in {len(commits):,} commits; {usage})")


def delays(written_at: dict[str, list[float]], commits: Iterable[Commit]) -> list[float]:
    """For each change that has been committed, the seconds until the first commit that covered it."""
    found, done = [], dict.fromkeys(written_at, 0)
    for committed_at, positions in commits:
        for shard, sequence in positions.items():
            end = max(done[shard], place_after(sequence))
            found += [committed_at - moment for moment in written_at[shard][done[shard] : end]]
            done[shard] = end
    return found


def percentile(ordered: list[float], percent: int) -> float:
    return ordered[math.ceil(percent * len(ordered) / 100) - 1]


def _commits(log: Path) -> list[Commit]:
    *lines, _unfinished = log.read_text().split("\n")
    return [json.loads(line) for line in lines]
