import pytest

from tailrace.clients.aws.limiter import Limiter
from tailrace.errors import OvertakenError
from tailrace.model.checkpoint import SnapshotState
from tailrace.sources.table import Scan
from tailrace.transfer.copy import copy, scan_load
from tailrace.transfer.writer import Writer
from tests.engine.virtual import VirtualRuntime
from tests.sim import Faults
from tests.sim.values import HASH_SPACE, stable_hash
from tests.transfer.tables import item, table_named


@pytest.fixture
def source(sim):
    table = sim.create_table("source", stream=None)
    for number in range(600):
        table.put(item(number))
    return table


def run(runtime, load, **options):
    table = table_named("source")
    scan = Scan(table, runtime.persist(table.describe), load.segments, rate=0)
    writer = Writer(table_named("target"), ("pk",), Limiter(0, runtime.now), runtime)
    return copy(load, scan, writer, runtime, **{"workers": 3, **options})


@pytest.mark.parametrize("seed", range(2))
def test_a_copy_goes_on_from_any_position(sim, source, seed):
    target = sim.create_table("target", stream=None)
    sim.faults = Faults(throttle=0.1, dropped_connection=0.1, unprocessed_items=0.3, empty_page=0.1, scan_page_items=40)
    positions = [SnapshotState("scan", segments=5)]

    def crash_after_progress(position):
        positions.append(position)
        if position.items > positions[-2].items + 1 and position.cursors:
            raise OvertakenError

    crashes = 0
    while positions[-1].cursors != {}:
        try:
            run(VirtualRuntime(sim, seed), positions[-1], on_position=crash_after_progress)
        except OvertakenError:
            crashes += 1
    assert crashes > 2
    assert target.items() == source.items()
    assert positions[-1].items == 600


def test_requests_mix_items_from_all_over_the_table(sim, source, runtime):
    sim.create_table("target", stream=None)
    run(runtime, scan_load(table_named("source").describe()))
    batches = [request["RequestItems"]["target"] for name, request in sim.requests if name == "BatchWriteItem"]
    ranges = [
        {stable_hash(write["PutRequest"]["Item"]["pk"]["S"]) * 32 // HASH_SPACE for write in batch} for batch in batches
    ]
    assert sum(map(len, ranges)) / len(ranges) > 5  # taken page by page, 25 items would span two or three
