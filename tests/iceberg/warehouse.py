"""An Iceberg folder as its users see it. PyIceberg stands in for the SQL in which tests say what a user does."""

import re
import shlex
import shutil
import warnings
from collections import defaultdict
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import types
from pyiceberg.catalog.sql import SqlCatalog

from tests.iceberg import readers
from tests.warehouses import Warehouse, is_system_column

_NEUTRAL = {"string": "text", "long": "bigint", "int": "integer"}


class IcebergWarehouse(Warehouse):
    default_schema = "main"
    name_bytes = 255
    decimal_digits = 38
    fixes_scale = False

    def __init__(self, path):
        self.path = Path(path)
        self.location = str(path)
        self._state = self.path / "main/_tailrace.state"
        self._defaults = defaultdict(dict)
        """By table. Iceberg's version 2 has none, so they are filled in on reading."""
        self._catalog = None
        self._destinations = []

    @property
    def catalog(self):
        if not self._catalog:
            if not self.path.exists():
                self.destination("first").open()
            self._catalog = SqlCatalog("default", uri=f"sqlite:///{self.path}/catalog.db", warehouse=self.location)
        return self._catalog

    def destination(self, *arguments, **target):
        self._destinations.append(super().destination(*arguments, **target))
        return self._destinations[-1]

    def table(self, name, schema=None):
        return self.catalog.load_table((*(schema or "main").split("."), name))

    def types(self, table, schema=None):
        return {
            field.name: "json" if field.doc == "JSON" else _NEUTRAL.get(kind, re.sub(r"\(\d+, ", "(", kind))
            for field in self.table(table, schema).schema().fields
            if not is_system_column(field.name) and (kind := str(field.field_type))
        }

    def rows(self, table, schema=None, *, system=()):
        names = [*self.types(table, schema), *system]
        return [{name: row[name] for name in names} for row in self._read(table, schema)]

    def files(self):
        """All that is stored, in use or not."""
        return b"".join(
            [self.everything().encode(), *(path.read_bytes() for path in self.path.rglob("*") if path.is_file())]
        )

    def everything(self):
        """Every row of every file, live or not, and Tailrace's state."""
        rows = [pq.ParquetFile(path).read().to_pylist() for path in self.path.rglob("*.parquet")]
        state = [path.read_bytes() for path in self._state.rglob("*") if path.is_file()]
        return repr([rows, state]) if rows or state else ""

    def staged(self):
        """The files that workers have written, and that no snapshot has taken in."""
        tables = [self.table(name) for _, name in self.catalog.list_tables("main")]
        manifests = {
            (each, table.io) for table in tables for old in table.snapshots() for each in old.manifests(table.io)
        }
        taken = {entry.data_file.file_path for each, io in manifests for entry in each.fetch_manifest_entry(io)}
        return [path for path in self.path.glob("main/*/data/staged/*") if str(path) not in taken]

    def kept(self):
        return []

    def remove(self, path):
        path.unlink()

    def query(self, sql):
        match shlex.split(sql):
            case ["SHOW", "TABLES"]:
                return (
                    [(name,) for _, name in self.catalog.list_tables("main")]
                    if self.catalog.namespace_exists("main")
                    else []
                )
            case ["SELECT", "*", "FROM", name]:
                return [tuple(row.values()) for row in self._read(name)]
            case ["SELECT", *columns, "FROM", name]:
                return [tuple(row[column.rstrip(",")] for column in columns) for row in self._read(name)]
        raise NotImplementedError(sql)

    def execute(self, sql):
        for statement in sql.replace('"main".', "").split("; "):
            with warnings.catch_warnings(action="ignore"):  # that PyIceberg rewrites files instead of adding deletes
                self._execute(shlex.split(statement))

    def close(self):
        for destination in self._destinations:
            destination.close()
        if self._catalog:
            self._catalog.close()

    def _read(self, table, schema=None):
        defaults = self._defaults[table]
        rows = readers.read(self.table(table, schema)).to_pylist()
        return [row | {name: value for name, value in defaults.items() if row[name] is None} for row in rows]

    def _execute(self, words):  # noqa: C901 (one case for each statement)
        match words:
            case ["DROP", "TABLE", *_, "_tailrace_checkpoints"]:
                shutil.rmtree(self._state)
            case ["DROP", "TABLE", *_, name]:
                if self.catalog.table_exists(("main", name)):
                    self.catalog.drop_table(("main", name))
            case ["TRUNCATE", name]:
                self.table(name).delete()
            case ["CREATE", _, name, "AS", "SELECT", value, "AS", column]:
                self.catalog.create_namespace_if_not_exists("main")
                rows = pa.table({column: [int(value)]})
                self.catalog.create_table(("main", name.lower()), rows.schema).append(rows)
            case ["ALTER", "TABLE", name, "ADD", "COLUMN", column, kind, *default]:
                with self.table(name).update_schema() as change:
                    change.add_column(column, types.LongType() if kind == "BIGINT" else types.StringType())
                self._defaults[name] |= {column: default[-1]} if default else {}
            case ["UPDATE", "_tailrace_checkpoints", "SET", "commits", "=", "commits", "-", "1"]:
                content = (path := self._state / "tables/orders").read_bytes()
                document = msgspec.msgpack.decode(content[16:])
                document["proposals"][-1]["document"]["state"]["commits"] -= 1
                path.write_bytes(content[:16] + msgspec.msgpack.encode(document))
            case ["UPDATE", name, "SET", column, "=", other]:
                rows = (table := self.table(name)).scan().to_arrow()
                place = rows.column_names.index(column)
                table.overwrite(rows.set_column(place, column, rows[other]))
            case ["ALTER", "TABLE", name, "DROP", "COLUMN", column]:
                with self.table(name).update_schema() as change:
                    change.delete_column(column)
            case ["ALTER", "TABLE", name, "RENAME", "TO", other]:
                self.catalog.rename_table(("main", name), ("main", other))
            case _:
                raise NotImplementedError(words)
