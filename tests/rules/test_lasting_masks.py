"""Masks belong to the source table: only a reveal lifts one."""

import pytest

from tailrace.errors import UsageError
from tailrace.model.consequences import RefusedError
from tailrace.model.rules import TypeChange
from tailrace.model.secret import secret_check
from tests.engine.virtual import run_sync
from tests.rules.masks import SECRET, hashed

OTHER_SECRET = "another secret of good length"


def test_masks_outlive_a_drop(shop):
    shop.put("a", ssn="PLAIN", email="PLAIN@")
    shop.run(block="ssn", hash="email")
    for _ in range(2):
        shop.warehouse.execute("DROP TABLE orders")
        shop.warehouse.destination().open()  # as a run that fails before its first commit
        shop.run()
        assert shop.rows("email") == [(hashed("PLAIN@"),)]
        assert "PLAIN" not in shop.everything()


def test_masks_hold_under_another_name_until_they_are_revealed_there(duck):
    duck.put("a", ssn="PLAIN")
    duck.run(block="ssn")
    duck.name = "renamed"
    duck.run()
    assert "PLAIN" not in duck.everything()
    duck.name = "restricted"
    duck.run(reveal="ssn")
    assert duck.rows("ssn", table="restricted") == [("PLAIN",)]
    duck.name = "orders"
    assert duck.run().plain_copies == []


@pytest.mark.parametrize("then", ["sync", "resync", "drop", "rename"])
def test_a_line_that_is_lost_from_the_file_reveals_nothing(duck, then):
    duck.put("a", ssn="PLAIN")
    duck.sync(block=("ssn",))
    if then == "drop":
        duck.warehouse.execute("DROP TABLE orders")
    duck.name = "renamed" if then == "rename" else "orders"
    with pytest.raises(RefusedError, match=r'reveal = \["ssn"\]') as raised:
        duck.sync(block=(), resync=then != "sync")
    assert "resync" not in str(raised.value)
    assert "PLAIN" not in duck.everything()
    duck.sync(reveal=("ssn",), resync=True)
    assert duck.rows("ssn", table=duck.name) == [("PLAIN",)]


def test_a_new_mask_names_each_plain_copy_until_that_is_scrubbed(shop):
    shop.put("a", email="PLAIN")
    shop.sync(history=True)
    shop.name = "renamed"
    for _ in range(2):
        (copy,) = shop.sync(hash=("email",)).plain_copies
        assert "email is still plain in orders and orders_history" in copy
    shop.name = "orders"
    with pytest.raises(RefusedError, match="hashed in table renamed"):  # neither scrubbed nor filled unasked
        shop.run()
    shop.sim.delete_table("orders")
    assert shop.scrub(hash="email").scrubbed == ["email"]
    assert "PLAIN" not in shop.everything()
    assert shop.scrub(hash="email").scrubbed == []


@pytest.mark.in_a_file
def test_a_plain_copy_that_is_dropped_leaves_nothing_in_the_files(duck):
    duck.put("a", email="PLAIN")
    duck.run()
    duck.name = "renamed"
    duck.run(hash="email")
    duck.warehouse.execute("DROP TABLE orders")
    assert b"PLAIN" in duck.warehouse.files()
    assert duck.run().plain_copies == []
    assert b"PLAIN" not in duck.warehouse.files()


def test_a_scrub_lifts_no_mask_and_judges_by_the_stored_rows(duck):
    duck.put("a", ssn="1", email="ann@example.com", login="ann@example.com")
    duck.run(block="ssn")
    for flags, finding in [({"reveal": "ssn"}, "needs `tailrace resync`"), ({"hash": "email"}, "login repeats")]:
        with pytest.raises(UsageError, match=finding):
            duck.scrub(**flags)


def test_a_second_table_is_not_hashed_under_another_secret(duck, monkeypatch):
    duck.put("a", email="a@a")
    duck.run(hash="email")
    duck.name = "second"
    duck.run()
    monkeypatch.setenv("TAILRACE_HASH_SECRET", OTHER_SECRET)
    for duck.name in ("third", "second"):
        with pytest.raises(RefusedError, match="not the secret that table orders is hashed under"):
            duck.run(resync=True)
    monkeypatch.setenv("TAILRACE_FORMER_HASH_SECRET", f"lost:{secret_check(SECRET.encode())}")
    duck.run(resync=True)
    monkeypatch.delenv("TAILRACE_FORMER_HASH_SECRET")
    duck.name = "orders"
    duck.run(resync=True)
    assert duck.rows("email") == duck.rows("email", table="second") == [(hashed("a@a", OTHER_SECRET),)]


@pytest.mark.parametrize("secret", [f"{SECRET}\r", f"{SECRET}\n", f" {SECRET}"])
def test_a_secret_with_a_stray_space_is_refused(duck, monkeypatch, secret):
    duck.put("a", email="a@a")
    monkeypatch.setenv("TAILRACE_HASH_SECRET", secret)
    with pytest.raises(RefusedError, match="space or a line break"):
        duck.run(hash="email")


@pytest.mark.parametrize("stream", ["NEW_AND_OLD_IMAGES", "NEW_IMAGE"])
@pytest.mark.parametrize("attribute", ["email", "pk"])
def test_hash_reveal_hash_hashes_each_value_once(shop, attribute, stream):
    shop.sim.delete_table("orders")
    shop.table = shop.sim.create_table("orders", stream=stream)
    for name in ("live", "early", "late"):
        shop.put(name, email=name)
    shop.run(hash=attribute, history=True)
    shop.sim.advance(2)
    shop.delete("early")
    shop.run()
    shop.delete("late")
    shop.sim.advance(2)
    shop.run(reveal=attribute, resync=True)
    shop.sim.advance(2)
    shop.run(hash=attribute)
    expected = {(hashed(name),) for name in ("live", "early", "late")}
    assert sorted(shop.rows(attribute)) == sorted(expected)
    assert set(shop.rows(attribute, table="orders_history")) == expected
    assert shop.rows("_tailrace_active", table="orders_history").count((True,)) == 1
    assert shop.verify().differences == 0


def test_a_plain_value_that_looks_like_a_hash_is_still_hashed(duck):
    token = "ab" * 32
    duck.put("a", token=token)
    duck.put("b", token=token)
    duck.run(hash="token")
    duck.run(reveal="token", resync=True)
    duck.delete("b")
    duck.run()
    duck.run(hash="token")
    assert duck.rows("token") == [(hashed(token),)] * 2


def test_one_of_two_spellings_is_revealed_and_the_other_not_hashed_again(duck):
    duck.put("a", email="lower", Email="upper")
    duck.sync(hash=("email",))
    duck.sync(hash=('"Email"',), reveal=("email",), resync=True)
    (row,) = duck.warehouse.destination().read()
    assert row.attributes == {"pk": "a", "email": "lower", "Email": hashed("upper")}
    duck.sync(hash=("email",), reveal=())
    (row,) = duck.warehouse.destination().read()
    assert row.attributes == {"pk": "a", "email": hashed("lower"), "Email": hashed("upper")}


def test_a_sync_that_is_running_takes_over_another_tables_new_mask(duck):
    duck.put("a")
    duck.run()
    runtime, destination = duck.ends()

    def observe(progress):
        if progress.phase == "live" and duck.name == "orders":
            duck.name = "second"
            duck.run(block="ssn", optional="ssn")
            duck.put("b", ssn="PLAIN")
        elif len(duck.rows("pk")) == 2 or runtime.now() > 300:
            runtime.stop.set()

    run_sync(runtime, destination, observe, follow=True)
    assert (duck.rows("pk"), "PLAIN" in duck.everything()) == ([("a",), ("b",)], False)


def test_a_rescued_map_counts_as_a_plain_copy(duck):
    duck.put("a", address="text")
    duck.sync(on_type_change=TypeChange.RESCUE)
    duck.put("b", address={"street": "PLAIN"})
    duck.sync()
    duck.name = "second"
    assert "still plain in orders" in duck.run(block="address.street").plain_copies[0]
