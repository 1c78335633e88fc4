"""Each parcel is an unlogged table. Its values are parsed in the worker's session, and it leaves nothing to vacuum."""

import atexit
import threading
from dataclasses import dataclass, field

import pyarrow as pa

from tailrace.clients.sql.backends import PostgresBackends
from tailrace.clients.sql.connection import Connection, Length, expecting
from tailrace.clients.sql.postgres import Address
from tailrace.clients.sql.server import Pool, Server
from tailrace.destinations.parcel import Parcel
from tailrace.destinations.postgres.statements import Statements
from tailrace.destinations.sql.parcels import SqlStager
from tailrace.runtime import Runtime

# A crash empties the table anyway, so its creation need not wait for the disk.
_BEGIN = "BEGIN READ WRITE; SET LOCAL statement_timeout = 0; SET LOCAL synchronous_commit = off"


@dataclass(frozen=True)
class PostgresStager(SqlStager):
    url: str = field(repr=False)
    schema: str

    def _store(self, rows: pa.Table, parcel: Parcel) -> Parcel:
        def store(connection: Connection) -> bool:
            sql = Statements(connection, self.schema)
            sql.store_parcel(self.plan.table, parcel, rows)
            return sql.is_crowded()

        server = _server_at(self.url)
        with expecting(Length.BRIEF):
            is_crowded = server.attempt(_BEGIN, store)
        if is_crowded:  # or the idle connections of many workers would keep everyone else out
            server.close()
        return parcel


_servers: dict[str, Server] = {}
_finding_server = threading.Lock()


def _server_at(url: str) -> Server:
    """With the one connection that the threads of this process take turns on."""
    with _finding_server:
        if url not in _servers:
            address = Address(url)
            _servers[url] = Server(str(address), address.connect, PostgresBackends(), Pool(1), Runtime())
            atexit.register(_servers[url].close)
        return _servers[url]
