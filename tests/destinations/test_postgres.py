"""What is particular to PostgreSQL: its limits, its users' objects, and a server that goes away."""

import random
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from decimal import Decimal

import psycopg
import pytest

import tailrace
from tailrace import TailraceError, UsageError
from tailrace.demo.postgres import running_postgres
from tailrace.destinations.postgres.statements import PostgresTransaction
from tailrace.errors import OvertakenError, RewoundError, TransientError
from tailrace.model.checkpoint import Gap, Mode
from tailrace.model.fingerprints import fingerprint
from tests import drivers
from tests.destinations import replica as changes
from tests.destinations.replica import Replica
from tests.items import put
from tests.model.oracle import item_of
from tests.warehouses import PostgresWarehouse

TERMINATE = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'tailrace'"


@pytest.fixture
def warehouse(postgres_warehouse):
    return postgres_warehouse


def noise(length, seed=0):
    """Text that does not compress."""
    return random.Random(seed).randbytes(length // 2).hex()


def agrees(replica, *items):
    key, mode = replica.checkpoint.key, replica.checkpoint.mode
    return replica.fingerprints() == {replica.digest(item): fingerprint(item_of(item), key, mode) for item in items}


def test_nul_is_stored_as_documented_and_keys_stay_apart(warehouse, orders):
    items = [{"id": key, "m": {key: key}} for key in ("a\0b", "ab", "a␀0b")]
    orders.write(*items)
    assert warehouse.query("SELECT id, m ->> id FROM orders ORDER BY id") == [
        (key, key) for key in ("ab", "a␀0b", "a␀10b")
    ]
    assert agrees(orders, *items)


@pytest.mark.parametrize("mode", Mode)
def test_the_longest_keys_and_the_largest_items_load(warehouse, mode):
    replica = Replica(warehouse, key=("pk", "sk"), mode=mode)
    items = [{"pk": noise(2048), "sk": noise(1022) + end, "body": noise(390_000)} for end in ("aa", "ab")]
    for _ in range(2):
        replica.write(*items)
    assert agrees(replica, *items)


@pytest.mark.parametrize("length", [22, 24, 300])
def test_a_thousand_values_of_any_length_load_and_widen(orders, length):
    wide = {"id": 1} | {f"a{number}": noise(length, number) for number in range(999)}
    numbers = {"id": 2} | {f"a{number}": -(10**37) - number for number in range(20)}
    orders.write(wide)
    orders.write(numbers)
    assert agrees(orders, wide, numbers)


def test_sparse_items_get_every_column(orders):
    orders.write(*({"id": row} | {f"a{row}_{number}": 1 for number in range(200)} for row in range(4)))
    assert len(orders.types()) == 801
    assert [row["_tailrace_rescued"] for row in orders.rows("_tailrace_rescued")] == [None] * 4


def test_an_update_of_a_loaded_row_stays_on_its_page(warehouse, orders):
    def pages():
        return warehouse.query("SELECT id, (ctid::text::point)[0] FROM orders ORDER BY id")

    orders.write(*({"id": number, "v": "a" * 400} for number in range(100)))
    before = pages()
    orders.write(*({"id": number, "v": "b" * 400} for number in range(0, 100, 20)))
    assert pages() == before


def test_a_commit_reads_ahead_by_bitmap_and_leaves_the_settings_as_they_were(warehouse, orders, monkeypatch):
    # Only a bitmap scan is counted as the table's own fetch, and not its index's.
    look = "SELECT pg_stat_get_xact_tuples_fetched('orders'::regclass), current_setting('enable_indexscan')"
    seen = []
    orders.write({"id": 1}, {"id": 2}, {"id": 3})
    drivers.after(monkeypatch, drivers.SAVING, lambda cursor: seen.extend(cursor.connection.execute(look)))
    orders.write({"id": 1}, {"id": 2}, {"id": 4})
    assert seen == [(2, "on")]


def test_system_columns_of_postgresql_are_avoided(orders):
    orders.write({"id": 1, "xmin": 2, "ctid": 3})
    assert orders.rows() == [{"id": 1, "xmin_2": 2, "ctid_2": 3}]


def test_a_schema_name_that_would_be_cut_is_refused(warehouse):
    with pytest.raises(UsageError, match="at most 63 bytes"):
        warehouse.destination(schema="é" * 32)


def test_a_view_that_blocks_a_widening_is_named(warehouse, orders):
    orders.write({"id": 1, "v": 1})
    warehouse.execute("CREATE VIEW revenue AS SELECT sum(v) FROM orders")
    orders.write({"id": 2, "v": 2, "added": 1})
    with pytest.raises(
        TailraceError, match=r"view public.revenue is built on it, and cannot be made anew.*sum.*Drop that"
    ):
        orders.write({"id": 3, "v": "n/a"})
    warehouse.execute("DROP VIEW revenue")
    orders.write({"id": 3, "v": "n/a"})
    assert [row["v"] for row in orders.rows()] == ["1", "2", '"n/a"']


def test_views_are_made_anew_around_a_widening_as_they_were(warehouse, orders):
    owner, reader, other = (f"r{uuid.uuid4().hex[:8]}" for _ in range(3))
    orders.write({"id": 1, "v": 1})
    warehouse.execute(f"""
        CREATE ROLE {owner}; CREATE ROLE {reader}; CREATE ROLE {other}; CREATE SCHEMA "My Marts";
        GRANT SELECT ON orders TO {owner};
        CREATE VIEW "My Marts".big WITH (security_barrier) AS SELECT id, v, '100%' AS note FROM orders WHERE v > 0;
        CREATE VIEW revenue AS SELECT sum(big.v) AS total FROM "My Marts".big JOIN orders USING (v);
        ALTER VIEW "My Marts".big OWNER TO {owner}; GRANT SELECT (id) ON "My Marts".big TO PUBLIC;
        GRANT SELECT ON revenue TO {reader} WITH GRANT OPTION; COMMENT ON COLUMN revenue.total IS 'it''s net';
        CREATE RULE ignore AS ON INSERT TO revenue DO INSTEAD NOTHING;
        ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {other}
    """)
    described = """
        SELECT relname, relowner, reloptions, attname, attacl::TEXT, col_description(c.oid, attnum),
            ARRAY(SELECT each::TEXT FROM unnest(coalesce(relacl, acldefault('r', relowner))) AS each ORDER BY 1),
            ARRAY(SELECT rulename::TEXT FROM pg_rewrite WHERE ev_class = c.oid ORDER BY 1)
        FROM pg_class AS c JOIN pg_attribute ON attrelid = c.oid WHERE relname IN ('big', 'revenue') ORDER BY 1, attnum
    """
    before = warehouse.query(described)
    orders.write({"id": 2, "v": Decimal("1.5")})
    assert warehouse.query("SELECT total FROM revenue") == [(Decimal("2.5"),)]
    assert warehouse.query(described) == before


def test_a_materialized_view_stops_a_widening_and_keeps_its_rows(warehouse, orders):
    orders.write({"id": 1, "v": 1})
    warehouse.execute("CREATE VIEW vs AS SELECT v FROM orders; CREATE MATERIALIZED VIEW last_year AS SELECT v FROM vs")
    with pytest.raises(TailraceError, match=r"view public\.last_year is built on it, and is materialized"):
        orders.write({"id": 2, "v": Decimal("1.5")})
    assert warehouse.query("SELECT v FROM last_year") == [(1,)]


def test_a_users_index_column_and_grant_survive(warehouse, orders):
    orders.write({"id": 1, "v": 1})
    warehouse.execute(
        "CREATE INDEX by_v ON orders (v); ALTER TABLE orders ADD note TEXT; UPDATE orders SET note = 'mine';"
        "GRANT SELECT (v) ON orders TO PUBLIC"
    )
    orders.write({"id": 1, "v": "wider"})
    kept = "SELECT note, to_regclass('by_v')::text, has_column_privilege('public', 'orders', 'v', 'SELECT') FROM orders"
    assert warehouse.query(kept) == [("mine", "by_v", True)]


def test_a_violated_constraint_is_named_without_the_value(warehouse, orders):
    orders.write({"id": 1, "email": "private"})
    warehouse.execute("CREATE UNIQUE INDEX one_each ON orders (email)")
    with pytest.raises(TailraceError, match="one_each") as refusal:
        orders.write({"id": 2, "email": "private"})
    assert "private" not in str(refusal.value)


@pytest.mark.usefixtures("small_parcels")
def test_a_connection_cut_before_or_after_the_commit_is_outlasted(warehouse, orders, monkeypatch):
    orders.write({"id": 0, "v": 1})
    parcel = orders.parcel(changes.put({"id": 0, "v": 2}, 5))
    cuts = ["before", "after"]

    def cut(cursor):
        if cuts:
            if cuts.pop(0) == "after":
                cursor.connection.execute("COMMIT")
            warehouse.execute(f"{TERMINATE} AND datname = current_database()")

    drivers.after(monkeypatch, drivers.SAVING, cut)
    orders.advance(gap=Gap("records were trimmed", 1, 2))
    orders.deliver(orders.batch(changes.put({"id": 1, "v": 1}, 6)), parcel)
    assert (cuts, orders.values(), len(orders.destination.summary().gaps)) == ([], [(0, 2, False), (1, 1, False)], 1)


@pytest.mark.usefixtures("postgres_server", "small_parcels")
def test_a_crashed_server_is_outlasted_and_the_parcels_that_it_emptied_are_missed():
    with running_postgres() as server, closing(PostgresWarehouse(server.url("postgres"))) as warehouse:
        orders = Replica(warehouse)
        orders.write({"id": 1})
        parcel = orders.parcel(changes.put({"id": 3}, 5))
        orders.commit()  # which takes the parcel's creation to the disk
        server.stop()
        with pytest.raises(TransientError):
            orders.parcel(changes.put({"id": 4}, 5))
        restart = threading.Timer(0.5, server.start)
        restart.start()
        orders.write({"id": 2})
        restart.join()
        assert len(warehouse.staged()) == 1
        with pytest.raises(RewoundError, match="no longer there"):
            orders.deliver(parcel)
        assert orders.values() == [(1, False), (2, False)]


@pytest.mark.usefixtures("small_parcels")
def test_a_dump_that_locks_a_parcel_does_not_hold_up_its_commit(warehouse, orders, caplog):
    orders.write({"id": 1})
    parcel = orders.parcel(changes.put({"id": 2}, 5))
    with psycopg.connect(warehouse.location) as dump:
        dump.execute(f"LOCK TABLE {warehouse.staged()[0]} IN ACCESS SHARE MODE")
        orders.deliver(parcel)
    assert (len(orders.rows()), len(warehouse.staged())) == (2, 1)
    assert "stay until a run begins or ends" in caplog.text
    orders.destination.close()
    assert warehouse.staged() == []


@pytest.mark.usefixtures("small_parcels")
def test_a_worker_keeps_one_connection_and_none_on_a_crowded_server(warehouse, monkeypatch):
    def sessions():
        return warehouse.query("SELECT pid FROM pg_stat_activity WHERE application_name = 'worker'")

    warehouse.location += "?password=private"
    orders = Replica(warehouse)
    orders.write({"id": 1})
    stager, batch = orders.destination.stager(), orders.batch(changes.put({"id": 2}, 5))
    assert "private" not in repr(stager)
    stager = replace(stager, url=f"{stager.url}&application_name=worker")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(stager.stage, [batch] * 4))
    assert len(sessions()) == 1
    monkeypatch.setattr(PostgresTransaction, "is_crowded", lambda _: True)
    stager.stage(batch)
    assert any(not sessions() for _ in range(100))  # the session takes a moment to end


def test_of_processes_that_start_at_once_exactly_one_owns_the_table(warehouse):
    with ThreadPoolExecutor(6) as threads:
        replicas = list(threads.map(lambda _: Replica(warehouse, schema="fresh"), range(6)))
        outcomes = [threads.submit(replica.write, {"id": 1}).exception() for replica in replicas]
    assert sorted(type(outcome).__name__ for outcome in outcomes) == ["NoneType", *[OvertakenError.__name__] * 5]


def test_a_user_needs_create_on_one_schema_and_nothing_more(warehouse, postgres_server, sim, monkeypatch):
    put(sim.create_table("orders", partitions=1), a=1)
    warehouse.execute("CREATE USER loader PASSWORD 'hunter2'; CREATE SCHEMA raw")
    dest = warehouse.location.replace("postgres@", "loader@")
    monkeypatch.setenv("PGPASSWORD", "hunter2")
    with pytest.raises(TailraceError, match="may not create tables in schema raw"):
        tailrace.sync("dynamodb://orders", dest, schema="raw")
    warehouse.execute("GRANT USAGE, CREATE ON SCHEMA raw TO loader")
    assert tailrace.check("dynamodb://orders", dest, schema="raw").ok
    tailrace.sync("dynamodb://orders", dest, schema="raw")
    warehouse.execute("UPDATE raw.orders SET v = 2")
    assert tailrace.verify("dynamodb://orders", dest, schema="raw", repair=True).repaired == 1
    assert tailrace.status("dynamodb://orders", dest, schema="raw").live_rows == 1
    assert warehouse.query("SELECT pk, v FROM raw.orders") == [("a", 1)]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgresql://nobody:hunter2@127.0.0.1:{port}/postgres", "Cannot log in.*password authentication failed"),
        ("postgres://postgres:hunter2@127.0.0.1:{port}/nothing", 'database "nothing" does not exist'),
        ("postgresql://postgres:a@hunter2@127.0.0.1:{port}/postgres", "not a valid PostgreSQL URL"),
        ("postgresql://postgres:hunter2/a@127.0.0.1:{port}/postgres", "not a valid PostgreSQL URL"),
        ("postgresql://postgres:hunter2%zz@127.0.0.1:{port}/postgres", "not a valid PostgreSQL URL"),
    ],
)
def test_a_refused_login_is_explained_without_the_password(postgres_server, url, message):
    with pytest.raises(TailraceError, match=message) as refusal:
        PostgresWarehouse(url.format(port=postgres_server.port)).destination().check()
    assert "hunter2" not in str(refusal.value)


def test_a_database_that_cannot_hold_all_text_is_refused(postgres_server):
    database = postgres_server.create_database("ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(TailraceError, match="encoding LATIN1"):
        PostgresWarehouse(postgres_server.url(database)).destination().check()
