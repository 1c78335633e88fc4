"""What a schema holds of one source table. Masks belong to the source, so every table of it has a say."""

from dataclasses import dataclass, field

from msgspec import Struct

from tailrace.model.checkpoint import Checkpoint
from tailrace.model.layout import MAX_COLUMNS, Table
from tailrace.model.paths import path_of, remainder
from tailrace.model.rules import Rules


class MaskRecord(Struct, frozen=True):
    """The masks under which a source was last synced into a table. It outlives that table."""

    table: str
    source: str
    rules: Rules
    unmet: tuple[str, ...] | None
    secret_check: str | None
    is_purged: bool = False
    """The table has been dropped, and what it left in the destination's files removed."""

    @classmethod
    def of(cls, table: str, checkpoint: Checkpoint) -> "MaskRecord":
        return cls(table, checkpoint.source, checkpoint.rules.only_masks, checkpoint.unmet, checkpoint.secret_check)


@dataclass(frozen=True)
class Sibling:
    """Another table in the schema that is filled from the same source."""

    table: str
    rules: Rules
    tables: tuple[Table, ...]
    """With those of its entities and its history."""


@dataclass(frozen=True)
class Inventory:
    table: str
    checkpoint: Checkpoint | None = None
    tables: tuple[Table, ...] = ()
    records: tuple[MaskRecord, ...] = ()
    """Of the source, and of whatever else has filled a table of this name."""
    siblings: tuple[Sibling, ...] = ()
    secrets: dict[str, str] = field(default_factory=dict)
    """By its check, one of the schema's other tables that holds hashes under each secret."""
    erasure_checks: frozenset[str] = frozenset()
    """Of the secrets that the source's erasures are sealed with."""

    def may_hold(self, rule: str) -> bool:
        return any(may_hold(table, rule) for table in self.tables)

    @property
    def own_records(self) -> list[MaskRecord]:
        if self.checkpoint:
            return [MaskRecord.of(self.table, self.checkpoint)]
        return [record for record in self.records if record.table == self.table]

    @property
    def other_records(self) -> list[MaskRecord]:
        return [record for record in self.records if record.table != self.table]


def may_hold(table: Table, rule: str) -> bool:
    """Whether the table can have a value that the rule names."""
    layout = table.layout
    if layout.packed or len(layout.columns) >= MAX_COLUMNS:
        return True
    # Whatever the column's type is, since a map that did not fit it has been rescued.
    return any(remainder(path_of(rule), attribute) is not None for attribute in layout.columns)
