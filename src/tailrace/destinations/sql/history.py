"""Reading and writing the spans of history tables."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from operator import attrgetter

import pyarrow as pa

from tailrace.decode.batch import Group
from tailrace.decode.rows import key_array, only, stage, with_columns
from tailrace.destinations.sql.tables import Tables
from tailrace.destinations.sql.transaction import Transaction, digest_from
from tailrace.model.changes import STREAM_RANK, rank_of
from tailrace.model.checkpoint import Baseline, timestamp
from tailrace.model.layout import Table
from tailrace.model.types import spelled
from tailrace.replica.history import FOREVER, INSTANT, Span, Timeline
from tailrace.replica.routing import Arrival

_Spans = list[tuple[bytes, Span]]


def latest_spans(tables: Tables, keys: str, arrived: Sequence[Arrival]) -> dict[bytes, list[Span]]:
    """Of the `listed` keys, those that the changes could touch."""
    earliest = timestamp(min(arrival.header.time for arrival in arrived))
    spans = defaultdict(list)
    for entity, table in tables.history.items():
        system = table.layout.system
        for key, start, end, version, content in tables.sql.query(
            f"SELECT CAST({system.key} AS VARCHAR(36)), {system.start}, {system.end}, {system.version}, "
            f"{system.content} FROM {tables.sql.qualified(table.name)} "
            f"WHERE {system.end} >= CAST($1 AS TIMESTAMP) AND {system.key} IN (SELECT digest FROM {keys})",
            earliest,
        ):
            span = Span(entity, start, end, rank_of(version) < STREAM_RANK, content, stored_end=end)
            spans[digest_from(key)].append(span)
    return {key: sorted(found, key=attrgetter("start")) for key, found in spans.items()}


def timelines(
    arrived: Sequence[Arrival],
    spans: Mapping[bytes, list[Span]],
    stored_versions: Mapping[bytes, str],
    baseline: Baseline | None,
) -> dict[bytes, Timeline]:
    by_key: dict[bytes, Timeline] = {}
    for arrival in sorted(arrived, key=attrgetter("header.version")):
        key = arrival.header.key
        if key not in by_key:
            by_key[key] = Timeline(spans.get(key, []), stored_versions.get(key, ""), baseline)
        by_key[key].add(arrival)
    return by_key


def record(
    tables: Tables, timelines: Mapping[bytes, Timeline], groups: Mapping[str, Sequence[Group]], synced: datetime
) -> None:
    removed: dict[str, _Spans] = defaultdict(list)
    kept: dict[str, _Spans] = defaultdict(list)
    for key, timeline in timelines.items():
        for span in timeline.removed:
            removed[span.entity].append((key, span))
        for span in timeline.spans:
            kept[span.entity].append((key, span))
    for entity, table in tables.history.items():
        if stored := [(key, span) for key, span in removed[entity] if span.stored_end]:
            _remove(tables.sql, table, stored)
        if closed := [(key, span) for key, span in kept[entity] if span.stored_end not in (None, span.end)]:
            _close(tables.sql, table, closed, synced)
        if opened := {span.place: span for _, span in kept[entity] if span.place is not None}:
            _open(tables.sql, table, opened, groups[entity], synced)


def close_active(tables: Tables, time: float, synced: datetime, *, of_live_rows_too: bool) -> None:
    """End the versions that no stream record will end."""
    sql = tables.sql
    for entity, table in tables.history.items():
        system, target = table.layout.system, sql.qualified(table.name)
        condition = system.active
        if not of_live_rows_too:
            condition += (
                f" AND NOT EXISTS (SELECT 1 FROM {sql.qualified(tables.current[entity].name)} AS live "
                f"WHERE live.{system.key} = {target}.{system.key} AND NOT live.{system.deleted})"
            )
        sql.query(
            f"UPDATE {target} SET {system.end} = GREATEST({system.start}, CAST($1 AS TIMESTAMP)), "
            f"{system.active} = FALSE, {system.deleted} = {'FALSE' if of_live_rows_too else 'TRUE'}, "
            f"{system.synced} = CAST($2 AS TIMESTAMP) WHERE {condition}",
            timestamp(time) - INSTANT,
            synced,
        )


def _remove(sql: Transaction, table: Table, spans: _Spans) -> None:
    with sql.listed(pa.table(_addresses(spans))) as listed:
        sql.query(f"DELETE FROM {sql.qualified(table.name)} USING {listed} WHERE {_addressed(sql, table, listed)}")


def _close(sql: Transaction, table: Table, spans: _Spans, synced: datetime) -> None:
    system = table.layout.system
    endings = {
        "new_end": [spelled(span.end) for _, span in spans],
        "deleted": [span.deleted for _, span in spans],
        "expired": [span.expired for _, span in spans],
    }
    with sql.listed(pa.table(_addresses(spans) | endings)) as listed:
        sql.query(
            f"UPDATE {sql.qualified(table.name)} SET {system.end} = CAST({listed}.new_end AS TIMESTAMP), "
            f"{system.active} = FALSE, {system.deleted} = {listed}.deleted, {system.expired} = {listed}.expired, "
            f"{system.synced} = CAST($1 AS TIMESTAMP) FROM {listed} WHERE {_addressed(sql, table, listed)}",
            synced,
        )


def _open(sql: Transaction, table: Table, spans: Mapping[int, Span], groups: Sequence[Group], synced: datetime) -> None:
    system, in_order = table.layout.system, [spans[place] for place in sorted(spans)]
    columns = {
        system.start: pa.array([spelled(span.start) for span in in_order]),
        system.end: pa.array([spelled(span.end) for span in in_order]),
        system.active: pa.array([span.end == FOREVER for span in in_order]),
        system.content: pa.array([span.content for span in in_order], pa.string()),
        system.deleted: pa.array([span.deleted for span in in_order]),
        system.expired: pa.array([span.expired for span in in_order]),
    }
    rows = only(stage(groups, table.layout), pa.array(spans.keys()))
    sql.append(table, with_columns(rows, columns), synced)


def _addresses(spans: _Spans) -> dict[str, pa.Array]:
    ends = [span.stored_end and spelled(span.stored_end) for _, span in spans]
    return {"digest": key_array([key for key, _ in spans]), "old_end": pa.array(ends)}


def _addressed(sql: Transaction, table: Table, listed: str) -> str:
    system, target = table.layout.system, sql.qualified(table.name)
    return f"{target}.{system.key} = {listed}.digest AND {target}.{system.end} = CAST({listed}.old_end AS TIMESTAMP)"
