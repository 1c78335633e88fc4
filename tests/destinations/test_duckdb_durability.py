"""A DuckDB file outlasts a full disk, a crash and a shortage of memory."""

import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from tailrace.destinations.duckdb.file import DatabaseFile
from tailrace.destinations.duckdb.replacement import draft_beside
from tailrace.runtime import Runtime
from tests.destinations.replica import Replica

REPOSITORY = Path(__file__).parents[2]

WRITER_ON_A_SMALL_DISK = """
import os, resource, sys
from tailrace.errors import TailraceError
from tests.destinations.replica import Replica
from tests.warehouses import DuckDBWarehouse

resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
try:
    orders = Replica(DuckDBWarehouse(sys.argv[1]))
    for key in range(1, 100):
        orders.advance(saved_at=key)
        orders.write(*({"id": f"{key}/{n}", "blob": os.urandom(300_000)} for n in range(int(sys.argv[3]))))
        print(key)
except TailraceError as error:
    print(error)
"""

WRITER_THAT_DIES = """
import os, sys
import pytest
from tests import drivers
from tests.destinations.replica import Replica
from tests.warehouses import DuckDBWarehouse

orders = Replica(DuckDBWarehouse(sys.argv[1]))
patch = pytest.MonkeyPatch()
drivers.after(patch, drivers.SAVING, lambda _: drivers.before(patch, "DETACH", lambda _: os._exit(0)))
orders.write({"id": 2, "a": [], "b": [], "c": []})
"""

ERASER_THAT_DIES = """
import os, sys
from tests.destinations.replica import Replica
from tests.warehouses import DuckDBWarehouse

orders = Replica(DuckDBWarehouse(sys.argv[1]))
sys.addaudithook(lambda event, arguments: event == "os.rename" and arguments[1] == sys.argv[1] and os._exit(9))
orders.destination.erase([orders.digest({"id": 1})])
"""


@pytest.fixture
def warehouse(duckdb_warehouse):
    return duckdb_warehouse


@pytest.mark.parametrize(("disk_bytes", "blobs"), [(5_000, 1), (200_000, 1), (2_000_000, 1), (4_000_000, 5)])
def test_a_full_disk_is_reported_and_loses_nothing(warehouse, disk_bytes, blobs):
    """A commit of five blobs is too large to go through the write-ahead log."""
    command = [sys.executable, "-B", "-c", WRITER_ON_A_SMALL_DISK, warehouse.location, str(disk_bytes), str(blobs)]
    *confirmed, message = subprocess.check_output(command, cwd=REPOSITORY, text=True).splitlines()
    assert message.startswith("There is no room left to write")

    orders = Replica(warehouse)
    stored = orders.destination.peek()
    committed = int(stored.checkpoint.saved_at) if stored else 0
    assert committed >= len(confirmed)
    orders.write({"id": "last", "blob": bytes(300_000)})
    expected = [f"{key + 1}/{n}" for key in range(committed) for n in range(blobs)] + ["last"]
    assert {row["id"]: len(row["blob"]) for row in orders.rows()} == dict.fromkeys(expected, 300_000)


def test_a_widening_that_only_reached_the_log_survives_a_crash(warehouse, orders):
    orders.write({"id": 1, "a": "x\n", "b": b"\0", "c": Decimal("0.5")})
    subprocess.run([sys.executable, "-c", WRITER_THAT_DIES, warehouse.location], cwd=REPOSITORY, check=True)
    assert Path(f"{warehouse.path}.wal").exists()
    assert orders.destination.summary().live_rows == 2
    orders.restart()
    assert orders.values() == [(1, '"x\\n"', '"AA=="', "0.5", False), (2, "[]", "[]", "[]", False)]


def test_an_erasure_removes_the_copy_that_an_interrupted_one_left(warehouse, orders):
    orders.write({"id": 1}, {"id": 2})
    assert subprocess.call([sys.executable, "-c", ERASER_THAT_DIES, warehouse.location], cwd=REPOSITORY) == 9
    assert len(list(warehouse.path.parent.rglob("*.duckdb"))) == 2
    orders.destination.erase([orders.digest({"id": 2})])
    assert list(warehouse.path.parent.iterdir()) == [warehouse.path]


def test_an_erasure_removes_the_copy_of_a_file_that_was_renamed_but_not_one_in_use(warehouse, orders):
    orders.write({"id": 1}, {"id": 2})
    assert subprocess.call([sys.executable, "-c", ERASER_THAT_DIES, warehouse.location], cwd=REPOSITORY) == 9
    renamed = warehouse.path.rename(warehouse.path.with_name("renamed.duckdb"))
    with draft_beside(renamed) as in_use:
        in_use.touch()
        DatabaseFile(renamed, Runtime(), 0).replace_with_copy()
        assert set(renamed.parent.rglob("*.duckdb")) == {renamed, in_use}


def test_duckdb_can_spill_to_disk(warehouse, monkeypatch):
    monkeypatch.setattr("tailrace.destinations.duckdb.file._MEMORY_MB", 16)
    monkeypatch.setattr("tailrace.destinations.duckdb.file._MAX_MEMORY_MB", 16)

    def spill(connection):
        connection.execute("CREATE TEMP TABLE large AS FROM range(5_000_000)")
        return connection.execute("SELECT count(*) FROM duckdb_temporary_files()").fetchall()[0][0]

    assert DatabaseFile(warehouse.path, Runtime(), 0).write(spill, wait=False) > 0
