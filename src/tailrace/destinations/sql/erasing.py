"""Removing the rows of erased items, and remembering them for their source."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from tailrace.clients.sql import quoted
from tailrace.destinations.sql.state import CHECKPOINTS, ERASED, UNKEYED_ERASURES, seconds_of
from tailrace.destinations.sql.transaction import Transaction, digest_from
from tailrace.model.checkpoint import Checkpoint, is_same_source, timestamp
from tailrace.model.erasures import Erasures, check_of_seal, keyed, new_key, sealed, unsealed
from tailrace.model.inventory import MaskRecord
from tailrace.model.layout import Table
from tailrace.model.secret import Secrets
from tailrace.model.types import Kind
from tailrace.model.values import Value

log = logging.getLogger(__name__)

T = TypeVar("T")
Condition = Callable[[Table], str]

_AT_ONCE = 2000


class ErasureTable:
    """The erasures that hold for one table: those of its source, or of any file that has filled its name."""

    def __init__(self, sql: Transaction, table: str, source: str, records: Sequence[MaskRecord]) -> None:
        kin = [record for record in records if is_same_source(record.source, source)]
        self._sql = sql
        self._table = table
        self._source = source
        self._sources = sorted({source, *(record.source for record in kin)})
        self._tables = sorted({table, *(record.table for record in kin)})
        self._erased = sql.qualified(ERASED)
        self._secrets = Secrets.of_environment()

    def read(self) -> Erasures:
        keys = {seal: unsealed(seal, self._secrets) for seal in self.seals()}
        times: dict[bytes, dict[bytes, float]] = defaultdict(dict)
        for seal, digest, time in (
            self._select(ERASED, "seal, digest, erased_at", "source", self._sources) if keys else ()
        ):
            if key := keys[seal]:
                _keep_latest(times[key], bytes.fromhex(digest), seconds_of(time))
        key = new_key()
        for digest, time in self._unkeyed(self._tables):
            _keep_latest(times[key], keyed(digest, key), time)
        return Erasures(dict(times))

    def seals(self) -> list[str]:
        return sorted(seal for (seal,) in self._select(ERASED, "DISTINCT seal", "source", self._sources))

    def add(self, times: Iterable[tuple[bytes, float]], checkpoint: Checkpoint) -> None:
        """A first key is sealed at once only if the table's syncs are known to have the secret."""
        own = (seal for (seal,) in self._select(ERASED, "DISTINCT seal", "source", [self._source]))
        opened = ((seal, key) for seal in own if (key := unsealed(seal, self._secrets)))
        key, secret = new_key(), self._secrets.current if checkpoint.secret_check == self._secrets.check else b""
        seal, key = next(opened, (sealed(key, secret), key))
        for some in _chunks(list(times)):
            rows = (
                f"($1, $2, '{keyed(digest, key).hex()}', CAST('{timestamp(time)}' AS TIMESTAMP))"
                for digest, time in some
            )
            self._sql.query(f"INSERT INTO {self._erased} VALUES {', '.join(rows)}", self._source, seal)

    def reseal(self) -> bool:
        """Under the secret that the sync has now. Returns whether an open key was replaced."""
        secrets, was_open = self._secrets, False
        for seal in self.seals():
            check, key = check_of_seal(seal), unsealed(seal, secrets)
            if key is None:
                log.warning("Forgetting the erasures of table %s, whose secret is lost.", self._table)
                self._sql.query(f"DELETE FROM {self._erased} WHERE seal = $1", seal)
            elif check != secrets.check and not secrets.has_stray_space:
                self._sql.query(
                    f"UPDATE {self._erased} SET seal = $1 WHERE seal = $2", sealed(key, secrets.current), seal
                )
                was_open |= check is None
        return was_open

    def migrate(self, checkpoint: Checkpoint, tables: Iterable[Table]) -> bool:
        """Format 1 kept unkeyed digests, here and in a row without values. Returns whether there were any."""
        if not self._sql.columns(UNKEYED_ERASURES):
            return False
        times, unkeyed = self._unkeyed([self._table]), self._sql.qualified(UNKEYED_ERASURES)
        if times:
            self.add(times, checkpoint)
            self._sql.query(f"DELETE FROM {unkeyed} WHERE table_name = $1", self._table)
        # Only the last table drops it: SQL that still consults it must fail, and not find it empty.
        older = f"SELECT 1 FROM {self._sql.qualified(CHECKPOINTS)} WHERE format = 1 UNION ALL SELECT 1 FROM {unkeyed}"
        if not self._sql.query(f"{older} LIMIT 1"):
            self._sql.query(f"DROP TABLE {unkeyed}")
        if not times:
            return False
        for table in tables:
            layout = table.layout
            is_bare = " AND ".join(f"{quoted(layout.columns[name].name)} IS NULL" for name in checkpoint.key)
            delete = f"DELETE FROM {self._sql.qualified(table.name)} WHERE {layout.system.deleted} AND {is_bare}"
            for some in _chunks([digest for digest, _ in times]):
                self._sql.query(f"{delete} AND {layout.system.rescued} IS NULL AND {self._sql.among(table, some)}")
        if checkpoint.rules.hashed_part(checkpoint.key):
            log.warning(
                "Erase the items of table %s once more, so that this outlasts the hash of their keys.", self._table
            )
        return True

    def _unkeyed(self, tables: list[str]) -> list[tuple[bytes, float]]:
        rows = self._select(UNKEYED_ERASURES, "digest, erased_at", "table_name", tables)
        return [(bytes.fromhex(digest), seconds_of(time)) for digest, time in rows]

    def _select(self, table: str, columns: str, by: str, values: list[str]) -> list[tuple[Any, ...]]:
        if not self._sql.columns(table):
            return []
        select = f"SELECT {columns} FROM {self._sql.qualified(table)} WHERE {by} IN ({_places(values)})"
        return self._sql.query(select, *values)


def count_rows(
    sql: Transaction, tables: Iterable[Table], keys: Collection[bytes], condition: Condition = lambda table: "TRUE"
) -> dict[bytes, int]:
    counts: Counter[bytes] = Counter()
    for table, rows in _rows_of(sql, tables, keys, condition):
        key = table.layout.system.key
        found = sql.query(f"SELECT {key}, count(*) FROM {rows} GROUP BY {key}")
        counts.update({digest_from(digest): count for digest, count in found})
    return dict(counts)


def remove_rows(sql: Transaction, tables: Iterable[Table], keys: Collection[bytes], condition: Condition) -> None:
    for _, rows in _rows_of(sql, tables, keys, condition):
        sql.query(f"DELETE FROM {rows}")


def narrowed(sql: Transaction, table: Table, attribute: str, values: Sequence[Value]) -> Iterator[str]:
    """Conditions that together cover the rows in which a key attribute has one of the values, and perhaps others."""
    column = table.layout.columns[attribute]
    kind = None if column.type.pin else column.type.kind
    texts = [value.S for value in values if value.S is not None]
    name, select = quoted(column.name), f"SELECT DISTINCT {table.layout.system.key} FROM {sql.qualified(table.name)}"
    if kind is Kind.TEXT and all(text.isprintable() and "␀" not in text for text in texts):  # or it is stored escaped
        found = (sql.query(f"{select} WHERE {name} IN ({_places(some)})", *some) for some in _chunks(texts))
    elif kind is Kind.NUMBER and column.type.is_bigint:
        numbers = [value.N for value in values if value.N and value.N.lstrip("-").isdigit()]
        found = (sql.query(f"{select} WHERE {name} IN ({', '.join(some)})") for some in _chunks(numbers))
    else:
        yield "TRUE"
        return
    keys = [digest_from(key) for rows in found for (key,) in rows]
    yield from (sql.among(table, some) for some in _chunks(keys))


def _rows_of(
    sql: Transaction, tables: Iterable[Table], keys: Collection[bytes], condition: Condition
) -> Iterator[tuple[Table, str]]:
    for table in tables:
        for some in _chunks(list(keys)):
            yield table, f"{sql.qualified(table.name)} WHERE {sql.among(table, some)} AND {condition(table)}"


def _keep_latest(times: dict[bytes, float], digest: bytes, time: float) -> None:
    times[digest] = max(time, times.get(digest, time))


def _places(values: Sequence[object]) -> str:
    return ", ".join(f"${number}" for number in range(1, len(values) + 1))


def _chunks(values: Sequence[T]) -> Iterator[Sequence[T]]:
    return (values[start : start + _AT_ONCE] for start in range(0, len(values), _AT_ONCE))
