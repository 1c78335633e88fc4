"""What Tailrace assumes of Redshift in cases that a sync which goes well never meets."""

import time
from contextlib import closing

import psycopg
import pyarrow as pa

from tailrace.clients.sql.connection import Connection
from tailrace.clients.sql.server import may_pass
from tailrace.destinations.redshift.bucket import Folder
from tailrace.destinations.redshift.failures import has_dependents
from tailrace.selftest.findings import Findings, MismatchError, UndecidedError
from tailrace.selftest.servers import RedshiftSchema
from tailrace.selftest.staging import ScratchFolder

_LOG_SECONDS = 60  # a system view lags behind


class Probes:
    def __init__(self, schema: RedshiftSchema, folder: ScratchFolder, patience: float) -> None:
        self._schema = schema
        self._folder = folder
        self._patience = patience

    def run(self, findings: Findings) -> None:
        probes = {
            "grants": self._grants,
            "views": self._views,
            "materialized": self._materialized,
            "unpivot": self._unpivot,
            "conflicts": self._conflicts,
            "load-errors": self._load_errors,
        }
        for name, probe in probes.items():
            with findings.checking(name), closing(self._schema.connect()) as connection:
                table = f"{self._schema.name}.probe_{name.replace('-', '_')}"
                connection.execute(f"CREATE TABLE {table} (id BIGINT, n BIGINT, members SUPER)")
                connection.execute(f"""INSERT INTO {table} SELECT 1, 1, JSON_PARSE('{{"Aa":1,"b":2}}')""")
                probe(connection, table)

    def _grants(self, connection: Connection, table: str) -> None:
        for statement in (
            "BEGIN",
            f"ALTER TABLE {table} ADD COLUMN wider DECIMAL(38, 6)",
            f"UPDATE {table} SET wider = n",
            f"ALTER TABLE {table} DROP COLUMN n",
            f"ALTER TABLE {table} RENAME COLUMN wider TO n",
            f"GRANT SELECT (n) ON {table} TO PUBLIC",  # nobody else may use the schema
            "ROLLBACK",
        ):
            connection.execute(statement)
        columns = connection.execute(f"SELECT * FROM {table}").description or ()
        if [column.name for column in columns] != ["id", "n", "members"]:
            raise MismatchError("A rollback did not undo the change.")

    def _views(self, connection: Connection, table: str) -> None:
        connection.execute(f"CREATE VIEW {table}_view AS SELECT n FROM {table}")
        try:
            connection.execute(f"ALTER TABLE {table} DROP COLUMN n")
        except psycopg.Error as error:
            if not has_dependents(error):
                raise
        else:
            raise MismatchError("The view did not block the change.")

    def _materialized(self, connection: Connection, table: str) -> None:
        connection.execute(f"CREATE MATERIALIZED VIEW {table}_view AS SELECT n FROM {table}")
        texts = connection.execute(
            f"SELECT definition FROM pg_views WHERE schemaname = '{self._schema.name}' "
            "AND definition ILIKE '%create materialized view%'"
        )
        if not any(table.partition(".")[2] in text.replace("_view", "") for (text,) in texts):
            raise MismatchError("It does not, so a widening could break such a view unnoticed.")

    def _unpivot(self, connection: Connection, table: str) -> None:
        names = connection.execute(f"SELECT label FROM {table} AS stored, UNPIVOT stored.members AS part AT label")
        if sorted(name for (name,) in names) != ["Aa", "b"]:
            raise MismatchError("It gave other names.")

    def _conflicts(self, connection: Connection, table: str) -> None:
        connection.execute("BEGIN")
        connection.execute(f"SELECT n FROM {table}")
        with closing(self._schema.connect()) as other:
            other.execute(f"SET statement_timeout TO {max(1, round(self._patience * 1000))}")
            other.execute(f"UPDATE {table} SET n = 2")
        try:
            connection.execute(f"UPDATE {table} SET n = 3")
            connection.execute("COMMIT")
        except psycopg.Error as error:
            if not may_pass(error):
                raise
        else:
            raise UndecidedError("two writers of one row did not conflict")

    def _load_errors(self, connection: Connection, table: str) -> None:
        manifest = Folder(self._folder.client, self._folder.place).stage(pa.table({"word": ["too long"]}))
        role = f"'{role}'" if (role := self._schema.address.iam_role) else "default"

        def loads_into(width: int) -> bool:
            connection.execute(f"CREATE TABLE {table}_{width} (word VARCHAR({width}))")
            try:
                connection.execute(f"COPY {table}_{width} FROM '{manifest}' IAM_ROLE {role} FORMAT AS PARQUET MANIFEST")
            except psycopg.Error:
                return False
            return True

        if not loads_into(20):
            raise UndecidedError("COPY fails on a sound file too")
        if loads_into(1):
            raise MismatchError("COPY took a value that is too long for its column.")
        logged = (
            "SELECT column_name, line_number, error_code, error_message FROM sys_load_error_detail "
            f"WHERE POSITION('{manifest.split('/')[-2]}' IN file_name) > 0"
        )
        end = time.monotonic() + min(_LOG_SECONDS, self._patience)
        while not connection.execute(logged).fetchall():
            if time.monotonic() > end:
                raise MismatchError("COPY failed, and nothing was logged. Such errors will come with less detail.")
            time.sleep(1)
