"""The real destinations, and how to see from outside that a commit is under way."""

import errno
import fcntl
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext
from pathlib import Path

import psycopg

from tailrace.demo.postgres import running_postgres
from tests.destinations.proxy import running_proxy
from tests.destinations.test_postgres_login import running_pgbouncer
from tests.iceberg.warehouse import IcebergWarehouse
from tests.warehouses import DuckDBWarehouse, PostgresWarehouse


class DuckDBTarget:
    has_server = False
    commit_seconds = 0.03

    def __init__(self, folder, disk=None):
        self._disk = disk
        self.warehouse = DuckDBWarehouse((disk or folder) / "shop.duckdb")
        self.location = self.warehouse.location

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
        return {"a notebook": self._held(), "a moved file": self._moved()} | _filling(self._disk)

    def refusals(self):
        return {}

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


class IcebergTarget:
    has_server = False
    commit_seconds = 0.05

    def __init__(self, folder, disk=None):
        self._disk = disk
        self.warehouse = IcebergWarehouse((disk or folder) / "shop.iceberg")
        self.location = self.warehouse.location

    def is_committing(self):
        """From the first file of a journal until it has been carried out. An earlier crash may have left one."""
        return any(self.warehouse.path.glob("main/_tailrace.state/journal/*/*"))

    def outages(self):
        return {"a moved folder": self._moved()} | _filling(self._disk)

    def refusals(self):
        return {}

    @contextmanager
    def _moved(self):
        away = self.warehouse.path.rename(self.warehouse.path.with_name("away"))
        yield
        away.rename(self.warehouse.path)


class PostgresTarget:
    has_server = True
    commit_seconds = 0.003

    def __init__(self, server, proxy=None, disk=None):
        self._server, self._proxy, self._disk = server, proxy, disk
        if disk:  # for the tables alone, since a server whose log has no room shuts down
            os.chown(disk, pwd.getpwnam("postgres").pw_uid if os.geteuid() == 0 else os.geteuid(), -1)
            server.execute(f"CREATE TABLESPACE small LOCATION '{disk}'")
        self._database = server.create_database("TABLESPACE small" if disk else "")
        self.warehouse = PostgresWarehouse(server.url(self._database))
        self.location = proxy.before(self.warehouse.location) if proxy else self.warehouse.location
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
            "a server that trickles": self._trickling(),
            "logins refused for now": self._closed(),
            "a full PgBouncer": self._behind_a_full_pooler(),
        } | _filling(self._disk)

    def refusals(self):
        return {"a login refused for good": self._rejecting()}

    @contextmanager
    def _trickling(self):
        self._proxy.seconds_for_each_byte = 1
        yield
        self._proxy.seconds_for_each_byte = 0

    @contextmanager
    def _closed(self):
        self._server.execute(f"ALTER DATABASE {self._database} ALLOW_CONNECTIONS false")
        self._disconnect_sync()
        yield
        self._server.execute(f"ALTER DATABASE {self._database} ALLOW_CONNECTIONS true")

    @contextmanager
    def _behind_a_full_pooler(self):
        with running_pgbouncer(self._server, "postgres") as url, ExitStack() as clients:
            for _ in range(3):
                self._proxy.target = clients.enter_context(psycopg.connect(url)).info.port
            self._disconnect_sync()
            yield
            self._proxy.target = self._server.port

    @contextmanager
    def _rejecting(self):
        rules = Path(self._watcher.execute("SHOW hba_file").fetchone()[0])
        usual = rules.read_text()
        rules.write_text(f"host {self._database} all 127.0.0.1/32 reject\n{usual}")
        self._watcher.execute("SELECT pg_reload_conf(), pg_sleep(0.5)")
        self._disconnect_sync()
        yield
        rules.write_text(usual)
        self._watcher.execute("SELECT pg_reload_conf(), pg_sleep(0.5)")

    def _disconnect_sync(self):
        self._watcher.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'tailrace'"
        )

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
def _small_disk(is_wanted):
    """None where it cannot be mounted."""
    with tempfile.TemporaryDirectory(prefix="tailrace-disk-") as disk:
        mount = ["mount", "-t", "tmpfs", "-o", "size=128m,mode=700", "tmpfs", disk]
        if not is_wanted or subprocess.run(mount, capture_output=True, check=False).returncode:
            if is_wanted:
                print("The full disk is left out, since this user may not mount a tmpfs.")
            yield None
            return
        try:
            yield Path(disk)
        finally:
            subprocess.run(["umount", "--lazy", disk], check=True)


def _filling(disk):
    return {"a full disk": _full(disk)} if disk else {}


@contextmanager
def _full(disk):
    """Whatever is freed meanwhile is taken too."""

    def fill():
        while not is_over.is_set():
            try:
                ballast.write(bytes(2**16))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
                is_over.wait(0.002)

    is_over = threading.Event()
    with tempfile.TemporaryFile(dir=disk, buffering=0) as ballast, ThreadPoolExecutor(1) as thread:
        filling = thread.submit(fill)
        try:
            yield
        finally:
            is_over.set()
        filling.result()


@contextmanager
def _duckdb(folder, has_outages):
    with _small_disk(has_outages) as disk:
        yield DuckDBTarget(folder, disk)
        for file in disk.iterdir() if disk else ():  # with the logs, in case it has failed
            shutil.copy(file, folder)


@contextmanager
def _postgres(folder, has_outages):
    with (
        _small_disk(has_outages) as disk,
        running_postgres(durable=True) as server,
        running_proxy(server.port) if has_outages else nullcontext() as proxy,
        closing(PostgresTarget(server, proxy, disk)) as target,
    ):
        yield target


@contextmanager
def _iceberg(folder, has_outages):
    with _small_disk(has_outages) as disk:
        yield IcebergTarget(folder, disk)


TARGETS = {"duckdb": _duckdb, "postgres": _postgres, "iceberg": _iceberg}
