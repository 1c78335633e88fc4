"""What DynamoDB's requests and raw replies have in common."""

from collections.abc import Callable
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import msgspec

from tailrace.errors import TailraceError
from tailrace.model.values import Item, in_plain_digits

T = TypeVar("T")


class Capacity(msgspec.Struct):
    CapacityUnits: float = 0


def decoder(kind: type[T]) -> Callable[[bytes | msgspec.Raw], T]:
    decode_json = msgspec.json.Decoder(kind).decode

    def decode(raw: bytes | msgspec.Raw) -> T:
        try:
            return decode_json(raw)
        except msgspec.DecodeError as error:
            raise TailraceError(f"AWS sent a reply that Tailrace cannot read exactly: {error}.") from None

    return decode


decode_item = decoder(Item)


def time_of(response: dict[str, Any]) -> float | None:
    """When the service answered, in whole seconds of its own clock."""
    date = response["ResponseMetadata"]["HTTPHeaders"].get("date")
    return parsedate_to_datetime(date).timestamp() if date else None


def for_request(item: Item) -> Any:
    """Not every server that speaks DynamoDB takes 3E+3 for the key 3000."""
    return as_spelled(in_plain_digits(item))


def as_spelled(item: Item) -> Any:
    """For handing back what the server gave."""
    return msgspec.to_builtins(item, builtin_types=(bytes,))
