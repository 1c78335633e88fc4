"""Which table is a source's, and whether it is still as Tailrace left it."""

from msgspec.structs import replace

from tailrace.destinations.protocol import Target
from tailrace.destinations.sql.state import CHECKPOINTS, STATE_TABLES, State, StateTables
from tailrace.destinations.sql.tables import require_intact, with_rows
from tailrace.destinations.sql.transaction import Transaction
from tailrace.errors import TailraceError, UsageError
from tailrace.model.checkpoint import Checkpoint, Gap
from tailrace.model.keys import Key
from tailrace.model.layout import Limits, Table
from tailrace.model.names import candidates, snake_case


def settle_name(sql: Transaction, target: Target, limits: Limits) -> str:
    states = StateTables(sql)
    sources, derived = states.source_names(), states.derived_tables()
    is_exact = target.chosen_by_user and target.name in sources
    name = (
        target.name
        if is_exact
        else next(
            name
            for name in candidates(target.name, limits.name_bytes)
            if target.chosen_by_user or (sources.get(name, target.name) == target.name and name not in derived)
        )
    )
    if name in STATE_TABLES:
        raise UsageError(f"Tailrace keeps its own state in {name}. Choose another --dest-table.")
    if name in derived and sql.columns(name):
        raise UsageError(f"Table {name} is filled together with table {derived[name]}. Choose another --dest-table.")
    return name


def find(sql: Transaction, base: str) -> State | None:
    """Load the state, refusing a table that is not ours."""
    state = StateTables(sql).load(base) if sql.columns(CHECKPOINTS) else None
    tables = {table.name: table for table in state.catalog.tables} if state else {}
    dropped = []
    for name in dict.fromkeys([base, *tables]):
        columns, table = sql.columns(name), tables.get(name)
        if columns and not (table and columns.keys() >= set(table.layout.system_columns)):
            raise TailraceError(
                f"Table {name} exists, but Tailrace did not create it and will not touch it. "
                "Choose another --dest-table or --schema."
            )
        if table and columns:
            require_intact(sql, table, columns)
        elif table:
            dropped.append(table)
    return _noting_emptied(sql, _without(state, dropped) if state and dropped else state)


def _noting_emptied(sql: Transaction, state: State | None) -> State | None:
    """A table that someone has emptied, as by TRUNCATE, is filled again by a new snapshot."""
    if not (state and (checkpoint := state.checkpoint)):
        return state
    had_rows = [table for table in state.catalog.tables if table.has_rows]
    emptied = {table.name for table in had_rows} - with_rows(sql, had_rows)
    tables = tuple(replace(table, has_rows=False) if table.name in emptied else table for table in state.catalog.tables)
    checkpoint = _after_loss(checkpoint, [table for table in had_rows if table.name in emptied], "emptied")
    return replace(state, checkpoint=checkpoint, catalog=replace(state.catalog, tables=tables))


def surviving(sql: Transaction, state: State | None) -> State | None:
    """Like `find`, for a table that is only looked at, and may be in any shape."""
    dropped = [table for table in state.catalog.tables if not sql.columns(table.name)] if state else []
    return _without(state, dropped) if state and dropped else state


def _without(state: State, dropped: list[Table]) -> State:
    """Dropping every table is how users start afresh. If some remain, a new snapshot fills the others again."""
    remaining = tuple(table for table in state.catalog.tables if table not in dropped)
    checkpoint = _after_loss(state.checkpoint, dropped, "dropped") if remaining and state.checkpoint else None
    return replace(state, checkpoint=checkpoint, catalog=replace(state.catalog, tables=remaining))


def _after_loss(checkpoint: Checkpoint, tables: list[Table], fate: str) -> Checkpoint:
    needed = [
        table for table in tables if not table.is_vacant and (checkpoint.rules.history or not table.layout.history)
    ]
    if not needed:
        return checkpoint
    gap = Gap(f"table {needed[0].name} was {fate}", checkpoint.started_at, checkpoint.saved_at)
    is_only_cause = checkpoint.has_lost_rows or not checkpoint.needs_resync
    return replace(checkpoint, gap=gap, needs_resync=True, has_lost_rows=is_only_cause)


def strays(sql: Transaction, key: Key, key_column: str) -> dict[str, list[str]]:
    """The columns of each table that has the system columns and the key's, and is none of Tailrace's by its name."""
    states = StateTables(sql)
    names = set(sql.tables_with(key_column)) - states.source_names().keys() - states.derived_tables().keys()
    found = {name: list(sql.columns(name)) for name in sorted(names) if not name.startswith("_tailrace")}
    return {name: columns for name, columns in found.items() if set(map(snake_case, key)) <= set(columns)}
