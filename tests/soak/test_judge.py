"""The soak's judge passes a true replica, and finds each kind of damage to it."""

from random import Random

from tailrace.model.rules import Rules
from tests.engine.virtual import VirtualRuntime, run_sync
from tests.soak.application import Application
from tests.soak.judge import judge
from tests.warehouses import MemoryWarehouse

LIVE = "n = (SELECT max(n) FROM events WHERE NOT _tailrace_deleted)"
DELETED = "n = (SELECT max(n) FROM events WHERE _tailrace_deleted)"
COVERED = "n = (SELECT max(n) FROM orders_history WHERE NOT _tailrace_active AND NOT _tailrace_deleted)"
ENDED = "n = (SELECT max(n) FROM orders_history WHERE _tailrace_deleted)"
DAMAGE = {
    f"DELETE FROM events WHERE {LIVE}": {"lost"},
    f"UPDATE events SET _tailrace_deleted = FALSE WHERE {DELETED}": {"lost"},
    f"INSERT INTO events FROM events WHERE {LIVE}": {"doubled"},
    f"UPDATE events SET total = total + 0.01 WHERE {LIVE}": {"wrong"},
    f"DELETE FROM orders_history WHERE {COVERED}": {"lost"},
    f"INSERT INTO orders_history FROM orders_history WHERE {COVERED}": {"doubled"},
    f"UPDATE orders_history SET _tailrace_deleted = FALSE WHERE {ENDED}": {"lost"},
    f"UPDATE orders_history SET _tailrace_start = _tailrace_start + INTERVAL 2 SECONDS WHERE {COVERED}": {"lost"},
    f"UPDATE orders_history SET _tailrace_end = _tailrace_end + INTERVAL 2 SECONDS WHERE {COVERED}": {"wrong"},
    f"UPDATE orders_history SET _tailrace_deleted = TRUE WHERE {COVERED}": {"wrong"},
    f"UPDATE orders_history SET note = '' WHERE {COVERED}": {"lost", "wrong"},
}


def test_the_judge_finds_every_damage_and_nothing_else(sim):
    warehouse, application = MemoryWarehouse(), Application(sim, Random(0), items=20)
    for _ in range(200):
        sim.advance(1)
        application.write()
    for name, rules in {"orders": Rules(history=True), "events": Rules()}.items():
        runtime = VirtualRuntime(sim)
        run_sync(runtime, warehouse.destination(name, runtime=runtime), name=name, rules=rules)

    def findings():
        verdict = judge(warehouse, application)
        return {kind for kind in ("lost", "doubled", "wrong") if getattr(verdict, kind)}

    assert findings() == set()
    for damage, expected in DAMAGE.items():
        warehouse.execute(f"BEGIN; {damage}")
        assert findings() == expected, damage
        warehouse.execute("ROLLBACK")
