"""In a store without transactions, a crash after any write leaves what an undisturbed run would have."""

from contextlib import suppress
from decimal import Decimal
from itertools import count

import msgspec
import pytest
from msgspec.structs import replace

from tailrace.errors import OvertakenError, RewoundError, TailraceError
from tailrace.model.checkpoint import Baseline
from tailrace.model.rules import Rules, Split
from tests.destinations.memory import MemoryTable
from tests.destinations.replica import Replica, put
from tests.engine.chaos import Killed
from tests.warehouses import StoreWarehouse

RULES = Rules(history=True, split=Split("kind"))


def move_and_widen(users):
    users.write({"id": "a", "kind": "member", "age": Decimal("1.5")}, {"id": "c", "kind": "admin", "age": "old"})


def hash_and_rename(users):
    users.revise(rules=replace(RULES, hash=("id", "email"), system_prefix="_fivetran"))


def end_history_of_the_missing(users):
    store = users.destination.destination
    crash, store.before_write = store.before_write, lambda _: None
    users.advance(generation=2, baseline=Baseline(2, 0, None))
    users.commit()
    store.before_write = crash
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


@pytest.mark.parametrize("change", [move_and_widen, hash_and_rename, end_history_of_the_missing, erase])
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


def once(store, hook, action):
    """Does `action` before the store's next write or swap."""

    def act(_):
        setattr(store, hook, lambda _: None)
        action()

    setattr(store, hook, act)


def crashed(warehouse, change, before_write=0):
    users = filled(warehouse)
    users.destination.destination.before_write = crash_before(before_write)
    with pytest.raises(Killed):
        change(users)
    return users


def ids(warehouse, table):
    return sorted(row["id"] for row in warehouse.rows(table))


def test_a_commit_that_loses_the_swap_is_made_again_on_what_the_winner_left(store_warehouse):
    users = filled(store_warehouse)
    late = users.batch(put({"id": "b", "kind": "member", "age": 7}, 9))
    once(users.destination.destination, "before_swap", lambda: users.erase({"id": "b"}, time=1))
    users.deliver(late)
    assert ids(store_warehouse, "users_member") == ids(store_warehouse, "users_member_history") == []


def test_an_erasure_that_is_cut_short_has_reached_every_table_of_the_source_or_none():
    outcomes = set()
    for number in count():
        warehouse = StoreWarehouse()
        tables = [Replica(warehouse, name, chosen_by_user=True) for name in ("one", "two")]
        for table in tables:
            table.advance(source="users")
            table.write({"id": "other"})
        guest = warehouse.destination("one", chosen_by_user=True)
        guest.destination.before_swap = crash_before(number)
        with suppress(Killed):
            guest.remember_erasures([tables[0].digest({"id": "a"})], 1)
        for table in tables:
            table.write({"id": "a"})
        is_erased = bool(tables[0].destination.erasures().times)
        assert [ids(warehouse, name) for name in ("one", "two")] == [["other"] if is_erased else ["a", "other"]] * 2
        outcomes.add(is_erased)
        if is_erased:
            break
    assert (outcomes, number > 2) == ({False, True}, True)


def test_a_scrub_is_not_held_up_by_the_commits_of_another_table(store_warehouse):
    users, neighbour = filled(store_warehouse), Replica(store_warehouse, "orders")
    neighbour.write({"id": 1})
    users.destination.destination.before_swap = lambda _: neighbour.write({"id": 1})
    users.revise(rules=replace(RULES, block=("email",)))
    assert "example.com" not in store_warehouse.everything()


def test_a_scrub_removes_the_rows_of_a_commit_that_was_never_made(store_warehouse):
    users = filled(store_warehouse)
    users.destination.destination.before_swap = crash_before(1)
    with pytest.raises(Killed):
        users.write({"id": "c", "kind": "guest", "email": "c@example.com"})
    assert "c@example.com" in store_warehouse.everything()
    users.restart()
    users.revise(rules=replace(RULES, block=("email",)))
    assert "example.com" not in store_warehouse.everything()


def test_a_read_sees_an_item_that_moves_meanwhile(store_warehouse, monkeypatch):
    users, read = filled(store_warehouse), MemoryTable.read
    moves = [{"id": "b", "kind": "guest"}]

    def read_and_move(table, *selection):
        yield from read(table, *selection)
        if moves and table is store_warehouse.tables["users_guest"]:
            users.write(moves.pop())

    monkeypatch.setattr(MemoryTable, "read", read_and_move)
    assert sorted(row.attributes["id"] for row in store_warehouse.destination("users").read()) == ["a", "b"]
    assert moves == []


def test_rows_arrive_after_the_documents_were_restored_from_a_backup(store_warehouse):
    orders, documents = Replica(store_warehouse), store_warehouse.schemas["main"].documents
    orders.write({"id": "a"})
    backup = dict(documents)
    orders.write({"id": "b"})
    documents |= backup
    with pytest.raises(RewoundError):
        orders.write({"id": "c"})
    orders.restart()
    orders.write({"id": "c"})
    assert ids(store_warehouse, "orders") == ["a", "b", "c"]


@pytest.mark.parametrize("harm", ["DROP TABLE users_guest", "TRUNCATE users_member"])
@pytest.mark.parametrize("change", [move_and_widen, end_history_of_the_missing])
def test_a_table_that_is_dropped_or_emptied_after_a_crash_is_filled_anew(store_warehouse, change, harm):
    users = crashed(store_warehouse, change)
    store_warehouse.execute(harm)
    assert users.restart().checkpoint.needs_resync


def test_a_late_writer_does_not_bring_the_rows_of_a_dropped_table_back(store_warehouse):
    def finish_and_drop():
        store_warehouse.destination().peek()
        store_warehouse.execute("DROP TABLE orders")

    orders = Replica(store_warehouse)
    once(orders.destination.destination, "before_write", finish_and_drop)
    orders.write({"id": "PLAIN"})
    assert "PLAIN" not in store_warehouse.everything()


def test_a_document_of_a_newer_release_is_refused(store_warehouse):
    users = filled(store_warehouse)
    store_warehouse.schemas["main"].documents["users"] = msgspec.msgpack.encode({"format": 2, "proposals": 0}), 1
    with pytest.raises(TailraceError, match="newer Tailrace"):
        users.restart()


def test_a_table_that_is_put_back_to_an_earlier_state_is_filled_anew(store_warehouse):
    orders = Replica(store_warehouse)
    orders.write({"id": "a"})
    earlier = store_warehouse.tables["orders"]
    orders.write({"id": "b"})
    store_warehouse.tables["orders"] = earlier
    orders.checkpoint = orders.restart().checkpoint
    assert orders.checkpoint.needs_resync
    orders.advance(generation=2, needs_resync=False)
    orders.write({"id": "a"}, {"id": "b"})
    assert not orders.restart().checkpoint.needs_resync


def test_a_table_that_is_emptied_after_the_last_write_of_a_crashed_commit_is_filled_anew(store_warehouse):
    orders = Replica(store_warehouse)
    store = orders.destination.destination
    store.before_write = lambda _: setattr(store, "before_swap", crash_before(0))
    with pytest.raises(Killed):
        orders.write({"id": "a"})
    assert ids(store_warehouse, "orders") == ["a"]
    store_warehouse.execute("TRUNCATE orders")
    assert orders.restart().checkpoint.needs_resync


def test_a_commit_whose_writes_are_lost_is_named_until_its_tables_are_dropped(store_warehouse):
    users, documents = crashed(store_warehouse, hash_and_rename), store_warehouse.schemas["main"].documents
    for name in [name for name in documents if "/" in name]:
        del documents[name]
    with pytest.raises(TailraceError, match="drop that table and those of its history"):
        users.restart()
    store_warehouse.tables.clear()
    assert users.restart() is None
