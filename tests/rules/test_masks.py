"""Blocking and hashing. Every value that must not be stored has PLAIN in it."""

import logging

import pytest

from tailrace.errors import TailraceError, UsageError
from tailrace.model.checkpoint import Mode
from tailrace.model.rules import Rules, TypeChange
from tailrace.model.types import pin
from tests.rules.masks import hashed

MASKS = {"block": ("card", "homes.street"), "hash": ("email", "profile.phone")}


def put_person(shop, pk, version=1):
    homes = [{"street": "PLAIN street", "city": "Oslo"}]
    shop.put(pk, version=version, card="PLAIN card", email="PLAIN@a", homes=homes, profile={"phone": "PLAIN 1"})


def live_a_little(shop, **rules):
    put_person(shop, "a")
    put_person(shop, "gone")
    shop.sync(history=True, **rules)
    shop.sim.advance(2)
    put_person(shop, "a", 2)
    shop.delete("gone")
    shop.sync()


@pytest.mark.parametrize("from_the_start", [True, False], ids=["masked", "scrubbed"])
@pytest.mark.usefixtures("each_decoder")
def test_no_plain_value_is_stored(shop, caplog, from_the_start):
    caplog.set_level(logging.DEBUG, "tailrace")
    live_a_little(shop, **MASKS if from_the_start else {})
    assert ("PLAIN" in shop.everything()) is not from_the_start
    spans = shop.rows("pk", "version", "_tailrace_start", "_tailrace_end", table="orders_history")

    assert shop.sync(**MASKS).items == 0
    assert "PLAIN" not in shop.everything() + caplog.text
    masked = (hashed("PLAIN@a"), '[{"city":"Oslo"}]', f'{{"phone":"{hashed("PLAIN 1")}"}}')
    assert shop.rows("email", "homes", "profile") == [masked] * 2
    assert shop.rows("email", "homes", "profile", table="orders_history") == [masked] * 3
    assert shop.rows("pk", "version", "_tailrace_start", "_tailrace_end", table="orders_history") == spans
    assert "card" not in shop.warehouse.types("orders")
    assert shop.verify().differences == 0
    shop.sync(resync=True)
    assert len(shop.rows("pk", table="orders_history")) == 3


@pytest.mark.parametrize("mode", Mode)
@pytest.mark.in_a_file
def test_a_scrub_leaves_nothing_in_the_files(duck, mode):
    duck.sync(mode=mode, history=True)
    live_a_little(duck)
    assert b"PLAIN" in duck.warehouse.files()
    duck.sync(**MASKS)
    assert b"PLAIN" not in duck.warehouse.files()
    assert duck.verify().differences == 0


@pytest.mark.usefixtures("each_decoder")
def test_a_rescued_value_is_scrubbed(shop):
    shop.put("a", age="PLAIN")
    shop.sync(types={"age": pin("integer")})
    assert shop.rows("age", "_tailrace_rescued") == [(None, '{"age":"PLAIN"}')]
    shop.sync(types={}, hash=("age",))
    assert shop.rows("age", "_tailrace_rescued") == [(hashed("PLAIN"), None)]


@pytest.mark.parametrize("shop", ["redshift"], indirect=True)
def test_a_value_that_redshift_keeps_in_s3_is_scrubbed(shop, redshift_warehouse):
    shop.put("a", essay="PLAIN" * 20_000, other="x" * 100_000)
    shop.sync()
    shop.sync(block=("essay",))
    assert [url for url in redshift_warehouse.objects() if b"PLAIN" in redshift_warehouse.read(url)] == []
    assert shop.rows("other") == [("x" * 100_000,)]


@pytest.mark.usefixtures("each_decoder")
def test_a_hash_is_the_same_whether_made_on_arrival_or_by_a_scrub(shop):
    values = {"n": 7, "b": b"\0\xff", "f": True, "m": {"x": [1, "a"]}, "z": None}
    shop.put("scrubbed", **values)
    shop.sync()
    shop.put("arrived", **values)
    shop.sync(hash=tuple(values))
    assert shop.rows(*values) == [(hashed("7"), hashed("AP8="), hashed("true"), hashed('{"x":[1,"a"]}'), None)] * 2


@pytest.mark.parametrize("from_the_start", [True, False], ids=["masked", "scrubbed"])
@pytest.mark.usefixtures("each_decoder")
def test_a_key_can_be_hashed(shop, from_the_start):
    for pk in ("PLAIN a", "PLAIN b"):
        shop.put(pk, v=1)
    shop.sync(history=True, hash=("pk",) if from_the_start else ())
    shop.put("PLAIN a", v=2)
    shop.delete("PLAIN b")
    shop.sync(hash=("pk",))
    assert "PLAIN" not in shop.everything()
    assert set(shop.rows("pk", "v", "_tailrace_deleted")) == {
        (hashed("PLAIN a"), 2, False),
        (hashed("PLAIN b"), 1, True),
    }

    shop.put("PLAIN c", v=3)
    shop.delete("PLAIN a")
    result = shop.verify(repair=True)
    assert sorted(each.problem for each in result.listed) == ["extra", "missing"]
    assert "PLAIN" not in repr(result) + shop.everything()
    assert shop.verify().differences == 0


def test_a_key_cannot_be_blocked(duck):
    with pytest.raises(UsageError, match="pk is part of the key"):
        duck.sync(block=("pk",))


def test_a_changed_or_missing_secret_is_noticed(duck, monkeypatch):
    duck.put("a", email="a@a")
    duck.sync(hash=("email",))
    monkeypatch.delenv("TAILRACE_HASH_SECRET")
    with pytest.raises(UsageError, match="TAILRACE_HASH_SECRET is not set"):
        duck.sync()
    monkeypatch.setenv("TAILRACE_HASH_SECRET", "another secret of good length")
    for job in (duck.sync, duck.verify):
        with pytest.raises(UsageError, match="TAILRACE_HASH_SECRET is not the secret"):
            job()
    duck.sync(resync=True)
    assert duck.rows("email") == [(hashed("a@a", "another secret of good length"),)]


def test_revealing_needs_a_resync(duck):
    duck.put("a", email="a@a", card="1")
    duck.sync(hash=("email",), block=("card",))
    with pytest.raises(UsageError, match="card is no longer blocked"):
        duck.sync(hash=(), block=(), reveal=("email", "card"))
    duck.sync(resync=True)
    assert duck.rows("email", "card") == [("a@a", "1")]


def test_verify_waits_for_the_scrub_of_a_new_mask(duck):
    duck.sync()
    duck.put("PLAIN", card="PLAIN")
    with pytest.raises(TailraceError, match="still holds card in plain form"):
        duck.verify(repair=True, rules=Rules(block=("card",)))
    assert duck.rows("pk") == []


@pytest.mark.usefixtures("each_decoder")
def test_a_scrub_takes_no_rescued_text_for_binary_nor_binary_for_text(duck):
    duck.put("a", binary=b"x", text="x", card=1)
    duck.sync(on_type_change=TypeChange.RESCUE)
    duck.put("b", binary="test", text=b"\1\2")
    duck.sync()
    duck.sync(block=("card",))
    rows = duck.rows("pk", "binary", "text", "_tailrace_rescued")
    assert rows == [("a", b"x", "x", None), ("b", None, None, '{"binary":"test","text":"AQI="}')]


@pytest.mark.in_a_file
@pytest.mark.in_sql
def test_a_file_that_cannot_be_copied_fails_the_scrub_and_only_warns_afterwards(duck, caplog):
    duck.put("a", card="PLAIN")
    duck.sync()
    duck.warehouse.execute(
        "CREATE TABLE own (id INT PRIMARY KEY, parent INT REFERENCES own (id));"
        "INSERT INTO own VALUES (1, NULL); INSERT INTO own VALUES (2, 1)"
    )
    with pytest.raises(TailraceError, match="foreign key"):
        duck.sync(block=("card",))
    duck.put("b")
    duck.sync()
    assert duck.rows("pk") == [("a",), ("b",)]
    assert "not yet from the files" in caplog.text
    duck.warehouse.execute("DROP TABLE own")
    duck.sync()
    assert b"PLAIN" not in duck.warehouse.files()
