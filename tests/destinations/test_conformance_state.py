"""Every destination commits rows and checkpoint together, for one owner, in tables of its own making."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tailrace.errors import OvertakenError, RewoundError, TailraceError
from tailrace.model.checkpoint import Gap
from tailrace.replica.view import Summary
from tests import drivers
from tests.destinations.replica import Replica, delete, put


def test_an_empty_destination(warehouse):
    destination = warehouse.destination()
    destination.check()
    assert (destination.peek(), destination.summary(), list(destination.read())) == (None, Summary(0, 0, 0, []), [])
    assert destination.open() is None
    destination.close()


def test_a_checkpoint_is_kept_even_before_the_first_row(orders):
    orders.advance(saved_at=1700000000.123456)
    orders.commit()
    assert orders.restart().checkpoint == orders.checkpoint
    assert orders.destination.summary() == Summary(0, 0, 0, [])


def test_opening_overtakes_the_owner_and_looking_does_not(warehouse, orders):
    warehouse.destination().check()
    warehouse.destination().peek()
    Replica(warehouse, "customers").write({"id": 9})
    orders.write({"id": 1})

    successor = Replica(warehouse)
    orders.advance(generation=2)
    for write in (
        orders.commit,
        lambda: orders.write({"id": 2}),
        lambda: orders.destination.sweep(orders.checkpoint, {}),
    ):
        with pytest.raises(OvertakenError, match="taken over table orders"):
            write()
    successor.write({"id": 3})
    assert successor.values() == [(1, False), (3, False)]


def test_an_owner_is_overtaken_even_if_all_state_was_dropped_in_between(warehouse, orders):
    orders.write({"id": 1})
    for table in ("orders", "_tailrace_checkpoints"):
        warehouse.execute(f"DROP TABLE {table}")
    Replica(warehouse).write({"id": 2})
    with pytest.raises(OvertakenError):
        orders.write({"id": 3})


def test_a_commit_that_has_vanished_is_noticed(warehouse, orders):
    orders.write({"id": 1})
    warehouse.execute("UPDATE _tailrace_checkpoints SET commits = commits - 1")
    with pytest.raises(RewoundError):
        orders.write({"id": 2})


def test_a_column_that_a_user_added_keeps_its_name(warehouse, orders):
    orders.write({"id": 1})
    warehouse.execute("ALTER TABLE orders ADD COLUMN note BIGINT")
    orders.write({"id": 1, "note": "from the item"})
    assert orders.rows() == [{"id": 1, "note": None, "note_2": "from the item"}]


@pytest.mark.in_a_file
def test_tables_may_be_written_side_by_side(warehouse):
    def fill(name):
        replica = Replica(warehouse, name)
        for key in range(4):
            replica.write({"id": key})
        return replica

    with ThreadPoolExecutor() as threads:
        replicas = list(threads.map(fill, ["a", "b", "c"]))
    assert [replica.values() for replica in replicas] == [[(key, False) for key in range(4)]] * 3


def test_work_of_an_older_generation_is_refused(orders):
    old_batch, old_checkpoint = orders.batch(put({"id": 1}, 1)), orders.checkpoint
    orders.advance(generation=2)
    orders.write({"id": 2})
    refusal = "is on generation 2, and refuses work of generation 1"
    for batches, checkpoint in [([old_batch], orders.checkpoint), ([old_batch], old_checkpoint), ([], old_checkpoint)]:
        with pytest.raises(TailraceError, match=refusal):
            orders.destination.commit(batches, checkpoint)
    with pytest.raises(TailraceError, match=refusal):
        orders.destination.sweep(old_checkpoint, {})
    assert orders.values() == [(2, False)]


def test_each_gap_is_recorded_once(orders):
    gaps = [Gap("records were trimmed", 100.5, 200.25), Gap("it's a new stream", 300, 400)]
    for gap in gaps:
        orders.advance(gap=gap)
        orders.commit()
        orders.restart()
        orders.write({"id": 1})
    assert orders.destination.summary().gaps == gaps


@pytest.mark.in_sql
def test_a_commit_that_fails_at_its_last_step_leaves_nothing(orders, monkeypatch):
    def state():
        return orders.types(), orders.values(), orders.destination.peek(), orders.destination.summary()

    def fail(*_):
        raise TailraceError("The connection broke.")

    orders.write({"id": 1, "v": 1}, {"id": 2, "v": 2})
    before = state()
    orders.advance(gap=Gap("records were trimmed", 1, 2))
    changes = put({"id": 1, "v": "wider", "added": True}, 9), delete({"id": 2}, 9), put({"id": 3}, 9)
    with monkeypatch.context() as patch:
        drivers.before(patch, drivers.SAVING, fail)
        with pytest.raises(TailraceError, match="connection broke"):
            orders.commit(*changes)
    assert state() == before
    orders.commit(*changes)
    assert orders.values() == [(1, '"wider"', True, False), (2, "2", None, True), (3, None, None, False)]


@pytest.mark.parametrize("kind", ["TABLE", "VIEW"])
def test_a_table_of_someone_elses_is_left_alone(warehouse, kind):
    warehouse.execute(f"CREATE {kind} Orders AS SELECT 7 AS id")
    destination = warehouse.destination()
    for look in (destination.check, destination.peek, destination.open):
        with pytest.raises(TailraceError, match="orders exists, but Tailrace did not create it"):
            look()
    assert warehouse.query("SELECT * FROM orders") == [(7,)]


def test_dropping_the_table_starts_afresh(warehouse, orders):
    orders.advance(generation=5)
    orders.write({"id": 1, "v": 1})
    warehouse.execute("DROP TABLE orders")
    assert warehouse.destination().peek() is None
    with pytest.raises(TailraceError, match="dropped"):
        orders.write({"id": 2})
    with pytest.raises(TailraceError, match="dropped"):
        orders.destination.repair(orders.batch(put({"id": 2}, 1)), {})

    successor = Replica(warehouse)
    successor.write({"id": "a"})
    assert successor.rows() == [{"id": "a"}]


def test_a_lost_column_is_named(warehouse, orders):
    orders.write({"id": 1, "price": 1})
    warehouse.execute("ALTER TABLE orders DROP COLUMN price")
    with pytest.raises(TailraceError, match="has lost its column price"):
        orders.restart()


@pytest.mark.parametrize(
    ("change", "message"),
    [("format = 3", "written by a newer Tailrace"), ("checkpoint = '{'", "damaged"), ("layouts = '[]'", "damaged")],
)
@pytest.mark.in_sql
def test_state_that_cannot_be_understood_is_refused(warehouse, orders, change, message):
    orders.write({"id": 1})
    warehouse.execute(f"UPDATE _tailrace_checkpoints SET {change}")
    for use in (orders.commit, orders.destination.peek, orders.destination.open):
        with pytest.raises(TailraceError, match=message):
            use()
