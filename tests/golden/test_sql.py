"""The SQL that each destination receives over a table's life. Nothing here knows how Tailrace is built."""

from pathlib import Path

import duckdb
import pytest

from tests.destinations.proxy import running_proxy
from tests.golden.files import assert_as_recorded
from tests.golden.life import START, Life
from tests.golden.taps import DuckDBTap, PostgresTap
from tests.golden.transcript import Transcript
from tests.rules.masks import SECRET
from tests.sim import Simulator

HERE = Path(__file__).parent


@pytest.fixture
def record(_loopback_only, monkeypatch, tmp_path):
    """Lives the life, and gives the text of each stage by the name of its file."""
    monkeypatch.setenv("TAILRACE_HASH_SECRET", SECRET)

    def record(warehouse, location, statements):
        def execute(sql):
            heard = list(statements)
            warehouse.execute(sql)
            statements.clear()
            statements.extend(heard)

        transcript = Transcript(tmp_path)
        statements.clear()
        for stage in Life(sim, tmp_path, location, getattr(warehouse, "staging", None), execute).stages():
            transcript.add(stage, [each if isinstance(each, str) else each[0] for each in statements])
            statements.clear()
        return transcript.files()

    with Simulator(seed=0, start=START) as sim:
        for service in ("DYNAMODB", "DYNAMODB_STREAMS"):
            monkeypatch.setenv(f"AWS_ENDPOINT_URL_{service}", sim.url)
        yield record


def test_duckdb(record, duckdb_warehouse, monkeypatch):
    monkeypatch.setattr(duckdb, "connect", tap := DuckDBTap())
    assert_as_recorded(HERE / "duckdb", record(duckdb_warehouse, duckdb_warehouse.location, tap.statements))


def test_postgres(record, postgres_warehouse, postgres_server):
    statements = []
    with running_proxy(postgres_server.port) as proxy:
        proxy.new_tap = lambda: PostgresTap(statements)
        texts = record(postgres_warehouse, proxy.before(postgres_warehouse.location), statements)
    assert_as_recorded(HERE / "postgres", texts)


def test_redshift(record, redshift_warehouse, cluster):
    assert_as_recorded(HERE / "redshift", record(redshift_warehouse, redshift_warehouse.location, cluster.received))
