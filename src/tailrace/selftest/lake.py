"""The self-test's part in Iceberg: a scratch namespace, whose table PyIceberg reads."""

import re
import shlex
import shutil
from pathlib import Path
from typing import Any, ClassVar

from tailrace.demo.lake import query_rows
from tailrace.destinations import is_path
from tailrace.destinations.iceberg.columns import JSON_DOC
from tailrace.destinations.iceberg.lakes import lake_at
from tailrace.errors import End
from tailrace.runtime import FIRST_CONTACT_SECONDS, Runtime
from tailrace.selftest.checklist import ReportRedactor
from tailrace.selftest.schema import TABLE, ScratchSchema


class IcebergSchema(ScratchSchema):
    product = "Iceberg"
    driver = "pyiceberg"
    is_prompt = False
    _kinds: ClassVar = {"string": "text", "long": "bigint", "decimal": "decimal"}

    def __init__(self, name: str, dest: str, redactor: ReportRedactor, runtime: Runtime) -> None:
        super().__init__(name)
        self._lake, self._runtime = lake_at(dest, name), runtime
        self._folder = Path(dest).expanduser().resolve() if is_path(dest) else None
        self._is_new = False
        if self._folder:
            redactor.hide("path", dest, self._folder, self._folder.parent, self._folder.name)
        else:
            redactor.hide("setting", *re.findall(r"(?://|=|bucket/)(?:s3://)?([^?&/]+)", dest))

    def create(self) -> None:
        """The sync makes the namespace."""
        self._runtime.persist(self._lake.check, FIRST_CONTACT_SECONDS, End.DESTINATION)
        self._is_new, self.may_exist = bool(self._folder and not self._folder.exists()), True

    def remove(self) -> None:
        self._runtime.persist(self._lake.drop_namespace, end=End.DESTINATION)
        self._lake.close()
        # What another program has put there meanwhile makes the folder theirs.
        if self._folder and self._is_new and not any(self._folder.glob("*/")):
            shutil.rmtree(self._folder, ignore_errors=True)

    def removal_command(self, *, public: bool) -> str:
        if self._folder and self._is_new:
            return f"rm -r {'DEST' if public else shlex.quote(str(self._folder))}"
        return f"DROP SCHEMA {self.name} CASCADE  -- in Athena, Spark or Trino"

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        def read() -> Any:
            loaded = self._lake.load(TABLE)
            return loaded and loaded.table.scan().to_arrow()

        rows = self._runtime.persist(read, end=End.DESTINATION)
        return [tuple(row.values()) for row in query_rows(rows, TABLE, sql)]

    @property
    def _table(self) -> str:
        return TABLE

    def _catalog(self) -> list[tuple[Any, ...]]:
        loaded = self._runtime.persist(lambda: self._lake.load(TABLE), end=End.DESTINATION)
        fields = loaded.table.schema().fields if loaded else ()
        return [(field.name, "json" if field.doc == JSON_DOC else str(field.field_type)) for field in fields]
