"""A connection to the warehouse. Whatever fails here is mended by running the command again."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from tailrace.destinations.protocol import Target
from tailrace.errors import TailraceError, UsageError
from tailrace.replica.replica import Replica, replica_at
from tailrace.runtime import Runtime
from tailrace.streaming.warehouse.views import SESSION_SETTINGS, Views, case_sensitive_identifiers

if TYPE_CHECKING:  # these need the `redshift` extra, which writing the script does not
    from tailrace.clients.sql.connection import SqlConnection
    from tailrace.clients.sql.redshift import RedshiftAddress


class StatementError(TailraceError):
    def __init__(self, address: "RedshiftAddress", finding: str) -> None:
        super().__init__(f"{address} refused: {finding}.")
        self.reason = finding


class DependentsError(StatementError):
    """Something is built on what the statement would drop."""


class Session:
    def __init__(self, views: Views, address: "RedshiftAddress", connection: "SqlConnection") -> None:
        self.views = views
        self.address = address
        self._connection = connection

    def query(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        import psycopg

        try:
            return self._connection.query(sql, *parameters)
        except psycopg.Error as error:
            if self._connection.broken:
                raise TailraceError(f"The connection to {self.address} was cut. Run the command again.") from None
            finding = f"{error.diag.message_primary or error} {error.diag.message_detail or ''}"
            kind = DependentsError if "depend" in finding else StatementError
            raise kind(self.address, " ".join(finding.split()).rstrip(".")) from None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.query("BEGIN")
        try:
            yield
        except TailraceError:
            if not self._connection.broken:
                self.query("ROLLBACK")
            raise
        self.query("COMMIT")


def snapshot_destination(views: Views, dest: str, runtime: Runtime) -> Replica:
    if not dest.lower().startswith("redshift://"):
        # Not quoted, since it may hold a password.
        raise UsageError(
            "The views need Redshift, as in redshift://HOST/DATABASE. "
            f"To fill another DEST from the stream, run `tailrace sync kinesis://{views.stream_name}`."
        )
    if not re.search(r"[?&]iam_role=", dest, re.IGNORECASE):  # the warehouse may have no default role
        dest += f"{'&' if '?' in dest else '?'}iam_role={quote(views.role_arn)}"
    return replica_at(dest, Target(views.names.snapshot, True, views.schema, views.staging), runtime, 0)


def name_of(dest: str) -> str:
    """Without the login, which may differ from one command to the next."""
    from tailrace.clients.sql.redshift import RedshiftAddress

    return str(RedshiftAddress.parse(dest))


@contextmanager
def connected(views: Views, dest: str, runtime: Runtime) -> Iterator[Session]:
    snapshot_destination(views, dest, runtime)  # says so if DEST or the extra is wrong
    from tailrace.clients.sql.redshift import RedshiftAddress, RedshiftServer

    address = RedshiftAddress.parse(dest)
    with closing(RedshiftServer(address, runtime).first_contact(address.connect)) as connection:
        session = Session(views, address, connection)
        for setting in (*SESSION_SETTINGS, case_sensitive_identifiers(views.has_capitals)):
            session.query(setting)
        yield session
