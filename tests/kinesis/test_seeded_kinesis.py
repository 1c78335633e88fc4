"""Through repeats, reordering, splits, merges, crashes and gaps, the destination ends up equal to the table."""

import os
from types import SimpleNamespace

import pytest

from tailrace.engine import committer
from tests.engine.chaos import Life, replica_state, source_state
from tests.engine.seeds import empty_warehouse, seeded_simulator
from tests.kinesis.courier import Courier, forwarded, native
from tests.kinesis.running import run_kinesis_sync

SEEDS = int(os.environ.get("TAILRACE_SEEDS", "200")) // 16


class KinesisLife(Life):
    run_sync = staticmethod(run_kinesis_sync)

    def __init__(self, sim, seed, new_destination):
        super().__init__(sim, seed, new_destination, plain=True)
        sim.faults.unordered_sequences = False  # this path rests on their growing from shard to shard
        self.stream = sim.create_kinesis_stream("changes")
        self.table.kinesis_destination = self.stream.arn  # or its first delivery would be too late
        self._courier = Courier(self.table, self.stream, native if seed % 2 else forwarded, seed)

    def _step(self):
        super()._step()
        if self.happens("delivery", 0.2):
            self._courier.deliver(chance=0.5)
        shards = len(self.stream.open_shards())
        if shards < 4 and self.happens("Kinesis split", 0.01):
            self.stream.split(self._random.randrange(shards))
        elif shards > 1 and self.happens("Kinesis merge", 0.01):
            self.stream.merge(self._random.randrange(shards - 1))

    def _lose_records(self):
        if self.happens("long absence", 0.002):
            self._courier.deliver()
            self._stay_away(self._random.choice([22, 25]))

    def _write(self):
        super()._write()
        self._courier.collect()  # a sender that falls a day behind loses records, which no reader can see

    def _come_to_rest(self):
        self._courier.deliver()


def live(seed, warehouse=None):
    warehouse = warehouse or empty_warehouse()
    with seeded_simulator(seed) as sim:
        life = KinesisLife(sim, seed, lambda runtime: warehouse.destination(runtime=runtime))
        life.live()
        assert life.may_have_gaps or warehouse.destination().summary().gaps == []
        replica = replica_state(warehouse.rows("orders", system=["_tailrace_deleted"]))
        return SimpleNamespace(source=source_state(life.table), replica=replica)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_destination_equals_source(seed):
    outcome = live(seed)
    assert outcome.replica == outcome.source


def test_an_unsettled_tie_is_caught(monkeypatch):
    monkeypatch.setattr(committer.Ties, "settled", lambda self, batches: batches)
    outcomes = (live(seed) for seed in range(1, 20, 2))
    assert any(outcome.replica != outcome.source for outcome in outcomes)
