"""Waiting for others without holding them up, and taking a table from an owner that is frozen."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

from tailrace.destinations import postgres
from tailrace.destinations.postgres import locks
from tailrace.errors import HeldError, OvertakenError
from tailrace.model.rules import Rules
from tests import drivers
from tests.destinations.replica import Replica, put


@pytest.fixture
def warehouse(postgres_warehouse):
    return postgres_warehouse


@pytest.fixture
def short_waits(monkeypatch):
    monkeypatch.setattr(postgres, "BEGIN_WRITE", postgres.BEGIN_WRITE.replace("'5s'", "'700ms'"))
    monkeypatch.setattr("tailrace.clients.sql.connection._BLOCKED_SECONDS", 0)
    monkeypatch.setattr(locks, "WAIT_SECONDS", 0.7)
    monkeypatch.setattr(locks, "_FROZEN_SECONDS", 0.5)


@contextmanager
def reading(warehouse, select):
    """Again and again. Yields how long each query took."""

    def read():
        with psycopg.connect(warehouse.location, autocommit=True, prepare_threshold=None) as reader:
            while not done.wait(0.005):
                began = time.monotonic()
                reader.execute(select)
                seconds.append(time.monotonic() - began)

    seconds, done = [], threading.Event()
    with ThreadPoolExecutor(1) as thread:
        reader = thread.submit(read)
        try:
            yield seconds
        finally:
            done.set()
        reader.result()


@pytest.mark.usefixtures("short_waits")
@pytest.mark.parametrize("held", ["orders", "orders_history"])
@pytest.mark.parametrize("item", [{"id": 2, "v": "wider"}, {"id": 2, "added": 1}])
def test_an_alteration_behind_a_long_query_holds_up_no_reader(warehouse, held, item):
    orders = Replica(warehouse, rules=Rules(history=True))
    orders.write({"id": 1, "v": 1})
    with ThreadPoolExecutor() as threads, psycopg.connect(warehouse.location) as long:
        long.execute(f"SELECT * FROM {held}")
        with reading(warehouse, "SELECT count(*) FROM orders") as seconds:
            writing = threads.submit(orders.write, item)
            with pytest.raises(TimeoutError):
                writing.result(timeout=2.5)
        long.rollback()
        writing.result()
    assert sum(each for each in seconds if each > 0.08) < 0.6
    assert len(orders.rows()) == 2


def test_a_widening_gets_through_queries_that_always_overlap(warehouse, orders):
    orders.write({"id": 1, "v": 1})
    slow = "SELECT pg_sleep(0.6), count(*) FROM orders"
    with reading(warehouse, slow):
        time.sleep(0.3)
        with reading(warehouse, slow):
            orders.write({"id": 2, "v": "wider"})
    assert len(orders.rows()) == 2


@pytest.mark.usefixtures("short_waits")
@pytest.mark.parametrize("statement", ["SELECT 'private' FROM orders", "LOCK orders /* private */"])
def test_whoever_holds_a_lock_is_named_without_its_query(warehouse, orders, statement):
    orders.write({"id": 1, "v": 1})
    with psycopg.connect(warehouse.location, application_name="notebook") as holder:
        holder.execute(statement)
        named = rf"backend {holder.info.backend_pid} \(application notebook, user postgres, in a transaction since 2"
        with pytest.raises(HeldError, match=named) as held:
            orders.commit(put({"id": 2, "v": "wider"}, 9), wait=False)
    assert "private" not in str(held.value)


@contextmanager
def frozen_in(monkeypatch, write):
    """Yields the future of `write`, which stands still with its lock until the end."""

    def freeze(_):
        if not is_frozen.is_set():
            is_frozen.set()
            thaw.wait()

    is_frozen, thaw = threading.Event(), threading.Event()
    drivers.before(monkeypatch, r"DELETE FROM \S*_tailrace_checkpoints", freeze)
    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(write)
        assert is_frozen.wait(10)
        try:
            yield writing
        finally:
            thaw.set()


@pytest.mark.usefixtures("short_waits")
def test_a_successor_ends_the_session_of_a_frozen_owner(warehouse, orders, monkeypatch, caplog):
    orders.write({"id": 1})
    with frozen_in(monkeypatch, lambda: orders.write({"id": 2})) as writing:
        warehouse.destination().check()
        Replica(warehouse).write({"id": 3})
    assert isinstance(writing.exception(), OvertakenError)
    assert orders.values() == [(1, False), (3, False)]
    assert "Ended the session of the former sync" in caplog.text


@pytest.mark.usefixtures("short_waits")
def test_a_successor_ends_neither_an_erasure_nor_the_sync_of_another_table(warehouse, orders, monkeypatch, caplog):
    orders.write({"id": 1})
    users = Replica(warehouse, "users")
    with (
        ThreadPoolExecutor() as threads,
        frozen_in(monkeypatch, lambda: users.write({"id": 1})),
        frozen_in(monkeypatch, lambda: warehouse.destination().erase([orders.digest({"id": 1})])),
    ):
        with pytest.raises(TimeoutError):
            threads.submit(Replica, warehouse).result(timeout=2)
        assert warehouse.query("SELECT count(*) FROM pg_stat_activity WHERE state = 'idle in transaction'")[0][0] >= 2
    assert "Ended the session" not in caplog.text
