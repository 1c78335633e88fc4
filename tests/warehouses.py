"""Each kind of destination as its users see it: a DEST, and plain SQL. Nothing here reads through Tailrace."""

import json
import re
import shlex
from collections import defaultdict
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal
from functools import cache, lru_cache
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import duckdb
import psycopg
from msgspec import msgpack
from psycopg.types.string import TextLoader

from tailrace.destinations.duckdb import DuckDB
from tailrace.destinations.duckdb.key_index import KeyIndexes
from tailrace.destinations.duckdb.row_groups import RowGroups
from tailrace.destinations.protocol import Target
from tailrace.replica.replica import Replica, replica_at
from tailrace.runtime import Runtime
from tests.destinations.memory import Memory, MemoryStore, MemoryTable

SESSION_STATE = (
    "SELECT name FROM pg_settings WHERE source = 'session' "
    "UNION ALL SELECT relname FROM pg_class WHERE relnamespace = pg_my_temp_schema() "
    "UNION ALL SELECT locktype FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'advisory' "
    "UNION ALL SELECT name FROM pg_prepared_statements"
)
"""What a PostgreSQL session keeps between transactions."""


class EagerRuntime(Runtime):
    """Leaves no pause for readers between commits."""

    def wait(self, futures, seconds):
        pass


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


class Warehouse:
    """A subclass sets the attributes, and supplies `query` and `types`."""

    location: str
    default_schema: str
    name_bytes: int
    decimal_digits: int
    decimal_scale = 1000
    """Where it is less than the digits."""
    values_per_row = 1000
    fixes_scale = True
    """A decimal column's type has exactly the scale of its values."""

    def query(self, sql):
        """Tuples, with numbers as int or Decimal, binary as bytes and JSON as text."""
        raise NotImplementedError

    def types(self, table, schema=None):
        """Each column but the system's: text, bigint, decimal(SCALE), binary, boolean or json."""
        raise NotImplementedError

    def execute(self, sql):
        self.query(sql)

    def destination(self, name="orders", *, runtime=None, lock_timeout=5, **target):
        return replica_at(self.location, Target(name, **target), runtime or EagerRuntime(), lock_timeout)

    def everything(self):
        """Each cell of each table, Tailrace's own included, as one text."""
        select = f"SELECT table_name FROM information_schema.tables WHERE table_schema = '{self.default_schema}'"
        tables = self.query(select)
        assert ("_tailrace_checkpoints",) in tables
        return repr([self.query(f"SELECT * FROM {self.qualified(name)}") for (name,) in tables])

    def spelled(self, types):
        """These types as `types` would report them."""
        return types if self.fixes_scale else {name: kind.partition("(")[0] for name, kind in types.items()}

    def qualified(self, table, schema=None):
        return f"{quoted(schema or self.default_schema)}.{quoted(table)}"

    def rows(self, table, schema=None, *, system=()):
        """Live and deleted rows in no order, as dicts of the columns in `types` and those named in `system`."""
        names = [*self.types(table, schema), *system]
        found = self.query(f"SELECT {', '.join(map(quoted, names))} FROM {self.qualified(table, schema)}")
        return [dict(zip(names, row, strict=True)) for row in found]


class DuckDBWarehouse(Warehouse):
    default_schema = "main"
    name_bytes = 255
    decimal_digits = 38

    def __init__(self, path):
        self.path = Path(path)
        self.location = str(path)

    def query(self, sql):
        settings = {"autoinstall_known_extensions": False, "threads": 1}
        with closing(duckdb.connect(self.location, config=settings)) as connection:
            return connection.execute(sql).fetchall()

    def files(self):
        """All that is stored, in use or not."""
        return b"".join(path.read_bytes() for path in self.path.parent.iterdir() if path.is_file())

    def qualified(self, table, schema=None):
        return f"{quoted(self.path.stem)}.{super().qualified(table, schema)}"

    def types(self, table, schema=None):
        described = self.query(f"DESCRIBE {self.qualified(table, schema)}")
        return {name: _neutral(kind) for name, kind, *_ in described if not is_system_column(name)}


class MemoryWarehouse(DuckDBWarehouse):
    """DuckDB without its file, whose opening and closing take most of the time of a small sync."""

    def __init__(self):
        super().__init__("memory.duckdb")
        self._database = _OpenDatabase()

    def query(self, sql):
        self._database.catalog.clear()
        return self._database.connection.execute(sql).fetchall()

    def empty(self):
        """Quicker than a new database."""
        for (table,) in self.query("SELECT table_name FROM duckdb_tables()"):
            self.execute(f"DROP TABLE {quoted(table)}")

    def destination(self, name="orders", *, runtime=None, lock_timeout=None, **target):
        return Replica(DuckDB(self._database, Target(name, **target)))


class _OpenDatabase:
    def __init__(self):
        self.connection = duckdb.connect(config=_thrifty_settings())
        self.catalog = {}
        self.row_groups = RowGroups()
        self.key_indexes = KeyIndexes(Path())

    def write(self, work, wait=True):
        with closing(self.connection.cursor()) as cursor:  # closing rolls back, and ends its temporary tables
            try:
                cursor.begin()
                result = work(_ThriftyCursor(cursor, self.catalog))
                cursor.commit()
            except BaseException:
                self.catalog.clear()
                raise
        return result

    query = write

    def check(self):
        pass

    close = replace_with_copy = check

    def memory(self, schema):
        return None

    def rest_left(self):
        return 0


@cache
def _thrifty_settings():
    """On a few rows, most optimizers take longer than they save, and so do large blocks."""
    optimizers = {name for (name,) in duckdb.execute("FROM duckdb_optimizers()").fetchall()}
    return {
        "threads": 1,
        "autoinstall_known_extensions": False,
        "default_block_size": 16_384,
        "disabled_optimizers": ",".join(optimizers - {"filter_pushdown", "unused_columns"}),
    }


class _ThriftyCursor:
    """On a few rows, DuckDB's time goes into parsing and into its catalog. This does neither twice."""

    def __init__(self, cursor, catalog):
        self._cursor = cursor
        self._catalog = catalog

    def __getattr__(self, name):
        return getattr(self._cursor, name)

    def execute(self, sql, parameters=()):
        if _reads_catalog(sql):
            question = (sql, *parameters)
            if question not in self._catalog:
                self._catalog[question] = self._cursor.execute(_parsed(sql), parameters).fetchall()
            return SimpleNamespace(fetchall=self._catalog[question].copy)
        if _changes_catalog(sql):
            self._catalog.clear()
        return self._cursor.execute(_parsed(sql), parameters)


_reads_catalog = re.compile(r"duckdb_columns\(\)|^SELECT current_database\(\)$").search
_changes_catalog = re.compile(r"(CREATE|ALTER|DROP) (?!TEMP |OR REPLACE TEMP |TABLE temp\.)").match


@lru_cache(maxsize=2000)
def _parsed(sql):
    first, *others = duckdb.extract_statements(sql)
    return sql if others else first


class StoreWarehouse(Warehouse):
    """The store without SQL. A rival finishes every third write first, so that the writer's own comes too late."""

    location = "memory"
    default_schema = "main"
    name_bytes = 255
    decimal_digits = 38

    def __init__(self):
        self.schemas = defaultdict(Memory)
        self.tables = self.schemas[self.default_schema].tables
        self._writes = count()

    def destination(self, name="orders", *, runtime=None, lock_timeout=None, **target):
        store, rival = (MemoryStore(self.schemas, Target(name, **target), runtime or EagerRuntime()) for _ in range(2))
        store.before_write = lambda _: next(self._writes) % 3 or rival.inspect(lambda tx: tx.metadata.load(store.table))
        return Replica(store)

    def types(self, table, schema=None):
        columns = self.schemas[schema or self.default_schema].tables[table].columns
        return {name: _neutral(kind) for name, kind in columns.items() if not is_system_column(name)}

    def rows(self, table, schema=None, *, system=()):
        names, stored = [*self.types(table, schema), *system], self.schemas[schema or self.default_schema].tables[table]
        rows = (stored.defaults | row for row in stored.rows)
        return [{name: _native(row.get(name), stored.columns[name]) for name in names} for row in rows]

    def everything(self):
        memory = self.schemas[self.default_schema]
        return repr(
            [
                [table.rows for table in memory.tables.values()],
                {name: content for name, (content, _) in memory.documents.items()},
            ]
        )

    def files(self):
        return self.everything().encode()

    def query(self, sql):
        match shlex.split(sql):
            case ["SHOW", "TABLES"]:
                return [(name,) for name in self.tables]
            case ["SELECT", column, "FROM", name]:
                table = self.tables[name]
                columns = table.columns if column == "*" else [column]
                return [tuple(row.get(each, table.defaults.get(each)) for each in columns) for row in table.rows]
        raise NotImplementedError(sql)

    def execute(self, sql):  # noqa: C901
        """What tests do to a table by hand. They spell it in SQL for every kind of destination."""
        for statement in sql.replace('"main".', "").split("; "):
            match shlex.split(statement):
                case ["DROP", "TABLE", *_, "_tailrace_checkpoints"]:
                    self.schemas[self.default_schema].documents.clear()
                case ["DROP", "TABLE", *_, name]:
                    self.tables.pop(name, None)
                case ["TRUNCATE", name]:
                    self.tables[name].rows.clear()
                case ["CREATE", _, name, "AS", "SELECT", value, "AS", column]:
                    self.tables[name.lower()] = MemoryTable({column: "bigint"}, [{column: int(value)}])
                case ["ALTER", "TABLE", name, "ADD", "COLUMN", column, kind, *default]:
                    self.tables[name].columns[column] = kind.lower()
                    self.tables[name].defaults |= {column: default[-1]} if default else {}
                case ["UPDATE", "_tailrace_checkpoints", "SET", "commits", "=", "commits", "-", "1"]:
                    document = msgpack.decode((documents := self.schemas[self.default_schema].documents)["orders"][0])
                    document["proposals"][-1]["document"]["state"]["commits"] -= 1
                    documents["orders"] = msgpack.encode(document), object()
                case ["UPDATE", name, "SET", column, "=", other]:
                    for row in self.tables[name].rows:
                        row[column] = row[other]
                case ["ALTER", "TABLE", name, "DROP", "COLUMN", column]:
                    del self.tables[name].columns[column]
                case ["ALTER", "TABLE", name, "RENAME", "TO", other]:
                    self.tables[other] = self.tables.pop(name)
                case _:
                    raise NotImplementedError(statement)


def _native(cell, kind):
    readers = {"bigint": int, "integer": int, "smallint": int, "decimal": Decimal}
    readers |= {"date": date.fromisoformat, "timestamp": datetime.fromisoformat}
    return cell if cell is None else readers.get(kind.partition("(")[0], lambda cell: cell)(cell)


class JsonText(str):
    """As a server spells it. It equals any text with exactly the same values."""

    def __eq__(self, other):
        return isinstance(other, str) and _meaning(self) == _meaning(other)

    def __ne__(self, other):
        return not self == other

    __hash__ = None


def _meaning(text):
    """Numbers are wrapped, or 1 would equal true."""
    return json.loads(text, parse_float=lambda number: (Decimal(number),), parse_int=lambda number: (Decimal(number),))


class ServerWarehouse(Warehouse):
    """Closes the connections of its destinations, and undoes the documented escape for NUL."""

    default_schema = "public"

    def __init__(self, location):
        self.location = location
        self._destinations = []

    def destination(self, *arguments, **target):
        self._destinations.append(super().destination(*arguments, **target))
        return self._destinations[-1]

    def rows(self, table, schema=None, *, system=()):
        types = self.types(table, schema) | {"_tailrace_rescued": "json"}
        rows = super().rows(table, schema, system=system)
        return [{name: _unescaped(cell, types.get(name)) for name, cell in row.items()} for row in rows]

    def close(self):
        for destination in self._destinations:
            destination.close()


def _unescaped(cell, kind):
    if not isinstance(cell, str):
        return cell
    text = cell.replace("␀0", "\\u0000" if kind == "json" else "\0").replace("␀1", "␀")
    return JsonText(text) if kind == "json" else text


class PostgresWarehouse(ServerWarehouse):
    name_bytes = 63
    decimal_digits = 1000
    values_per_row = 280
    fixes_scale = False

    def query(self, sql):
        with psycopg.connect(self.location, autocommit=True) as connection:
            connection.adapters.register_loader("jsonb", TextLoader)
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def types(self, table, schema=None):
        names = {"bytea": "binary", "jsonb": "json", "numeric": "decimal"}
        described = self.query(
            "SELECT attname, atttypid::regtype::text FROM pg_attribute WHERE attnum > 0 AND NOT attisdropped "
            f"AND attrelid = $${self.qualified(table, schema)}$$::regclass ORDER BY attnum"
        )
        return {name: names.get(kind, kind) for name, kind in described if not is_system_column(name)}

    def staged(self):
        return [name for (name,) in self.query("SELECT tablename FROM pg_tables WHERE tablename ~ '__parcel_'")]

    def kept(self):
        """No value is too large for its row."""
        return []

    def remove(self, table):
        self.execute(f"DROP TABLE {table}")


is_system_column = re.compile(r"_tailrace_[a-z]+").fullmatch


def _neutral(kind):
    return {"VARCHAR": "text", "BLOB": "binary"}.get(kind) or re.sub(r"\(\d+, ?", "(", kind.lower())
