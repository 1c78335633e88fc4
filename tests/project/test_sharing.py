"""What many tables must not each have for themselves."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import boto3
import duckdb
import pytest

from tailrace.clients.sql import server as connection
from tailrace.destinations.duckdb.file import DatabaseFile
from tailrace.destinations.staging import StagedFile
from tailrace.engine import committer
from tailrace.engine.committer import Committer
from tailrace.errors import LoginError
from tailrace.health import Health
from tailrace.model.checkpoint import Checkpoint
from tailrace.runtime import Gate, Runtime
from tests import drivers
from tests.project.conftest import Shop, eventually, failures

NAMES = [f"table_{number}" for number in range(6)]
NO_STREAM = Checkpoint(source="", source_id="", key=("pk",), generation=1, started_at=0)


def counted(monkeypatch, owner, name):
    """The results of all later calls."""
    results, original = [], getattr(owner, name)

    def call(*arguments, **keywords):
        results.append(None)
        results[-1] = result = original(*arguments, **keywords)
        return result

    monkeypatch.setattr(owner, name, call)
    return results


def test_tables_share_a_session_and_a_few_connections(sim, postgres_warehouse, monkeypatch):
    shop = Shop(sim, postgres_warehouse)
    shop.create(*NAMES)
    clients, connections = counted(monkeypatch, boto3.Session, "client"), counted(monkeypatch, connection, "log_in")
    assert failures(shop.sync(shop.connection("*", parallel_snapshots=6))) == {}
    assert len(clients) == 2
    assert 1 <= len(connections) <= 4
    assert all(each.pgconn_ptr is None for each in connections if each)  # closed
    assert [shop.keys(name) for name in NAMES] == [{name} for name in NAMES]


def test_tables_take_turns_on_one_connection_to_redshift(sim, redshift_warehouse, monkeypatch):
    runtime, used = Runtime(), []
    drivers.after(monkeypatch, drivers.SAVING, lambda cursor: used.append(cursor.connection))
    destinations = [redshift_warehouse.destination(name, runtime=runtime) for name in NAMES[:3]]
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda destination: destination.open(), destinations))
    assert (len(used), len(set(used))) == (3, 1)


def test_a_refused_login_is_not_repeated_for_every_table(postgres_warehouse, monkeypatch):
    postgres_warehouse.location += "_missing"
    runtime, attempts = Runtime(), counted(monkeypatch, connection, "log_in")
    for name in NAMES:
        with pytest.raises(LoginError):
            postgres_warehouse.destination(name, runtime=runtime).peek()
    assert len(attempts) == 1


@pytest.mark.parametrize(("longest_hold", "expected"), [(60, 1), (0, 4)])
def test_queued_tables_share_an_opening_of_a_duckdb_file_for_a_while(tmp_path, monkeypatch, longest_hold, expected):
    monkeypatch.setattr("tailrace.destinations.duckdb.file._LONGEST_HOLD_SECONDS", longest_hold)
    file = DatabaseFile(tmp_path / "shop.duckdb", Runtime(), 0)
    file.write(lambda connection: connection.execute("CREATE TABLE commits (n INTEGER)"), wait=True)
    openings = counted(monkeypatch, DatabaseFile, "_attach")
    with ThreadPoolExecutor(4) as threads, file._gate:
        for _ in range(4):
            threads.submit(
                file.write, lambda connection: connection.execute("INSERT INTO commits VALUES (1)"), wait=False
            )
        eventually(lambda: len(file._gate._queue) == 4)
    assert len(openings) == expected
    with duckdb.connect(tmp_path / "shop.duckdb", read_only=True) as reader:
        assert reader.execute("SELECT sum(n) FROM commits").fetchall() == [(4,)]


def test_queued_tables_share_one_copy_of_a_duckdb_file(tmp_path):
    file = DatabaseFile(tmp_path / "shop.duckdb", Runtime(), lock_timeout=5)
    file.write(lambda connection: None, wait=True)
    with ThreadPoolExecutor(3) as threads, file._gate:
        copies = [threads.submit(file.replace_with_copy) for _ in range(3)]
        eventually(lambda: len(file._gate._queue) == 3)
    assert ([copy.exception() for copy in copies], file._copies) == ([None] * 3, 1)


def test_a_gate_admits_in_order_of_arrival():
    gate, admitted = Gate(), []

    def enter(number):
        with gate:
            admitted.append(number)

    threads = [threading.Thread(target=enter, args=(number,)) for number in range(5)]
    with gate:
        for count, thread in enumerate(threads, 1):
            thread.start()
            eventually(lambda count=count: len(gate._queue) == count)
    enter(5)
    assert admitted == [0, 1, 2, 3, 4, 5]


class Rows:
    attributes = ()

    def __init__(self, megabytes):
        self.bytes = megabytes * 2**20

    def __len__(self):
        return 1


def test_parcels_hold_no_memory_but_fill_a_commit(duckdb_warehouse, monkeypatch):
    monkeypatch.setattr(committer, "_JOB_BYTES", 0)
    destination, commits = duckdb_warehouse.destination(), []
    monkeypatch.setattr(destination, "commit", lambda batches, _: commits.append(batches))
    batch, added = Rows(0.01), Rows(0.01)
    gathering = Committer(
        destination, Runtime(), Health(time.monotonic), lambda: None, lambda batches: batches * 2 + [added]
    )
    parcels = [
        StagedFile(str(place), 10**6, 0, None, None)
        for place in range(destination.destination.capabilities.commit_files)
    ]
    for each in [batch, *parcels]:
        assert not gathering.full
        gathering.add(each)
    assert gathering.full
    gathering.flush(NO_STREAM)
    assert (commits, gathering.full) == ([[batch, batch, added, *parcels]], False)


def test_backlogs_together_pause_reading_but_not_of_a_table_with_few_changes(duckdb_warehouse, monkeypatch):
    monkeypatch.setattr(committer, "_JOB_BYTES", 10 * 2**20)
    runtime, destination = Runtime(), duckdb_warehouse.destination()
    monkeypatch.setattr(destination, "commit", lambda *_: None)
    fresh, first, second = (Committer(destination, runtime, Health(time.monotonic), lambda: None) for _ in range(3))
    fresh.add(Rows(0.01))
    first.add(Rows(6))
    assert not first.full
    second.add(Rows(6))
    assert [fresh.full, first.full, second.full] == [False, True, True]
    second.flush(NO_STREAM)
    assert not first.full
