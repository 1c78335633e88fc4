"""What one small commit costs, on a table that a sync has filled."""

import random
import statistics
import time
from contextlib import closing

import msgspec

from benchmarks import orders
from benchmarks.measuring import BenchmarkError
from benchmarks.workload import TABLE, Workload
from tailrace.decode.batch import Batch, to_batch
from tailrace.model.changes import STREAM_RANK, Change, version
from tailrace.model.checkpoint import Checkpoint
from tailrace.model.values import Item

CHANGES = 1000
COMMITS = 30


def median_seconds(url: str, workload: Workload, earlier_runs: int = 0) -> float:
    """Each commit rewrites orders that are picked from the whole table. Shaping them is not timed."""
    # Here, so that the measuring process stays small.
    from tailrace.destinations.protocol import Target
    from tailrace.replica.replica import replica_at
    from tailrace.runtime import Runtime

    pick = random.Random(earlier_runs)
    seconds = []
    with closing(replica_at(url, Target(TABLE), Runtime(), lock_timeout=0)) as replica:
        checkpoint = replica.open().checkpoint
        for revision in range(earlier_runs * COMMITS + 1, (earlier_runs + 1) * COMMITS + 1):
            batch = rewriting(pick, workload, checkpoint, revision)
            started = time.perf_counter()
            replica.commit([batch], checkpoint)
            seconds.append(time.perf_counter() - started)
        newer = version(checkpoint.generation, STREAM_RANK, revision)
        if [row.stamp.version for row in replica.read(batch.keys)] != [newer] * len(batch):
            raise BenchmarkError("The last commit did not rewrite its rows.")
    return statistics.median(seconds)


def rewriting(pick: random.Random, workload: Workload, checkpoint: Checkpoint, revision: int) -> Batch:
    numbers = pick.sample(range(workload.items), min(CHANGES, workload.items))
    items = [msgspec.convert(orders.typed(workload.order(number, revision))["M"], Item) for number in numbers]
    return to_batch([Change(item, version(checkpoint.generation, STREAM_RANK, revision)) for item in items], checkpoint)
