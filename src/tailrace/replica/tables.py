"""The tables that one source fills, within one transaction: naming, creating and altering them."""

import logging
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace as copy_with

import pyarrow as pa
from msgspec.structs import replace

from tailrace.decode.rows import members_of
from tailrace.destinations import writes
from tailrace.destinations.protocol import CHECKPOINTS, STATE_TABLES, Transaction
from tailrace.errors import ReopenError, TailraceError, TypeChangeError, UsageError
from tailrace.model.checkpoint import Checkpoint, Mode
from tailrace.model.children import member_of
from tailrace.model.flattening import MAX_MEMBERS, path_to
from tailrace.model.layout import MAX_COLUMNS, Column, Layout, Limits, Table
from tailrace.model.names import candidates, snake_case
from tailrace.model.paths import Names
from tailrace.model.revision import loses_column
from tailrace.model.rules import MAX_ENTITIES, REST, Rules, TypeChange
from tailrace.model.types import BIGINT_DIGITS, ColumnType, Kind
from tailrace.replica.discovery import children_among, require_intact
from tailrace.wording import job

log = logging.getLogger(__name__)

Seen = Collection[tuple[str, ColumnType]]


class Tables:
    """DuckDB cannot alter a table whose rows the transaction has changed, so they evolve before they are written."""

    def __init__(self, tx: Transaction, base: str, tables: Iterable[Table]) -> None:
        """`base` is the name of the source's own table."""
        self.tx = tx
        self.current: dict[str, Table] = {}
        self.history: dict[str, Table] = {}
        self.children: dict[tuple[str, bool, Names], Table] = {}
        """By their parent's entity, whether that is a history, and their path."""
        for table in tables:
            self.keep(table)
        self._base = base
        self._limits = tx.capabilities.limits
        self.misfits: set[str] = set()
        """The pinned columns that this transaction has left NULL in some row."""

    @property
    def all(self) -> tuple[Table, ...]:
        return (*self.parents, *self.children.values())

    @property
    def parents(self) -> tuple[Table, ...]:
        """Those whose rows are items."""
        return (*self.current.values(), *self.history.values())

    def parent_of(self, child: Table) -> Table | None:
        return (self.history if child.layout.history else self.current).get(child.entity)

    def children_of(self, parent: Table) -> list[Table]:
        return children_among(self.children.values(), parent)

    def keep(self, table: Table) -> Table:
        if table.layout.path:
            self.children[table.entity, table.layout.history, table.layout.path] = table
        else:
            (self.history if table.layout.history else self.current)[table.entity] = table
        return table

    def evolve(self, checkpoint: Checkpoint, seen: Mapping[str, Seen]) -> None:
        """Bring every table in line with the checkpoint, and make room for what each entity was `seen` to hold."""
        self._fill_vacancies(seen)
        entities = dict.fromkeys([REST, *self.current, *self.history, *seen])
        if len(entities) - sum(table.is_vacant for table in self.current.values()) > MAX_ENTITIES + 1 and (
            split := checkpoint.rules.split
        ):
            raise TailraceError(
                f"Splitting table {self._base} by {split.by} gives more than {MAX_ENTITIES} tables.",
                f"Add a separator, or name the entities with prefixes, and run {job('resync')}.",
            )
        for entity in entities:
            self._evolve_entity(entity, checkpoint, seen.get(entity, ()))
        for parent in self.parents:
            key_types = _key_types(parent, checkpoint) if seen.get(parent.entity) else ()
            for child in self.children_of(parent):
                self.reshape(child, child.layout, checkpoint, key_types)
        self.require_rows()

    def evolve_child(
        self,
        parent: Table,
        path: Names,
        checkpoint: Checkpoint,
        seen: Seen,
        start: Layout | None = None,
    ) -> Table:
        """It is created if it is missing. Its key columns get the parent's types, so that the two can be joined."""
        is_history, seen = parent.layout.history, [*_key_types(parent, checkpoint), *seen]
        if child := self.children.get((parent.entity, is_history, path)):
            start = _caught_up(child.layout, checkpoint.rules) if child.is_vacant else start or child.layout
            return self.reshape(replace(child, is_vacant=False), start, checkpoint, seen)
        stem = self.current.get(parent.entity, parent).name
        name = self._claim("_".join([stem, *path, *(["history"] if is_history else [])]))
        key = _key_columns(parent, checkpoint)
        child = Table(name, Layout(history=is_history, path=path), parent.entity)
        layout = self._evolved(child, replace(child.layout, columns=key), checkpoint, seen)
        return self._create(replace(child, layout=layout))

    def vacate(self) -> None:
        """The split has changed, so an entity of the new one may take the table that has its name."""
        for table in self.parents:
            self.keep(replace(table, is_vacant=table.entity != REST))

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
        if emptied := {table.name for table in had_rows} - self.tx.with_rows(had_rows):
            raise ReopenError(f"Table {min(emptied)} has been emptied.")

    def note_rows(self, only_added: bool = False) -> None:
        """After a write. Where one has `only_added` or replaced rows, a table that had some still does."""
        doubtful = [table for table in self.all if not (only_added and table.has_rows)]
        found = self.tx.with_rows(doubtful)
        for table in doubtful:
            self.keep(replace(table, has_rows=table.name in found))

    def reshape(self, table: Table, start: Layout, checkpoint: Checkpoint, seen: Seen) -> Table:
        """Go on from `start` instead of the table's own layout. Where the two differ, values are not kept."""
        layout = self._evolved(table, start, checkpoint, seen)
        if seen or layout != table.layout or table.name == self._base:
            require_intact(self.tx, table, self.tx.columns(table.name))
        if layout != table.layout:
            self._alter(table, start, layout)
        return self.keep(replace(table, layout=layout))

    def _fill_vacancies(self, entities: Collection[str]) -> None:
        vacant = {table.entity for table in self.current.values() if table.is_vacant}
        for entity in sorted(entities, key=lambda entity: entity not in vacant) if vacant else ():
            namesakes = [old for old in sorted(vacant) if snake_case(old) == snake_case(entity)]
            old = entity if entity in self.current else next(iter(namesakes), entity)
            if old in vacant:
                vacant.remove(old)
                for tables in (self.current, self.history):
                    if table := tables.pop(old, None):
                        self.keep(replace(table, entity=entity, is_vacant=False))
                for place in [place for place in self.children if place[0] == old]:
                    self.keep(replace(self.children.pop(place), entity=entity))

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
                taken = {name.lower() for name in old.others_among(self.tx.columns(table.name))}
                limits = copy_with(limits, reserved_columns=limits.reserved_columns | taken)
                layout = evolved(start, checkpoint, seen, limits)
        except TypeChangeError as error:
            raise TypeChangeError(
                f"In table {table.name}, {error}, and on_type_change is fail.",
                "Nothing is lost: pin the column's type, or set on_type_change to widen or rescue, and run again.",
                setting="on_type_change",
            ) from None
        return layout

    def _claim(self, wanted: str, exactly: bool = False) -> str:
        self.tx.lock(CHECKPOINTS)  # or two sources could settle on one name
        metadata = self.tx.metadata
        of_others = {name for name, base in metadata.derived_tables().items() if base != self._base}
        taken = {*STATE_TABLES, *metadata.source_names(), *of_others}
        names = candidates(wanted, self._limits.name_bytes)
        while (name := next(names)) in taken or self.tx.columns(name):
            if exactly:
                raise UsageError(f"The history table is to be {name}, but that name is taken.", "Choose another.")
        metadata.add_derived_table(name, self._base)
        log.info("Creating table %s.", name)
        return name

    def _create(self, table: Table) -> Table:
        self.tx.write(writes.Create(table))
        return self.keep(table)

    def _alter(self, table: Table, start: Layout, new: Layout) -> None:
        write, old = self.tx.write, table.layout
        for content, column in old.item_columns.items():
            if content not in new.item_columns:
                write(writes.DropColumn(table, column.name))
        kept = [
            (old.item_columns[content].name, column.name)
            for content, column in new.item_columns.items()
            if content in old.item_columns
        ]
        # First, since a new column may take a name that this frees.
        for name, new_name in (*zip(old.system_columns, new.system_columns, strict=True), *kept):
            if name != new_name:
                write(writes.RenameColumn(table, name, new_name))
        for content, column in new.item_columns.items():
            if (before := old.item_columns.get(content)) is None:
                write(writes.AddColumn(table, column))
                continue
            was, becomes = self._spelled(before.type), self._spelled(column.type)
            if was != becomes:
                write(writes.Retype(table, before, column, keep_values=start.item_columns.get(content) == before))
                _log_retyping(table.name, column, was, becomes)
        if old.unpacked and not new.unpacked:
            write(writes.ClearRescued(replace(table, layout=new)))

    def _spelled(self, column_type: ColumnType) -> str:
        """Where JSON is kept as text, a column that becomes JSON keeps its type, but its values still change."""
        type_name = self.tx.capabilities.type_name
        is_text = type_name(column_type) == type_name(ColumnType(Kind.TEXT))
        return "JSON" if column_type.kind is Kind.JSON and is_text else type_name(column_type)


def _key_types(parent: Table, checkpoint: Checkpoint) -> Seen:
    return [(attribute, column.type) for attribute, column in _key_columns(parent, checkpoint).items()]


def _key_columns(parent: Table, checkpoint: Checkpoint) -> dict[str, Column]:
    """A parent has yet to get those of a new key."""
    columns = parent.layout.columns
    return {attribute: columns[attribute] for attribute in checkpoint.key if attribute in columns}


def _caught_up(layout: Layout, rules: Rules) -> Layout:
    """For a child table that is empty, and has missed every change of the rules since it was."""
    columns = {}
    for name, column in layout.columns.items():
        pin, is_member = rules.types.get(name), member_of(layout.path, name) is not None
        is_settled = is_member and not (pin or column.type.pin or rules.hides(layout.path_to(name)))
        if not loses_column(name, layout, rules, rules.flatten):
            columns[name] = column if is_settled else Column(column.name, pin or ColumnType())
    return replace(layout, columns=columns)


def _log_retyping(table: str, column: Column, before: str, after: str) -> None:
    message, extra = f"Column %s of table %s changes from {before} to {after}.", {"topic": "schema_change"}
    if column.type.kind is Kind.JSON and not column.type.pin:
        advice = "To keep a type, pin it under `types` in the table's settings."
        log.warning(f"{message} Queries on it may fail. {advice}", column.name, table, extra=extra)
    else:
        log.info(message, column.name, table, extra=extra)


PACKED_COLUMN = "data"


def evolved(old: Layout, checkpoint: Checkpoint, seen: Iterable[tuple[str, ColumnType]], limits: Limits) -> Layout:
    """The layout for the checkpoint's modes and rules that also holds what was `seen`, as far as it may."""
    key, rules, unpacked = checkpoint.key, checkpoint.rules, Mode.UNPACKED in checkpoint.modes
    columns = {attribute: column for attribute, column in old.columns.items() if unpacked or attribute in key}
    if old.path:  # without the columns of a former key
        columns = {name: each for name, each in columns.items() if name in key or member_of(old.path, name) is not None}
    packed = old.packed if Mode.PACKED in checkpoint.modes else None
    names = _Names(checkpoint, limits, old.path, [packed, *(column.name for column in columns.values())])

    # While the mode changes, whole items and an attribute can both want "data". What remains gets it.
    if Mode.PACKED in checkpoint.modes and (packed is None or names.is_free(PACKED_COLUMN)):
        packed = names.claim(PACKED_COLUMN)
    for attribute, column in columns.items():
        inherits_data = old.packed == PACKED_COLUMN == snake_case(attribute) and names.is_free(PACKED_COLUMN)
        if rules.rename.get(attribute, column.name) != column.name or (inherits_data and attribute not in rules.rename):
            columns[attribute] = replace(column, name=names.claim_for(attribute))

    for attribute, column_type in [*((attribute, ColumnType()) for attribute in key), *seen]:
        if attribute not in columns and (attribute in key or (unpacked and _has_room(attribute, columns, rules))):
            columns[attribute] = Column(names.claim_for(attribute), rules.types.get(attribute, ColumnType()))
        if attribute in columns:
            is_in_use = attribute in old.columns and old.columns[attribute].type.kind is not Kind.NULL
            columns[attribute] = _widened(attribute, columns[attribute], column_type, is_in_use, checkpoint, limits)
    flattened = () if old.path else rules.flatten
    return Layout(columns, packed, unpacked, rules.system_prefix, old.history, flattened, old.path)


def _has_room(name: str, columns: Collection[str], rules: Rules) -> bool:
    root, *inner = path_to(name, rules.flatten)
    is_optional = inner and name not in rules.types and name not in rules.rename
    return len(columns) < MAX_COLUMNS and not (
        is_optional and sum(other.startswith(f"{root}.") for other in columns) >= MAX_MEMBERS
    )


def _widened(
    attribute: str, column: Column, seen: ColumnType, is_in_use: bool, checkpoint: Checkpoint, limits: Limits
) -> Column:
    column_type, policy = column.type, checkpoint.rules.on_type_change
    wider = limits.widened(column_type, seen)
    if wider == column_type:
        return column
    # Until a column is there to be relied on, its numbers are still showing their range.
    is_settling = column_type.kind is seen.kind and (not is_in_use or (checkpoint.generation == 1 and checkpoint.loads))
    if (
        policy is TypeChange.WIDEN
        or column_type.kind is Kind.NULL
        or is_settling
        or limits.is_one_type(column_type, wider)
    ):
        return Column(column.name, wider)
    if policy is TypeChange.FAIL:
        arrival = "a number that it cannot hold" if column_type.kind is seen.kind else f"a {seen.kind} value"
        raise TypeChangeError(f"the {column_type.kind} column {column.name} got {arrival}")
    if attribute in checkpoint.key:
        return Column(column.name, wider)
    if column_type.kind is seen.kind:  # the numbers that the column's type has room for still go into it
        room = BIGINT_DIGITS if column_type.is_bigint else limits.decimal_digits - column_type.declared_scale
        return Column(column.name, replace(column_type, digits=max(column_type.digits, min(seen.digits, room))))
    return column


class _Names:
    def __init__(self, checkpoint: Checkpoint, limits: Limits, path: Names, in_use: list[str | None]) -> None:
        rules, self._path = checkpoint.rules, path
        self._wishes = rules.rename
        self._kept_free = {
            name
            for attribute, name in self._wishes.items()
            if attribute in checkpoint.key or rules.child_with(attribute) == path
        }
        self._name_bytes = limits.name_bytes
        system = Layout(system_prefix=rules.system_prefix, history=True, path=path).system_columns
        if clashes := set(system).intersection(in_use):
            raise UsageError(f"The system prefix would give a second column {min(clashes)}.", "Rename the first.")
        self._taken = {*system, *limits.reserved_columns, *in_use}

    def is_free(self, name: str) -> bool:
        return name not in self._taken and name not in self._kept_free

    def claim(self, wanted: str) -> str:
        name = next(filter(self.is_free, candidates(wanted, self._name_bytes)))
        self._taken.add(name)
        return name

    def claim_for(self, attribute: str) -> str:
        name = self._wishes.get(attribute)
        if name is None:
            member = member_of(self._path, attribute)
            return self.claim(attribute if member is None else member or self._path[-1])
        if name in self._taken:
            raise UsageError(f"{attribute} cannot be renamed to {name}, which is taken.", "Rename that column first.")
        if len(name.encode()) > self._name_bytes:
            raise UsageError(f"{attribute} cannot be renamed to {name}: a name has at most {self._name_bytes} bytes.")
        self._taken.add(name)
        return name
