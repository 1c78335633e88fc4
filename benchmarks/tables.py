"""Many tables in one job: peak memory, freshness beside a snapshot, and the cost of being idle."""

import itertools
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.checking import check
from benchmarks.destinations import Destination, EmptyDestination
from benchmarks.measuring import BenchmarkError, Run, measure, running
from benchmarks.orders import KEY, key_of
from benchmarks.report import Report
from benchmarks.server import Server, serving
from benchmarks.tools import TAILRACE
from benchmarks.workload import SHARDS, Workload

_PEAK_MB = 1000
_FRESH_SECONDS = 5
_IDLE_CPU_PERCENT = 0.2  # of one core, for each table
_IDLE_CALLS = 750  # for each shard and hour

_SETTLING_SECONDS = 70  # a table counts as idle after a minute
_IDLE_SECONDS = 120  # two rounds of heartbeats and listings

_TABLES = 50
_LARGE = "large"
_NEW_NUMBERS = 10**9  # of orders that no workload has
_LOOK_SECONDS = 0.1
_PATIENCE_SECONDS = 600


def many_tables(report: Report, empty_destination: EmptyDestination, items: int = 1_000_000) -> None:
    workload = Workload(items // _TABLES, changes=items // _TABLES)
    names = [f"orders_{number:02}" for number in range(_TABLES)]
    report.section(f"{_TABLES} tables of {workload.items:,} items and {SHARDS} shards")
    with serving(workload, names) as server, empty_destination() as destination:
        with _sync_of_all(destination) as command:
            report.memory("snapshots", measure(command, server.endpoint), _PEAK_MB)
            server.release_changes()
            report.memory(f"a backlog of {workload.changes:,} in each", measure(command, server.endpoint), _PEAK_MB)
        for name in names:
            check(destination, workload, TAILRACE.is_deleted, name)
        _follow(report, server, destination, names, items)


def _follow(report: Report, server: Server, destination: Destination, names: list[str], items: int) -> None:
    """The tables, and a new one of so many items."""
    server.add_table(_LARGE, Workload(items))
    with _sync_of_all(destination) as command, running([*command, "--follow"], server.endpoint) as follower:
        for table, delays in _delays(server, destination, names[0], items).items():
            name = "the table being scanned" if table == _LARGE else "another table"
            report.limit(f"slowest change to {name}", max(delays), "s", _FRESH_SECONDS)
            report.note(f"  median of {len(delays)}: {statistics.median(delays):.1f} s")
        _report_idling(report, follower, server, len(names) + 1)
        follower.stop()


@contextmanager
def _sync_of_all(destination: Destination) -> Iterator[list[str]]:
    settings = {"source": "dynamodb://", "destination": destination.url, "include": ["*"], "max_rcu": 0}
    lines = ["[connections.benchmark]", *(f"{key} = {json.dumps(value)}" for key, value in settings.items())]
    with tempfile.TemporaryDirectory(prefix="tailrace-benchmark-") as folder:
        path = Path(folder, "tailrace.toml")
        path.write_text("\n".join(lines))
        yield [sys.executable, "-m", "tailrace", "sync", "-c", str(path)]


def _delays(server: Server, destination: Destination, other: str, items: int) -> dict[str, list[float]]:
    """From a write until a reader sees its row, one write at a time for as long as the large table is scanned."""
    _await_row(destination, _LARGE, "true")
    delays: dict[str, list[float]] = {other: [], _LARGE: []}
    numbers = itertools.count(_NEW_NUMBERS)
    while not delays[other] or server.scanned(_LARGE) < items:
        for table, number in zip(delays, numbers, strict=False):
            started = time.monotonic()
            server.insert(table, number)
            _await_row(destination, table, f"{KEY} = '{key_of(number)}'")
            delays[table].append(time.monotonic() - started)
    return delays


def _await_row(destination: Destination, table: str, condition: str) -> None:
    deadline, failure = time.monotonic() + _PATIENCE_SECONDS, None
    while time.monotonic() < deadline:
        try:
            if destination.query(f"SELECT 1 AS found FROM {table} WHERE {condition} LIMIT 1"):
                return
            time.sleep(_LOOK_SECONDS)
        except Exception as error:  # the file is held, or the table is not there yet
            failure = error
            time.sleep(_LOOK_SECONDS / 5)
    raise BenchmarkError(f"No row of {table} came with {condition}. The last failure to look was: {failure}")


def _report_idling(report: Report, follower: Run, server: Server, tables: int) -> None:
    def counters() -> tuple[float, int]:
        return follower.cpu_seconds(), server.calls("GetRecords")

    time.sleep(_SETTLING_SECONDS)
    before = counters()
    time.sleep(_IDLE_SECONDS)
    cpu, calls = ((now - then) / _IDLE_SECONDS for now, then in zip(counters(), before, strict=True))
    report.limit(f"idle CPU of {tables} tables", 100 * cpu, "% of a core", _IDLE_CPU_PERCENT * tables)
    report.limit("idle GetRecords calls", calls * 3600 / (tables * SHARDS), "a shard-hour", _IDLE_CALLS)
