"""Single cases. The seeded test judges histories by the simulator's log, under crashes."""

from datetime import datetime, timedelta
from itertools import pairwise

import pytest

from tailrace.errors import UsageError
from tailrace.model.checkpoint import Mode, timestamp
from tailrace.model.consequences import RefusedError

FOREVER = datetime.fromisoformat("9999-12-31 23:59:59.999")
MICROSECOND, MILLISECOND = timedelta(microseconds=1), timedelta(milliseconds=1)


def versions(shop, *columns):
    return shop.rows("pk", "v", *(f"_tailrace_{name}" for name in columns), table="orders_history")


def test_versions_within_one_second_follow_each_other(shop):
    shop.sync(history=True)
    shop.sim.advance(5)
    for v in (1, 2, 3):
        shop.put("a", v=v)
    shop.delete("a")
    shop.put("a", v=4)
    shop.sync()
    starts = [timestamp(int(shop.table.log[0].time)) + step * MILLISECOND for step in range(4)]
    ends = [*(start - MICROSECOND for start in starts[1:]), FOREVER]
    assert versions(shop, "start", "end") == list(zip("aaaa", (1, 2, 3, 4), starts, ends, strict=True))
    assert [row[2:] for row in versions(shop, "active", "deleted")] == [
        (False, False),
        (False, False),
        (False, True),
        (True, False),
    ]


def test_a_resync_or_a_change_of_mode_adds_no_version(shop):
    shop.put("a", v=1)
    shop.sim.advance(3600)
    shop.sync(history=True)
    shop.sim.advance(2)
    shop.put("a", v=2)
    shop.sync()
    before = versions(shop, "start", "end")
    assert [row[1] for row in before] == [1, 2]
    shop.sync(resync=True, mode=Mode.PACKED)
    assert shop.rows("data", table="orders_history") == [('{"pk":"a","v":1}',), ('{"pk":"a","v":2}',)]
    shop.sync(resync=True, mode=Mode.UNPACKED)
    assert versions(shop, "start", "end") == before


def test_after_a_gap_no_version_claims_the_time_in_between(duck):
    for pk in ("changed", "deleted", "same"):
        duck.put(pk, v=1)
    duck.sync(history=True)
    duck.sim.advance(60)
    duck.put("changed", v=2)
    duck.delete("deleted")
    missed = timestamp(duck.table.log[-1].time)
    duck.sim.advance(30 * 3600)
    assert len(duck.sync().gaps) == 1
    old, new, deleted, same = versions(duck, "start", "end")
    assert max(old[3], deleted[3]) < missed < new[2] - timedelta(hours=29)
    assert new[3] == same[3] == FOREVER


def test_no_version_claims_the_time_of_a_shard_that_was_never_listed(duck):
    def put_all(v):
        for number in range(60):  # enough to move every other shard on
            duck.put(f"k{number}", v=v)

    put_all(1)
    duck.sync(history=True)
    duck.sim.advance(60)
    before = set(duck.table.open_shards())
    duck.table.split(min(before))
    lost = min(set(duck.table.open_shards()) - before)
    put_all(2)
    missed = timestamp(duck.table.log[-1].time)
    duck.sim.advance(600)
    duck.table.rollover(lost)
    duck.table.vanish(lost)
    put_all(3)
    assert len(duck.sync().gaps) == 1
    assert max(end for _, v, end in versions(duck, "end") if v == 1) <= missed


def test_history_begins_with_a_resync_and_ends_with_every_version_closed(duck):
    duck.put("a", v=1)
    duck.sync()
    with pytest.raises(UsageError, match="no history yet"):
        duck.sync(history=True)
    duck.sync(resync=True)
    assert versions(duck, "active") == [("a", 1, True)]
    duck.sim.advance(10)
    duck.put("a", v=2)
    duck.sync(history=False)
    assert versions(duck, "active") == [("a", 1, False), ("a", 2, False)]
    duck.sync(history=True, resync=True)
    assert versions(duck, "active") == [("a", 1, False), ("a", 2, False), ("a", 2, True)]


@pytest.mark.parametrize("switch", ["history", "keep_expired"])
def test_a_line_that_is_lost_from_the_file_ends_neither_history_nor_archive(duck, switch):
    duck.put("a", v=1)
    duck.sync(**{switch: True})
    del duck.rules[switch]
    for resync in (False, True):
        with pytest.raises(RefusedError, match=f"write {switch} = false"):
            duck.sync(resync=resync)
    assert duck.sync(**{switch: False}).unloaded == []


@pytest.mark.parametrize("resync", [False, True])
def test_an_ended_history_holds_for_every_moment_that_was_synced(duck, resync):
    duck.put("a", v=1)
    duck.sync(history=True)
    duck.sim.advance(3600)
    synced = timestamp(duck.sim.now - 1)
    duck.sync()
    duck.sim.advance(60)
    duck.sync(history=False, resync=resync)
    ((*_, start, end),) = versions(duck, "start", "end")
    assert start < synced <= end < timestamp(duck.sim.now)


def test_a_hot_keys_versions_stay_within_their_second(duck):
    duck.sync(history=True)
    duck.sim.advance(5)
    for v in range(2500):
        duck.put("hot", v=v)
    duck.sync()
    rows = sorted(versions(duck, "start", "end"))
    assert [row[1] for row in rows] == list(range(2500))
    assert all(one[2] <= one[3] == other[2] - MICROSECOND for one, other in pairwise(rows))
    assert rows[-1][2] < timestamp(int(duck.table.log[-1].time) + 1)


def test_history_needs_new_images(duck):
    duck.table.disable_stream()
    duck.table.enable_stream("KEYS_ONLY")
    with pytest.raises(UsageError, match="History needs a stream with new images"):
        duck.sync(history=True)


def test_a_dropped_history_table_is_begun_again(duck):
    duck.put("a", v=1)
    duck.sync(history=True)
    duck.warehouse.execute("DROP TABLE orders_history")
    assert "orders_history was dropped" in duck.sync().gaps[0].cause
    assert versions(duck, "active") == [("a", 1, True)]
