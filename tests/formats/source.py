"""The table that the recorded destinations were filled from."""

from tests.items import item

START = 1_700_000_000


def fill(sim):
    table = sim.create_table("orders", partitions=1)
    for pk in ("kept", "erased"):
        hidden = {name: {"S": f"PLAIN {name} of {pk}"} for name in ("email", "price$", "price€")}
        table.put(item(pk, **hidden))
    return table
