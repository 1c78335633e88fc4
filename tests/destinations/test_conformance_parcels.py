"""Rows that workers stage themselves."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace as copy_with
from decimal import Decimal

import pytest
from msgspec.structs import replace

from tailrace.clients.aws.client import AwsClient
from tailrace.destinations.staging import StagedFile
from tailrace.errors import OvertakenError, RewoundError, TailraceError
from tailrace.model.checkpoint import Mode
from tailrace.model.rules import Rules, Split
from tailrace.model.types import pin
from tailrace.replica.replica import Listener
from tests.destinations.replica import Replica, delete, put
from tests.redshift.fixtures import LIVE_REDSHIFT

pytestmark = pytest.mark.usefixtures("small_parcels")


@pytest.fixture(params=["postgres", "redshift", "iceberg", LIVE_REDSHIFT])
def warehouse(request):
    return request.getfixturevalue(f"{request.param}_warehouse")


@pytest.fixture
def orders(warehouse):
    replica = Replica(warehouse)
    replica.write({"id": 1, "v": "first"})
    return replica


def at(time, change):
    return replace(change, time=time)


def test_the_highest_version_wins_across_parcels_and_batches(warehouse, orders):
    stager = orders.destination.stager()
    pages = [
        [put({"id": 1, "v": "stale"}, 0), put({"id": 2, "v": "low"}, 2), put({"id": 3, "v": "high"}, 5)],
        [put({"id": 2, "v": "high"}, 4), put({"id": 2, "v": "between"}, 3), put({"id": 3, "v": "low"}, 4)],
        [put({"id": 3, "v": "high"}, 5), put({"id": 4, "v": "last"}, 6), put({"id": 5}, 6)],
        [delete({"id": 6}, 7, {"id": 6, "v": "gone"})],
        [put({"id": 7, "v": "never committed"}, 8)],
    ]
    with ThreadPoolExecutor() as threads:
        *parcels, _ = threads.map(lambda page: orders.parcel(*page, stager=stager), pages)
    assert (list(map(len, parcels)), len(orders.rows())) == ([3, 3, 3, 1], 1)
    orders.deliver(orders.batch(delete({"id": 4}, 7), put({"id": 5, "v": "low"}, 5)), *parcels, parcels[0])
    assert orders.values() == [
        (1, "first", False),
        (2, "high", False),
        (3, "high", False),
        (4, "last", True),
        (5, None, False),
        (6, "gone", True),
    ]
    assert len(warehouse.staged()) == 1
    orders.destination.close()
    assert warehouse.staged() == []


@pytest.mark.parametrize("mode", Mode)
def test_staged_values_are_stored_like_any_others_even_if_columns_widen_meanwhile(warehouse, mode):
    narrow = {"n": 10, "d": Decimal("1.5"), "s": 'a\0"␀', "b": b"\0\xff", "f": True, "m": {"K": [1]}, "none": None}
    narrow |= {"long": "x" * 70_000, "day": "2024-01-31"}
    wide = {"id": 9, "n": Decimal("0.25"), "d": "text", "s": 1, "b": 1, "f": 1, "none": 1, "new": 1}
    rules = Rules(types={"day": pin("date")})
    direct, staged = (Replica(warehouse, name, mode=mode, rules=rules) for name in ("direct", "staged"))
    changes = [put({"id": 2} | narrow, 5), put({"id": 3} | narrow | {"day": None}, 5), put({"id": 4, "n": 1}, 5)]
    direct.commit(put({"id": 1} | narrow, 1), *changes)
    direct.write(wide)
    staged.write({"id": 1} | narrow)
    early, *late = map(staged.parcel, changes)
    staged.deliver(staged.batch(put(wide, 1)), early)
    staged.deliver(*late, staged.parcel(put(wide, 2)))
    assert (staged.types(), staged.fingerprints()) == (direct.types(), direct.fingerprints())
    assert len(staged.fingerprints()) == 5


def test_a_batch_that_the_commit_must_look_at_comes_back(orders, monkeypatch):
    stager, fitting = orders.destination.stager(), orders.batch(put({"id": 2, "v": "a"}, 2))
    for batch in [
        orders.batch(),
        orders.batch(put({"id": 2, "new": None}, 2)),
        orders.batch(put({"id": 2, "v": 1}, 2)),
        orders.batch(put({"id": Decimal("2.5")}, 2)),
        orders.batch(put({"id": 2}, 2), delete({"id": 1}, 2)),
        copy_with(fitting, timed_keys={"a version": {}}),
        copy_with(fitting, generation=2),
        copy_with(fitting, rules=Rules(block=("v",))),
    ]:
        assert stager.stage(batch) is batch
    assert isinstance(stager.stage(fitting), StagedFile)
    monkeypatch.setattr("tailrace.replica.staging.SMALLEST_STAGED_BYTES", fitting.bytes + 1)
    orders.commit()
    assert orders.destination.stager().stage(fitting) is fitting
    assert len(pickle.dumps(stager)) < 2000


def test_there_is_no_stager_where_each_row_is_compared(postgres_warehouse, duckdb_warehouse):
    def has_stager(name, warehouse=postgres_warehouse, **fields):
        replica = Replica(warehouse, name)
        replica.revise(**fields)
        assert replica.destination.stager() is None
        replica.write({"id": 1})
        return replica.destination.stager() is not None

    assert has_stager("plain")
    assert not has_stager("plain", duckdb_warehouse)
    assert not has_stager("history", rules=Rules(history=True))
    assert not has_stager("split", rules=Rules(split=Split("kind")))
    assert not has_stager("changing", next_mode=Mode.PACKED)


def test_a_commit_can_be_sent_again_after_its_parcels_are_gone(warehouse, orders):
    class Counting(Listener):
        def committed(self, stored, rows, rescued):
            counts.append((rows, rescued))

    counts = []
    orders.revise(rules=Rules(types={"n": pin("bigint")}))
    orders.write({"id": 1, "n": 1})
    misfit = orders.batch(put({"id": 2, "n": "no number"}, 5))
    assert orders.destination.stager().stage(misfit) is misfit  # the commit must name its column
    orders.destination.listener = Counting()
    parcel = orders.parcel(put({"id": 2, "n": 2}, 5), put({"id": 3}, 5))
    for _ in range(2):
        orders.deliver(parcel)
        assert (len(orders.rows()), warehouse.staged()) == (3, [])
    assert counts == [(2, 0), (2, 0)]


def test_lost_parcels_fail_their_commit_but_not_for_ever(warehouse, orders, caplog):
    def lose_one():
        parcel = orders.parcel(put({"id": 2}, 5))
        warehouse.remove(*warehouse.staged())
        with pytest.raises(RewoundError, match="staged for table orders are no longer there"):
            orders.destination.commit([orders.batch(put({"id": 3}, 5)), parcel], replace(orders.checkpoint, saved_at=9))
        assert orders.destination.open().checkpoint == orders.checkpoint
        orders.commit()

    lose_one()
    orders.deliver(orders.parcel(put({"id": 1, "v": "second"}, 5)))
    for _ in range(3):
        lose_one()
    assert (orders.destination.stager(), orders.values()) == (None, [(1, "second", False)])
    assert "keep getting lost" in caplog.text


def test_a_parcel_that_lacks_rows_or_no_longer_fits_is_refused(orders):
    change = put({"id": 2, "v": "a"}, 5)
    with pytest.raises(RewoundError, match="no longer there"):
        orders.deliver(copy_with(orders.parcel(change), rows=2))
    orders.commit()
    parcel = orders.parcel(change)
    orders.revise(rules=Rules(rename={"v": "w"}))
    with pytest.raises(RewoundError, match="no longer fit"):
        orders.deliver(parcel)
    orders.commit()
    parcel = orders.parcel(change)
    orders.advance(generation=2)
    with pytest.raises(TailraceError, match="refuses work of generation 1"):
        orders.deliver(parcel)
    orders.advance(generation=1)
    orders.revise(mode=Mode.PACKED)
    with pytest.raises(RewoundError, match="no longer fit"):
        orders.deliver(parcel)
    assert len(orders.rows()) == 1


def test_a_new_owner_clears_its_own_table_and_the_old_one_leaves_it_be(warehouse, orders):
    other = Replica(warehouse, "other")
    other.write({"id": 1})
    foreign, abandoned, overtaken = (
        other.parcel(put({"id": 2}, 5)),
        orders.parcel(put({"id": 2}, 5)),
        orders.destination,
    )
    orders.restart()
    assert len(warehouse.staged()) == 1
    orders.commit()
    fresh = orders.parcel(put({"id": 3}, 5))
    with pytest.raises(OvertakenError):
        overtaken.commit([abandoned], orders.checkpoint)
    overtaken.close()
    orders.deliver(fresh)
    other.deliver(foreign)
    assert [[row["id"] for row in replica.rows()] for replica in (orders, other)] == [[1, 3], [1, 2]]


def test_what_is_staged_late_for_an_earlier_opening_goes_when_the_run_ends(warehouse, orders):
    stager = orders.destination.stager()
    orders.destination.open()
    orders.parcel(put({"id": 2}, 5), stager=stager)
    assert len(warehouse.staged()) == 1
    orders.destination.close()
    assert warehouse.staged() == []


def test_a_scrub_during_an_upload_leaves_no_parcel_without_its_kept_values(redshift_warehouse, monkeypatch):
    orders, call = Replica(redshift_warehouse), AwsClient.attempt
    orders.write({"id": 1, "v": "first"})

    def scrub_after_keeping(client, operation, **request):
        reply = call(client, operation, **request)
        if operation == "put_object" and "/kept/" in request["Key"]:
            orders.destination.erase([])
        return reply

    monkeypatch.setattr(AwsClient, "attempt", scrub_after_keeping)
    monkeypatch.setattr("tailrace.destinations.redshift.bucket._UPLOADS", 1)
    with pytest.raises(RewoundError, match="no longer there"):
        orders.deliver(orders.parcel(put({"id": 2, "v": "large" * 20_000}, 5)))


def test_no_parcel_keeps_or_restores_what_was_erased_or_scrubbed(warehouse, orders):
    stager, private = orders.destination.stager(), at(10, put({"id": 1, "v": "private" * 10_000}, 5))
    orders.parcel(private)
    orders.erase({"id": 1}, 20)
    assert warehouse.staged() == []
    with pytest.raises(RewoundError, match="erased since"):
        orders.deliver(orders.parcel(private, stager=stager))
    orders.destination.open()
    assert warehouse.staged() == warehouse.kept() == []
    orders.commit()
    batch = orders.batch(private)
    assert orders.destination.stager().stage(batch) is batch
    orders.deliver(batch, orders.parcel(at(21, put({"id": 2, "v": "later"}, 6))))
    assert {row["v"] for row in warehouse.rows("orders")} == {"later"}
    orders.parcel(at(22, put({"id": 3, "v": "private"}, 7)))
    orders.revise(rules=Rules(block=("v",)))
    assert warehouse.staged() == []
