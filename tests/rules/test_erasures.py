"""An erasure belongs to the source table, confirms no guess, and outlasts the secret."""

import pytest

from tailrace.errors import TailraceError, UsageError
from tailrace.model.checkpoint import SnapshotState
from tailrace.model.keys import key_digest
from tailrace.model.secret import secret_check
from tailrace.model.types import pin
from tests.destinations.replica import Replica
from tests.engine.virtual import run_sync
from tests.model.oracle import item_of
from tests.rules.masks import SECRET

OTHER_SECRET = "another secret of good length"


def come_and_go(shop, pk="PLAIN"):
    """The stream keeps both records, and a table that begins now reads them."""
    shop.put(pk, name="PLAIN name")
    shop.delete(pk)


def test_it_reaches_every_table_of_the_source_and_later_ones(shop):
    shop.put("PLAIN", name="PLAIN name")
    shop.put("other", name="kept")
    shop.sync(history=True)
    shop.name = "renamed"
    shop.sync(hash=("pk",))
    shop.delete("PLAIN")
    result = shop.erase("PLAIN")
    assert (result.rows, result.unfinished) == ([4], [])
    assert sorted(result.tables) == ["orders", "orders_history", "renamed", "renamed_history"]
    shop.name = "later"
    shop.sync(hash=(), reveal=("pk",))
    assert "PLAIN" not in shop.everything()
    assert shop.rows("name", table="later") == shop.rows("name") == [("kept",)]


def test_it_outlives_a_drop_and_needs_no_row_under_the_new_name(duck):
    come_and_go(duck)
    duck.sync()
    duck.name = "renamed"
    assert duck.erase("PLAIN").rows == [1]
    duck.warehouse.execute("DROP TABLE orders")
    duck.sync()
    assert "PLAIN" not in duck.everything()


@pytest.mark.in_a_file
@pytest.mark.in_sql
def test_nothing_that_stays_confirms_a_guessed_key(duck):
    come_and_go(duck)
    duck.sync()
    duck.erase("PLAIN")
    ((seal,),) = set(duck.warehouse.query("SELECT seal FROM _tailrace_erased"))
    duck.sync(resync=True)
    digest = key_digest(item_of({"pk": "PLAIN"}), ("pk",))
    assert digest.hex() not in duck.everything().replace("-", "")
    assert seal.rpartition(":")[2].encode() not in duck.warehouse.path.read_bytes()


def test_it_needs_no_secret(duck, monkeypatch):
    monkeypatch.delenv("TAILRACE_HASH_SECRET")
    duck.sync()
    come_and_go(duck)
    duck.erase("PLAIN")
    duck.sync()
    assert duck.rows("pk") == []


@pytest.mark.parametrize("change", ["reveal", "another secret", "no secret"])
def test_an_erasure_of_a_hashed_key_outlasts_the_hash(duck, monkeypatch, change):
    duck.put("other", name="kept")
    duck.run(hash="pk")
    come_and_go(duck)
    duck.erase("PLAIN")
    flags = {} if change == "another secret" else {"reveal": "pk"}
    if change != "reveal":
        monkeypatch.setenv("TAILRACE_HASH_SECRET", OTHER_SECRET if change == "another secret" else "")
        with pytest.raises(UsageError, match="erasures of this source are sealed"):
            duck.run(resync=True, **flags)
        monkeypatch.setenv("TAILRACE_FORMER_HASH_SECRET", SECRET)
    duck.run(resync=True, **flags)
    monkeypatch.delenv("TAILRACE_FORMER_HASH_SECRET", raising=False)
    duck.run(resync=True)
    assert set(duck.rows("name")) == {("kept",)}


def test_the_first_refusal_of_another_secret_says_how_to_change_it(duck, monkeypatch):
    duck.put("other")
    duck.run(hash="pk")
    monkeypatch.setenv("TAILRACE_HASH_SECRET", OTHER_SECRET)
    with pytest.raises(UsageError, match=r"cannot go on as it is.*set TAILRACE_FORMER_HASH_SECRET to the old one"):
        duck.run()


@pytest.mark.in_sql
def test_erasures_are_given_up_only_by_naming_their_secret_as_lost(duck, monkeypatch, caplog):
    duck.put("other")
    duck.run(hash="pk")
    duck.erase("gone")
    monkeypatch.setenv("TAILRACE_HASH_SECRET", OTHER_SECRET)
    monkeypatch.setenv("TAILRACE_FORMER_HASH_SECRET", f"lost:{secret_check(SECRET.encode())}")
    duck.run(resync=True)
    assert "Forgetting the erasures" in caplog.text
    assert duck.warehouse.query("SELECT count(*) FROM _tailrace_erased") == [(0,)]


def test_no_saved_cursor_holds_an_erased_key(duckdb_warehouse):
    orders = Replica(duckdb_warehouse)
    cursors = {"0": '{"id":{"S":"PLAIN"}}', "1": '{"id":{"S":"other"}}'}
    orders.advance(loads=(SnapshotState("scan", segments=2, cursors=cursors),))
    orders.write({"id": "PLAIN"})
    orders.erase({"id": "PLAIN"}, time=10)
    for _ in range(2):
        assert orders.destination.peek().checkpoint.loads[0].cursors == cursors | {"0": ""}
        assert b"PLAIN" not in duckdb_warehouse.path.read_bytes()
        orders.commit()  # the sync that was running still has that cursor


@pytest.mark.parametrize(
    ("kind", "rules"),
    [("S", {}), ("S", {"hash": ("pk",)}), ("N", {}), ("N", {"types": {"pk": pin("decimal(9,2)")}})],
    ids=["text", "hashed", "number", "pinned"],
)
def test_a_partition_is_erased_with_its_deleted_and_unread_items(shop, kind, rules):
    shop.sim.delete_table("orders")
    shop.table = shop.sim.create_table("orders", {"pk": kind, "sk": "S"})
    customer, other = ("7", "8") if kind == "S" else (7, 8)
    for sk in ("profile", "order 1", "order 2"):
        shop.put(customer, sk=sk, street="PLAIN street")
    shop.put(other, sk="profile", street="kept")
    shop.sync(history=True, **rules)
    with pytest.raises(TailraceError, match="--partition number 1 still has items"):
        shop.erase(partitions=["7"])
    shop.put(customer, sk="unread", street="PLAIN street")
    for item in shop.table.items():
        if item["pk"] == {kind: "7"}:
            shop.table.delete({"pk": item["pk"], "sk": item["sk"]})

    before = shop.everything()
    counted = shop.erase(partitions=["7"], dry_run=True)
    assert (counted.rows, counted.items, shop.everything()) == ([6], 3, before)
    assert shop.erase(partitions=["7"]).rows == [6]
    shop.sync()
    assert "PLAIN" not in shop.everything()
    shop.put(customer, sk="profile", street="new customer")
    shop.sync()
    assert shop.rows("street") == [("kept",), ("new customer",)]
    assert shop.verify().differences == 0


def test_a_partition_spares_an_item_whose_sort_key_has_the_same_value(duck):
    duck.sim.delete_table("orders")
    duck.table = duck.sim.create_table("orders", {"pk": "S", "sk": "S"})
    duck.sync()
    duck.put("group#1", sk="user#42")
    duck.erase(partitions=["user#42"])
    duck.sync()
    assert duck.rows("pk", "sk") == [("group#1", "user#42")]


def test_an_erasure_does_not_pass_to_another_source_under_the_same_name(duck):
    come_and_go(duck, "a")
    duck.sync()
    duck.erase("a")
    duck.warehouse.execute("DROP TABLE orders")
    duck.sim.create_table("other").put({"pk": {"S": "a"}})
    run_sync(*duck.ends(), name="other")
    assert duck.rows("pk") == [("a",)]
