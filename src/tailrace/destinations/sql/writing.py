"""Writing the batches of one commit into the tables of their entities."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.decode.batch import Batch, Group
from tailrace.decode.rows import bare_rows, key_array, only, stage
from tailrace.destinations.sql import history
from tailrace.destinations.sql.tables import Tables
from tailrace.destinations.sql.transaction import digest_from
from tailrace.model.checkpoint import Checkpoint
from tailrace.model.erasures import Erasures
from tailrace.model.layout import Table
from tailrace.replica.routing import HOMES, Placement, arrivals, each_arrival, highest, place


class Written(NamedTuple):
    rescued: list[tuple[Table, int]]
    """The tables in which values were rescued, and in how many rows."""
    erased: int
    """The changes that were left out, since their items have been erased."""


def write(
    tables: Tables,
    batches: Sequence[Batch],
    checkpoint: Checkpoint,
    erasures: Erasures,
    synced: datetime,
    repairing: Collection[bytes] | None = None,
) -> Written:
    groups: dict[str, list[Group]] = defaultdict(list)
    for batch in batches:
        for entity, group in batch.groups.items():
            groups[entity].append(group)
    seen = {
        entity: [column_type for group in parts for column_type in group.column_types()]
        for entity, parts in groups.items()
    }
    tables.evolve(checkpoint, seen)
    if not groups:
        return Written([], 0)
    arrived = arrivals(groups, checkpoint.key, erasures)
    erased = sum(map(len, batches)) - len(arrived)
    if repairing is not None:
        arrived = arrived.filter(pc.is_in(arrived["key"], key_array(repairing)))
    if not arrived:
        return Written([], erased)
    is_recorded = checkpoint.rules.history and repairing is None
    homes = HOMES.empty_table()
    if is_recorded or len(tables.current) > 1:
        changes = list(each_arrival(arrived)) if is_recorded else []
        with tables.sql.listed(pa.table({"digest": arrived["key"].unique()})) as keys:
            homes = _homes(tables, keys)
            spans = history.latest_spans(tables, keys, changes) if is_recorded else {}
        if is_recorded:
            timelines = history.timelines(changes, spans, _versions(homes), checkpoint.baseline)
            history.record(tables, timelines, groups, synced)
    rescuing = []
    for entity, placement in place(arrived, homes, on_tie=repairing is not None).items():
        table = tables.current[entity]
        if rescued := _carry_out(tables, table, placement, groups[entity], synced, on_tie=repairing is not None):
            rescuing.append((table, rescued))
    return Written(rescuing, erased)


def versions(tables: Tables, digests: Collection[bytes]) -> dict[bytes, str]:
    with tables.sql.listed(pa.table({"digest": key_array(list(digests))})) as keys:
        return _versions(_homes(tables, keys))


def _versions(homes: pa.Table) -> dict[bytes, str]:
    latest = highest(homes)
    return dict(zip(latest["key"].to_pylist(), latest["version"].to_pylist(), strict=True))


def _homes(tables: Tables, keys: str) -> pa.Table:
    homes = []
    for entity, table in tables.current.items():
        system = table.layout.system
        for key, version in tables.sql.query(
            f"SELECT CAST({system.key} AS VARCHAR(36)), {system.version} FROM {tables.sql.qualified(table.name)} "
            f"WHERE {system.key} IN (SELECT digest FROM {keys})"
        ):
            homes.append({"key": digest_from(key), "version": version, "entity": entity})
    return pa.Table.from_pylist(homes, HOMES)


def _carry_out(
    tables: Tables, table: Table, placement: Placement, groups: Sequence[Group], synced: datetime, on_tie: bool
) -> int:
    """Returns the number of rows with rescued values."""
    sql, layout = tables.sql, table.layout
    if placement.departures:
        with sql.listed(pa.table({"digest": placement.departures})) as keys:
            target = sql.qualified(table.name)
            sql.query(f"DELETE FROM {target} WHERE {layout.system.key} IN (SELECT digest FROM {keys})")
    rows = stage(groups, layout) if placement.rows or placement.flags else pa.table({})
    if placement.rows:
        sql.put(table, only(rows, placement.rows), synced, on_tie=on_tie)
    if placement.flags:
        sql.flag(table, only(rows, placement.flags), synced, on_tie=on_tie)
    if placement.bare_flags:
        sql.flag(table, bare_rows(placement.bare_flags, layout), synced, on_tie=on_tie)
    tables.note_misfits(table, rows)
    rescued = layout.system.rescued
    return len(rows) - rows[rescued].null_count if rescued in rows.column_names else 0
