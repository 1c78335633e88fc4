"""The scratch schema, read with plain SQL as any other program would read it."""

import os
import shlex
import shutil
from abc import abstractmethod
from collections.abc import Collection
from pathlib import Path
from typing import Any, ClassVar

from tailrace.demo.sync import query_file
from tailrace.errors import TailraceError, UsageError
from tailrace.selftest.checklist import ReportRedactor, Scratch
from tailrace.selftest.items import Item, parsed

TABLE = "items"
RESCUED = "_tailrace_rescued"


class ScratchSchema(Scratch):
    product: ClassVar[str]
    driver: ClassVar[str] = "psycopg"
    is_prompt: ClassVar[bool] = True
    """Otherwise its usual time between commits would be spent at each step."""
    _kinds: ClassVar[dict[str, str]]
    """By the catalog's name of a type, in lower case and without its size."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.what = f"schema {name} in the {self.product} destination"
        self.version: str | None = None
        """Of a server, once it has answered."""

    @abstractmethod
    def query(self, sql: str) -> list[tuple[Any, ...]]: ...

    @abstractmethod
    def _catalog(self) -> list[tuple[Any, ...]]:
        """The name and type of each column."""

    def types(self) -> dict[str, str]:
        """Of the attributes' columns. Empty until the first rows arrive."""
        columns = {name: kind.lower() for name, kind in self._catalog() if not name.startswith("_tailrace")}
        return {name: self._kinds.get(kind.partition("(")[0], kind) for name, kind in columns.items()}

    def states(self) -> list[tuple[Any, ...]]:
        """The serial number, revision and deletion flag of every row."""
        return self.query(f"SELECT serial_no, revision, _tailrace_deleted FROM {self._table}")

    def rows(self, serials: Collection[int], types: dict[str, str]) -> list[Item]:
        kinds = types | {RESCUED: "json"}
        columns = ", ".join(self._selected(f'"{name}"', kind) for name, kind in kinds.items())
        rows = self.query(f"SELECT {columns} FROM {self._table} WHERE serial_no IN ({', '.join(map(str, serials))})")
        return [
            {name: self._value(cell, kinds[name]) for name, cell in zip(kinds, row, strict=True) if cell is not None}
            for row in rows
        ]

    @property
    def _table(self) -> str:
        return f"{self.name}.{TABLE}"

    @property
    def _drop(self) -> str:
        return f"DROP SCHEMA IF EXISTS {self.name} CASCADE"

    def _selected(self, column: str, kind: str) -> str:
        return column

    def _value(self, cell: Any, kind: str) -> Any:
        return parsed(cell) if kind == "json" else cell


class DuckDBSchema(ScratchSchema):
    product = "DuckDB"
    driver = "duckdb"
    _kinds: ClassVar = {"varchar": "text", "blob": "binary", "decimal": "decimal"}

    def __init__(self, name: str, path: Path, redactor: ReportRedactor) -> None:
        super().__init__(name)
        self._path = path.absolute()
        self._log = Path(f"{self._path}.wal")
        redactor.hide("path", path, self._path, self._path.parent, path.name, path.stem)
        if not self._path.parent.is_dir():
            raise UsageError("The folder of DEST does not exist. Create it, or choose another path.")
        self._is_new = not self._path.exists()
        if self._is_new and (os.path.lexists(self._path) or os.path.lexists(self._log)):
            raise UsageError("DEST is a broken link, or has a .wal file but no database. Choose another path.")
        if self._is_new:
            self.what = f"the DuckDB file, with schema {name}"

    def create(self) -> None:
        self._is_new = self._is_new and not self._path.exists()  # the question may have been open for long
        self.may_exist = True
        try:
            self._write(f"CREATE SCHEMA {self.name}")
        except TailraceError:
            self.may_exist = self._is_new
            raise

    def remove(self) -> None:
        if not self._path.exists():
            return
        self._write(self._drop)
        # What another program has put there meanwhile makes the file theirs.
        others = "SELECT 1 FROM duckdb_tables() UNION ALL SELECT 1 FROM duckdb_views() WHERE NOT internal"
        if self._is_new and not self.query(others):
            self._log.unlink(missing_ok=True)
            self._path.unlink()
            shutil.rmtree(f"{self._path}.tmp", ignore_errors=True)

    def removal_command(self, *, public: bool) -> str:
        path = "DEST" if public else shlex.quote(str(self._path))
        return f"rm -f {path} {path}.wal" if self._is_new else f"duckdb {path} '{self._drop}'"

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        return [tuple(row.values()) for row in query_file(self._path, sql, (), "Close it.")]

    def _write(self, sql: str) -> None:
        query_file(self._path, sql, (), "Close it.", read_only=False)

    def _catalog(self) -> list[tuple[Any, ...]]:
        return self.query(
            "SELECT column_name, data_type FROM duckdb_columns() "
            f"WHERE schema_name = '{self.name}' AND table_name = '{TABLE}'"
        )
