"""What 0.1.0 wrote into shop_1/ opens whole and goes on, through the public functions alone."""

import gzip
import json
import shutil
from decimal import Decimal

import pytest

import tailrace
from tests.formats import shop
from tests.formats.shop import EVENTS, FORWARDED, RECORDED, key, order, profile
from tests.formats.source import START
from tests.items import item
from tests.rules.masks import SECRET, hashed
from tests.server.conftest import eventually, running
from tests.sim import Simulator

FILE = RECORDED / "tailrace.toml"
both_stores = pytest.mark.parametrize("store", ["duckdb", "postgres"])


@pytest.fixture
def sim(_loopback_only, monkeypatch):
    monkeypatch.setenv("TAILRACE_HASH_SECRET", SECRET)
    with Simulator(seed=0, start=START) as simulator:
        monkeypatch.setenv("AWS_ENDPOINT_URL", simulator.url)
        yield simulator


@pytest.fixture
def store():
    return "duckdb"


@pytest.fixture
def old(sim, store, request, monkeypatch):
    shop.open_shop(sim)
    shop.trade(sim)
    warehouse = request.getfixturevalue(f"{store}_warehouse")
    if store == "duckdb":
        warehouse.path.write_bytes(gzip.decompress((RECORDED / "shop.duckdb.gz").read_bytes()))
    else:
        warehouse.execute((RECORDED / "postgres.sql").read_text())
    monkeypatch.setenv("SHOP_DESTINATION", warehouse.location)
    return warehouse


def run(job, table, **options):
    (outcome,) = getattr(tailrace.Config(FILE, connections="shop", tables=table), job)(**options)
    assert outcome.error is None
    return outcome.result


def select(warehouse, columns, table, order="1, 2"):
    return warehouse.query(f"SELECT {columns} FROM {warehouse.qualified(table, 'shop')} ORDER BY {order}")


@both_stores
def test_its_tables_are_read_whole(old):
    users, events = run("status", "users"), run("status", "events")
    assert (users.phase, users.generation, users.live_rows, users.gaps) == ("idle", 1, 3, [])
    assert (events.phase, events.mode, events.snapshot_items, events.live_rows) == ("snapshotting", "packed", 10, 10)
    assert run("verify", "users").differences == 0
    assert run("plan", "users").consequences == []


@both_stores
def test_a_split_table_goes_on_with_its_history_masks_and_pins(old, sim):
    users = sim.table("users")
    for each in (profile("ann", "diners"), profile("bob"), order("ann", 2, "2.25"), order("bob", 1, "0.125")):
        users.put(each)
    users.delete(key("ann", "ORDER#1"))
    result = run("sync", "users")
    assert (result.generation, result.items, result.changes, result.gaps) == (1, 0, 5, [])
    assert select(old, "pk, sk, total, _tailrace_deleted, _tailrace_expired", "people_orders") == [
        ("ann", "ORDER#1", Decimal("1.5"), True, False),
        ("ann", "ORDER#2", Decimal("2.25"), False, False),
        ("ann", "ORDER#3", 3, False, True),
        ("bob", "ORDER#1", None, False, False),
    ]
    versions = select(
        old, "pk, email, gsi_1_pk, card, _tailrace_active", "people_profiles_history", "1, _tailrace_version"
    )
    assert [(*row[:3], json.loads(row[3]), row[4]) for row in versions] == [
        (pk, hashed(f"PLAIN {pk}"), "member", {"brand": brand}, is_active)
        for pk, brand, is_active in [
            ("ann", "visa", False),
            ("ann", "amex", False),
            ("ann", "diners", True),
            ("bob", "visa", True),
        ]
    ]
    assert select(old, "pk, sk", "people_profiles") == [("ann", "PROFILE"), ("bob", "PROFILE")]
    assert run("verify", "users").differences == 0


@both_stores
def test_a_snapshot_goes_on_from_where_it_was_stopped(old, sim):
    sim.table("events").put(item("e0", -1))
    result = run("sync", "events")
    assert (result.generation, result.items, result.changes, result.unloaded) == (1, EVENTS - 10, 1, [])
    rows = select(old, "pk, data, _fivetran_deleted", "events", "1")
    expected = {f"e{number}": {"v": number, "email": "shown"} for number in range(EVENTS)} | {"e0": {"v": -1}}
    assert {pk: json.loads(data) for pk, data, is_deleted in rows if not is_deleted} == {
        pk: {"pk": pk} | data for pk, data in expected.items()
    }


def test_a_resync_that_was_pending_is_done(old, tmp_path):
    pending = shutil.copy(RECORDED / "resyncs.json", tmp_path / ".tailrace.toml.resyncs.json")
    with running(tmp_path, FILE.read_text().partition("[connections.scans]")[0]) as site:
        eventually(lambda: not pending.exists(), site.status)
        site.await_phase("live", "users", "events")
    assert (run("status", "users").generation, run("status", "events").generation) == (2, 1)


def test_the_keys_of_a_connection_to_files_keep_their_meaning(old, tmp_path):
    (tmp_path / "scan.json").write_text(json.dumps({"Items": [order("ann", 1, "1"), order("ann", 2, "2")]}))
    (outcome,) = tailrace.Config(shutil.copy(FILE, tmp_path), connections="scans").sync()
    assert outcome.error is None
    assert type(old)(tmp_path / "scans.duckdb").query("SELECT sum(total) FROM scanned_order") == [(3,)]


def test_its_forwarded_records_give_the_rows_that_a_snapshot_would(sim, duckdb_warehouse):
    table, stream = sim.create_table("orders", partitions=1), sim.create_kinesis_stream("changes")
    table.put(item("scanned", 2, **FORWARDED))
    table.kinesis_destination = stream.arn
    ends = "kinesis://changes?table=orders", duckdb_warehouse.location
    tailrace.sync(*ends, block="ssn", hash="email")
    shop.forward(table)
    for line in (RECORDED / "forwarded.jsonl").read_bytes().splitlines():
        stream.put(line, json.loads(line)["key_digest"])
    result = tailrace.sync(*ends)
    assert (result.generation, result.items, result.changes, result.unloaded) == (1, 0, 6, [])
    rows = {row.pop("pk"): row for row in duckdb_warehouse.rows("orders", system=["_tailrace_deleted"])}
    assert rows["kept"] == rows["scanned"]
    assert (rows["kept"]["email"], "ssn" in rows["kept"]) == (hashed("ann@example.com"), False)
    assert {pk for pk, row in rows.items() if row["_tailrace_deleted"]} == {"deleted", "expired"}
