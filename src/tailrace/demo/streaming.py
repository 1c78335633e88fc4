"""The demo of `streaming`: a deployed function carries a shop's orders through Kinesis into PostgreSQL."""

import random
import statistics
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from time import monotonic
from typing import Any

import psycopg

from tailrace.demo.emulator import emulated_aws
from tailrace.demo.postgres import running_postgres
from tailrace.demo.shop import create_table
from tailrace.demo.terminal import Command, Screen

_TABLE = "orders_demo"
_SOURCE = f"dynamodb://{_TABLE}"
_NAME = "orders-demo"
_EARLIER_ORDERS = 20
_CONFIG = """\
[connections.demo]
source = "kinesis://{stream}?table={table}"
destination = "{url}"
types = {{ total_amount = "decimal(10,2)", order_date = "timestamp", item_count = "integer" }}
"""
_TYPES = f"""\
SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
WHERE attrelid = '{_TABLE}'::regclass AND attnum > 0 AND attname NOT LIKE '\\_%%' ORDER BY attname"""


def run_streaming_tour() -> None:
    screen = Screen()
    screen.step("Open a shop on ministack, a local stand-in for AWS, and start a scratch PostgreSQL")
    with (
        running_postgres() as server,
        emulated_aws("the demo's shop"),
        psycopg.connect(server.url("postgres"), autocommit=True) as database,
    ):
        orders = _Orders()
        for _ in range(_EARLIER_ORDERS):
            orders.place()
        screen.say(f"Table {_TABLE} holds {_EARLIER_ORDERS} orders, and has no stream yet.")
        _Tour(orders, database, screen).run(server.url("postgres"))


class _Orders:
    def __init__(self) -> None:
        self._placed = 0
        self._table = create_table(_TABLE, "order_id", "S")

    def place(self) -> str:
        self._placed += 1
        order_id = f"o-{self._placed}"
        order = {
            "order_id": order_id,
            "customer_id": f"c-{random.randint(1, 9)}",
            "total_amount": Decimal(random.randint(100, 50_000)).scaleb(-2),
            "currency": "EUR",
            "status": "placed",
            "order_date": datetime.now(UTC).isoformat(timespec="seconds"),
            "item_count": random.randint(1, 5),
        }
        self._table.put_item(Item=order)
        return order_id

    def ship(self, order_id: str) -> None:
        self._table.update_item(
            Key={"order_id": order_id},
            UpdateExpression="SET #status = :shipped",
            ExpressionAttributeNames={"#status": "status"},
            ExpressionAttributeValues={":shipped": "shipped"},
        )

    def cancel(self, order_id: str) -> None:
        self._table.delete_item(Key={"order_id": order_id})


class _Tour:
    def __init__(self, orders: _Orders, database: psycopg.Connection[Any], screen: Screen) -> None:
        self._orders = orders
        self._database = database
        self._screen = screen

    def run(self, url: str) -> None:
        screen = self._screen
        screen.step("Deploy the pipeline: DynamoDB Streams → Lambda → Kinesis")
        screen.run("streaming", "deploy", _SOURCE, "--name", _NAME, "--enable-stream")
        screen.step("Redshift would read Kinesis by itself. Here a sync does, into PostgreSQL")
        Path("tailrace.toml").write_text(config := _CONFIG.format(stream=_NAME, table=_TABLE, url=url))
        screen.say(config, "dim")
        with screen.tailrace("sync", "-c", "tailrace.toml", "--follow") as sync:
            self._await(sync, "order_id = %s", "o-1")
            screen.step("Write to the table, and watch each change arrive")
            self._watch_changes(sync)
            screen.step("The columns have the types that were asked for")
            self._show_an_order()
            sync.process.terminate()
            sync.finish()
        screen.step("Compare every key and value, and look at each hop")
        screen.run("verify", "-c", "tailrace.toml")
        screen.run("streaming", "status", _SOURCE, "--name", _NAME)
        screen.step("Remove what was deployed")
        screen.run("streaming", "destroy", _SOURCE, "--name", _NAME, "--yes")

    def _watch_changes(self, sync: Command) -> None:
        self._screen.heading(("change", "order", "lag"))
        lags = []

        def time(change: str, order_id: str, condition: str, started: float) -> None:
            self._await(sync, f"order_id = %s AND {condition}", order_id)
            lags.append(monotonic() - started)
            self._screen.row((change, order_id), f"{lags[-1]:.2f} s", "green")

        for _ in range(2):
            started = monotonic()
            time("place", self._orders.place(), "status = 'placed'", started)
        started = monotonic()
        self._orders.ship("o-1")
        time("ship", "o-1", "status = 'shipped'", started)
        started = monotonic()
        self._orders.cancel("o-2")
        time("cancel", "o-2", "_tailrace_deleted", started)
        self._screen.say(f"From the write, through the function, to the row: {statistics.median(lags):.2f} s (median).")

    def _show_an_order(self) -> None:
        self._screen.sql(select := f"SELECT * FROM {_TABLE} WHERE order_id = 'o-1'")
        order = self._database.cursor(row_factory=psycopg.rows.dict_row).execute(select).fetchall()[0]
        for name, column_type in self._database.execute(_TYPES, ()):
            self._screen.field(name, column_type.removesuffix(" without time zone"), order[name])

    def _await(self, sync: Command, condition: str, order_id: str) -> None:
        def has_arrived() -> bool:
            try:
                return bool(self._database.execute(f"SELECT FROM {_TABLE} WHERE {condition}", [order_id]).rowcount)
            except psycopg.errors.UndefinedTable:
                return False

        sync.await_delivery(has_arrived)
