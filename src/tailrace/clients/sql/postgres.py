"""Where a PostgreSQL database is."""

import psycopg
from psycopg.conninfo import conninfo_to_dict

from tailrace.clients.sql.connection import Connection
from tailrace.clients.sql.login import Patience
from tailrace.clients.sql.server import connect
from tailrace.errors import TailraceError, UsageError


class Address:
    def __init__(self, url: str) -> None:
        try:
            self._settings = conninfo_to_dict(url)
        except psycopg.Error:  # its text would quote the URL, password and all
            raise _malformed() from None
        # A password with an unescaped @ or / spills into these, which errors would then print.
        if "@" in f"{self._settings.get('host')}{self._settings.get('dbname')}{self._settings.get('port')}":
            raise _malformed()

    def __str__(self) -> str:
        place = "/".join(str(self._settings.get(part) or "") for part in ("host", "dbname")).rstrip("/")
        return f"PostgreSQL at {place}" if place else "PostgreSQL"

    def connect(self, patience: Patience | None = None) -> Connection:
        connection = connect(str(self), self._settings, patience)
        if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
            connection.close()
            raise TailraceError(f"{self} has the encoding {encoding}, which cannot hold all text. It needs UTF8.")
        return connection


def _malformed() -> UsageError:
    return UsageError(
        "The destination is not a valid PostgreSQL URL. Write postgresql://USER@HOST:PORT/DATABASE, and put the "
        "password in PGPASSWORD or percent-encode it."
    )
