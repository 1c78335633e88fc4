import pytest

from tailrace.sources import stream_reader
from tests.engine.virtual import VirtualRuntime, run_sync, run_verify


class Replica:
    """A warehouse that follows the simulator's table `orders`, on a virtual clock."""

    def __init__(self, sim, warehouse):
        self.warehouse = warehouse
        self.path = warehouse.path
        self._sim = sim

    def sync(self, on_step=None, until=None, **options):
        """`until()` is asked at every step whether to stop."""

        def step():
            if on_step:
                on_step()
            if until and until():
                runtime.stop.set()

        self.runtime = runtime = VirtualRuntime(self._sim, on_step=step)
        return run_sync(runtime, self.destination(runtime), **options)

    def verify(self, on_step=None, **options):
        self.runtime = VirtualRuntime(self._sim, on_step=on_step)
        return run_verify(self.runtime, self.destination(self.runtime), **options)

    def destination(self, runtime=None):
        return self.warehouse.destination(runtime=runtime or VirtualRuntime(self._sim), lock_timeout=0)

    def sql(self, statement):
        return self.warehouse.query(statement)

    def live(self, column="v"):
        return dict(self.sql(f"SELECT pk, {column} FROM orders WHERE NOT _tailrace_deleted"))

    def deleted(self, column="v"):
        return dict(self.sql(f"SELECT pk, {column} FROM orders WHERE _tailrace_deleted"))

    @property
    def checkpoint(self):
        return self.destination().peek().checkpoint


@pytest.fixture
def replica(sim, replica_warehouse, monkeypatch):
    monkeypatch.setattr(stream_reader, "EMPTY_PAGES", 5)
    return Replica(sim, replica_warehouse)
