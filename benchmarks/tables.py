"""Many tables in one job: the cost of each, busy and idle, and freshness beside a snapshot."""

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

_CPU_SECONDS = 0.1  # for each table
_GROWTH = 1.25  # of that, for ten times the tables
_PEAK_MB = 500
_THREADS = 100
_FRESH_SECONDS = 2
_IDLE_CPU_PERCENT = 0.05  # of one core, for each table
_IDLE_CALLS = 750  # for each shard and hour
_BUSY_PEAK_MB = 1000

_SETTLING_SECONDS = 65  # a table counts as idle after a minute
_IDLE_SECONDS = 40  # two rounds of heartbeats

_SMALL = Workload(items=20)
_ITEMS_FOR_EACH_TABLE = 1000  # of --items
_BUSY_TABLES = 50
_COMPARED_TABLES = 5
_COUNTED_AT_ONCE = 200
_LARGE = "very_large"  # the last to begin
_NEW_NUMBERS = 10**9  # of orders that no workload has
_LOOK_SECONDS = 0.1
_PATIENCE_SECONDS = 600


def many_tables(report: Report, empty_destination: EmptyDestination, items: int = 1_000_000) -> None:
    """A table for each thousand `items`, and a tenth as many beside the Scan of one that has them all."""
    many = max(10, items // _ITEMS_FOR_EACH_TABLE)
    report.section(f"{many // 10:,} and {many:,} tables of {_SMALL.items} items and {SHARDS} shards")
    with serving(_SMALL, names := _names(many // 10)) as server, empty_destination() as destination:
        cost_of_few = _report_snapshots(report, server, destination, names)
        _report_freshness(report, server, destination, names, items)
    with serving(_SMALL, names := _names(many)) as server, empty_destination() as destination:
        cost = _report_snapshots(report, server, destination, names)
        report.ratio("CPU for each, at ten times the tables", cost / cost_of_few, at_most=_GROWTH)
        _report_idling(report, server, destination, many)


def busy_tables(report: Report, empty_destination: EmptyDestination, items: int = 1_000_000) -> None:
    workload, names = Workload(items // _BUSY_TABLES, changes=items // _BUSY_TABLES), _names(_BUSY_TABLES)
    report.section(f"{_BUSY_TABLES} tables of {workload.items:,} items and {SHARDS} shards")
    with serving(workload, names) as server, empty_destination() as destination, _sync_of_all(destination) as command:
        report.memory("snapshots", measure(command, server.endpoint), _BUSY_PEAK_MB)
        server.release_changes()
        report.memory(f"a backlog of {workload.changes:,} in each", measure(command, server.endpoint), _BUSY_PEAK_MB)
        for name in names:
            check(destination, workload, TAILRACE.is_deleted, name)


def _names(tables: int) -> list[str]:
    return [f"orders_{number:04}" for number in range(tables)]


def _report_snapshots(report: Report, server: Server, destination: Destination, names: list[str]) -> float:
    """Returns the CPU-seconds for each table, start-up included."""
    with _sync_of_all(destination) as command, running(command, server.endpoint) as run:
        threads = 0
        while not run.has_ended:
            threads = max(threads, run.threads())
            time.sleep(_LOOK_SECONDS)
        usage = run.wait()
    _check_all(destination, names)
    cost, tables = usage.cpu_seconds / len(names), f"{len(names):,} tables"
    report.figure(f"{tables}: CPU for each", 1000 * cost, "ms", at_most=1000 * _CPU_SECONDS, detail=str(usage))
    report.limit(f"{tables}: most threads", threads, "threads", _THREADS)
    report.memory(f"{tables}: memory", usage, _PEAK_MB)
    return cost


def _check_all(destination: Destination, names: list[str]) -> None:
    """Counts the rows of every table, and compares the values of a few."""
    counts = [f"SELECT '{name}' AS name, count(*) AS found FROM {name}" for name in names]
    for start in range(0, len(counts), _COUNTED_AT_ONCE):
        for row in destination.query(" UNION ALL ".join(counts[start : start + _COUNTED_AT_ONCE])):
            if row["found"] != _SMALL.items:
                raise BenchmarkError(f"Table {row['name']} has {row['found']} rows.")
    for name in names[:: max(1, len(names) // _COMPARED_TABLES)]:
        check(destination, _SMALL, TAILRACE.is_deleted, name)


def _report_freshness(report: Report, server: Server, destination: Destination, names: list[str], items: int) -> None:
    server.add_table(_LARGE, Workload(items))
    with _sync_of_all(destination) as command, running([*command, "--follow"], server.endpoint) as follower:
        follower.wait_until(lambda: server.scanned(_LARGE), "begin the Scan")
        delays = _delays(server, destination, names[0], items)
        follower.stop()
    detail = f"the median of {len(delays)} is {statistics.median(delays):.1f} s"
    report.figure("slowest change beside a Scan", max(delays), "s", at_most=_FRESH_SECONDS, detail=detail)


@contextmanager
def _sync_of_all(destination: Destination) -> Iterator[list[str]]:
    settings = {"source": "dynamodb://", "destination": destination.url, "include": ["*"], "max_rcu": 0}
    lines = ["[connections.benchmark]", *(f"{key} = {json.dumps(value)}" for key, value in settings.items())]
    with tempfile.TemporaryDirectory(prefix="tailrace-benchmark-") as folder:
        path = Path(folder, "tailrace.toml")
        path.write_text("\n".join(lines))
        yield [sys.executable, "-m", "tailrace", "sync", "-c", str(path)]


def _delays(server: Server, destination: Destination, table: str, items: int) -> list[float]:
    """From a write until a reader sees its row, one write at a time for as long as the large table is scanned."""
    delays: list[float] = []
    numbers = itertools.count(_NEW_NUMBERS)
    while not delays or server.scanned(_LARGE) < items:
        started = time.monotonic()
        server.insert(table, number := next(numbers))
        _await_row(destination, table, f"{KEY} = '{key_of(number)}'")
        delays.append(time.monotonic() - started)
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


def _report_idling(report: Report, server: Server, destination: Destination, tables: int) -> None:
    iterators = server.calls("GetShardIterator") + tables * SHARDS
    with _sync_of_all(destination) as command, running([*command, "--follow"], server.endpoint) as follower:
        follower.wait_until(lambda: server.calls("GetShardIterator") >= iterators, "open every table")
        time.sleep(_SETTLING_SECONDS)
        before = _counters(follower, server)
        time.sleep(_IDLE_SECONDS)
        cpu, calls = (
            (now - then) / _IDLE_SECONDS for now, then in zip(_counters(follower, server), before, strict=True)
        )
        threads = follower.threads()
        usage = follower.stop()
    report.limit(f"idle: CPU of {tables:,} tables", 100 * cpu, "% of a core", _IDLE_CPU_PERCENT * tables)
    report.limit("idle: GetRecords calls", calls * 3600 / (tables * SHARDS), "a shard-hour", _IDLE_CALLS)
    report.limit("idle: threads", threads, "threads", _THREADS)
    report.memory("idle: memory", usage, _PEAK_MB)


def _counters(follower: Run, server: Server) -> tuple[float, int]:
    return follower.cpu_seconds(), server.calls("GetRecords")
