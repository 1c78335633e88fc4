"""The SQL of a table's life, for review and for a parser of Redshift's grammar. UPDATE_GOLDEN=1 rewrites it."""

import re
from decimal import Decimal
from pathlib import Path

import pytest
from msgspec.structs import replace
from sqlfluff.core import FluffConfig, Linter

from tailrace.errors import TailraceError
from tailrace.model.checkpoint import Gap, Mode
from tailrace.model.rules import Rules, Split
from tailrace.model.types import pin
from tests.destinations.replica import Replica, put
from tests.golden.files import assert_as_recorded

GOLDEN = Path(__file__).with_name("golden")


def life(warehouse):
    """Yields the name of each stage once it is over, and None after a statement of the user's."""
    warehouse.destination(schema="shop").check()
    yield "check"
    orders = Replica(warehouse, schema="shop")
    yield "open"
    orders.write({"id": "a", "price": 1, "photo": b"a", "tags": ["a"], "paid": True})
    yield "first_commit"
    orders.remove({"id": "a"})
    yield "delete"
    yield warehouse.execute("GRANT SELECT (price) ON shop.orders TO PUBLIC")
    orders.write({"id": "b", "price": Decimal("1.5"), "photo": "none", "note": "new"})
    yield "widen"
    orders.advance(generation=2, gap=Gap("records were trimmed", 1, 2))
    orders.destination.sweep(orders.checkpoint, {})
    yield "sweep"
    orders.destination.summary()
    yield "status"
    orders.destination.repair(orders.batch(put({"id": "b"}, 9, generation=2)), orders.stamps())
    yield "repair"
    orders.advance(mode=Mode.PACKED)
    yield warehouse.execute("CREATE VIEW notes AS SELECT note FROM shop.orders")
    with pytest.raises(TailraceError, match="notes"):
        orders.commit()
    yield "blocked_by_a_view"
    yield warehouse.execute("DROP VIEW notes")
    orders.commit()
    yield "pack"
    rules = Rules(history=True, types={"at": pin("timestamp")}, split=Split("kind"))
    users = Replica(warehouse, "users", schema="shop", rules=rules)
    users.write({"id": "a", "kind": "guest", "at": "2024-01-31", "email": "a@example.com"})
    yield None
    users.write({"id": "a", "kind": "member"})
    yield "history_and_split"
    users.revise(rules=replace(rules, block=("email",), system_prefix="_fivetran"))
    yield "revise"
    users.destination.remember_erasures([users.digest({"id": "a"})], 1)
    users.destination.erase([users.digest({"id": "a"})])
    yield "erase"
    items = Replica(warehouse, "items", schema="shop")
    items.write({"id": "a", "price": 1, "photo": b"a", "tags": ["a"]})
    parcels = [items.parcel(put({"id": key, "price": 2}, 9)) for key in ("a", "bb")]
    items.write({"id": "c", "price": Decimal("1.5"), "photo": "none"})
    yield None
    items.deliver(*parcels)
    yield "parcels"


@pytest.mark.usefixtures("small_parcels")
def test_the_sql_is_as_recorded(warehouse, cluster):
    recorded = {}
    cluster.received.clear()
    for stage in life(warehouse):
        if stage:
            text = "".join(f"{sql};\n" for sql, _ in cluster.received)
            name = f"{len(recorded) + 1:02}_{stage}.sql"
            text = re.sub(r"s3://\S+/manifest", "s3://BUCKET/FOLDER/manifest", text)
            recorded[name] = re.sub(r"(?<=\$2, ')[0-9a-f]{32}", "KEYED DIGEST", text)
        cluster.received.clear()
    assert_as_recorded(GOLDEN, recorded)


def test_the_recorded_sql_parses_as_redshifts():
    linter = Linter(config=FluffConfig(overrides={"dialect": "redshift", "templater": "raw"}))

    def parses(sql):
        return not linter.parse_string(sql).violations

    statements = {line for path in GOLDEN.iterdir() for line in path.read_text().splitlines()}
    assert len(statements) > 40
    assert [sql for sql in statements if not parses(sql)] == []
    assert not parses("CREATE TABLE t (a INT) DISTKEY;")
