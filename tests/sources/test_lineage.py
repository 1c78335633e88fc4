import pytest

from tailrace.model.checkpoint import GapError
from tailrace.sources.lineage import HOUR, Lineage, Listed, missing_parents

NOW = 1_800_000_000


def shard(parent=None, closed=False, age=HOUR):
    return Listed(parent, closed, NOW - age)


def start(listing, exported_at=None):
    return Lineage.before_snapshot("arn", listing, NOW, exported_at)


def reopened(lineage):
    return Lineage(lineage.position())


def test_a_depth_is_kept_when_ancestors_are_trimmed():
    lineage = start({"a": shard()})
    lineage.absorb({"a": shard(), "b": shard("a"), "c": shard("b")}, NOW)
    lineage.finish("a", NOW)
    lineage.finish("b", NOW)
    lineage = reopened(lineage)
    lineage.absorb({"c": shard("b"), "d": shard("c")}, NOW + 50 * HOUR)
    assert (lineage["c"].depth, lineage["d"].depth) == (2, 3)
    assert set(lineage.position().shards) == {"c", "d"}


def test_a_parent_that_is_listed_as_open_beside_its_child_is_closed():
    assert start({"c": shard("b"), "b": shard("a", closed=True), "a": shard()}).readable() == ["c"]


def test_children_wait_for_their_parent_to_be_read_to_its_end():
    lineage = start({"a": shard()})
    lineage.absorb({"b": shard("a"), "c": shard("a"), "a": shard(closed=True)}, NOW)
    assert lineage.readable() == ["a"]
    lineage.finish("a", NOW)
    assert lineage.readable() == ["b", "c"]


def test_after_an_export_only_shards_that_closed_five_minutes_before_it_are_skipped():
    listing = {
        "a": shard(closed=True, age=9 * HOUR),
        "b": shard("a", True, HOUR + 301),
        "c": shard("b", age=HOUR + 299),
    }
    assert start(listing, exported_at=NOW - HOUR).readable() == ["b"]


def test_a_shard_is_skipped_only_if_its_ancestors_are():
    listing = {"a": shard(closed=True), "b": Listed("a", True, None), "c": shard("b", age=9 * HOUR)}
    lineage = start(listing, exported_at=NOW - HOUR)
    lineage.finish("a", NOW)
    assert lineage.readable() == ["b"]


def test_an_ancestor_that_is_listed_late_is_not_read():
    lineage = start({"c": shard("b")})
    assert lineage.absorb({"a": shard(), "b": shard("a"), "c": shard("b"), "d": shard("b")}, NOW) == set()
    assert lineage.readable() == ["c", "d"]


def test_a_skipped_shard_between_two_that_are_read_is_a_gap():
    lineage = reopened(start({"a": shard(), "c": shard("b")}))
    with pytest.raises(GapError, match="shard b was missing"):
        lineage.absorb({"a": shard(), "b": shard("a"), "c": shard("b")}, NOW)


def test_a_shard_waits_until_its_parent_is_listed():
    lineage = start({"a": shard()})
    assert lineage.absorb({"a": shard(), "c": shard("b")}, NOW) == {"c"}
    assert lineage.absorb({"b": shard("a"), "c": shard("b")}, NOW) == set()
    assert lineage["c"].depth == 2


def test_a_finished_shard_that_is_listed_again_is_not_read_again():
    lineage = start({"a": shard()})
    lineage.finish("a", NOW)
    lineage.absorb({"b": shard("a")}, NOW + 24 * HOUR)
    lineage.absorb({"a": shard(closed=True), "b": shard("a")}, NOW + 25 * HOUR)
    assert lineage.readable() == ["b"]


def test_only_a_recent_parent_is_missed():
    assert missing_parents({"b": shard("a"), "y": shard("x", age=21 * HOUR)}, NOW - 20 * HOUR) == {"a"}


def test_a_shard_that_a_listing_left_out_may_hold_records_from_before_it():
    lineage = start({"a": shard()})
    lineage.absorb({"a": shard()}, NOW + 100)
    assert lineage.known_until == NOW + 40
    lineage.absorb({"a": shard(), "b": shard("a", age=-90), "c": Listed("a", False, None)}, NOW + 110)
    assert (lineage["b"].since, lineage["c"].since) == (NOW + 90, NOW + 40)
