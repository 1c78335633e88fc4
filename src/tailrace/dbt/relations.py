"""A synced table, and what dbt calls it."""

from dataclasses import dataclass
from hashlib import sha256

from tailrace.model.layout import Layout, Table
from tailrace.model.names import snake_case
from tailrace.replica.replica import Replica
from tailrace.replica.view import Stored

_NAME_BYTES = 51  # PostgreSQL allows 63, and dbt appends __dbt_backup


@dataclass(frozen=True)
class Relation:
    schema: str
    table: Table
    stored: Stored

    @property
    def layout(self) -> Layout:
        return self.table.layout

    @property
    def source(self) -> str:
        return _dbt_name(snake_case(self.schema), self.schema)

    @property
    def model(self) -> str:
        name = f"stg_{self.source}__{self.table.name}"
        return _dbt_name(name, name)

    @property
    def is_kept_up(self) -> bool:
        """A history table stays when history is turned off."""
        return self.stored.checkpoint.rules.history or not self.layout.history

    @property
    def system_columns(self) -> list[str]:
        """Those that a reader of its model has a use for."""
        system = self.layout.system
        if self.layout.history:
            flags = [system.start, system.end, system.active, system.deleted, system.expired]
        else:
            flags = [system.expired] if self.stored.checkpoint.rules.keep_expired else []
        return [system.key, *flags, system.synced, system.rescued]


def relations_of(replica: Replica) -> list[Relation]:
    stored = replica.peek()
    return [Relation(replica.destination.schema, table, stored) for table in stored.tables] if stored else []


def _dbt_name(wanted: str, original: str) -> str:
    """A name that was changed or cut ends in a digest. A counter would shift it when another table is added."""
    if wanted == original and len(wanted.encode()) <= _NAME_BYTES:
        return wanted
    suffix = f"_{sha256(original.encode()).hexdigest()[:8]}"
    return wanted.encode()[: _NAME_BYTES - len(suffix)].decode(errors="ignore") + suffix
