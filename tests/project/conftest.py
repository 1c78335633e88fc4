import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tailrace.engine import generation
from tailrace.project import jobs, supervisor
from tailrace.project.config import read_config
from tailrace.settings import Connection, Options, TablePlan
from tailrace.sources import scheduler, stream_reader
from tests.items import put

QUICK = Options(max_rcu=0, workers=1, interval=0)


class Shop:
    """A connection from the simulator into a warehouse, on real threads and the real clock."""

    def __init__(self, sim, warehouse):
        self.warehouse = warehouse
        self.phases = defaultdict(list)
        self._sim = sim

    def create(self, *names):
        """Each table holds one item, whose key is the table's name."""
        for name in names:
            put(self._sim.create_table(name, partitions=1), **{name: 1})

    def connection(self, *include, name="shop", **settings):
        settings = {"source": "dynamodb://", "defaults": TablePlan(QUICK), **settings}
        return Connection(name, destination=self.warehouse.location, include=include, **settings)

    def sync(self, *connections, only=(), follow=False, resync=False, stop=None):
        """The outcomes, by table."""
        outcomes = jobs.sync(connections, only, follow=follow, resync=resync, stop=stop, observe=self._observe)
        return {outcome.table: outcome for outcome in outcomes}

    @contextmanager
    def following(self, *connections, **settings):
        """Yields a dict that holds the outcomes once the block has ended."""
        stop, outcomes = threading.Event(), {}
        with ThreadPoolExecutor(1) as thread:
            run = thread.submit(self.sync, *connections, follow=True, stop=stop, **settings)
            try:
                yield outcomes
            finally:
                stop.set()
                outcomes.update(run.result())

    def rows(self, table):
        """Read as by a second Tailrace, which waits while a sync holds a DuckDB file."""
        destination = self.warehouse.destination(table)
        try:
            return destination.summary().live_rows
        finally:
            destination.close()

    def keys(self, table):
        return {row["pk"] for row in self.warehouse.rows(table)}

    def is_in(self, phase, *tables):
        return all(self.phases[table][-1:] == [phase] for table in tables)

    def _observe(self, table, progress):
        if not self.is_in(progress.phase, table):
            self.phases[table].append(progress.phase)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def failures(outcomes):
    return {table: outcome.error for table, outcome in outcomes.items() if outcome.error}


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(stream_reader, "EMPTY_PAGES", 2)
    monkeypatch.setattr(generation, "BULK_INTERVAL", 0.1)
    monkeypatch.setattr(scheduler, "_LONGEST_WAIT", 0.03)
    monkeypatch.setattr(supervisor, "_DISCOVERY_SECONDS", 0.1)
    monkeypatch.setattr("tailrace.runtime._FIRST_RESTART", 0.05)
    monkeypatch.setattr("tailrace.destinations.duckdb.file._READERS_TURN_SECONDS", 0.005)


@pytest.fixture
def shop(sim, duckdb_warehouse):
    return Shop(sim, duckdb_warehouse)


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "tailrace.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_config(path)

    return read
