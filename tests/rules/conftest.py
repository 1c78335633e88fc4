"""A table of the simulator and its replica in each kind of destination, joined by the real engine."""

from contextlib import closing

import msgspec
import pytest

from tailrace.engine import following
from tailrace.engine.erase import erase
from tailrace.model.rules import Rules
from tests.engine.virtual import VirtualRuntime, origin_of, run_sync, run_verify
from tests.model.oracle import item_of
from tests.rules.masks import SECRET


class Shop:
    def __init__(self, sim, warehouse):
        self.sim = sim
        self.warehouse = warehouse
        self.rules = {}
        self.table = sim.create_table("orders", {"pk": "S"})

    def put(self, pk, **attributes):
        self.table.put(msgspec.to_builtins(item_of({"pk": pk, **attributes})))

    def delete(self, pk, **options):
        self.table.delete({"pk": {"S": pk}}, **options)

    def sync(self, *, resync=False, mode=None, **rules):
        """Under the rules so far, and these."""
        self.rules |= rules
        return run_sync(*self._ends(), rules=Rules(**self.rules), resync=resync, mode=mode)

    def verify(self, **options):
        return run_verify(*self._ends(), **options)

    def erase(self, *keys):
        runtime, destination = self._ends()
        with closing(destination):
            return erase(lambda: origin_of(runtime), destination, keys)

    def rows(self, *columns, table="orders"):
        """Tuples of these columns, in order."""
        rows = self.warehouse.rows(table, system=[name for name in columns if name.startswith("_tailrace")])
        return sorted((tuple(row[name] for name in columns) for row in rows), key=lambda row: list(map(str, row)))

    def everything(self):
        """Each cell of each table, Tailrace's own included, as one text."""
        query, schema = self.warehouse.query, self.warehouse.default_schema
        tables = query(f"SELECT table_name FROM information_schema.tables WHERE table_schema = '{schema}'")
        assert ("_tailrace_checkpoints",) in tables
        return repr([query(f"SELECT * FROM {self.warehouse.qualified(name)}") for (name,) in tables])

    def _ends(self):
        runtime = VirtualRuntime(self.sim)
        return runtime, self.warehouse.destination(runtime=runtime)


@pytest.fixture(autouse=True)
def _secret_and_few_empty_pages(monkeypatch):
    monkeypatch.setattr(following, "EMPTY_PAGES", 2)
    monkeypatch.setenv("TAILRACE_HASH_SECRET", SECRET)


@pytest.fixture(params=["duckdb", "postgres", "redshift"])
def shop(request, sim, warehouse_of):
    return Shop(sim, warehouse_of(request.param))


@pytest.fixture
def duck(sim, replica_warehouse):
    """For what is the same code in every destination."""
    return Shop(sim, replica_warehouse)
