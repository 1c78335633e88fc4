"""The real destinations, and how to see from outside that a commit is under way."""

import fcntl
import time
from contextlib import closing, contextmanager

import psycopg

from tailrace.demo.postgres import running_postgres
from tests.warehouses import DuckDBWarehouse, PostgresWarehouse


class DuckDBTarget:
    has_server = False
    commit_seconds = 0.03

    def __init__(self, folder):
        self.warehouse = DuckDBWarehouse(folder / "shop.duckdb")

    def is_committing(self):
        """Tailrace locks the file against readers only to commit."""
        try:
            with self.warehouse.path.open("rb") as file:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except (BlockingIOError, PermissionError):
            return True
        return False


class PostgresTarget:
    has_server = True
    commit_seconds = 0.003

    def __init__(self, server):
        self._server = server
        self.warehouse = PostgresWarehouse(server.url(server.create_database()))
        self._connect()

    def is_committing(self):
        """A transaction gets its id with its first write."""
        writers = "SELECT FROM pg_stat_activity WHERE backend_type = 'client backend' AND backend_xid IS NOT NULL"
        return self._watcher.execute(writers).rowcount > 0

    def restart(self, cleanly, seconds_down):
        self.close()
        self._server.stop(cleanly=cleanly)
        time.sleep(seconds_down)
        self._server.start()
        self._connect()

    def close(self):
        self._watcher.close()

    def _connect(self):
        self._watcher = psycopg.connect(self.warehouse.location, autocommit=True)


@contextmanager
def _duckdb(folder):
    yield DuckDBTarget(folder)


@contextmanager
def _postgres(folder):
    with running_postgres(durable=True) as server, closing(PostgresTarget(server)) as target:
        yield target


TARGETS = {"duckdb": _duckdb, "postgres": _postgres}
