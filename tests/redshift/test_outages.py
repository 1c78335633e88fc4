"""A warehouse that wakes up, resizes, queues or falls silent."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext

import pytest

from tailrace.destinations.protocol import Target
from tailrace.destinations.redshift import locks
from tailrace.destinations.redshift.bucket import StagingFolder
from tailrace.engine.status import status
from tailrace.errors import HeldError, OvertakenError, TailraceError
from tailrace.replica.replica import replica_at
from tailrace.runtime import Runtime
from tests.destinations.proxy import cut_during_tls, delay, running_proxy
from tests.destinations.replica import Replica, put
from tests.destinations.test_postgres_locks import frozen_in
from tests.redshift.standin.wire import RefusalError


def peek(url):
    with closing(replica_at(url, Target("orders"), Runtime(), 5)) as destination:
        return destination.peek()


@pytest.fixture
def short_first_contact(monkeypatch):
    monkeypatch.setattr("tailrace.clients.sql.server.FIRST_CONTACT_SECONDS", 0.1)
    monkeypatch.setattr("tailrace.clients.sql.login.timeout_from_conninfo", lambda _: 0.3)


@pytest.mark.usefixtures("short_first_contact")
def test_a_workgroup_that_wakes_up_slowly_is_waited_for(cluster):
    with running_proxy(cluster.port) as proxy:
        proxy.greetings = [*[cut_during_tls] * 4, delay(1.5)]
        assert peek(proxy.before(cluster.url())) is None
    assert (proxy.connections, len(cluster.logins)) == (5, 1)


@pytest.mark.usefixtures("short_first_contact")
def test_a_host_that_is_not_there_is_not_waited_for(cluster):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(TailraceError, match=r"Cannot reach.*Gave up after 0 seconds"):
            peek(cluster.url().replace(f":{cluster.port}/", f":{unused.getsockname()[1]}/"))


@pytest.mark.parametrize("statement", ["COPY", "COMMIT"])
@pytest.mark.parametrize(
    "error",
    [
        RefusalError("could not complete because of conflict with concurrent transaction"),
        RefusalError("Cannot execute query because system is in resize mode", "57014"),
        RefusalError("Disk Full"),
    ],
    ids=str,
)
def test_what_passes_is_outlasted(warehouse, cluster, statement, error):
    def refuse():
        refused.append(statement)
        raise error

    orders, refused = Replica(warehouse), []
    cluster.once("before", statement, refuse)
    orders.write({"id": 1})
    assert (refused, orders.values()) == ([statement], [(1, False)])


@pytest.mark.usefixtures("short_database_deadlines")
def test_a_statement_that_waits_its_turn_is_not_cut(warehouse, cluster, caplog):
    orders = Replica(warehouse)
    warehouse.execute("BEGIN; LOCK _tailrace_checkpoints")
    release = threading.Timer(2, warehouse.execute, ["COMMIT"])
    release.start()
    cluster.received.clear()
    orders.write({"id": 1})
    release.join()
    assert (cluster.count("BEGIN"), cluster.count("SELECT procpid") > 1) == (1, True)
    assert f"backend {warehouse.query('SELECT pg_backend_pid()')[0][0]} (user postgres, in a transaction" in caplog.text


@pytest.mark.usefixtures("short_database_deadlines")
def test_a_reply_that_is_lost_ends_the_session_that_holds_the_lock(warehouse, cluster, caplog):
    orders, thaw = Replica(warehouse), threading.Event()
    cluster.once("after", "LOCK", lambda: thaw.wait(30))
    began = time.monotonic()
    orders.write({"id": 1})
    thaw.set()
    assert time.monotonic() - began < 20
    assert (orders.values(), cluster.count("SELECT pg_terminate_backend")) == ([(1, False)], 1)
    assert "Giving up that connection" in caplog.text


@pytest.mark.usefixtures("short_database_deadlines")
@pytest.mark.parametrize("begins_with", ["a look", "open"])
def test_a_successor_ends_the_session_of_a_frozen_owner(warehouse, monkeypatch, caplog, begins_with):
    orders = Replica(warehouse)
    orders.write({"id": 1})
    with frozen_in(monkeypatch, lambda: orders.write({"id": 2})) as writing:
        successor = warehouse.destination()
        with successor.destination.ending_frozen_owner() if begins_with == "a look" else nullcontext():
            (successor.check if begins_with == "a look" else successor.open)()
        Replica(warehouse).write({"id": 3})
    assert isinstance(writing.exception(), OvertakenError)
    assert orders.values() == [(1, False), (3, False)]
    assert "Ended the session of a former sync" in caplog.text


@pytest.mark.usefixtures("short_database_deadlines")
@pytest.mark.parametrize(
    "holder", ["a reader", "a writer at work", "a frozen writer, for status", "the same, for check"]
)
def test_no_other_session_is_ended(warehouse, cluster, holder):
    Replica(warehouse).write({"id": 1})
    warehouse.execute(f"BEGIN; {'SELECT * FROM' if holder == 'a reader' else 'LOCK'} _tailrace_checkpoints")
    destination = warehouse.destination()
    with ThreadPoolExecutor(1) as thread:
        job = {"status": destination.peek, "check": lambda: destination.check() is None}.get(holder.split()[-1])
        waiting = thread.submit(job or destination.open)
        for _ in range(25):
            time.sleep(0.1)
            if holder == "a writer at work":
                warehouse.execute("SELECT 1")
        assert not waiting.done()
        warehouse.execute("COMMIT")
    assert waiting.result()
    assert cluster.count("SELECT pg_terminate_backend") == 0


@pytest.mark.parametrize("item", [{"id": 2, "v": "wider"}, {"id": 2, "added": 1}])
def test_an_alteration_does_not_queue_behind_a_long_query(warehouse, cluster, monkeypatch, item):
    monkeypatch.setattr(locks, "WAIT_SECONDS", 1)
    orders = Replica(warehouse)
    orders.write({"id": 1, "v": 1})
    warehouse.execute("BEGIN; SELECT * FROM orders")
    named = rf"long transaction: backend {warehouse.query('SELECT pg_backend_pid()')[0][0]} "
    cluster.received.clear()
    for _ in range(3):  # the first finds the query young, and waits until it is not
        with pytest.raises(HeldError, match=named):
            orders.commit(put(item, 9), wait=False)
    assert (cluster.count('LOCK "public"."orders"') <= 1, cluster.count("ALTER")) == (True, 0)
    release = threading.Timer(0.5, warehouse.execute, ["COMMIT"])
    release.start()
    orders.write(item)
    release.join()
    assert len(orders.rows()) == 2


def test_a_query_that_cannot_be_seen_is_waited_for_only_briefly(warehouse, monkeypatch):
    monkeypatch.setattr(locks, "_READERS", f"{locks._READERS} AND FALSE")
    orders = Replica(warehouse)
    orders.write({"id": 1})
    warehouse.execute("BEGIN; SELECT * FROM orders")
    began = time.monotonic()
    with pytest.raises(HeldError, match="must be altered"):
        orders.commit(put({"id": 2, "added": 1}, 9), wait=False)
    assert time.monotonic() - began < 5
    warehouse.execute("COMMIT")


def test_status_misses_a_pulse_within_a_minute_and_one_write_serves_all_tables(warehouse, cluster):
    runtime, clock = Runtime(), [time.time()]
    runtime.now = runtime.wall_time = lambda: clock[0]
    tables = [Replica(warehouse, name, runtime=runtime) for name in ("orders", "users")]
    for table in tables:
        table.advance(commit_interval=60, saved_at=clock[0], saved_locally_at=clock[0])
        table.commit()
    assert status(warehouse.destination(), clock[0] + 100).ok  # as with an --interval of the user's
    for _ in range(3):
        clock[0] += 20
        cluster.received.clear()
        for table in tables:
            table.destination.destination.ping()
    assert cluster.count("INSERT") == 1
    for table in tables:
        assert status(table.destination, clock[0] + 45).ok
        (outage,) = status(table.destination, clock[0] + 55).outages
        assert (outage.end, outage.since) == ("destination", int(clock[0]))
    warehouse.execute("CREATE TABLE orders (taken INT)")
    with pytest.raises(TailraceError):
        tables[0].write({"id": 1})
    clock[0] += 55
    tables[1].destination.destination.ping()
    assert [
        table.destination.destination.pulse(table.destination.destination.owner) == int(clock[0]) for table in tables
    ] == [False, True]


@pytest.mark.usefixtures("short_database_deadlines")
def test_a_commit_with_a_slow_upload_is_not_taken_for_frozen(warehouse, cluster, monkeypatch):
    orders, stage, uploading = Replica(warehouse), StagingFolder.stage, threading.Event()
    monkeypatch.setattr(StagingFolder, "stage", lambda *given: (uploading.set(), time.sleep(3), stage(*given))[-1])
    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(orders.write, {"id": 1})
        assert uploading.wait(30)
        warehouse.destination("customers").open()
    assert (writing.exception(), cluster.count("SELECT pg_terminate_backend")) == (None, 0)
