"""What large rows cost in DuckDB: the file's size under updates, and the memory that a widening takes."""

import logging
import os
import random
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.destinations import DuckDBFile, EmptyDestination, empty_duckdb
from benchmarks.measuring import BenchmarkError, in_another_process
from benchmarks.report import Report

if TYPE_CHECKING:
    from benchmarks.direct import Writer

_ROWS, _ROW_BYTES, _UPDATES_PER_COMMIT = 860, 20_000, 100
_LARGEST_BYTES, _LARGEST_PER_COMMIT = 400_000, 40
_LARGEST_TEXT = random.Random(0).randbytes(_LARGEST_BYTES // 2).hex() + '"\n'
_GROWTH = 1.5


def wide_rows(report: Report, _: EmptyDestination, items: int = 36_000) -> None:
    report.section(f"The largest size of a DuckDB file with its log, for {_ROWS} rows of {_ROW_BYTES // 1000} KB")
    with empty_duckdb() as destination:
        sizes = in_another_process(_sizes, destination.url, max(1, items // _UPDATES_PER_COMMIT))
    early, late = max(sizes[: max(1, len(sizes) // 10)]), max(sizes)
    report.figure(f"{items // 10:,} updates", early / 2**20, "MB")
    report.figure(f"{items:,} updates", late / 2**20, "MB")
    report.ratio("ratio", late / early, at_most=_GROWTH)


def widening(report: Report, _: EmptyDestination, items: int = 1200) -> None:
    report.section(f"Peak memory for widening text of {_LARGEST_BYTES // 1000} KB a row to JSON in DuckDB")
    peaks = []
    for rows in (max(1, items // 10), items):
        with empty_duckdb() as destination:
            peaks.append(in_another_process(_widening_peak_mb, destination.url, rows))
        report.figure(f"{rows:,} rows", peaks[-1], "MB")
    report.ratio("ratio", peaks[1] / peaks[0], at_most=_GROWTH)
    with empty_duckdb() as destination:
        purged = in_another_process(_widening_peak_mb, destination.url, items, True)
    report.figure(f"{items:,} rows, with a purge before it", purged, "MB")
    report.ratio("ratio with a purge", purged / peaks[0], at_most=_GROWTH)
    with empty_duckdb() as destination:
        in_another_process(_write_and_pack, destination.url, items)
        packed = in_another_process(_widening_peak_mb, destination.url, 0)
    report.figure(f"{items:,} rows, packed by another program", packed, "MB")
    report.ratio("ratio when packed", packed / peaks[0], at_most=_GROWTH)


def _sizes(url: str, commits: int) -> list[int]:
    """After each commit."""
    # Here, so that the measuring process stays small.
    from benchmarks.direct import TABLE, writing
    from tailrace.model.values import Value

    pick, texts, sizes = random.Random(0), {}, []
    with writing(url) as writer:
        for numbers in [range(_ROWS), *(pick.sample(range(_ROWS), _UPDATES_PER_COMMIT) for _ in range(commits))]:
            texts |= {number: os.urandom(_ROW_BYTES // 2).hex() for number in numbers}
            writer.commit({"id": Value(N=str(number)), "text": Value(S=texts[number])} for number in numbers)
            sizes.append(sum(path.stat().st_size for path in Path(url).parent.iterdir()))
    rows = DuckDBFile(url).query(f"SELECT id, text FROM {TABLE} ORDER BY id")
    if [(row["id"], row["text"]) for row in rows] != sorted(texts.items()):
        raise BenchmarkError("The table does not hold each item's last text once.")
    return sizes[1:]


def _write_largest(writer: "Writer", rows: int) -> None:
    from tailrace.model.values import Value

    for start in range(0, rows, _LARGEST_PER_COMMIT):
        numbers = range(start, min(rows, start + _LARGEST_PER_COMMIT))
        writer.commit({"id": Value(N=str(number)), "text": Value(S=_LARGEST_TEXT)} for number in numbers)


def _write_and_pack(url: str, rows: int) -> None:
    """With DuckDB's own settings, a checkpoint merges small row groups."""
    import duckdb

    from benchmarks.direct import writing

    with writing(url) as writer:
        _write_largest(writer, rows)
    with duckdb.connect(url) as connection:
        connection.execute("SET enable_progress_bar = false; CREATE TABLE notes AS SELECT 1; CHECKPOINT")


def _widening_peak_mb(url: str, rows: int, purges: bool = False) -> float:
    from tailrace.tuning import tune_process

    tune_process()  # before Arrow is imported
    logging.disable(logging.WARNING)  # of the widening
    from benchmarks.direct import TABLE, writing
    from tailrace.model.values import Value

    with writing(url) as writer:
        _write_largest(writer, rows)
        if purges:
            writer.purge()
        writer.commit([{"id": Value(N="-1"), "text": Value(N="1")}])
    peak_kb = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    if DuckDBFile(url).query(f"SELECT text FROM {TABLE} WHERE id IN (-1, 0) ORDER BY id") != [
        {"text": 1},
        {"text": _LARGEST_TEXT},
    ]:
        raise BenchmarkError("The column was not widened exactly.")
    return int(peak_kb) / 1024
