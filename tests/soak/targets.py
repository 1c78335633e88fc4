"""The real destinations, and how to see from outside that a commit is under way."""

import fcntl
import os
import signal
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

    def outages(self):
        return {"a notebook": self._held(), "a moved file": self._moved()}

    @contextmanager
    def _held(self):
        with self.warehouse.path.open("rb") as file:
            fcntl.lockf(file, fcntl.LOCK_SH)
            yield

    @contextmanager
    def _moved(self):
        path = self.warehouse.path
        with self._held():  # between commits, or its log would stay behind
            away = path.rename(path.with_name("away"))
        yield
        away.rename(path)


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

    def outages(self):
        return {
            "a stopped server": self._stopped(),
            "a failover": self._read_only(),
            "a frozen backend": self._frozen(),
        }

    @contextmanager
    def _stopped(self):
        self.close()
        self._server.stop()
        try:
            yield
        finally:
            self._server.start()
            self._connect()

    @contextmanager
    def _read_only(self):
        self._set_read_only(True)
        yield
        self._set_read_only(False)

    @contextmanager
    def _frozen(self):
        """With the server that would start another."""
        backends = "SELECT pid FROM pg_stat_activity WHERE application_name = 'tailrace'"
        (server,) = self._watcher.execute("SELECT split_part(pg_read_file('postmaster.pid'), E'\\n', 1)").fetchone()
        frozen = [int(server), *(pid for (pid,) in self._watcher.execute(backends))]
        for pid in frozen:
            os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            for pid in frozen:
                os.kill(pid, signal.SIGCONT)

    def _set_read_only(self, is_on):
        self._watcher.execute(f"ALTER SYSTEM SET default_transaction_read_only = {is_on}")
        self._watcher.execute("SELECT pg_reload_conf()")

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
