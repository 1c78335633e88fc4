"""Databases as users have them: published, or with a role that lacks a right."""

import uuid

import pytest

from tailrace.destinations.protocol import STATE_TABLES
from tailrace.errors import TailraceError
from tailrace.model.rules import Rules
from tests import drivers
from tests.destinations.replica import Replica
from tests.warehouses import SESSION_STATE, PostgresWarehouse

PUBLISH = "CREATE PUBLICATION everything FOR ALL TABLES"


@pytest.fixture
def warehouse(postgres_warehouse):
    return postgres_warehouse


@pytest.fixture
def loader(warehouse):
    name = f"u{uuid.uuid4().hex[:8]}"
    warehouse.execute(f"CREATE USER {name} PASSWORD 'a'; CREATE SCHEMA raw; GRANT ALL ON SCHEMA raw TO {name}")
    return name


def check_as(warehouse, user):
    PostgresWarehouse(warehouse.location.replace("postgres@", f"{user}:a@")).destination(schema="raw").check()


def without_identities(warehouse, schema="public"):
    """As 0.1.0 made them."""
    for table in STATE_TABLES:
        warehouse.execute(f"ALTER TABLE IF EXISTS {schema}.{table} REPLICA IDENTITY DEFAULT")


@pytest.mark.parametrize("when", ["before", "while running", "after 0.1.0"])
def test_a_database_that_publishes_every_table_is_synced(warehouse, when):
    if when == "before":
        warehouse.execute(PUBLISH)
    orders = Replica(warehouse, rules=Rules(history=True))
    orders.write({"id": 1, "v": 1}, {"id": 2, "v": 1})
    if when != "before":
        warehouse.execute(PUBLISH)
    if when == "after 0.1.0":
        without_identities(warehouse)
        orders.destination.check()
        orders.restart()
    orders.write({"id": 1, "v": "wider"})
    orders.erase({"id": 2}, 1)
    assert orders.values() == [(1, '"wider"', False)]


def test_check_leaves_nothing_behind(warehouse):
    objects = "SELECT (SELECT count(*) FROM pg_class), (SELECT count(*) FROM pg_namespace WHERE nspname = 'new')"
    before = warehouse.query(objects)
    warehouse.destination(schema="new").check()
    assert warehouse.query(objects) == before


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("REVOKE USAGE ON SCHEMA raw FROM {user}", "permission denied for schema raw. Grant that"),
        ("REVOKE TEMP ON DATABASE {database} FROM PUBLIC", "permission denied to create temporary tables"),
        ("ALTER USER {user} SET default_transaction_read_only = on", "read-only"),
    ],
)
def test_check_finds_what_would_stop_a_sync(warehouse, loader, statement, message):
    warehouse.execute(statement.format(user=loader, database=warehouse.location.rpartition("/")[2]))
    with pytest.raises(TailraceError, match=message):
        check_as(warehouse, loader)


def test_check_finds_what_is_lacking_on_another_roles_tables(warehouse, loader):
    Replica(warehouse, schema="raw").write({"id": 1})
    warehouse.execute(f"GRANT ALL ON ALL TABLES IN SCHEMA raw TO {loader}; REVOKE UPDATE ON raw.orders FROM {loader}")
    with pytest.raises(TailraceError, match="lacks UPDATE on table orders"):
        check_as(warehouse, loader)
    warehouse.execute(f"GRANT UPDATE ON raw.orders TO {loader}; {PUBLISH}")
    check_as(warehouse, loader)
    without_identities(warehouse, "raw")
    with pytest.raises(TailraceError, match=r"Have its owner run: ALTER TABLE .* REPLICA IDENTITY FULL"):
        check_as(warehouse, loader)


def test_no_commit_leaves_anything_for_a_poolers_next_client(warehouse, monkeypatch):
    connections = set()
    drivers.after(monkeypatch, "COMMIT|ROLLBACK", lambda cursor: connections.add(cursor.connection))
    orders = Replica(warehouse, rules=Rules(history=True))
    orders.destination.check()
    for value in (1, "wider"):
        orders.write({"id": 1, "v": value})
    (connection,) = connections
    assert connection.execute(SESSION_STATE).fetchall() == []
