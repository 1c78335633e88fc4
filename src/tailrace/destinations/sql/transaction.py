"""What each database spells in its own SQL."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path
from typing import Protocol

import pyarrow as pa

from tailrace.destinations.sql.state import Queries
from tailrace.model.layout import Column, Table
from tailrace.model.types import ColumnType


def digest_from(stored: object) -> bytes:
    """A key's digest as a database gives it: hex digits, or a UUID."""
    return bytes.fromhex(str(stored).replace("-", ""))


class Transaction(Queries, Protocol):
    """One open transaction, and the statements that differ between databases."""

    def type_name(self, column_type: ColumnType) -> str:
        """Spelled as `columns` reports it."""

    def tables_with(self, column: str) -> list[str]:
        """In the schema, and without views."""

    def user_columns(self, table: Table) -> list[str]:
        """Those that users have added, and that can be written."""

    def lock(self, table: str) -> None:
        """Keep other writers of the table out until the end. It comes before any other statement."""

    def create_schema(self) -> None: ...

    def create_table(self, table: Table) -> None: ...

    def add_column(self, table: str, column: Column) -> None: ...

    def retype(self, table: str, old: Column, new: Column, *, keep_values: bool) -> None:
        """The two shapes need different types. Values that are kept are converted exactly."""

    def prepare_to_replace(self, table: str) -> None:
        """Before a column is dropped or renamed. Raises if that would harm something unseen."""

    def rescued_counts(self, table: Table) -> dict[str, int]:
        """By attribute, in how many live rows its value is rescued."""

    def clear_rescued(self, table: Table) -> None:
        """The table has become packed, so its packed column holds them."""

    def put(self, table: Table, rows: pa.Table, synced: datetime, *, on_tie: bool) -> None:
        """Replace each stored row whose version is lower (or equal, if `on_tie`), and add those that are new."""

    def flag(self, table: Table, rows: pa.Table, synced: datetime, *, on_tie: bool) -> None:
        """Like `put`, but a stored row keeps its values and takes only the version and flags."""

    def append(self, table: Table, rows: pa.Table, synced: datetime) -> None: ...

    def listed(self, rows: pa.Table) -> AbstractContextManager[str]:
        """The name of a temporary table of these rows: a `digest`, which compares with keys, then text or booleans."""

    def among(self, table: Table, keys: Collection[bytes]) -> str:
        """A condition for the rows of a few thousand keys. Unlike `listed`, it writes nothing."""

    def copy_out(self, table: Table, condition: str, path: Path) -> None:
        """Write rows to a Parquet file of small row groups, with their values as they were staged."""
