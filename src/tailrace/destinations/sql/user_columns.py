"""Columns that users have added to a table. A row that is deleted and inserted again keeps its values in them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import pyarrow as pa

from tailrace.clients.sql import quoted
from tailrace.decode.rows import key_array
from tailrace.destinations.sql.transaction import Transaction
from tailrace.model.layout import Layout, Table

_KEY, _END, _MOVES = "_tailrace__key", "_tailrace__end", "_tailrace__moves"


def added_by_users(columns: Iterable[str], layout: Layout) -> list[str]:
    return [name for name in columns if name not in layout.column_types and name not in layout.system_columns]


class UserValues:
    """Those of the rows that meet a condition, set aside in the temporary table `place` until they are put back."""

    def __init__(self, sql: Transaction, table: Table, condition: str, place: str) -> None:
        self._sql = sql
        self._table = table
        self._place = place
        self._names = list(map(quoted, sql.user_columns(table)))
        self._has_moves = False
        if self._names:
            system = table.layout.system
            identity = [f"{system.key} AS {_KEY}", *([f"{system.end} AS {_END}"] if table.layout.history else [])]
            sql.query(
                f"CREATE TEMP TABLE {place} AS SELECT {', '.join(identity + self._names)} "
                f"FROM {sql.qualified(table.name)} WHERE {condition}"
            )

    def move(self, digests: Mapping[bytes, bytes]) -> None:
        """The rows of these keys come back under other digests."""
        if not self._names:
            return
        moves = pa.table({"digest": key_array(list(digests.values())), "former": [old.hex() for old in digests]})
        with self._sql.listed(moves) as listed:
            into = f"INSERT INTO {_MOVES}" if self._has_moves else f"CREATE TEMP TABLE {_MOVES} AS"
            self._sql.query(f"{into} SELECT digest, former FROM {listed}")
        self._has_moves = True

    def put_back(self) -> None:
        if not self._names:
            return
        sql, place, system = self._sql, self._place, self._table.layout.system
        if self._has_moves:
            former = f"REPLACE(CAST({place}.{_KEY} AS VARCHAR(36)), '-', '')"
            moves = f"(SELECT DISTINCT digest, former FROM {_MOVES}) AS moves"
            sql.query(f"UPDATE {place} SET {_KEY} = moves.digest FROM {moves} WHERE {former} = moves.former")
            sql.query(f"DROP TABLE {_MOVES}")
        target = sql.qualified(self._table.name)
        same_row = f"{target}.{system.key} = {place}.{_KEY}"
        if self._table.layout.history:
            same_row += f" AND {target}.{system.end} = {place}.{_END}"
        values = ", ".join(f"{name} = {place}.{name}" for name in self._names)
        sql.query(f"UPDATE {target} SET {values} FROM {place} WHERE {same_row}")
        sql.query(f"DROP TABLE {place}")


@contextmanager
def keeping_user_values(
    sql: Transaction, table: Table, condition: str, place: str = "_tailrace__replaced"
) -> Iterator[UserValues]:
    values = UserValues(sql, table, condition, place)
    yield values
    values.put_back()
