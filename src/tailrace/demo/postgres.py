"""A real PostgreSQL server of our own, on a free loopback port."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tailrace.errors import TailraceError

# PostgreSQL refuses to run as root.
_ACCOUNT = "postgres" if os.geteuid() == 0 else None


def find_binaries() -> Path | None:
    """The folder of initdb and pg_ctl, which Debian keeps off the PATH. None if PostgreSQL is not installed."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    found = debian[-1] if debian else shutil.which("initdb")
    return Path(found).resolve().parent if found else None


class LocalPostgres:
    """The user `postgres` needs no password, and every other user does."""

    def __init__(self, binaries: Path, folder: Path, durable: bool) -> None:
        self._binaries = binaries
        self._data = folder / "data"
        self._log = folder / "log"
        self._numbers = itertools.count()
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self._run("initdb", "--no-sync", "--username=postgres", "--encoding=UTF8", "--locale=C", "--auth=trust")
        (self._data / "pg_hba.conf").write_text(
            "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        )
        with (self._data / "postgresql.conf").open("a") as settings:
            settings.write(f"port = {self.port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\n")
            settings.write(f"fsync = {durable}\nmax_connections = 200\n")

    def url(self, database: str, user: str = "postgres") -> str:
        return f"postgresql://{user}@127.0.0.1:{self.port}/{database}"

    def execute(self, sql: str) -> None:
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(sql)

    def create_database(self, options: str = "") -> str:
        name = f"db{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name} {options}")
        return name

    def drop_database(self, name: str) -> None:
        self.execute(f"DROP DATABASE {name} WITH (FORCE)")

    def start(self) -> None:
        self._run("pg_ctl", "start", "--wait", f"--log={self._log}")

    def stop(self, *, cleanly: bool = False) -> None:
        """As by a crash, unless it is done `cleanly`."""
        self._run("pg_ctl", "stop", "--wait", f"--mode={'fast' if cleanly else 'immediate'}")

    def _run(self, program: str, *arguments: str) -> None:
        command = [str(self._binaries / program), f"--pgdata={self._data}", *arguments]
        subprocess.run(command, user=_ACCOUNT, cwd=self._data.parent, check=True, stdout=subprocess.DEVNULL)


@contextmanager
def running_postgres(durable: bool = False) -> Iterator[LocalPostgres]:
    if not (binaries := find_binaries()):
        raise TailraceError("PostgreSQL is not installed. Install its server, as with `apt install postgresql`.")
    with tempfile.TemporaryDirectory(prefix="tailrace-postgres-") as folder:
        if _ACCOUNT:
            shutil.chown(folder, _ACCOUNT)
        server = LocalPostgres(binaries, Path(folder), durable)
        server.start()
        try:
            yield server
        finally:
            server.stop()
