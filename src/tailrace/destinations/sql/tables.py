"""The tables that one source fills, within one transaction: naming, creating and altering them."""

import logging
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace as copy_with

import pyarrow as pa
from msgspec.structs import replace

from tailrace.clients.sql import quoted
from tailrace.decode.rows import members_of
from tailrace.destinations.sql.state import CHECKPOINTS, STATE_TABLES, StateTables
from tailrace.destinations.sql.transaction import Transaction
from tailrace.destinations.sql.user_columns import added_by_users
from tailrace.errors import ReopenError, TailraceError, TypeChangeError, UsageError
from tailrace.model.checkpoint import Checkpoint
from tailrace.model.layout import Column, Layout, Limits, Table
from tailrace.model.names import candidates, snake_case
from tailrace.model.rules import MAX_ENTITIES, REST
from tailrace.model.types import ColumnType, Kind
from tailrace.replica.evolution import evolved

log = logging.getLogger(__name__)

Seen = Collection[tuple[str, ColumnType]]


class Tables:
    """DuckDB cannot alter a table whose rows the transaction has changed, so they evolve before they are written."""

    def __init__(self, sql: Transaction, base: str, tables: Iterable[Table], limits: Limits) -> None:
        """`base` is the name of the source's own table."""
        self.sql = sql
        self.current = {table.entity: table for table in tables if not table.layout.history}
        self.history = {table.entity: table for table in tables if table.layout.history}
        self._base = base
        self._limits = limits
        self.misfits: set[str] = set()
        """The pinned columns that this transaction has left NULL in some row."""

    @property
    def all(self) -> tuple[Table, ...]:
        return (*self.current.values(), *self.history.values())

    def evolve(self, checkpoint: Checkpoint, seen: Mapping[str, Seen]) -> None:
        """Bring every table in line with the checkpoint, and make room for what each entity was `seen` to hold."""
        self._fill_vacancies(seen)
        entities = dict.fromkeys([REST, *self.current, *self.history, *seen])
        if len(entities) - sum(table.is_vacant for table in self.current.values()) > MAX_ENTITIES + 1 and (
            split := checkpoint.rules.split
        ):
            raise TailraceError(
                f"Splitting table {self._base} by {split.by} gives more than {MAX_ENTITIES} tables. Add a separator, "
                "or name the entities with prefixes, and run `tailrace resync`."
            )
        for entity in entities:
            self._evolve_entity(entity, checkpoint, seen.get(entity, ()))
        self.require_rows()

    def vacate(self) -> None:
        """The split has changed, so an entity of the new one may take the table that has its name."""
        for table in self.all:
            self._keep(replace(table, is_vacant=table.entity != REST))

    def note_misfits(self, table: Table, rows: pa.Table) -> None:
        layout = table.layout
        pinned = {attribute: column.name for attribute, column in layout.columns.items() if column.type.pin}
        if pinned and layout.system.rescued in rows.column_names:
            rescued = {
                name for text in rows[layout.system.rescued].drop_null().to_pylist() for name in members_of(text)
            }
            self.misfits.update(pinned[attribute] for attribute in rescued & pinned.keys())

    def require_rows(self) -> None:
        """Before a write, which would hide that someone has emptied a table."""
        had_rows = [table for table in self.all if table.has_rows]
        if emptied := {table.name for table in had_rows} - with_rows(self.sql, had_rows):
            raise ReopenError(f"Table {min(emptied)} has been emptied.")

    def note_rows(self, only_added: bool = False) -> None:
        """After a write. Where one has `only_added` or replaced rows, a table that had some still does."""
        doubtful = [table for table in self.all if not (only_added and table.has_rows)]
        found = with_rows(self.sql, doubtful)
        for table in doubtful:
            self._keep(replace(table, has_rows=table.name in found))

    def reshape(self, table: Table, start: Layout, checkpoint: Checkpoint, seen: Seen) -> Table:
        """Go on from `start` instead of the table's own layout. Where the two differ, values are not kept."""
        layout = self._evolved(table, start, checkpoint, seen)
        if seen or layout != table.layout or table.name == self._base:
            require_intact(self.sql, table, self.sql.columns(table.name))
        if layout != table.layout:
            self._alter(table, start, layout)
        return self._keep(replace(table, layout=layout))

    def _fill_vacancies(self, entities: Collection[str]) -> None:
        vacant = {table.entity for table in self.current.values() if table.is_vacant}
        for entity in sorted(entities, key=lambda entity: entity not in vacant) if vacant else ():
            namesakes = [old for old in sorted(vacant) if snake_case(old) == snake_case(entity)]
            old = entity if entity in self.current else next(iter(namesakes), entity)
            if old in vacant:
                vacant.remove(old)
                for tables in (self.current, self.history):
                    if table := tables.pop(old, None):
                        self._keep(replace(table, entity=entity, is_vacant=False))

    def _evolve_entity(self, entity: str, checkpoint: Checkpoint, seen: Seen) -> None:
        if current := self.current.get(entity):
            current = self.reshape(current, current.layout, checkpoint, seen)
        else:
            name = self._base if entity == REST else self._claim(f"{self._base}_{snake_case(entity).lstrip('_')}")
            current = Table(name, Layout(), entity)
            current = self._create(replace(current, layout=self._evolved(current, Layout(), checkpoint, seen)))
        rules = checkpoint.rules
        chosen = rules.history_table if entity == REST else None
        if history := self.history.get(entity):
            if chosen and next(candidates(chosen, self._limits.name_bytes)) != history.name:
                raise UsageError(f"A table keeps its name, so history_table must stay {history.name}.")
            self.reshape(history, history.layout, checkpoint, seen if rules.history else ())
        elif rules.history:
            name = self._claim(chosen or f"{current.name}_history", exactly=chosen is not None)
            self._create(Table(name, replace(current.layout, history=True), entity))

    def _evolved(self, table: Table, start: Layout, checkpoint: Checkpoint, seen: Seen) -> Layout:
        limits, old = self._limits, table.layout
        try:
            layout = evolved(start, checkpoint, seen, limits)
            if old.columns and not layout.kinds.keys() <= old.kinds.keys():
                taken = {name.lower() for name in added_by_users(self.sql.columns(table.name), old)}
                limits = copy_with(limits, reserved_columns=limits.reserved_columns | taken)
                layout = evolved(start, checkpoint, seen, limits)
        except TypeChangeError as error:
            raise TypeChangeError(
                f"In table {table.name}, {error}, and on_type_change is fail. Nothing is lost: pin the column's type, "
                "or set on_type_change to widen or rescue, and run again."
            ) from None
        return layout

    def _claim(self, wanted: str, exactly: bool = False) -> str:
        self.sql.lock(CHECKPOINTS)  # or two sources could settle on one name
        state = StateTables(self.sql)
        of_others = {name for name, base in state.derived_tables().items() if base != self._base}
        taken = {*STATE_TABLES, *state.source_names(), *of_others}
        names = candidates(wanted, self._limits.name_bytes)
        while (name := next(names)) in taken or self.sql.columns(name):
            if exactly:
                raise UsageError(f"The history table is to be {name}, but that name is taken. Choose another.")
        state.add_derived_table(name, self._base)
        log.info("Creating table %s.", name)
        return name

    def _create(self, table: Table) -> Table:
        self.sql.create_table(table)
        return self._keep(table)

    def _keep(self, table: Table) -> Table:
        (self.history if table.layout.history else self.current)[table.entity] = table
        return table

    def _alter(self, table: Table, start: Layout, new: Layout) -> None:
        sql, old = self.sql, table.layout
        alter = f"ALTER TABLE {sql.qualified(table.name)}"

        def rename(before: str, after: str) -> None:
            if before != after:
                sql.prepare_to_replace(table.name)
                sql.query(f"{alter} RENAME COLUMN {quoted(before)} TO {quoted(after)}")

        for content, column in old.item_columns.items():
            if content not in new.item_columns:
                sql.prepare_to_replace(table.name)
                sql.query(f"{alter} DROP COLUMN {quoted(column.name)}")
        for names in zip(old.system_columns, new.system_columns, strict=True):
            rename(*names)
        for content, column in new.item_columns.items():
            if (before := old.item_columns.get(content)) is None:
                sql.add_column(table.name, column)
                continue
            rename(before.name, column.name)
            if sql.type_name(before.type) != sql.type_name(column.type):
                sql.retype(table.name, before, column, keep_values=start.item_columns.get(content) == before)
                _log_retyping(table.name, column, *map(sql.type_name, (before.type, column.type)))
        if old.unpacked and not new.unpacked:
            sql.clear_rescued(replace(table, layout=new))


def _log_retyping(table: str, column: Column, before: str, after: str) -> None:
    message, extra = f"Column %s of table %s changes from {before} to {after}.", {"topic": "schema_change"}
    if column.type.kind is Kind.JSON and not column.type.pin:
        log.warning(f"{message} Queries on it may fail. To keep a type, pin it.", column.name, table, extra=extra)
    else:
        log.info(message, column.name, table, extra=extra)


def require_intact(sql: Transaction, table: Table, types: Mapping[str, str]) -> None:
    """A database would round a number to fit a column that was narrowed, and say nothing."""
    if not types:
        raise TailraceError(f"Table {table.name} was dropped during the run. Run again to start afresh.")
    for column in table.layout.item_columns.values():
        found, expected = types.get(column.name), sql.type_name(column.type)
        if found is None:
            raise TailraceError(
                f"Table {table.name} has lost its column {column.name}. Add it back as {expected} and run "
                "`tailrace verify --repair`, or drop the table to start afresh."
            )
        if found != expected:
            raise TailraceError(
                f"Column {column.name} of table {table.name} was changed by hand from {expected} to {found}. "
                "Change it back and run `tailrace verify --repair`, or drop the table to start afresh."
            )


def with_rows(sql: Transaction, tables: Collection[Table]) -> set[str]:
    """It reads one row of each at most, so every commit can afford it."""
    probes = [
        f"SELECT {place} FROM (SELECT 1 AS one FROM {sql.qualified(table.name)} LIMIT 1) AS probe"
        for place, table in enumerate(tables)
    ]
    found = {place for (place,) in sql.query(" UNION ALL ".join(probes))} if probes else set()
    return {table.name for place, table in enumerate(tables) if place in found}
