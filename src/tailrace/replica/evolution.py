"""How a layout grows with the values that arrive. Names are first come, first served, and stay."""

from collections.abc import Iterable

from msgspec.structs import replace

from tailrace.errors import TypeChangeError, UsageError
from tailrace.model.checkpoint import Checkpoint, Mode
from tailrace.model.layout import MAX_COLUMNS, Column, Layout, Limits
from tailrace.model.names import SystemNames, candidates, snake_case
from tailrace.model.rules import TypeChange
from tailrace.model.types import BIGINT_DIGITS, ColumnType, Kind

PACKED_COLUMN = "data"


def evolved(old: Layout, checkpoint: Checkpoint, seen: Iterable[tuple[str, ColumnType]], limits: Limits) -> Layout:
    """The layout for the checkpoint's modes and rules that also holds what was `seen`, as far as it may."""
    key, rules, unpacked = checkpoint.key, checkpoint.rules, Mode.UNPACKED in checkpoint.modes
    columns = {attribute: column for attribute, column in old.columns.items() if unpacked or attribute in key}
    packed = old.packed if Mode.PACKED in checkpoint.modes else None
    names = _Names(checkpoint, limits, [packed, *(column.name for column in columns.values())])

    # While the mode changes, whole items and an attribute can both want "data". What remains gets it.
    if Mode.PACKED in checkpoint.modes and (packed is None or names.is_free(PACKED_COLUMN)):
        packed = names.claim(PACKED_COLUMN)
    for attribute, column in columns.items():
        inherits_data = old.packed == PACKED_COLUMN == snake_case(attribute) and names.is_free(PACKED_COLUMN)
        if rules.rename.get(attribute, column.name) != column.name or (inherits_data and attribute not in rules.rename):
            columns[attribute] = replace(column, name=names.claim_for(attribute))

    for attribute, column_type in [*((attribute, ColumnType()) for attribute in key), *seen]:
        if attribute not in columns and (attribute in key or (unpacked and len(columns) < MAX_COLUMNS)):
            columns[attribute] = Column(names.claim_for(attribute), rules.types.get(attribute, ColumnType()))
        if attribute in columns:
            is_in_use = attribute in old.columns and old.columns[attribute].type.kind is not Kind.NULL
            columns[attribute] = _widened(attribute, columns[attribute], column_type, is_in_use, checkpoint, limits)
    return Layout(columns, packed, unpacked, rules.system_prefix, old.history)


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
    def __init__(self, checkpoint: Checkpoint, limits: Limits, in_use: list[str | None]) -> None:
        self._wishes = checkpoint.rules.rename
        self._name_bytes = limits.name_bytes
        system = SystemNames.under(checkpoint.rules.system_prefix)
        if clashes := set(system).intersection(in_use):
            raise UsageError(f"The system prefix would give a second column {min(clashes)}. Rename the first.")
        self._taken = {*system, *limits.reserved_columns, *in_use}

    def is_free(self, name: str) -> bool:
        return name not in self._taken and name not in self._wishes.values()

    def claim(self, wanted: str) -> str:
        name = next(filter(self.is_free, candidates(wanted, self._name_bytes)))
        self._taken.add(name)
        return name

    def claim_for(self, attribute: str) -> str:
        name = self._wishes.get(attribute)
        if name is None:
            return self.claim(attribute)
        if name in self._taken:
            raise UsageError(f"{attribute} cannot be renamed to {name}, which is taken. Rename that column first.")
        if len(name.encode()) > self._name_bytes:
            raise UsageError(f"{attribute} cannot be renamed to {name}: a name has at most {self._name_bytes} bytes.")
        self._taken.add(name)
        return name
