"""Does the destination hold what the server served? A wrong result must not count as a fast one."""

import random
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from benchmarks.destinations import Destination
from benchmarks.measuring import BenchmarkError
from benchmarks.orders import KEY, key_of
from benchmarks.workload import MIX, TABLE, Change, Workload

_SAMPLE = 25

Row = dict[str, Any]


def check(
    destination: Destination,
    workload: Workload,
    is_deleted: str,
    table: str = TABLE,
    row_of: Callable[[Row], Row] = dict,
) -> None:
    """Counts every row, and compares every value of some orders of each fate with what `row_of` makes of them."""
    last_changes = _last_changes(workload)
    check_counts(destination, workload, last_changes, is_deleted, table)
    sample = {key_of(change.number): change for change in _sample(workload, last_changes)}
    keys = ", ".join(f"'{key}'" for key in sample)
    found = destination.query(f"SELECT *, {is_deleted} AS is_deleted FROM {table} WHERE {KEY} IN ({keys})")
    rows = {row[KEY]: row for row in found}
    for key, change in sample.items():
        if key not in rows:
            raise BenchmarkError(f"Order {key} is missing.")
        expected = row_of(workload.order(change.number, change.revision)) | {"is_deleted": change.event == "REMOVE"}
        row = rows[key]
        if workload.extras:  # PostgreSQL's columns cannot hold the widest items
            row |= row["_tailrace_rescued"] or {}
        if wrong := [name for name, value in expected.items() if row.get(name) != value]:
            raise BenchmarkError(f"Order {key} is wrong in {', '.join(wrong)}.")


def check_counts(
    destination: Destination, workload: Workload, last_changes: dict[int, Change], is_deleted: str, table: str = TABLE
) -> None:
    orders = workload.items + sum(number >= workload.items for number in last_changes)
    deleted = sum(change.event == "REMOVE" for change in last_changes.values())
    expected = {"row_count": orders, "key_count": orders, "deleted_count": deleted}
    (found,) = destination.query(
        f"SELECT count(*) AS row_count, count(DISTINCT {KEY}) AS key_count, "
        f"count(CASE WHEN {is_deleted} THEN 1 END) AS deleted_count FROM {table}"
    )
    if found != expected:
        raise BenchmarkError(f"The destination has {found}, but should have {expected}.")


def check_none(destination: Destination, condition: str, fault: str, table: str = TABLE) -> None:
    (found,) = destination.query(f"SELECT count(*) AS row_count FROM {table} WHERE {condition}")
    if found["row_count"]:
        raise BenchmarkError(f"{found['row_count']:,} row(s) of {table} hold {fault}.")


@lru_cache(maxsize=2)
def _last_changes(workload: Workload) -> dict[int, Change]:
    return {change.number: change for change in workload.history()}


def _sample(workload: Workload, last_changes: dict[int, Change]) -> list[Change]:
    pick = random.Random(0)
    numbers = [0, workload.items - 1, *pick.choices(range(workload.items), k=_SAMPLE)]
    sample = [last_changes.get(number, Change("INSERT", number, 0)) for number in numbers]
    for event in MIX:
        of_event = [change for change in last_changes.values() if change.event == event]
        sample += pick.sample(of_event, min(_SAMPLE, len(of_event)))
    return sample
