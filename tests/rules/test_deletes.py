"""Deletes by TTL, and erasing."""

import json
import re

import pytest

from tailrace import Config
from tailrace.errors import TailraceError, UsageError
from tailrace.model.changes import STREAM_RANK, Change, version
from tailrace.model.types import pin
from tests.destinations.replica import Replica
from tests.model.oracle import item_of
from tests.rules.masks import SECRET

FLAGS = ("pk", "_tailrace_deleted", "_tailrace_expired")


def expire_and_delete(shop, **rules):
    for pk in ("deleted", "expired", "live"):
        shop.put(pk, v=1)
    shop.sync(**rules)
    shop.delete("deleted")
    shop.delete("expired", ttl=True)
    shop.sync()


def test_a_delete_by_ttl_is_told_apart(shop):
    expire_and_delete(shop, history=True)
    expected = [("deleted", True, False), ("expired", True, True), ("live", False, False)]
    assert shop.rows(*FLAGS) == shop.rows(*FLAGS, table="orders_history") == expected


def test_an_archive_is_spared_by_sweep_and_verify(shop):
    expire_and_delete(shop, keep_expired=True)
    shop.sync(resync=True)
    assert shop.verify(repair=True).differences == 0
    assert shop.rows(*FLAGS) == [("deleted", True, False), ("expired", False, True), ("live", False, False)]
    shop.sync(keep_expired=False)
    assert shop.rows(*FLAGS)[1] == ("expired", True, True)


def test_an_archived_item_that_is_written_again_is_an_ordinary_row(duck):
    expire_and_delete(duck, keep_expired=True, history=True)
    duck.put("expired", v=2)
    duck.sync()
    assert duck.rows(*FLAGS, "v")[1] == ("expired", False, False, 2)
    assert duck.rows("pk", "v", "_tailrace_active", table="orders_history")[1:3] == [
        ("expired", 1, False),
        ("expired", 2, True),
    ]


def test_erase_clears_every_value_and_unread_records_restore_none(shop):
    shop.put("PLAIN", name="PLAIN", age="PLAIN", essay="PLAIN" * 20_000)
    shop.put("other", name="kept")
    shop.sync(history=True, types={"age": pin("integer")})
    shop.put("PLAIN", name="PLAIN 2")
    shop.delete("PLAIN")

    result = shop.erase("PLAIN", "unknown")
    assert result.rows == [2, 0]
    assert any("point-in-time recovery" in place for place in result.other_copies)
    for resync in (False, True):
        shop.sync(resync=resync)
        assert "PLAIN" not in shop.everything()
    assert shop.rows("name", table="orders_history") == [("kept",)]
    assert shop.verify().differences == 0
    if objects := getattr(shop.warehouse, "objects", None):
        assert [url for url in objects() if b"PLAIN" in shop.warehouse.read(url)] == []


@pytest.mark.in_a_file
def test_erase_leaves_nothing_in_the_files_and_the_key_can_be_used_again(duck):
    duck.put("a", name="PLAIN")
    duck.sync(history=True, keep_expired=True)
    duck.delete("a", ttl=True)
    duck.sync()
    duck.erase('{"pk": "a"}')
    assert b"PLAIN" not in duck.warehouse.files()
    duck.put("a", name="someone else")
    duck.sync()
    assert duck.rows("pk", "name") == duck.rows("pk", "name", table="orders_history") == [("a", "someone else")]


def test_a_running_sync_learns_of_an_erasure(duckdb_warehouse):
    orders = Replica(duckdb_warehouse)
    orders.write({"id": "a", "name": "PLAIN"})
    orders.erase({"id": "a"}, time=10)
    orders.commit(Change(item_of({"id": "a", "name": "PLAIN"}), version(1, STREAM_RANK, 2), time=10))
    assert orders.values() == []


def test_an_item_that_still_exists_is_not_erased(duck):
    duck.put("a", v=1)
    duck.sync()
    with pytest.raises(TailraceError, match="--item number 2 still exists"):
        duck.erase("b", "a")
    with pytest.raises(UsageError, match="number 1 is not a key"):
        duck.erase('{"id": "a"}')
    assert duck.rows("v") == [(1,)]


@pytest.mark.parametrize("change", ["revealed", "another secret"])
def test_erase_finds_the_rows_that_a_key_left_under_an_earlier_hash(duck, monkeypatch, change):
    duck.put("a", name="PLAIN")
    duck.sync(hash=("pk",))
    duck.erase("b")
    if change == "revealed":
        duck.rules |= {"hash": (), "reveal": ("pk",)}
    else:
        monkeypatch.setenv("TAILRACE_HASH_SECRET", "another secret of good length")
        monkeypatch.setenv("TAILRACE_FORMER_HASH_SECRET", SECRET)
    duck.sync(resync=True)
    duck.delete("a")
    assert duck.erase("a").rows == [2]
    assert duck.rows("name") == []


def test_an_erasure_outlasts_the_hashing_of_the_rest_of_the_key(duck):
    duck.sim.delete_table("orders")
    duck.table = duck.sim.create_table("orders", {"pk": "S", "sk": "N"}, partitions=1)
    duck.sync(hash=("pk",))
    duck.put("a", sk=1, name="PLAIN")
    duck.table.delete(duck.table.items()[0])
    duck.erase("a,1")
    duck.sync(hash=("pk", "sk"))
    assert "PLAIN" not in duck.everything()


@pytest.mark.parametrize(
    "rules", ['split = { by = "t", prefixes = { a = "A", b = "B" } }', 'types = { id = "timestamp" }']
)
def test_erase_finds_a_numeric_key_of_a_file_whatever_its_columns_are(duckdb_warehouse, tmp_path, rules):
    settings = f'source = "items.json"\ndestination = "shop.duckdb"\ndest_table = "orders"\nkey = "id"\n{rules}'
    (tmp_path / "t.toml").write_text(f"[connections.a]\n{settings}")
    config = Config(tmp_path / "t.toml", tables=["orders"])
    for number in (7, 8):
        item = {"id": {"N": str(number)}, "t": {"S": "A"}, "name": {"S": f"PLAIN {number}"}}
        (tmp_path / "items.json").write_text(json.dumps({"Item": item}))
        config.sync()
    assert re.search("still exists.*and sync first", str(config.erase(item="8")[0].error))
    assert config.erase(item="7")[0].result.rows == [1]
    assert b"PLAIN 7" not in duckdb_warehouse.path.read_bytes()


@pytest.mark.parametrize("shop", ["postgres"], indirect=True)
def test_erase_leaves_no_sample_in_the_statistics_of_a_table_that_it_empties(shop):
    shop.sync(history=True)
    for v in (1, 2):
        shop.put("a", name="PLAIN", v=v)
    shop.delete("a")
    shop.sync()
    shop.warehouse.execute("ANALYZE orders_history")
    shop.erase("a")
    assert shop.warehouse.query("SELECT attname FROM pg_stats WHERE most_common_vals::TEXT LIKE '%PLAIN%'") == []
    assert shop.rows("name", table="orders_history") == []
