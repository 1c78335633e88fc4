"""Compares a destination with the simulator's log, through plain SQL and none of Tailrace's code."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import UTC
from decimal import Decimal

_VALUES = "pk, n, total, note"


@dataclass
class Verdict:
    """Each list has a sentence for each finding."""

    rows: int = 0
    versions: int = 0
    lost: list = field(default_factory=list)
    doubled: list = field(default_factory=list)
    wrong: list = field(default_factory=list)


def judge(warehouse, application):
    verdict = Verdict()
    for table in application.tables:
        _judge_rows(verdict, table, warehouse.query(f"SELECT _tailrace_deleted, {_VALUES} FROM {table.name}"))
    system = "_tailrace_start, _tailrace_end, _tailrace_active, _tailrace_deleted"
    history = warehouse.query(f"SELECT {system}, {_VALUES} FROM orders_history")
    _judge_history(verdict, application.orders.log, application.streamed_from, history)
    return verdict


def _judge_rows(verdict, table, rows):
    verdict.rows += len(rows)
    copies = Counter(key for _, key, *_ in rows)
    verdict.doubled += [f"{table.name} has {count} rows for {key}" for key, count in copies.items() if count > 1]
    expected = {change.key["pk"]["S"]: change.new and _values(change.new) for change in table.log}
    found = {row[1]: row[1:] for row in rows if not row[0]}
    written = {_values(change.new) for change in table.log if change.new}
    for key in expected.keys() | found.keys():
        if (row := found.get(key)) != expected.get(key):
            findings = verdict.lost if row is None or row in written else verdict.wrong
            findings.append(f"{table.name} has {row} for {key}, instead of {expected.get(key)}")


def _judge_history(verdict, log, streamed_from, rows):
    verdict.versions += len(rows)
    spans = defaultdict(list)
    for row in rows:
        spans[row[4:]].append(row[:4])
    endings = {_values(change.old): change for change in log if change.old}
    for place, change in enumerate(log):
        if not change.new:
            continue
        version, is_streamed = _values(change.new), place >= streamed_from
        found, ending = spans.pop(version, []), endings.get(version)
        if len(found) > 1:
            verdict.doubled.append(f"the history has {version} {len(found)} times")
        elif found:
            _judge_span(verdict, version, found[0], change.time if is_streamed else None, ending)
        elif is_streamed or not ending:  # an item from before the stream may have changed before the Scan met it
            verdict.lost.append(f"the history lacks {version}")
    verdict.wrong += [f"the history has {version}, which nobody wrote" for version in spans]


def _judge_span(verdict, version, span, written_at, ending):
    start, end, is_active, is_deleted = span
    if ending and (is_active or (not ending.new and not is_deleted)):
        verdict.lost.append(f"the history lacks the end of {version}")
    elif written_at and not _within_a_second(start, written_at):
        # A later snapshot can bring back a lost version, but not its time.
        verdict.lost.append(f"the history has {version} only from {start}")
    elif (is_active, is_deleted) != (not ending, bool(ending and not ending.new)):
        verdict.wrong.append(f"the history ends {version} in a way that nobody did")
    elif ending and not _within_a_second(end, ending.time):
        verdict.wrong.append(f"the history ends {version} at {end}")


def _within_a_second(stored, time):
    """The stream tells times in whole seconds."""
    return abs(stored.replace(tzinfo=UTC).timestamp() - int(time)) < 1


def _values(item):
    return item["pk"]["S"], int(item["n"]["N"]), Decimal(item["total"]["N"]), item["note"]["S"]
