import gc
import os
import socket
from contextlib import closing
from pathlib import Path

import boto3
import botocore.loaders
import pytest
from hypothesis import HealthCheck, settings

from tailrace.demo.emulator import running_ministack
from tailrace.demo.postgres import find_binaries, running_postgres
from tests.decode.fixtures import each_decoder, repeats_a_decoder  # noqa: F401 (a fixture)
from tests.prerequisites import lacking
from tests.redshift.fixtures import (  # noqa: F401 (fixtures)
    cluster,
    live_redshift_warehouse,
    redshift_server,
    redshift_warehouse,
)
from tests.sim.fixtures import sim  # noqa: F401 (a fixture)
from tests.warehouses import DuckDBWarehouse, MemoryWarehouse, PostgresWarehouse, StoreWarehouse

pytest.register_assert_rewrite(
    "tests.engine.seeds", "tests.engine.histories", "tests.golden.files", "tests.golden.life"
)
settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")

# Arrow imports NumPy if a test tool has brought it, and its threads would spin at the start of every command.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_modifyitems(items):
    """A test of SQL or of files says nothing of a store that has none."""

    def is_moot(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        lacking_kinds = ["store"] * bool(item.get_closest_marker("in_a_file"))
        lacking_kinds += ["store", "iceberg"] * bool(item.get_closest_marker("in_sql"))
        is_of_such = any(isinstance(each, str) and each in lacking_kinds for each in parameters.values())
        return is_of_such or repeats_a_decoder(parameters)

    items[:] = [item for item in items if not is_moot(item)]


def pytest_collection_finish():
    """The collector would walk through all the imported tools again and again."""
    gc.freeze()
    gc.set_threshold(10_000)


@pytest.fixture(autouse=True, scope="session")
def _service_models_are_read_once():
    """Each session would parse botocore's JSON again, which takes longer than many a test."""
    loader = botocore.loaders.create_loader()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("botocore.session.create_loader", lambda search_path: loader)
        yield


@pytest.fixture(autouse=True)
def _loopback_only(request, monkeypatch):
    """No test can see real credentials or reach beyond this machine, unless it is marked `live`."""
    if request.node.get_closest_marker("live"):
        yield
        return
    for name in [name for name in os.environ if name.startswith(("AWS_", "PG", "TAILRACE_REDSHIFT_"))]:
        monkeypatch.delenv(name)
    with socket.socket() as unused:
        # Bound but not listening: the port is ours, and refuses every connection.
        unused.bind(("127.0.0.1", 0))
        for name, value in {
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{unused.getsockname()[1]}",
        }.items():
            monkeypatch.setenv(name, value)
        yield


@pytest.fixture
def small_parcels(monkeypatch):
    """Workers stage a batch however small it is."""
    monkeypatch.setattr("tailrace.replica.staging.SMALLEST_STAGED_BYTES", 0)


@pytest.fixture(scope="session")
def ministack_url():
    with running_ministack() as url:
        yield url


@pytest.fixture
def ministack(ministack_url, monkeypatch):
    """A boto3 session on ministack. Tests share the server, so each names its own tables and buckets."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", ministack_url)
    return boto3.Session()


@pytest.fixture(scope="session")
def postgres_server():
    if not find_binaries():
        lacking("PostgreSQL is not installed")
    with running_postgres() as server:
        yield server


@pytest.fixture
def duckdb_warehouse(tmp_path):
    return DuckDBWarehouse(tmp_path / "shop.duckdb")


@pytest.fixture
def store_warehouse():
    return StoreWarehouse()


@pytest.fixture
def iceberg_warehouse(tmp_path):
    from tests.iceberg.warehouse import IcebergWarehouse

    with closing(IcebergWarehouse(tmp_path / "shop.iceberg")) as warehouse:
        yield warehouse


@pytest.fixture
def replica_warehouse(request, duckdb_warehouse):
    return duckdb_warehouse if request.node.get_closest_marker("in_a_file") else MemoryWarehouse()


@pytest.fixture
def warehouse_of(request):
    """Gives an empty database of a kind. DuckDB's is in memory, unless the test is marked `in_a_file`."""
    return lambda kind: request.getfixturevalue("replica_warehouse" if kind == "duckdb" else f"{kind}_warehouse")


@pytest.fixture
def postgres_warehouse(postgres_server):
    database = postgres_server.create_database()
    with closing(PostgresWarehouse(postgres_server.url(database))) as warehouse:
        yield warehouse
    postgres_server.drop_database(database)


@pytest.fixture
def samples():
    """Public DynamoDB files, which are not part of this repository."""
    folder = os.environ.get("TAILRACE_SAMPLES")
    if not folder:
        pytest.skip("TAILRACE_SAMPLES does not name a folder of public sample files")
    return Path(folder)


@pytest.fixture
def short_database_deadlines(monkeypatch):
    monkeypatch.setattr("tailrace.deadline.SILENCE_SECONDS", 0.5)
    monkeypatch.setattr("tailrace.clients.sql.server._LOOK_SECONDS", 1)
    monkeypatch.setattr("tailrace.clients.sql.connection.STOP_SECONDS", 0.3)
