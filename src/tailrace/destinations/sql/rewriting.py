"""Rewriting stored rows from their own values, when the rules or the mode change."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from msgspec.structs import replace

from tailrace.decode.batch import Group, to_batch
from tailrace.decode.rows import only, stage, stored_rows, with_columns
from tailrace.destinations.sql import history
from tailrace.destinations.sql.reading import pieces, scratch_folder
from tailrace.destinations.sql.tables import Tables
from tailrace.destinations.sql.user_columns import keeping_user_values
from tailrace.model.checkpoint import Checkpoint
from tailrace.model.layout import Table
from tailrace.model.rules import TypeChange
from tailrace.model.types import ColumnType
from tailrace.replica.rewrite import Revision
from tailrace.replica.routing import highest


def revise(tables: Tables, revision: Revision, synced: datetime) -> None:
    old, new = revision.old, revision.new
    for table in tables.all:
        system = table.layout.system
        if revision.touches(table.layout):
            _rewrite(tables, table, "TRUE", revision, synced)
        elif old.mode is not new.mode:
            # The snapshot wrote every row that it found in both modes.
            missed_any = table.layout.history or new.is_partial or new.rules.types
            _rewrite(tables, table, "TRUE" if missed_any else f"{system.deleted} OR {system.expired}", revision, synced)
    if old.rules.split != new.rules.split:
        tables.vacate()
    tables.evolve(new, {})
    if old.rules.keep_expired and not new.rules.keep_expired:
        _end_archive(tables, synced)
        history.close_active(tables, new.saved_at, synced, of_live_rows_too=False)
    if old.rules.history and not new.rules.history:
        history.close_active(tables, old.synced_until, synced, of_live_rows_too=True)
    elif old.rules.history and revision.orphans_keys:  # each item gets a new row, so nothing else would end its old one
        history.close_active(tables, old.complete_until, synced, of_live_rows_too=True)


def _end_archive(tables: Tables, synced: datetime) -> None:
    for table in tables.current.values():
        system = table.layout.system
        tables.sql.query(
            f"UPDATE {tables.sql.qualified(table.name)} SET {system.deleted} = TRUE, "
            f"{system.synced} = CAST($1 AS TIMESTAMP) WHERE {system.expired} AND NOT {system.deleted}",
            synced,
        )


def _rewrite(tables: Tables, table: Table, condition: str, revision: Revision, synced: datetime) -> None:
    sql, start = tables.sql, revision.starting_layout(table.layout)
    with scratch_folder() as folder:
        copy = folder / "rows.parquet"
        sql.copy_out(table, condition, copy)
        seen: dict[str, ColumnType] = {}
        for rows in pieces(copy) if revision.may_meet_hashes else ():
            for row in stored_rows(rows, table):
                revision.survey(row)
            sql.query("SELECT 1")
        for piece in _revised(copy, table, revision):
            for attribute, found in piece.group.column_types():
                seen[attribute] = seen.get(attribute, ColumnType()).merge(found)
            sql.query("SELECT 1")  # a server ends a transaction that seems to hang
        if revision.new.rules.on_type_change is not TypeChange.WIDEN:  # what was rescued stays so
            seen = {name: found for name, found in seen.items() if revision.is_unsettled(name, table.layout)}
        revised = tables.reshape(table, start, revision.new, seen.items())
        with keeping_user_values(sql, revised, condition, "_tailrace__rewritten") as user_values:
            sql.query(f"DELETE FROM {sql.qualified(table.name)} WHERE {condition}")
            for piece in _revised(copy, table, revision):
                _store(tables, revised, piece, revision, synced)
                if revision.changes_keys:
                    user_values.move(dict(zip(piece.old_keys, piece.group.headers["key"].to_pylist(), strict=True)))


class _Piece(NamedTuple):
    """Rows as they are to be."""

    group: Group
    spans: pa.Table
    """Their start, end and active columns, if they have those."""
    old_keys: list[bytes]


def _store(tables: Tables, table: Table, piece: _Piece, revision: Revision, synced: datetime) -> None:
    rows, system, headers = stage([piece.group], table.layout), table.layout.system, piece.group.headers
    sql = tables.sql
    if revision.repins:
        tables.note_misfits(table, rows)
    if table.layout.history:
        columns = dict(zip((system.start, system.end, system.active), piece.spans.columns, strict=True))
        sql.append(table, with_columns(rows, columns | {system.content: headers["content"]}), synced)
    elif revision.changes_keys and revision.may_meet_hashes:  # an item may also have a row from when its key was hashed
        latest = highest(with_columns(headers, {"place": pa.arange(0, len(headers))}))
        sql.put(table, only(rows, latest["place"]), synced, on_tie=False)
    else:
        sql.append(table, rows, synced)


def _revised(copy: Path, table: Table, revision: Revision) -> Iterator[_Piece]:
    system, checkpoint = table.layout.system, _for_table(revision.new, table)
    for piece in pieces(copy):
        rows = {place: row for place, row in enumerate(stored_rows(piece, table)) if revision.keeps(row)}
        if rows:
            keys = [row.key for row in rows.values()]
            batch = to_batch(
                map(revision.change_for, rows.values()), checkpoint, None if revision.changes_keys else keys
            )
            spans = piece.select([system.start, system.end, system.active] if table.layout.history else [])
            yield _Piece(batch.groups[table.entity], spans.take(list(rows)) if table.layout.history else spans, keys)


def _for_table(checkpoint: Checkpoint, table: Table) -> Checkpoint:
    """A history that is no longer kept up still needs the digests of its rows' content."""
    return replace(checkpoint, rules=replace(checkpoint.rules, history=table.layout.history, history_table=None))
