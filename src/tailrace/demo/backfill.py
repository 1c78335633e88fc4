"""The demo of `backfill`: an outage leaves orders in S3, and each of them reaches the table once."""

import gzip
import json
import random
import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import boto3
import psycopg

from tailrace.demo.emulator import emulated_aws
from tailrace.demo.postgres import running_postgres
from tailrace.demo.terminal import Screen
from tailrace.errors import TailraceError

_BUCKET = "lake"
_DELIVERIES = 24
_ORDERS_IN_A_FILE = 50
_SALES = "SELECT count(*), count(DISTINCT order_id), coalesce(sum(total), 0) FROM orders"
_WAITING = "SELECT count(*) FROM pg_locks WHERE relation = 'orders'::regclass AND NOT granted"
_LEFT_SOMETHING = 3


def run_backfill_tour() -> None:
    screen = Screen()
    screen.step("Start ministack, a local stand-in for AWS, and a scratch PostgreSQL in place of Redshift")
    with (
        running_postgres() as server,
        emulated_aws("the demo's bucket"),
        psycopg.connect(server.url("postgres"), autocommit=True) as database,
    ):
        database.execute("CREATE TABLE orders (order_id text, placed_at timestamptz, total numeric(10,2))")
        screen.say("Table orders has no primary key, so nothing but Tailrace keeps a row from loading twice.")
        _Tour(_Outage(), database, server.url("postgres"), screen).run()


class _Outage:
    """What Firehose leaves in S3 when it gives up, which no emulator does."""

    def __init__(self) -> None:
        self.orders = 0
        self.revenue = Decimal(0)
        self._s3: Any = boto3.Session().client("s3")
        self._s3.create_bucket(Bucket=_BUCKET)
        self._files: dict[str, bytes] = {}
        began = datetime.now(UTC) - timedelta(hours=4)
        for number in range(_DELIVERIES):
            self._fail_to_deliver(began + timedelta(minutes=5 * number))
        first, *_, self._last = self._files
        self._report(datetime.now(UTC), first)
        self._put(self._last, self._files[self._last][:200])

    def restore_the_cut_file(self) -> None:
        self._put(self._last, self._files[self._last])

    def manifests_left(self) -> int:
        return int(self._s3.list_objects_v2(Bucket=_BUCKET, Prefix="orders/errors/")["KeyCount"])

    def _fail_to_deliver(self, moment: datetime) -> None:
        records = []
        for _ in range(_ORDERS_IN_A_FILE):
            total = Decimal(random.randrange(500, 20_000)).scaleb(-2)
            self.orders, self.revenue = self.orders + 1, self.revenue + total
            records.append(f'{{"order_id":"o-{self.orders}","placed_at":"{moment.isoformat()}","total":{total}}}')
        key = f"orders/{moment:%Y/%m/%d/%H}/orders-1-{moment:%Y-%m-%d-%H-%M-%S}-{uuid.uuid4()}.gz"
        self._files[key] = gzip.compress("".join(records).encode())  # Firehose puts nothing between records
        self._put(key, self._files[key])
        self._report(moment, key)

    def _report(self, moment: datetime, key: str) -> None:
        name = f"orders/errors/manifests/{moment:%Y/%m/%d/%H}/orders-{moment:%Y-%m-%d-%H-%M-%S}-{uuid.uuid4()}"
        self._put(name, json.dumps({"entries": [{"url": f"s3://{_BUCKET}/{key}", "mandatory": True}]}).encode())

    def _put(self, key: str, content: bytes) -> None:
        self._s3.put_object(Bucket=_BUCKET, Key=key, Body=content)


class _Tour:
    def __init__(self, outage: _Outage, database: psycopg.Connection[Any], url: str, screen: Screen) -> None:
        self._outage = outage
        self._database = database
        self._url = url
        self._screen = screen
        self._run = ("run", f"s3://{_BUCKET}/orders/errors/", url, "--dest-table", "orders", "--done-prefix", "done/")

    def run(self) -> None:
        screen, outage = self._screen, self._outage
        screen.step("The warehouse was down for two hours. The demo writes what Firehose leaves behind")
        screen.say(f"{outage.orders:,} orders are in S3, and {outage.manifests_left()} manifests under errors/.")
        screen.say("Two manifests name the same file, and another file is cut short.")
        screen.step("Start the backfill, and kill it in the middle of its transaction")
        self._crash()
        self._show_sales()
        screen.step("Run it again. The cut file is set aside, and the rest loads")
        screen.run("backfill", *self._run, status=_LEFT_SOMETHING)
        self._show_sales()
        screen.step("Restore that file, and run it once more")
        outage.restore_the_cut_file()
        screen.run("backfill", *self._run)
        screen.run("backfill", "log", self._url, "--limit", "3")
        screen.step("Compare")
        if self._show_sales() != (outage.orders, outage.orders, outage.revenue) or outage.manifests_left():
            raise TailraceError(f"The table should hold {outage.orders:,} orders that add up to {outage.revenue:,}.")
        screen.say(f"Each of the {outage.orders:,} orders is there once, to the cent, and errors/ is empty.", "green")

    def _crash(self) -> None:
        with self._database.transaction():
            self._database.execute("LOCK orders IN SHARE MODE")  # holds it at its first COPY
            with self._screen.tailrace("backfill", *self._run) as command:
                command.await_delivery(lambda: self._database.execute(_WAITING).fetchone() != (0,), "begin to load")
                self._screen.command("kill", "-9", str(command.process.pid))

    def _show_sales(self) -> tuple[Any, ...]:
        self._screen.sql(_SALES)
        [sales] = self._database.execute(_SALES).fetchall()
        self._screen.heading(["rows", "orders", "revenue"])
        self._screen.row(f"{figure:,}" for figure in sales)
        return tuple(sales)
