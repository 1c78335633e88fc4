"""--dedupe-key: rows go to a temporary table first, and from there only those whose key is new."""

from collections.abc import Collection
from dataclasses import dataclass

from tailrace.backfill.names import TableName, listed, quoted

STAGED = "_tailrace__backfill"

_RANK = "_tailrace__rank"


@dataclass(frozen=True)
class Dedupe:
    table: TableName
    key: tuple[str, ...]
    blank_padded: Collection[str] = ()
    """The columns whose trailing blanks a comparison would ignore."""

    def create(self, columns: tuple[str, ...]) -> str:
        return f"CREATE TEMP TABLE {STAGED} AS SELECT {listed(columns)} FROM {self.table.sql} WHERE 1 = 0"

    def new_rows(self, columns: tuple[str, ...], order: str = "") -> str:
        """One row for each new key, so that the result does not depend on which files share a load.

        A key with a NULL in it equals no other, so its row is always kept.
        """
        rank = f"ROW_NUMBER() OVER (PARTITION BY {', '.join(self._terms('r'))}{order and f' ORDER BY {order}'})"
        is_first = " OR ".join([f"s.{_RANK} = 1", *(f"s.{quoted(name)} IS NULL" for name in self.key)])
        is_same = " AND ".join(map("{} = {}".format, self._terms("t"), self._terms("s")))
        return (
            f"SELECT {listed(columns)} FROM (SELECT r.*, {rank} AS {_RANK} FROM {STAGED} AS r) AS s "
            f"WHERE ({is_first}) AND NOT EXISTS (SELECT 1 FROM {self.table.sql} AS t WHERE {is_same})"
        )

    def null_key(self, table: str = STAGED) -> str:
        """Gives a row if any key has a NULL in it."""
        return f"SELECT 1 FROM {table} WHERE {' OR '.join(f'{quoted(name)} IS NULL' for name in self.key)} LIMIT 1"

    def drop(self) -> str:
        return f"DROP TABLE {STAGED}"

    def _terms(self, alias: str) -> list[str]:
        lengths = [f"OCTET_LENGTH({alias}.{quoted(name)})" for name in self.key if name in self.blank_padded]
        return [f"{alias}.{quoted(name)}" for name in self.key] + lengths
