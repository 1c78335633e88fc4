"""A table's life, through the public functions and a configuration file alone."""

import json

import tailrace
from tests.items import key

SOURCE = "dynamodb://orders"
START = 1_700_000_000


def item(pk, **attributes):
    return key(pk) | {name: {"S": value} if isinstance(value, str) else value for name, value in attributes.items()}


class Life:
    def __init__(self, sim, folder, location, staging, execute):
        """`execute` runs a statement of the user's."""
        self._sim = sim
        self._file = folder / "tailrace.toml"
        self._location = location
        self._settings = {"staging": staging} if staging else {}
        self._execute = execute

    def stages(self):
        """Yields the name of each stage once it is over."""
        yield from self._plain_table()
        yield from self._table_with_rules()

    def _plain_table(self):
        orders = self._sim.create_table("orders", partitions=1)
        orders.put(item("a", price={"N": "1"}, photo={"B": "YQ=="}, tags={"L": [{"S": "a"}]}, paid={"BOOL": True}))
        for pk in "bcde":
            orders.put(item(pk, price={"N": "2"}, email=f"{pk}@example.com"))
        self._sim.advance(2 * 86_400)  # so that these come from the Scan alone
        orders.rollover()
        assert self._run(tailrace.check).ok
        yield "check"
        assert self._sync().items == 5
        yield "first_sync"
        orders.put(item("b", price={"N": "3"}, email="b@example.com"))
        orders.delete(key("c"))
        assert self._sync().changes == 2
        yield "changes"
        orders.put(item("f", note="new"))
        self._sync()
        yield "new_column"
        orders.put(item("g", price={"N": "1.5"}, photo="none"))
        self._sync()
        yield "widening"
        orders.disable_stream()
        orders.delete(key("d"))
        self._sim.advance(60)
        orders.enable_stream()
        assert self._sync().generation == 2
        yield "new_generation"
        assert self._run(tailrace.status).live_rows == 5
        assert self._run(tailrace.plan).ok
        yield "status_and_plan"
        self._execute("UPDATE orders SET note = 'wrong' WHERE pk = 'f'")
        self._execute("DELETE FROM orders WHERE pk = 'b'")
        assert self._run(tailrace.verify, repair=True, workers=1, executor="threads").repaired == 2
        yield "repair"
        self._run(tailrace.erase, partition="c")
        yield "erasure"
        self._run(tailrace.scrub, hash="email")
        yield "scrub"
        self._run(tailrace.scrub, block="note")
        yield "dropped_column"
        self._run(tailrace.resync, mode="packed", interval=3600, workers=1, executor="threads")
        yield "packing"
        self._execute("DROP TABLE orders")
        assert self._sync().items == 5
        yield "dropped_table"

    def _table_with_rules(self):
        users = self._sim.create_table("users", partitions=1)
        users.put(item("a", kind="guest", at="2024-01-31", email="a@example.com"))
        users.put(item("b", kind="guest", at="2024-02-01", email="b@example.com"))
        self._sim.advance(2 * 86_400)
        users.rollover()
        rules = 'history = true\nsplit = { by = "kind" }\ntypes = { at = "timestamp" }\n'
        self._sync_file(rules)
        yield "history_and_split"
        users.put(item("a", kind="member", email="a@example.com"))
        users.delete(key("b"))
        self._sync_file(rules)
        yield "move"
        self._sync_file(rules + 'block = ["email"]\nsystem_prefix = "_fivetran"\nrename = { at = "seen" }\n')
        yield "new_rules"
        [outcome] = tailrace.Config(self._file, tables="users").erase(partition="b")
        assert outcome.error is None
        yield "erasure_with_history"

    def _run(self, job, **settings):
        self._sim.advance(60)
        return job(SOURCE, self._location, **self._settings, **settings)

    def _sync(self):
        """With one reader and no commit on a timer, so that the same rows always share a commit."""
        return self._run(tailrace.sync, interval=3600, workers=1, executor="threads")

    def _sync_file(self, rules):
        settings = {"source": "dynamodb://users", "destination": self._location, **self._settings}
        settings |= {"interval": 3600, "workers": 1, "executor": "threads"}
        lines = "".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())
        self._file.write_text(f"[connections.shop]\n{lines}{rules}")
        self._sim.advance(60)
        [outcome] = tailrace.Config(self._file).sync()
        assert outcome.error is None
