"""Items that each have a few of very many attributes, into DuckDB beside PostgreSQL."""

import json
import random
import sys
import tempfile
from pathlib import Path

from benchmarks.destinations import Destination, EmptyDestination, empty_duckdb, empty_postgres
from benchmarks.measuring import BenchmarkError, Usage, measure
from benchmarks.report import Report

_ATTRIBUTES, _EACH = 900, 4
_NOWHERE = "http://127.0.0.1:1"
_TARGET_MB = 500
_GROWTH = 1.2  # of the cost of an item, start-up included
_BESIDE_POSTGRES = 1.5


def sparse_items(report: Report, _: EmptyDestination, items: int = 50_000) -> None:
    report.section(f"A JSON file of items with {_EACH} of {_ATTRIBUTES} attributes")
    few, many = _load(empty_duckdb, items // 10), _load(empty_duckdb, items)
    postgres = _load(empty_postgres, items)
    report.wall_time(f"{items // 10:,} into DuckDB", few)
    report.wall_time(f"{items:,} into DuckDB", many)
    report.wall_time(f"{items:,} into PostgreSQL", postgres)
    report.memory("peak with DuckDB", many, _TARGET_MB)
    report.ratio("CPU time for each of ten times the items", many.cpu_seconds / few.cpu_seconds / 10, at_most=_GROWTH)
    report.ratio("wall time beside PostgreSQL", many.wall_seconds / postgres.wall_seconds, at_most=_BESIDE_POSTGRES)


def _load(empty: EmptyDestination, items: int) -> Usage:
    with tempfile.TemporaryDirectory(prefix="tailrace-benchmark-") as folder, empty() as destination:
        path = Path(folder, "items.json")
        path.write_text("".join(f"{json.dumps({'Item': _typed(_item(number))})}\n" for number in range(items)))
        arguments = [str(path), destination.url, "--key", "id", "--dest-table", "items"]
        usage = measure([sys.executable, "-m", "tailrace", "sync", *arguments], _NOWHERE)
        _check(destination, items)
    return usage


def _item(number: int) -> dict[str, int | str]:
    places = random.Random(number).sample(range(_ATTRIBUTES), _EACH)
    return {"id": number} | {f"a{place}": f"v{number}" if place % 2 else number for place in places}


def _typed(item: dict[str, int | str]) -> dict[str, dict[str, str]]:
    return {name: {"S" if isinstance(value, str) else "N": str(value)} for name, value in item.items()}


def _check(destination: Destination, items: int) -> None:
    if destination.query("SELECT count(*) AS row_count FROM items") != [{"row_count": items}]:
        raise BenchmarkError("The destination does not hold one row for each item.")
    for row in destination.query(f"SELECT * FROM items WHERE id IN (0, {items // 2}, {items - 1})"):
        values = {name: value for name, value in row.items() if value is not None and not name.startswith("_")}
        if values | (row["_tailrace_rescued"] or {}) != _item(row["id"]):
            raise BenchmarkError(f"Item {row['id']} is wrong.")
