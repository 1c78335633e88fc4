"""Which failed logins last: only those that a server has refused, in whatever language."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg
import pytest
import trustme

from tailrace.clients.sql.postgres import PostgresAddress
from tailrace.demo.postgres import running_postgres
from tailrace.errors import LoginError, TailraceError, TransientError
from tests import drivers
from tests.destinations.proxy import cut_during_tls, refusal, running_proxy
from tests.prerequisites import lacking
from tests.warehouses import PostgresWarehouse


def failure(url, kind):
    with pytest.raises(kind) as caught:
        PostgresAddress(url).connect()
    assert "LOCATION" not in str(caught.value)
    return str(caught.value)


@pytest.fixture
def user(postgres_server):
    name = f"u{uuid.uuid4().hex[:8]}"
    postgres_server.execute(f"CREATE USER {name} PASSWORD 'right'")
    return name


@pytest.mark.parametrize(
    "greeting",
    [
        cut_during_tls,
        lambda client: None,
        lambda client: client.sendall(b"HTTP/1.1 503 Service Unavailable\r\n\r\n"),
        refusal("57P03", "das Datenbanksystem fährt herunter"),
        refusal("53300", "connection limit exceeded for non-superusers"),
        refusal("08P01", "no more connections allowed (max_client_conn)"),
        refusal("08P01", "server login has been failing, try again later (server_login_retry)"),
        refusal("XX000", "the password service does not exist just now"),
    ],
)
def test_a_login_that_nobody_refused_is_tried_again(postgres_warehouse, postgres_server, greeting):
    with running_proxy(postgres_server.port) as proxy:
        proxy.greetings = [greeting] * 2
        postgres_warehouse.location = proxy.before(postgres_warehouse.location)
        assert postgres_warehouse.destination().peek() is None
        assert proxy.connections == 3


@pytest.mark.parametrize(
    "words", ["SASL authentication failed", "password authentication failed", "no such database: a"]
)
def test_a_poolers_refusal_lasts(postgres_server, words):
    with running_proxy(postgres_server.port) as proxy:
        proxy.greetings = [refusal("08P01", words)]
        assert words in failure(proxy.before(postgres_server.url("postgres")), LoginError)


def test_a_missing_password_or_right_lasts_and_a_connection_limit_does_not(postgres_server, user):
    database = postgres_server.create_database()
    assert "no password" in failure(postgres_server.url(database, user), LoginError)
    postgres_server.execute(f"REVOKE CONNECT ON DATABASE {database} FROM PUBLIC")
    assert "permission denied" in failure(postgres_server.url(database, f"{user}:right"), LoginError)
    postgres_server.execute(f"ALTER USER {user} CONNECTION LIMIT 0")
    assert "too many connections" in failure(postgres_server.url("postgres", f"{user}:right"), TransientError)


def test_a_host_that_is_not_there_fails_soon(postgres_warehouse, postgres_server):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        postgres_warehouse.location = f"postgresql://127.0.0.1:{unused.getsockname()[1]}/shop"
        began = time.monotonic()
        with pytest.raises(TailraceError, match=r"Cannot reach.*Gave up after \d seconds"):
            postgres_warehouse.destination().peek()
    assert time.monotonic() - began < 15


@pytest.mark.usefixtures("postgres_server")
def test_a_refused_password_is_sent_neither_without_tls_nor_to_another_address():
    with running_postgres() as server:
        key = server._data / "server.pem"
        trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(key)
        key.chmod(0o600)
        os.chown(key, server._data.stat().st_uid, -1)
        for setting in (f"ssl_cert_file = '{key}'", f"ssl_key_file = '{key}'", "ssl = on"):
            server.execute(f"ALTER SYSTEM SET {setting}")
        server.stop(cleanly=True)
        server.start()
        with closing(PostgresAddress(server.url("postgres")).connect()) as connection:
            assert connection.pgconn.ssl_in_use
        place = f"127.0.0.1:{server.port}"
        failure(f"postgresql://nobody:wrong@{place},{place}/postgres", LoginError)
        server.stop(cleanly=True)
        server.start()
        assert server._log.read_text().count("password authentication failed") == 1


@pytest.mark.usefixtures("postgres_server")
def test_a_server_that_speaks_german_is_understood(monkeypatch):
    with tempfile.TemporaryDirectory() as locales:
        Path(locales).chmod(0o755)
        command = ["localedef", "-i", "de_DE", "-f", "UTF-8", f"{locales}/de_DE.UTF-8"]
        if not shutil.which("localedef") or subprocess.run(command, check=False).returncode:
            lacking("The German locale cannot be built")
        monkeypatch.setenv("LOCPATH", locales)
        with running_postgres() as server:
            server.execute("ALTER SYSTEM SET lc_messages = 'de_DE.UTF-8'")
            server.execute("CREATE USER nobody PASSWORD 'right' CONNECTION LIMIT 0")
            server.stop(cleanly=True)
            server.start()
            assert "Passwort" in failure(server.url("postgres", "nobody:wrong"), LoginError)
            assert "existiert nicht" in failure(server.url("nothing"), LoginError)
            assert "zu viele" in failure(server.url("postgres", "nobody:right"), TransientError)
            with psycopg.connect(server.url("postgres")):  # which holds up the shutdown
                server._run("pg_ctl", "stop", "--no-wait", "--mode=smart")
                time.sleep(0.3)
                assert "fährt herunter" in failure(server.url("postgres"), TransientError)
                server.stop()
            server.start()


@contextmanager
def running_pgbouncer(server, user):
    if not shutil.which("pgbouncer"):
        lacking("PgBouncer is not installed")
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        Path(folder).chmod(0o755)
        Path(folder, "users").write_text(f'"{user}" "right"\n')
        Path(folder, "ini").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={server.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = {folder}/users\n"
            "pool_mode = transaction\ndefault_pool_size = 1\nmax_client_conn = 3\n"
        )
        process = subprocess.Popen(["pgbouncer", "-q", f"{folder}/ini"], user="postgres" if os.geteuid() == 0 else None)
        try:
            while psycopg.pq.PGconn.ping(f"host=127.0.0.1 port={port}".encode()) and process.poll() is None:
                time.sleep(0.05)
            yield f"postgresql://{user}:right@127.0.0.1:{port}/postgres"
        finally:
            process.terminate()
            process.wait()


def test_pgbouncer_is_understood(postgres_server, user):
    with running_pgbouncer(postgres_server, user) as url:
        assert "authentication failed" in failure(url.replace("right", "wrong"), LoginError)
        assert "no such database" in failure(f"{url}_missing", LoginError)
        with psycopg.connect(url), psycopg.connect(url), psycopg.connect(url):
            assert "max_client_conn" in failure(url, TransientError)


@pytest.mark.usefixtures("short_database_deadlines")
def test_a_long_statement_on_a_poolers_only_connection_is_not_cut(postgres_server, user, monkeypatch):
    def sleep_once(cursor):
        if not ended:
            attempts.append(1)
            ended.append(cursor.execute("SELECT pg_sleep(3)"))

    attempts, ended = [], []
    with running_pgbouncer(postgres_server, user) as url, closing(PostgresWarehouse(url)) as warehouse:
        drivers.before(monkeypatch, "SELECT .*pg_attribute", sleep_once)
        warehouse.destination().peek()
        assert (attempts, len(ended)) == ([1], 1)
