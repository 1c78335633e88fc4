"""What Redshift and PostgreSQL each do in their own way."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

from tailrace.backfill.database import Sql
from tailrace.backfill.manifests import DataFile


@dataclass
class Load:
    """What came of one transaction. A file that is neither loaded nor rejected is still to be tried."""

    loaded: dict[str, int | None] = field(default_factory=dict)
    """The rows of each file, where they are known."""
    rejected: dict[str, str] = field(default_factory=dict)
    """Why each file cannot be loaded."""
    rows: int = 0
    duplicate_rows: int = 0
    command: str = ""
    has_null_key: bool = False
    """A row was kept since its --dedupe-key could not be compared."""


class Loader(Protocol):
    columns: tuple[str, ...]
    """Those that the files fill."""
    ending: str
    """Of the text of each COPY with these options."""

    def tidy(self, sql: Sql) -> None:
        """Remove what a crash left. The ledger is locked, so no other load is under way."""

    def delivered(self, urls: Collection[str], since: datetime | None) -> set[str]:
        """The files that someone else is proved to have committed to the table, since it was last seen empty."""

    def possibly_delivered(self, urls: Collection[str], since: datetime | None) -> set[str]:
        """The files that another COPY has read, with no telling whether their rows are in the table."""

    def load(self, sql: Sql, files: Sequence[DataFile]) -> Load:
        """Load each file whole or not at all, and do not commit.

        If the transaction had to be given up, nothing counts as loaded. A single file is always loaded or rejected.
        """

    def statements(self) -> list[str]:
        """For a dry run."""
