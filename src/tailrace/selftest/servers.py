"""The scratch schema in PostgreSQL and in Redshift."""

import base64
import re
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from tailrace.clients.sql.backends import Backends, PostgresBackends, RedshiftBackends
from tailrace.clients.sql.connection import Connection, Stop, Watch
from tailrace.clients.sql.login import Patience
from tailrace.clients.sql.postgres import Address as PostgresAddress
from tailrace.clients.sql.redshift import Address as RedshiftAddress
from tailrace.clients.sql.server import first_contact, may_pass
from tailrace.errors import End, SilenceError, TailraceError, TransientError
from tailrace.runtime import Runtime
from tailrace.selftest.redaction import Redactor
from tailrace.selftest.schema import TABLE, ScratchSchema

_MARK = "\u2400"


class ServerSchema(ScratchSchema):
    _backends: Backends
    _setup: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self, name: str, connect: Callable[[Patience | None], Connection], redactor: Redactor, runtime: Runtime
    ) -> None:
        super().__init__(name)
        self._connect = connect
        self._redactor = redactor
        self._runtime = runtime
        self._connection: Connection | None = None

    def connect(self, patience: Patience | None = None) -> Connection:
        connection = self._connect(patience)
        connection.new_watch = lambda: Watch(self.product, Stop(self._runtime.stop), seconds=self._runtime.patience)
        self._redactor.hide("user", connection.info.user, connection.info.user.rpartition(":")[2])
        self._redactor.hide("host", connection.info.host)
        self._redactor.hide("database", connection.info.dbname)
        for statement in self._setup:
            connection.execute(statement)
        return connection

    def create(self) -> None:
        self._connection = first_contact(self._runtime, self._backends, self.connect)
        [(banner,)] = self.query("SELECT version()")
        found = re.search(rf"{self.product} (\d[\d.]*)", banner)
        self.version = found[1] if found else "unknown"
        self.may_exist = True
        try:
            self.query(f"CREATE SCHEMA IF NOT EXISTS {self.name}")  # it may be sent twice
        except psycopg.Error as error:
            self.may_exist = False
            raise TailraceError(
                f"{error.diag.message_primary}. The test needs CREATE on the database, for its scratch schema."
            ) from None

    def remove(self) -> None:
        self._close()  # an interrupt may have left it in the middle of a query
        try:
            self.query(self._drop)
        finally:
            self._close()

    def removal_command(self, *, public: bool) -> str:
        return f"{self._drop};"

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        return self._runtime.persist(partial(self._attempt, sql), end=End.DESTINATION)

    def _attempt(self, sql: str) -> list[tuple[Any, ...]]:
        connection = self._connection = self._connection or self.connect()
        try:
            cursor = connection.execute(sql.encode())
            return cursor.fetchall() if cursor.description else []
        except SilenceError as error:  # it has had all of --timeout
            self._close()
            raise TailraceError(str(error)) from None
        except psycopg.Error as error:
            if not (connection.broken or may_pass(error)):
                raise
            self._close()
            raise TransientError(f"A query in {self.product} did not go through: {error}") from None

    def _close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _catalog(self) -> list[tuple[Any, ...]]:
        return self.query(
            "SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_catalog.pg_attribute AS a "
            "JOIN pg_catalog.pg_class AS c ON a.attrelid = c.oid "
            "JOIN pg_catalog.pg_namespace AS n ON c.relnamespace = n.oid "
            f"WHERE n.nspname = '{self.name}' AND c.relname = '{TABLE}' AND a.attnum > 0 AND NOT a.attisdropped"
        )

    def _value(self, cell: Any, kind: str) -> Any:
        if kind in ("text", "json"):  # the manual's escape for NUL
            cell = cell.replace(f"{_MARK}0", r"\u0000" if kind == "json" else "\0").replace(f"{_MARK}1", _MARK)
        return super()._value(cell, kind)


class PostgresSchema(ServerSchema):
    product = "PostgreSQL"
    _backends = PostgresBackends()
    _kinds: ClassVar = {"bytea": "binary", "jsonb": "json", "numeric": "decimal"}

    def __init__(self, name: str, url: str, redactor: Redactor, runtime: Runtime) -> None:
        super().__init__(name, PostgresAddress(url).connect, redactor, runtime)
        settings = conninfo_to_dict(url)
        redactor.hide("setting", settings.get("password"), settings.get("service"))
        redactor.hide("user", settings.get("user"))
        redactor.hide("database", settings.get("dbname"))
        redactor.hide("host", *str(settings.get("host") or "").split(","))

    def _selected(self, column: str, kind: str) -> str:
        return f"CAST({column} AS text)" if kind == "json" else column  # psycopg would make floats


class RedshiftSchema(ServerSchema):
    product = "Redshift"
    _backends = RedshiftBackends()
    _kinds: ClassVar = {
        **dict.fromkeys(("binary varying", "varbyte", "varbinary"), "binary"),
        "character varying": "text",
        "numeric": "decimal",
        "super": "json",
    }
    _setup = ("SET enable_case_sensitive_super_attribute TO TRUE",)

    def __init__(self, name: str, address: RedshiftAddress, redactor: Redactor, runtime: Runtime) -> None:
        super().__init__(name, address.connect, redactor, runtime)
        self.address = address
        redactor.hide("setting", address.secret, address.sslrootcert, *(address.iam_role or "").split("/")[1:])
        redactor.hide("user", address.user)
        redactor.hide("database", address.database)
        redactor.hide("host", address.host, address.cluster, address.workgroup)

    def _selected(self, column: str, kind: str) -> str:
        return f"FROM_VARBYTE({column}, 'base64')" if kind == "binary" else column

    def _value(self, cell: Any, kind: str) -> Any:
        return base64.b64decode(cell) if kind == "binary" else super()._value(cell, kind)
