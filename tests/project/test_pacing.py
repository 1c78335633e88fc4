from tailrace.sources import stream_reader
from tailrace.sources.pacing import Pace
from tests.engine.conftest import Replica
from tests.items import put


def test_a_quiet_shard_is_polled_less_often_only_while_many_tables_are_active(sim, replica_warehouse, monkeypatch):
    monkeypatch.setattr(stream_reader, "EMPTY_PAGES", 2)
    table, replica = sim.create_table("orders", partitions=1), Replica(sim, replica_warehouse)
    others, polls = [], []
    sim.before_request = lambda operation, _: operation == "GetRecords" and polls.append(replica.runtime.now())

    def act():
        runtime = replica.runtime
        while len(others) < 249:  # they are idle a minute later
            others.append(Pace(runtime))
        if runtime.now() > 50 and not table.count:
            put(table, a=1)

    replica.sync(follow=True, on_step=act, until=lambda: replica.runtime.now() > 80)
    assert 7 <= sum(20 <= time < 40 for time in polls) <= 8
    assert sum(70 <= time < 80 for time in polls) >= 18
    assert replica.live() == {"a": 1}
