"""The time and memory that it takes to refuse a small gzip file with one huge item."""

import gzip
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.destinations import EmptyDestination, empty_duckdb
from benchmarks.exports import Export
from benchmarks.measuring import BenchmarkError, Usage, running
from benchmarks.orders import KEY
from benchmarks.report import Report
from benchmarks.workload import TABLE

_NUMBERS = 2_000_000
_TIME_GROWTH = 1.5
_MEMORY_GROWTH = 1.5

_NUMBERS_AT_ONCE = 100_000
_NOWHERE = "http://127.0.0.1:1"


def oversize(report: Report, _: EmptyDestination, repeats: int = 1) -> None:
    report.section(f"Refusing an item of {_NUMBERS:,} numbers, and one of ten times as many")
    with tempfile.TemporaryDirectory(prefix="tailrace-oversize-") as folder:
        sources = {
            kind: {count: write(Path(folder, f"{kind}-{count}"), count) for count in (_NUMBERS, 10 * _NUMBERS)}
            for kind, write in (("export", _export), ("file", _item_file))
        }
        for _ in range(repeats):
            for kind, by_count in sources.items():
                _compare(report, kind, {count: _refusal(source) for count, source in by_count.items()})


def _compare(report: Report, kind: str, usages: dict[int, Usage]) -> None:
    for count, usage in usages.items():
        report.cpu_time(f"{kind}, {count:,} numbers", usage)
        report.memory(f"{kind}, {count:,} numbers", usage)
    small, large = usages.values()
    report.ratio(f"{kind}, growth of time", large.cpu_seconds / small.cpu_seconds, at_most=_TIME_GROWTH)
    report.ratio(f"{kind}, growth of memory", large.peak_mb / small.peak_mb, at_most=_MEMORY_GROWTH)


def _refusal(source: Path) -> Usage:
    with empty_duckdb() as destination:
        command = [sys.executable, "-m", "tailrace", "sync", str(source), destination.url]
        with running([*command, "--key", KEY, "--dest-table", TABLE], _NOWHERE) as run:
            usage, log = run.wait_for_failure()
    if ".gz, line 1" not in log or " MB" not in log:
        raise BenchmarkError(f"The refusal of {source} should name the file, the line and the limit:\n{log[-2000:]}")
    return usage


def _export(path: Path, numbers: int) -> Path:
    Export(path).write([_line(numbers)])
    return path


def _item_file(path: Path, numbers: int) -> Path:
    path = path.with_suffix(".json.gz")
    with gzip.open(path, "wb", compresslevel=1) as file:
        file.writelines(_line(numbers))
    return path


def _line(numbers: int) -> Iterator[bytes]:
    yield b'{"Item":{"%b":{"S":"a"},"numbers":{"L":[' % KEY.encode()
    for start in range(0, numbers, _NUMBERS_AT_ONCE):
        yield (b"," if start else b"") + b",".join([b'{"N":"1"}'] * _NUMBERS_AT_ONCE)
    yield b"]}}}\n"
