"""Every destination keeps one row for each key, at its highest version."""

from datetime import UTC, datetime
from itertools import permutations

import pytest

from tailrace.errors import TailraceError
from tailrace.model.changes import Change, version
from tailrace.model.checkpoint import Mode
from tailrace.model.types import ColumnType, Kind
from tailrace.model.values import Value
from tests.destinations.replica import Replica, delete, put
from tests.model.oracle import item_of


@pytest.mark.parametrize("split", ["one batch", "one commit", "three commits"])
def test_the_highest_version_wins_in_every_order_and_when_repeated(orders, split):
    histories = []
    for key, order in enumerate(permutations(range(3))):
        kept = [put({"id": key, "v": "old"}, 9), delete({"id": key}, 10), put({"id": key, "v": "new"}, 10**39)]
        last = {"id": key + 10, "v": "last"}
        gone = [put(last | {"v": "old"}, 9), put(last, 10), delete({"id": key + 10}, 11, last)]
        histories += [[changes[index] for index in order] for changes in (kept, gone)]
    steps = list(zip(*histories, strict=True))
    batches = [orders.batch(*step) for step in steps]
    commits = {
        "one batch": [[orders.batch(*(change for step in steps * 2 for change in step))]],
        "one commit": [batches * 2],
        "three commits": [[batch] for batch in batches],
    }[split]
    for commit in commits * 2:
        orders.destination.commit(commit, orders.checkpoint)
    assert orders.values() == [(key, "new", False) for key in range(6)] + [(key, "last", True) for key in range(10, 16)]


def test_a_row_holds_its_version_and_time_and_a_repeat_changes_neither(orders):
    before = datetime.now(UTC).replace(tzinfo=None)
    orders.commit(put({"id": 1}, 5))
    after = datetime.now(UTC).replace(tzinfo=None)
    orders.commit(put({"id": 1}, 5))
    (row,) = orders.rows("_tailrace_version", "_tailrace_synced", "_tailrace_rescued")
    assert row["_tailrace_version"] == version(1, 2, 5)
    assert before <= row["_tailrace_synced"] <= after
    assert row["_tailrace_rescued"] is None


def test_an_attribute_that_an_update_removed_becomes_null(orders):
    orders.write({"id": 1, "a": 1, "b": 1})
    orders.write({"id": 1, "b": None})
    assert orders.values() == [(1, None, None, False)]


@pytest.mark.parametrize(
    ("mode", "values"),
    [(Mode.UNPACKED, ["a", "b", None]), (Mode.PACKED, ['{"id":1,"v":"a"}', '{"id":2,"v":"b"}', '{"id":3}'])],
)
def test_a_delete_keeps_the_last_values_received(warehouse, mode, values):
    replica = Replica(warehouse, mode=mode)
    replica.commit(put({"id": 1, "v": "a"}, 1))
    replica.commit(delete({"id": 1}, 2), delete({"id": 2}, 2), put({"id": 2, "v": "b"}, 1), delete({"id": 3}, 2))
    assert replica.values() == [(key, value, True) for key, value in enumerate(values, 1)]


def test_a_delete_outranks_an_insert_that_arrives_late_but_not_a_new_one(orders):
    orders.commit(delete({"id": 1}, 2))
    orders.commit(put({"id": 1, "v": "late"}, 1))
    assert orders.values() == [(1, None, True)]
    orders.commit(put({"id": 1, "v": "again"}, 3))
    orders.commit(delete({"id": 1}, 2))
    assert orders.values() == [(1, "again", False)]


def test_spellings_of_one_number_are_one_key(orders):
    for spelling in ("1", "1.0", "1E0"):
        orders.write({"id": Value(N=spelling), "v": spelling})
    assert orders.values() == [(1, "1E0", False)]


def test_keys_that_only_look_alike_stay_apart(warehouse):
    keys = [(key, "x") for key in ("a", "a ", "A", "a\0b", "ab", "é", "e\u0301")] + [("ab", "c"), ("a", "bc")]
    replica = Replica(warehouse, key=("pk", "sk"))
    for round_number in (1, 2):
        replica.write(*({"pk": pk, "sk": sk, "v": round_number} for pk, sk in keys))
    assert sorted(replica.values()) == sorted((pk, sk, 2, False) for pk, sk in keys)


def test_a_sweep_flags_what_the_new_generation_did_not_write(orders):
    orders.write({"id": 1, "v": "old"}, {"id": 2, "v": "old"}, {"id": 3, "v": "old"})
    orders.remove({"id": 3})
    orders.advance(generation=2)
    orders.commit(Change(item_of({"id": 1, "v": "new"}), version(2)))
    before = orders.stamps()
    orders.advance(current_to=7)
    for _ in range(2):
        orders.destination.sweep(orders.checkpoint, {})
    assert orders.values() == [(1, "new", False), (2, "old", True), (3, "old", True)]
    assert [key for key, stamp in orders.stamps().items() if stamp != before[key]] == [orders.digest({"id": 2})]
    assert orders.destination.peek().checkpoint.current_to == 7
    summary = orders.destination.summary()
    assert (summary.live_rows, summary.deleted_rows, summary.rows_of_generation) == (1, 2, 1)
    orders.write({"id": 2, "v": "back"})
    assert orders.values()[1] == (2, "back", False)


def test_a_sweep_creates_the_table_of_an_empty_source(orders):
    orders.destination.sweep(orders.checkpoint, {"id": ColumnType(Kind.NUMBER)})
    assert (orders.types(), orders.rows()) == ({"id": "bigint"}, [])


def test_reading_by_key(orders):
    assert list(orders.destination.read()) == []
    orders.write(*({"id": key} for key in "abcd"))
    orders.remove({"id": "c"}, {"id": "d"})

    def read(keys=None):
        digests = keys if keys is None else [orders.digest({"id": key}) for key in keys]
        return "".join(sorted(row.attributes["id"] for row in orders.destination.read(digests)))

    assert (read(), read("acz"), read("")) == ("abcd", "ac", "")


def test_a_read_shows_one_moment_and_lets_commits_go_on(orders):
    orders.write({"id": 1, "v": 1}, {"id": 2, "v": 1})
    rows = orders.destination.read()
    first = next(rows)
    orders.write({"id": 1, "v": "two"}, {"id": 2, "v": "two"})
    assert [bytes(row.attributes["v"]) for row in (first, *rows)] == [b"1", b"1"]


def test_a_repair_writes_only_rows_that_are_as_they_were_seen(warehouse, orders):
    orders.commit(*(put({"id": key, "v": "wrong"}, 5) for key in (1, 2, 3)))
    seen = orders.stamps()
    orders.commit(put({"id": 2, "v": "newer"}, 6), put({"id": 5, "v": "newer"}, 6))
    mends = [put({"id": 1, "v": 1}, 5), put({"id": 2, "v": 2}, 5), delete({"id": 3}, 5)]
    batch = orders.batch(*mends, *(Change(item_of({"id": key, "v": key}), version(1)) for key in (4, 5)))

    assert warehouse.destination().repair(batch, seen) == 3
    assert warehouse.destination().repair(batch, seen) == 0
    assert orders.values() == [
        (1, "1", False),
        (2, '"newer"', False),
        (3, '"wrong"', True),
        (4, "4", False),
        (5, '"newer"', False),
    ]
    orders.commit(put({"id": 1, "v": "later"}, 6))  # the owner is still the owner, and learns of the wider column
    assert orders.values()[0] == (1, '"later"', False)


def test_a_repair_does_not_undo_a_sweep_or_reach_into_a_new_generation(orders):
    orders.write({"id": 1, "v": "a"})
    seen, outdated = orders.stamps(), orders.batch(put({"id": 1, "v": "b"}, 1))
    orders.advance(generation=2)
    orders.destination.sweep(orders.checkpoint, {})
    assert orders.destination.repair(orders.batch(put({"id": 1, "v": "b"}, 1)), seen) == 0
    with pytest.raises(TailraceError, match="is on generation 2"):
        orders.destination.repair(outdated, orders.stamps())
    assert orders.values() == [(1, "a", True)]
