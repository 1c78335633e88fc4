"""Whether a few changes a second cost more on a larger DuckDB table."""

import itertools
import random
import statistics
import time

import duckdb

from benchmarks.destinations import EmptyDestination, empty_duckdb
from benchmarks.measuring import BenchmarkError, in_another_process
from benchmarks.report import Report

_GROWTH = 1.5
_CHANGES = 5  # in a commit, at 20 a second
_WARM_UP = 32  # commits, in which the keys are indexed
_COMMITS = 48
_GROUP_ROWS = 24_576  # as a snapshot's commits leave them
_REAL_KEYS = 100  # only one row in so many is ever changed, and needs a digest that is slow to compute


def small_commits(report: Report, _: EmptyDestination, items: int = 20_000_000, repeats: int = 1) -> None:
    report.section(f"CPU time of a commit of {_CHANGES} changes to DuckDB, mean of {_COMMITS}")
    sizes, seconds = (items // 100, items // 10, items), {}
    for history, rows in itertools.product((False, True), sizes):
        with empty_duckdb() as destination:
            seconds[history, rows] = in_another_process(_seconds, destination.url, rows, history, repeats)
    for run, history in itertools.product(range(repeats), (False, True)):
        suffix, means = ", with history" if history else "", []
        for rows in sizes:
            times = seconds[history, rows]
            means.append(statistics.mean(times[_WARM_UP + run * _COMMITS :][:_COMMITS]))
            detail = f"the first {_WARM_UP} took {sum(times[:_WARM_UP]):.1f} CPU-s in all"
            report.figure(f"{rows:,} rows{suffix}", means[-1] * 1000, "ms", detail=detail)
        for rows, (smaller, larger) in zip(sizes[1:], itertools.pairwise(means), strict=True):
            report.ratio(f"ratio at {rows:,}{suffix}", larger / smaller, at_most=_GROWTH)


def _seconds(url: str, rows: int, history: bool, repeats: int) -> list[float]:
    """Of each commit. One change in five adds an item."""
    # Here, so that the measuring process stays small.
    from benchmarks.direct import TABLE, writing
    from tailrace.model.values import Item, Value

    def item(number: int, revision: int) -> Item:
        return {"id": Value(N=str(number)), "revision": Value(N=str(revision)), "status": Value(S="open")}

    with writing(url, history=history) as writer:
        writer.commit([item(0, 0)])
    _multiply(url, [TABLE, f"{TABLE}_history"] if history else [TABLE], rows)
    pick, known, latest, times = random.Random(0), range(0, rows, _REAL_KEYS), {}, []
    with writing(url, history=history) as writer:
        for revision in range(1, _WARM_UP + repeats * _COMMITS + 1):
            numbers = [*pick.sample(known, min(_CHANGES - 1, len(known))), rows + revision]
            began = time.process_time()
            writer.commit(item(number, revision) for number in numbers)
            times.append(time.process_time() - began)
            latest |= dict.fromkeys(numbers, revision)
    expected = {TABLE: (rows + len(times), sum(latest.values()))}
    if history:
        expected[f"{TABLE}_history WHERE _tailrace_active"] = expected[TABLE]
    with duckdb.connect(url, read_only=True) as connection:
        for table, totals in expected.items():
            if connection.execute(f"SELECT count(*), sum(revision) FROM {table}").fetchone() != totals:
                raise BenchmarkError(f"{table} does not hold each item's last revision once.")
    return times


def _multiply(url: str, tables: list[str], rows: int) -> None:
    """Each table's one row, by SQL, since a sync of so many would take minutes."""
    real, other = "left(sha256('N' || range || ';'), 32)::UUID", "(hash(range)::UHUGEINT << 64)::UUID"
    key = f"CASE WHEN range % {_REAL_KEYS} = 0 THEN {real} ELSE {other} END"
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.execute(f"SET enable_progress_bar = false; ATTACH '{url}' AS file (ROW_GROUP_SIZE {_GROUP_ROWS})")
        connection.execute("SET disabled_compression_methods = 'fsst'")  # every text is the same
        for table in tables:
            connection.execute(
                f"INSERT INTO file.{table} SELECT first.* REPLACE (range AS id, {key} AS _tailrace_key) "
                f"FROM range(1, {rows}), file.{table} AS first"
            )
