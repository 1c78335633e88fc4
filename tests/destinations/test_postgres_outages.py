"""A server that fails over, fills up, freezes or falls out of reach."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tailrace.errors import SilenceError, StoppedError, TransientError
from tailrace.health import Fault, Health
from tests.destinations.proxy import running_proxy
from tests.destinations.replica import Replica
from tests.warehouses import EagerRuntime

OURS = "FROM pg_stat_activity WHERE application_name = 'tailrace' AND datname = current_database()"


@pytest.fixture
def warehouse(postgres_warehouse):
    return postgres_warehouse


@pytest.fixture
def proxy(warehouse, postgres_server):
    with running_proxy(postgres_server.port) as proxy:
        warehouse.location = proxy.before(warehouse.location)
        yield proxy


def until(condition):
    end = time.monotonic() + 20
    while not (result := condition()):
        assert time.monotonic() < end
        time.sleep(0.02)
    return result


def on_insert(warehouse, statement):
    warehouse.execute(
        f"CREATE FUNCTION hook() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {statement}; RETURN NULL; END $$; "
        "CREATE TRIGGER hook AFTER INSERT ON orders EXECUTE FUNCTION hook()"
    )


@contextmanager
def frozen(warehouse, condition="TRUE"):
    ((pid,),) = until(lambda: warehouse.query(f"SELECT pid {OURS} AND {condition}"))
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_a_read_only_server_is_left_for_wherever_its_name_then_points(warehouse, postgres_server, caplog):
    database = warehouse.location.rpartition("/")[2]
    orders = Replica(warehouse)
    orders.write({"id": 1})
    postgres_server.execute(f"ALTER DATABASE {database} SET default_transaction_read_only = on")
    warehouse.execute(f"SELECT pg_terminate_backend(pid, 5000) {OURS}")
    with ThreadPoolExecutor() as threads:
        writing = threads.submit(orders.write, {"id": 2})
        until(lambda: "read-only" in caplog.text)
        postgres_server.execute(f"ALTER DATABASE {database} RESET ALL")  # which only a new connection learns of
        writing.result()
    assert len(orders.rows()) == 2


def test_a_full_disk_is_outlasted(warehouse, orders):
    orders.write({"id": 1})
    warehouse.execute("CREATE SEQUENCE attempts")
    on_insert(warehouse, "IF nextval('attempts') < 3 THEN RAISE 'kein Platz' USING ERRCODE = 'disk_full'; END IF")
    orders.write({"id": 2})
    assert (len(orders.rows()), warehouse.query("SELECT last_value FROM attempts")) == (2, [(3,)])


@pytest.mark.usefixtures("short_database_deadlines")
class TestSilence:
    def test_a_frozen_backend_is_left_for_a_new_one(self, warehouse, orders, caplog):
        orders.write({"id": 1})
        with frozen(warehouse):
            orders.write({"id": 2})
        assert len(orders.rows()) == 2
        assert "has shown no progress for 0.5 seconds. Giving up that connection" in caplog.text

    def test_a_heartbeat_is_one_bounded_attempt(self, warehouse, orders):
        orders.write({"id": 1})
        on_insert(warehouse, "PERFORM pg_sleep(60)")
        warehouse.execute("CREATE TRIGGER hook AFTER INSERT ON _tailrace_checkpoints EXECUTE FUNCTION hook()")
        with pytest.raises(SilenceError):
            orders.commit(wait=False)

    @pytest.mark.parametrize("moment", [b"BEGIN", b"FROM STDIN", b"INSERT INTO", b"COMMIT\0"])
    def test_a_black_hole_is_left_and_the_backend_behind_it_is_ended(self, proxy, orders, caplog, moment):
        orders.write({"id": 1})
        proxy.swallows_after = moment
        began = time.monotonic()
        orders.write({"id": 2})
        assert time.monotonic() - began < 5  # no wait for its lock
        assert (len(orders.rows()), caplog.text.count("Giving up that connection")) == (2, 1)

    def test_tables_in_the_queue_learn_of_a_silence_together(self, warehouse, proxy):
        warehouse.location += "?connect_timeout=2"
        runtime = EagerRuntime()
        replicas = [Replica(warehouse, f"t{number}", runtime=runtime) for number in range(20)]
        proxy.is_dark, began = True, time.monotonic()
        with ThreadPoolExecutor(20) as threads:
            failures = [threads.submit(replica.commit, wait=False) for replica in replicas]
        assert all(isinstance(failure.exception(), TransientError) for failure in failures)
        assert time.monotonic() - began < 5

    def test_a_long_statement_is_not_cut_and_raises_no_alarm(self, warehouse, orders, monkeypatch, caplog):
        monkeypatch.setattr("tailrace.health.FAILING_SECONDS", 0)
        alarms = []
        orders.write({"id": 1, "v": 1})
        warehouse.execute(
            "CREATE FUNCTION slow() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(2); END $$; "
            "CREATE EVENT TRIGGER slow ON table_rewrite EXECUTE FUNCTION slow()"
        )
        with Health(time.monotonic, alarms.append).watching():
            orders.write({"id": 2, "v": "wider"})
        assert (len(orders.rows()), alarms, "Giving up" in caplog.text) == (2, [], False)

    def test_a_backend_frozen_at_its_work_is_reported_until_it_goes_on(self, warehouse, orders, monkeypatch):
        def write():
            with health.watching():
                orders.write({"id": 2})

        monkeypatch.setattr("tailrace.health.FAILING_SECONDS", 0.5)
        orders.write({"id": 1})
        on_insert(warehouse, "PERFORM pg_sleep(0.4)")
        health = Health(time.monotonic)
        health.prove()
        with ThreadPoolExecutor() as threads:
            writing = threads.submit(write)
            with frozen(warehouse, "wait_event = 'PgSleep'"):
                (outage,) = until(lambda: health.outages)
            writing.result()
        assert (outage.code, "overloaded or frozen" in outage.cause) == (Fault.SILENT, True)
        assert (health.outages, len(orders.rows())) == ((), 2)


def test_a_request_to_stop_lets_a_last_commit_through_and_ends_a_long_one(warehouse, monkeypatch):
    monkeypatch.setattr("tailrace.clients.sql.connection.STOP_SECONDS", 1)
    runtime = EagerRuntime()
    orders = Replica(warehouse, runtime=runtime)
    orders.write({"id": 0})
    on_insert(warehouse, "PERFORM pg_sleep(max(id) / 3.0) FROM orders")
    runtime.stop.set()
    orders.write({"id": 1})
    with pytest.raises(StoppedError):
        orders.write({"id": 600})
    until(lambda: not warehouse.query(f"SELECT pid {OURS}"))
    assert len(orders.rows()) == 2


@pytest.mark.usefixtures("short_database_deadlines")
def test_a_request_to_stop_ends_a_login(warehouse, proxy):
    runtime, proxy.is_dark, began = EagerRuntime(), True, time.monotonic()
    runtime.stop.set()
    with pytest.raises(StoppedError):
        warehouse.destination(runtime=runtime).peek()
    assert time.monotonic() - began < 3


@pytest.mark.usefixtures("short_database_deadlines")
@pytest.mark.parametrize("pause", [0.03, 0.2])
def test_a_reply_that_trickles_is_given_up(proxy, warehouse, caplog, pause):
    orders = Replica(warehouse)
    proxy.seconds_for_each_byte = pause
    with ThreadPoolExecutor() as threads:
        writing = threads.submit(orders.write, {"id": 1})
        try:
            until(lambda: "Giving up that connection" in caplog.text)
        finally:
            proxy.seconds_for_each_byte = 0
        writing.result()
    assert len(orders.rows()) == 1
