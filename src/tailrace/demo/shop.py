"""A small shop that keeps placing, shipping and cancelling orders in DynamoDB. It knows nothing of Tailrace."""

import random
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

import boto3

TABLE = "orders"
STREAM = {"StreamEnabled": True, "StreamViewType": "NEW_AND_OLD_IMAGES"}

_PAUSE_SECONDS = 0.04
_PRICES = {"tea": Decimal("4.10"), "mug": Decimal("12.35"), "kettle": Decimal("39.99"), "honey": Decimal("7.20")}
_NAMES = ("Ada", "Björn", "Chidi", "Dolores", "Emre", "Hana", "Inês", "Kavya")
_CITIES = ("Lagos", "Lisbon", "Malmö", "Osaka", "Pune", "Quito")
_GIFT_NOTES = ("Happy birthday!", "Get well soon", "Merci beaucoup")


def create_table(name: str, key: str, key_type: str = "N", *, profile: str | None = None, **settings: Any) -> Any:
    dynamodb: Any = boto3.Session(profile_name=profile).resource("dynamodb")
    return dynamodb.create_table(
        TableName=name,
        KeySchema=[{"AttributeName": key, "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": key, "AttributeType": key_type}],
        BillingMode="PAY_PER_REQUEST",
        **settings,
    )


class Workload(ABC):
    """Customers who are served one at a time, in the background."""

    def __init__(self, pause_seconds: float) -> None:
        self.writes = 0
        self._pause_seconds = pause_seconds
        self._lock = threading.RLock()
        self._closed = threading.Event()

    @contextmanager
    def trading(self) -> Iterator[None]:
        """Serves customers until `close`, or the end of the block."""
        with ThreadPoolExecutor(1) as background:
            try:
                self._trade = background.submit(self._serve_customers)
                yield
            finally:
                self.close()
            self._trade.result()

    def close(self) -> None:
        with self._lock:  # so that no write is under way once this returns
            self._closed.set()

    def _serve_customers(self) -> None:
        while not self._closed.wait(self._pause_seconds):
            with self._lock:
                if not self._closed.is_set():  # it may have closed during the wait for the lock
                    self._serve_a_customer()

    @abstractmethod
    def _serve_a_customer(self) -> None: ...


class Shop(Workload):
    def __init__(self) -> None:
        super().__init__(_PAUSE_SECONDS)
        self.offers_gift_notes = False
        self._random = random.Random()
        self._placed = 0
        self._unshipped: list[int] = []
        self._table = create_table(TABLE, "orderId", StreamSpecification=STREAM)

    def place_order(self) -> int:
        with self._lock:
            self._placed += 1
            self._table.put_item(Item=self._order(self._placed))
            self._unshipped.append(self._placed)
            self.writes += 1
            return self._placed

    def _serve_a_customer(self) -> None:
        luck = self._random.random()
        if luck < 0.5 or not self._unshipped:
            self.place_order()
        elif luck < 0.9:
            self._ship()
        else:
            self._cancel()

    def _ship(self) -> None:
        self._table.update_item(
            Key=self._take_unshipped(),
            UpdateExpression="SET shipped = :yes",
            ExpressionAttributeValues={":yes": True},
        )
        self.writes += 1

    def _cancel(self) -> None:
        self._table.delete_item(Key=self._take_unshipped())
        self.writes += 1

    def _take_unshipped(self) -> dict[str, int]:
        return {"orderId": self._unshipped.pop(self._random.randrange(len(self._unshipped)))}

    def _order(self, order_id: int) -> dict[str, Any]:
        pick = self._random
        basket = {product: pick.randint(1, 3) for product in pick.sample(list(_PRICES), pick.randint(1, 2))}
        order = {
            "orderId": order_id,
            "customer": {"name": pick.choice(_NAMES), "city": pick.choice(_CITIES)},
            "lines": [{"sku": product, "qty": quantity} for product, quantity in basket.items()],
            "total": sum(_PRICES[product] * quantity for product, quantity in basket.items()),
            "parcelNumber": pick.randrange(10**23, 10**24),  # too long for a float, and for a BIGINT
            "shipped": False,
        }
        if self.offers_gift_notes:
            order["giftNote"] = pick.choice(_GIFT_NOTES)
        return order
