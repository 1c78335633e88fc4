"""What format 1 stored opens whole, and keeps hiding what it hid."""

import json
from pathlib import Path

import pytest

import tailrace
from tailrace.model.keys import key_digest
from tailrace.sources import stream_reader
from tests.formats.source import START, fill
from tests.items import item, key
from tests.model.oracle import item_of
from tests.rules.masks import SECRET, hashed
from tests.sim import Simulator

SOURCE = "dynamodb://orders"
ITS_SECRET = f"{SECRET}\r"


@pytest.fixture
def sim(_loopback_only, monkeypatch):
    with Simulator(seed=0, start=START) as simulator:
        monkeypatch.setenv("AWS_ENDPOINT_URL", simulator.url)
        yield simulator


@pytest.fixture
def table(sim, monkeypatch):
    monkeypatch.setattr(stream_reader, "EMPTY_PAGES", 2)
    monkeypatch.setenv("TAILRACE_HASH_SECRET", ITS_SECRET)
    table = fill(sim)
    table.delete(key("erased"))
    return table


@pytest.fixture
def old(duckdb_warehouse, table):
    duckdb_warehouse.execute(Path(__file__).with_name("format_1.sql").read_text(encoding="utf-8"))
    return duckdb_warehouse


def test_it_is_read_without_a_change(old):
    before = old.path.read_bytes()
    assert tailrace.status(SOURCE, old.location).live_rows == 1
    assert tailrace.verify(SOURCE, old.location).differences == 0
    assert tailrace.plan(SOURCE, old.location).ok
    assert old.path.read_bytes() == before


def test_a_sync_goes_on_where_it_was_under_the_same_masks(old, table):
    table.put(item("new", email={"S": "a@a"}, ssn={"S": "PLAIN"}, **{"price€": {"S": "PLAIN"}}))
    result = tailrace.sync(SOURCE, old.location)
    assert (result.generation, result.items) == (1, 0)
    assert old.query("SELECT email FROM orders WHERE pk = 'new'") == [(hashed("a@a", ITS_SECRET),)]
    assert old.query("SELECT pk FROM orders ORDER BY pk") == [("kept",), ("new",)]
    content = old.path.read_bytes()
    assert b"PLAIN" not in content
    assert key_digest(item_of({"pk": "erased"}), ("pk",)).hex().encode() not in content


@pytest.mark.parametrize("is_migrated", [False, True])
def test_its_masks_and_erasures_hold_for_another_table(old, is_migrated):
    if is_migrated:
        tailrace.sync(SOURCE, old.location)
    tailrace.sync(SOURCE, old.location, dest_table="later")
    assert old.rows("later") == [{"pk": "kept", "v": 1, "email": hashed("PLAIN email of kept", ITS_SECRET)}]


def test_a_rule_that_it_had_accepted_is_judged_for_near_misses(old, table):
    table.put(item("new", ssm={"S": "PLAIN"}))
    with pytest.raises(tailrace.UsageError, match="ssm resembles it"):
        tailrace.sync(SOURCE, old.location, dest_table="dropped")


def test_the_unkeyed_digests_go_with_their_last_table(old):
    for name in ("orders", "dropped"):
        tailrace.sync(SOURCE, old.location, dest_table=name)
    assert ("_tailrace_erasures",) not in old.query("SHOW TABLES")


def test_a_split_keeps_the_entities_that_it_had_made_of_whole_values(old, table):
    ((checkpoint, layouts),) = old.query(
        "SELECT checkpoint, layouts FROM _tailrace_checkpoints WHERE table_name = 'orders'"
    )
    checkpoint, layouts = json.loads(checkpoint), json.loads(layouts)
    checkpoint["rules"]["split"] = {"by": "pk", "separator": "#"}
    layouts["tables"].append(layouts["tables"][0] | {"name": "orders_profile", "entity": "PROFILE"})
    old.execute(f"""
        UPDATE _tailrace_checkpoints SET checkpoint = '{json.dumps(checkpoint)}', layouts = '{json.dumps(layouts)}'
        WHERE table_name = 'orders';
        CREATE TABLE orders_profile AS FROM orders LIMIT 0
    """)
    for pk in ("PROFILE", "ann@x.com"):
        table.put(item(pk))
    tailrace.sync(SOURCE, old.location)
    assert old.query("SELECT pk FROM orders_profile") == [("PROFILE",)]
    assert old.query("SELECT pk FROM orders ORDER BY pk") == [("ann@x.com",), ("kept",)]
