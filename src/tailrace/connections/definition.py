"""A connection, as a configuration file describes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from tailrace.settings import Options


class AllowNew(StrEnum):
    ALL = "all"
    ATTRIBUTES = "attributes"
    NONE = "none"


@dataclass(frozen=True)
class TablePlan:
    options: Options = field(default_factory=Options)
    dest_table: str | None = None


@dataclass(frozen=True)
class Connection:
    name: str
    source: str
    """An account and Region, as in `dynamodb://?region=…`, or any SOURCE of the command line."""
    destination: str
    schema: str | None = None
    staging: str | None = None
    lock_timeout: float | None = None
    include: tuple[str, ...] = ()
    """Names and patterns with `*`, `?` and `[…]`."""
    exclude: tuple[str, ...] = ()
    """It outweighs `include` and `tables`."""
    allow_new: AllowNew = AllowNew.ALL
    snapshot_order: tuple[str, ...] = ()
    """Names and patterns. Other tables come after these, by name."""
    parallel_snapshots: int = 1
    paused: bool = False
    sync_frequency: int | None = None
    """Minutes between runs, or None to follow. Like `paused`, it is for the service alone."""
    defaults: TablePlan = field(default_factory=TablePlan)
    tables: Mapping[str, TablePlan] = field(default_factory=dict)
    """By exact name, with the defaults filled in. Each is selected."""

    def plan(self, table: str) -> TablePlan:
        return self.tables.get(table, self.defaults)
