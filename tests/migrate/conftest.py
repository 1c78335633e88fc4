import os
from types import SimpleNamespace

import pytest

from tailrace.clients.aws import client
from tailrace.migrate import streams
from tailrace.model.checkpoint import SnapshotState
from tailrace.sources import pacing, stream_reader
from tests.migrate.moves import START, Move, item
from tests.sim import Simulator


@pytest.fixture
def quick_and_repeatable(monkeypatch):
    monkeypatch.setattr(stream_reader, "EMPTY_PAGES", 4)
    monkeypatch.setattr(stream_reader, "POLL_SECONDS", 0.5)
    monkeypatch.setattr(pacing, "POLL_SECONDS", 0.5)
    monkeypatch.setattr(streams, "scan_load", lambda info: SnapshotState("scan", segments=3))
    monkeypatch.setattr(client, "time", SimpleNamespace(time=lambda: START, monotonic=lambda: 0))
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def move(quick_and_repeatable, tmp_path, monkeypatch):
    """Of a table that holds a, b and c."""
    with Simulator(0, START) as sim:
        monkeypatch.setenv("AWS_ENDPOINT_URL", sim.url)
        source = sim.create_table("orders", partitions=1)
        source.ttl_attribute = "expires"
        for name in "abc":
            source.put(item(name, 1))
        yield Move(sim, tmp_path / "journal")


@pytest.fixture
def small_target(move):
    """It has fewer shards to poll than one that `start` makes."""
    move.sim.create_table("moved", stream=None, partitions=1)
    return move


@pytest.fixture
def verified(small_target):
    move = small_target
    move.start()
    assert move.verify().differences == 0
    return move
