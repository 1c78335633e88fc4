"""Keys, names, and what users build on a table."""

import json
import logging
import uuid
from decimal import Decimal

import pytest

from tailrace.errors import TailraceError
from tailrace.model.checkpoint import Mode
from tailrace.model.rules import Rules
from tests.destinations.replica import Replica
from tests.redshift.standin.cluster import PASSWORD
from tests.redshift.warehouse import RedshiftWarehouse

GRANTS = "SELECT column_name, privilege_type, identity_type, identity_name FROM svv_column_privileges"


@pytest.fixture
def name():
    """Users, groups and roles outlast a test's database."""
    return f"n{uuid.uuid4().hex[:8]}"


def test_types_and_the_distribution_and_sort_keys(warehouse, orders):
    orders.write({"id": "a", "n": 1, "b": b"a", "m": {}, "oid": True})
    assert warehouse.query(
        """SELECT "column", type, distkey, sortkey FROM pg_table_def WHERE tablename = 'orders'"""
    ) == [
        ("id", "character varying(65535)", False, 0),
        ("n", "bigint", False, 0),
        ("b", "binary varying(64000)", False, 0),
        ("m", "super", False, 0),
        ("oid_2", "boolean", False, 0),
        ("_tailrace_deleted", "boolean", False, 0),
        ("_tailrace_expired", "boolean", False, 0),
        ("_tailrace_synced", "timestamp without time zone", False, 1),
        ("_tailrace_version", "character varying(64)", False, 0),
        ("_tailrace_key", "character varying(32)", True, 0),
        ("_tailrace_rescued", "super", False, 0),
    ]


def test_mixed_case_reaches_its_column_and_is_kept_inside_super(warehouse, orders):
    item = {"id": 1, "OrderId": 5, "m": {"OrderId": 5, "orderid": 6}}
    orders.write(item)
    Replica(warehouse, "packed", mode=Mode.PACKED).write(item)
    ((order_id, nested, packed),) = warehouse.query("SELECT order_id, m, data FROM orders CROSS JOIN packed")
    assert (order_id, json.loads(nested), json.loads(packed)) == (5, item["m"], item)


def test_widening_keeps_grants_on_the_table_and_the_column(warehouse, orders, name, caplog):
    orders.write({"id": 1, "v": 1})
    warehouse.execute(
        f"CREATE USER {name} PASSWORD DISABLE; CREATE GROUP {name}; CREATE ROLE {name}; "
        f"GRANT DELETE ON orders TO {name}; GRANT UPDATE (v) ON orders TO {name}; GRANT SELECT (v) ON orders TO PUBLIC;"
        f"GRANT SELECT (v) ON orders TO GROUP {name}; GRANT SELECT (id, v) ON orders TO ROLE {name}"
    )
    orders.write({"id": 2, "v": "wider"})
    assert sorted(warehouse.query(GRANTS)) == [
        ("id", "SELECT", "role", name),
        ("v", "SELECT", "group", name),
        ("v", "SELECT", "public", "public"),
        ("v", "SELECT", "role", name),
        ("v", "UPDATE", "user", name),
    ]
    assert warehouse.query(f"SELECT has_table_privilege('{name}', 'orders', 'DELETE')") == [(True,)]
    assert "ACCESS SYSTEM TABLE" not in caplog.text


@pytest.mark.parametrize("sees_grants", [True, False])
def test_an_ordinary_user_keeps_column_grants_or_says_that_it_cannot(warehouse, cluster, name, caplog, sees_grants):
    warehouse.execute(f"CREATE USER {name} PASSWORD DISABLE; CREATE GROUP {name}; CREATE SCHEMA raw")
    if sees_grants:
        warehouse.execute(f"CREATE ROLE {name}; GRANT ACCESS SYSTEM TABLE TO ROLE {name}; GRANT ROLE {name} TO {name}")
    cluster.passwords[name] = PASSWORD
    as_user = RedshiftWarehouse(warehouse.location.replace("postgres@", f"{name}@"), warehouse.staging)
    with pytest.raises(TailraceError, match="may not create tables in schema raw"):
        as_user.destination(schema="raw").check()
    warehouse.execute(f"GRANT USAGE, CREATE ON SCHEMA raw TO {name}")

    orders = Replica(as_user, schema="raw")
    orders.write({"id": 1, "v": 1})
    warehouse.execute(f"GRANT SELECT (v) ON raw.orders TO GROUP {name}")
    orders.write({"id": 2, "v": "wider"})
    as_user.close()
    assert warehouse.query(GRANTS) == [("v", "SELECT", "group", name)] * sees_grants
    assert caplog.text.count("needs ACCESS SYSTEM TABLE") == (not sees_grants)


def test_a_view_that_blocks_a_widening_or_packing_is_named(warehouse, orders):
    orders.write({"id": 1, "v": 1})
    warehouse.execute("CREATE VIEW revenue AS SELECT sum(v) FROM orders; CREATE VIEW ids AS SELECT id FROM orders")
    named = r"table orders must change, but view public\.revenue is built on it.*Drop that"
    with pytest.raises(TailraceError, match=named):
        orders.write({"id": 2, "v": "n/a"})
    orders.advance(mode=Mode.PACKED)
    with pytest.raises(TailraceError, match=named):
        orders.commit()
    orders.advance(mode=Mode.UNPACKED)
    warehouse.execute("DROP VIEW revenue")
    orders.write({"id": 2, "v": "n/a"})
    assert orders.values() == [(1, "1", False), (2, '"n/a"', False)]


def test_names_cannot_collide_with_those_that_tailrace_works_with(warehouse):
    for name in ("_tailrace_staged", "_tailrace__staged"):
        replica = Replica(warehouse, name)
        for value in (1, "a"):
            replica.write({"id": 1, "_tailrace_wider": value, "_tailrace__wider": value})
        assert warehouse.query(f"SELECT _tailrace_wider, _tailrace_wider_2 FROM {replica.destination.table}") == [
            ('"a"', '"a"')
        ]


def test_a_row_that_someone_doubled_is_made_one_again(warehouse, orders):
    orders.write({"id": 1, "v": 1})
    warehouse.execute("INSERT INTO orders SELECT * FROM orders")
    orders.write({"id": 1, "v": 2})
    assert orders.values() == [(1, 2, False)]


def test_a_decimal_widens_in_a_few_steps(warehouse, orders, caplog):
    caplog.set_level(logging.INFO, "tailrace")
    numbers = [Decimal(f"1.{'1' * places}") for places in range(19)]
    for number in numbers:
        orders.write({"id": str(number), "v": number})
    assert [message.split()[-1] for message in caplog.messages] == ["DECIMAL(38,6).", "DECIMAL(38,18)."]
    assert sorted(row["v"] for row in orders.rows()) == numbers


def test_a_step_gives_way_to_whole_digits(orders):
    numbers = [Decimal("0.5"), Decimal("9" * 37)]
    for number in numbers:
        orders.write({"id": str(number), "v": number})
    assert (orders.types()["v"], sorted(row["v"] for row in orders.rows())) == ("decimal(1)", numbers)


@pytest.mark.parametrize("change", ["widening", "rename", "block"])
def test_no_column_is_replaced_under_a_materialized_view(warehouse, orders, change):
    orders.write({"id": 1, "v": 1})
    Replica(warehouse, "orders_old").write({"id": 1})
    warehouse.execute("CREATE MATERIALIZED VIEW ids AS SELECT id FROM orders")
    warehouse.execute("CREATE MATERIALIZED VIEW old_ids AS SELECT id FROM orders_old")
    orders.write({"id": 2, "v": 2, "added": 1})
    job = {
        "widening": lambda: orders.write({"id": 3, "v": Decimal("1.5")}),
        "rename": lambda: orders.revise(rules=Rules(rename={"v": "value"})),
        "block": lambda: orders.revise(rules=Rules(block=("v",))),
    }[change]
    with pytest.raises(TailraceError, match=r"materialized view public\.ids could never be refreshed"):
        job()
    assert orders.types()["v"] == "bigint"
    warehouse.execute("DROP MATERIALIZED VIEW ids")
    job()
