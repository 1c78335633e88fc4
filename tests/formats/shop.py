"""The source of shop_1/. The simulator's seed gives its tables, shards and records the same ids each time."""

from pathlib import Path

from tests.items import item

RECORDED = Path(__file__).with_name("shop_1")
EVENTS = 40
FORWARDED = {
    "email": {"S": "ann@example.com"},
    "ssn": {"S": "PLAIN"},
    "photo": {"B": "AP8="},
    "big": {"N": "1234567890" * 3 + ".12345678"},
    "nested": {"M": {"list": {"L": [{"NULL": True}, {"BOOL": False}]}, "set": {"SS": ["é"]}}},
}


def key(pk, sk):
    return {"pk": {"S": pk}, "sk": {"S": sk}}


def profile(pk, brand="visa"):
    card = {"M": {"number": {"S": "PLAIN number"}, "brand": {"S": brand}}}
    return key(pk, "PROFILE") | {"email": {"S": f"PLAIN {pk}"}, "card": card, "GSI1PK": {"S": "member"}}


def order(pk, number, total):
    return key(pk, f"ORDER#{number}") | {"total": {"N": total}}


def open_shop(sim):
    users = sim.create_table("users", {"pk": "S", "sk": "S"}, partitions=1)
    for each in (profile("ann"), profile("erased"), order("ann", 1, "1.5"), order("ann", 2, "2"), order("ann", 3, "3")):
        users.put(each)
    events = sim.create_table("events", partitions=1)
    for number in range(EVENTS):
        events.put(item(f"e{number}", number, email={"S": "shown"}))
    sim.advance(2 * 86_400)  # so that only a Scan finds them
    users.rollover()
    events.rollover()


def trade(sim):
    """Between the first sync of `users` and the second."""
    users = sim.table("users")
    sim.advance(60)
    users.put(profile("ann", "amex"))
    users.delete(key("ann", "ORDER#2"))
    users.delete(key("ann", "ORDER#3"), ttl=True)
    users.delete(key("erased", "PROFILE"))
    sim.advance(60)


def forward(table):
    """The changes of forwarded.jsonl."""
    table.put(item("kept", 1, **FORWARDED))
    table.put(item("kept", 2, **FORWARDED))
    for pk, is_expired in (("deleted", False), ("expired", True)):
        table.put(item(pk, 3))
        table.delete({"pk": {"S": pk}}, ttl=is_expired)
