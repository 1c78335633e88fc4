"""The demo of `migrate`: the cutover-day runbook between two accounts, under a shop that keeps trading."""

import os
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

import boto3

from tailrace.demo.emulator import emulated_aws
from tailrace.demo.shop import Workload, create_table
from tailrace.demo.terminal import Screen
from tailrace.errors import TailraceError
from tailrace.stacks.packaging import CLIENT_LIBRARIES, offline_wheels

_TABLE = "orders"
_BUCKET = "moves"
_ACCOUNTS = {"old": "111111111111", "new": "222222222222"}  # ministack takes such an access key for the account
PLACES = (
    f"dynamodb://{_TABLE}?profile=old",
    f"dynamodb://{_TABLE}?profile=new",
    *("--journal", f"s3://{_BUCKET}/{_TABLE}?profile=new"),
)
_EARLIER_ORDERS = 200
_WRITES_IN_A_SPELL = 10
_PAUSE_SECONDS = 0.2


def open_accounts(folder: Path) -> None:
    """Gives this process's environment the two profiles, and lets `deploy` build its zip without a network."""
    profiles = (f"[{name}]\naws_access_key_id={key}\naws_secret_access_key=x\n" for name, key in _ACCOUNTS.items())
    (credentials := folder / "credentials").write_text("".join(profiles))
    wheels = offline_wheels(folder / "wheels", *CLIENT_LIBRARIES)
    os.environ.update(wheels, AWS_SHARED_CREDENTIALS_FILE=str(credentials))
    boto3.Session(profile_name="new").client("s3").create_bucket(Bucket=_BUCKET)


def run_migration_tour() -> None:
    screen = Screen()
    screen.step("Open a shop in one of two accounts on ministack, a local stand-in for AWS")
    with emulated_aws("the demo's shop") as folder:
        open_accounts(folder)
        shop = _Shop()
        screen.say(f"Table {_TABLE} holds {_EARLIER_ORDERS} orders. Customers keep placing and changing them.")
        with shop.trading():
            _Tour(shop, screen).run()


class _Shop(Workload):
    """It knows nothing of Tailrace, and keeps its own books of what it has written."""

    def __init__(self) -> None:
        super().__init__(_PAUSE_SECONDS)
        self._account = "old"
        self._books: dict[int, dict[str, Any]] = {}
        self._placed = 0
        self._dynamodb: dict[str, Any] = {
            name: boto3.Session(profile_name=name).resource("dynamodb") for name in _ACCOUNTS
        }
        table = create_table(_TABLE, "orderId", profile="old")
        with table.batch_writer() as batch:
            for _ in range(_EARLIER_ORDERS):
                batch.put_item(Item=self._new_order())

    @contextmanager
    def moving_to(self, account: str) -> Iterator[None]:
        """No write is under way within the block."""
        with self._lock:
            yield
            self._account = account

    def trade_a_while(self) -> None:
        enough = self.writes + _WRITES_IN_A_SPELL
        while self.writes < enough and not self._trade.done():
            time.sleep(_PAUSE_SECONDS)

    def audit(self, account: str) -> int:
        """Returns how many orders the table holds, if they are just those in the books."""
        pages = (
            self._dynamodb[account].meta.client.get_paginator("scan").paginate(TableName=_TABLE, ConsistentRead=True)
        )
        if {order["orderId"]: order for page in pages for order in page["Items"]} != self._books:
            raise TailraceError(f"The table in the {account} account does not match the shop's books.")
        return len(self._books)

    def _serve_a_customer(self) -> None:
        table = self._dynamodb[self._account].Table(_TABLE)
        luck, order = random.random(), random.choice(list(self._books.values()))
        if luck < 0.4:
            table.put_item(Item=self._new_order())
        elif luck < 0.8:
            order["total"] += Decimal("4.10")
            table.put_item(Item=order)
        else:
            table.delete_item(Key={"orderId": self._books.pop(order["orderId"])["orderId"]})
        self.writes += 1

    def _new_order(self) -> dict[str, Any]:
        self._placed += 1
        self._books[self._placed] = {"orderId": self._placed, "total": Decimal(random.randint(100, 50_000)) / 100}
        return self._books[self._placed]


class _Tour:
    def __init__(self, shop: _Shop, screen: Screen) -> None:
        self._shop = shop
        self._screen = screen

    def run(self) -> None:
        screen, shop = self._screen, self._shop
        screen.step("Create the table in the new account, and copy it")
        self._show("start", "--enable-stream")
        screen.step("Have a Lambda function carry the changes, so that no process must stay running")
        self._show("deploy")
        screen.step("Compare every item while the shop trades")
        self._show("verify")
        screen.step("Pause the shop, cut over, and let it go on in the new account")
        self._switch("cutover", "new")
        self._show("status")
        screen.step("Think better of it: pause, roll back, and go on in the old account")
        self._switch("rollback", "old")
        screen.step("Close the shop, and check both tables against its own books")
        shop.close()
        self._show("verify")
        for account in _ACCOUNTS:
            screen.say(f"The {account} account holds just the {shop.audit(account)} orders in the books.", "green")
        screen.say(f"The shop made {shop.writes} writes during the move, and none was lost.", "green")
        screen.step("Remove the function, empty the journal, and turn off the streams")
        self._show("cleanup", "--no-keep-streams", "--yes")

    def _switch(self, job: str, account: str) -> None:
        began = time.monotonic()
        with self._shop.moving_to(account):
            self._show(job)
        self._screen.say(f"Writes were paused for {time.monotonic() - began:.1f} s.", "green")
        self._shop.trade_a_while()

    def _show(self, job: str, *flags: str) -> None:
        self._screen.run("migrate", job, *PLACES, *flags)
