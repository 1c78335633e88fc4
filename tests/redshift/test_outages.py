"""A warehouse that wakes up, resizes, queues or falls silent."""

import socket
import threading
import time
from contextlib import closing

import pytest

from tailrace.destinations import destination_at
from tailrace.destinations.protocol import Target
from tailrace.errors import TailraceError
from tailrace.runtime import Runtime
from tests.destinations.proxy import cut_during_tls, delay, running_proxy
from tests.destinations.replica import Replica
from tests.redshift.standin.wire import RefusalError


def peek(url):
    with closing(destination_at(url, Target("orders"), Runtime(), 5)) as destination:
        return destination.peek()


@pytest.fixture
def short_first_contact(monkeypatch):
    monkeypatch.setattr("tailrace.destinations.server.connection.FIRST_CONTACT_SECONDS", 0.1)
    monkeypatch.setattr("tailrace.destinations.server.login.timeout_from_conninfo", lambda _: 0.3)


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
