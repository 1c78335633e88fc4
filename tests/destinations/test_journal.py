"""In a store without transactions, a crash after any write leaves what an undisturbed run would have."""

from decimal import Decimal
from itertools import count

import msgspec
import pytest
from msgspec.structs import replace

from tailrace.errors import OvertakenError, TailraceError
from tailrace.model.rules import Rules, Split
from tests.destinations.replica import Replica, put
from tests.engine.chaos import Killed
from tests.warehouses import StoreWarehouse

RULES = Rules(history=True, split=Split("kind"))


def move_and_widen(users):
    users.write({"id": "a", "kind": "member", "age": Decimal("1.5")}, {"id": "c", "kind": "admin", "age": "old"})


def hash_and_rename(users):
    users.revise(rules=replace(RULES, hash=("id", "email"), system_prefix="_fivetran"))


def end_snapshot(users):
    users.advance(generation=2)
    users.destination.sweep(users.checkpoint, {})


def erase(users):
    users.destination.erase([users.digest({"id": "a"})])


def filled(warehouse):
    users = Replica(warehouse, "users", rules=RULES)
    users.write({"id": "a", "kind": "guest", "age": 1, "email": "a@example.com"}, {"id": "b", "kind": "member"})
    return users


def contents(warehouse):
    """Without the times at which rows were written."""
    return {
        name: (table.columns, [{key: row[key] for key in row if not key.endswith("_synced")} for row in table.rows])
        for name, table in warehouse.tables.items()
    }


def crash_before(number):
    writes = count()

    def crash(_):
        if next(writes) == number:
            raise Killed

    return crash


@pytest.mark.parametrize("change", [move_and_widen, hash_and_rename, end_snapshot, erase])
def test_the_next_process_finishes_a_commit_that_was_cut_short(change):
    calm = filled(undisturbed := StoreWarehouse())
    change(calm)
    left_behind = set()
    for number in count():
        users = filled(warehouse := StoreWarehouse())
        users.destination.destination.before_write = crash_before(number)
        try:
            change(users)
            break
        except Killed:
            left_behind.add(repr(contents(warehouse)))
        stored = users.restart()
        assert contents(warehouse) == contents(undisturbed)
        assert stored == calm.destination.peek()
    assert number >= 3
    assert len(left_behind) >= 2


def test_a_writer_that_is_overtaken_in_mid_commit_changes_nothing_more(store_warehouse):
    users, successors = filled(store_warehouse), []

    def take_over(_):
        if not successors:
            successors.append(Replica(store_warehouse, "users", rules=RULES))
            successors[0].commit(put({"id": "a", "kind": "guest", "age": 3}, 99))

    users.destination.destination.before_write = take_over
    users.write({"id": "a", "kind": "member", "age": 2})  # its delete from users_guest comes after the way back
    assert [(row["id"], row["age"]) for row in store_warehouse.rows("users_guest")] == [("a", 3)]
    assert [row["id"] for row in store_warehouse.rows("users_member")] == ["b"]
    with pytest.raises(OvertakenError):
        users.write({"id": "d"})


def test_a_commit_that_loses_the_swap_is_made_again_on_what_the_winner_left(store_warehouse, monkeypatch):
    users = filled(store_warehouse)
    store, late = users.destination.destination, users.batch(put({"id": "b", "kind": "member", "age": 7}, 9))

    def erase_first(document, token):
        monkeypatch.undo()
        users.erase({"id": "b"}, time=1)
        return store.swap(document, token)

    monkeypatch.setattr(store, "swap", erase_first)
    users.deliver(late)
    assert store_warehouse.rows("users_member") == store_warehouse.rows("users_member_history") == []


def test_a_table_that_is_dropped_after_a_crash_does_not_hold_up_the_rest(store_warehouse):
    users = filled(store_warehouse)
    users.destination.destination.before_write = crash_before(0)
    with pytest.raises(Killed):
        move_and_widen(users)
    store_warehouse.execute("DROP TABLE users_guest")
    assert users.restart().checkpoint.needs_resync
    assert sorted(row["id"] for row in store_warehouse.rows("users_member")) == ["a", "b"]


def test_a_document_of_a_newer_release_is_refused(store_warehouse):
    users, memory = filled(store_warehouse), store_warehouse.schemas["main"]
    memory.document = msgspec.msgpack.encode(msgspec.msgpack.decode(memory.document) | {"format": 2, "states": 0})
    with pytest.raises(TailraceError, match="newer Tailrace"):
        users.restart()
