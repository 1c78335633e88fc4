"""Order items of about 450 bytes: 13 attributes, among them a map and a list of maps."""

import base64
import random
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

KEY = "order_id"
ATTRIBUTES = 13

# Multiplying by an odd number scatters the keys like random ones, keeps them distinct, and can be undone.
_KEY_SPACE = 2**128
_SCATTER = 0x9E3779B97F4A7C15F39CC0605CEDC835
_GATHER = pow(_SCATTER, -1, _KEY_SPACE)

_STATUSES = ("placed", "paid", "packed", "shipped", "delivered", "returned")
_COUNTRIES = ("US", "DE", "GB", "FR", "JP", "BR", "IN", "NG")
_SYLLABLES = [consonant + vowel for consonant in "bcdfghjklmnprstvwz" for vowel in "aeiou"]


def key_of(number: int) -> str:
    return f"{(number + 1) * _SCATTER % _KEY_SPACE:032x}"


def number_of(key: str) -> int:
    return int(key, 16) * _GATHER % _KEY_SPACE - 1


def attributes(seed: int, padding_bytes: int = 0, extras: int = 0) -> dict[str, Any]:
    """All of an order but its key. The same seed gives the same order."""
    pick = random.Random(seed)

    def word(syllables: int) -> str:
        return "".join(pick.choices(_SYLLABLES, k=syllables))

    lines = [
        {"sku": f"SKU-{pick.randrange(10**6):06}", "qty": pick.randint(1, 5), "price": _money(pick.randint(99, 30_000))}
        for _ in range(pick.randint(1, 6))
    ]
    created = 1_700_000_000 + pick.randrange(50_000_000)
    padding = base64.b64encode(pick.randbytes(padding_bytes * 3 // 4)).decode()
    return {
        "customer_id": f"c-{pick.getrandbits(48):012x}",
        "email": f"{word(3)}.{word(4)}@example.com",
        "status": pick.choice(_STATUSES),
        "created_at": datetime.fromtimestamp(created, UTC).isoformat(),
        "updated_ms": created * 1000 + pick.randrange(10**9),
        "total": sum(line["qty"] * line["price"] for line in lines),
        "tax": _money(pick.randrange(10_000)),
        "currency": pick.choice(("USD", "EUR", "GBP", "JPY")),
        "is_gift": pick.random() < 0.1,
        "note": " ".join(word(pick.randint(1, 4)) for _ in range(pick.randint(2, 17))) + padding,
        "address": {
            "street": f"{pick.randint(1, 999)} {word(4).title()} Road",
            "city": word(4).title(),
            "zip": f"{pick.randrange(10**5):05}",
            "country": pick.choice(_COUNTRIES),
        },
        "lines": lines,
        **{f"extra_{place}": word(4) if place % 2 else pick.randrange(10**6) for place in range(extras)},
    }


def typed(value: Any) -> dict[str, Any]:
    """In DynamoDB's JSON."""
    match value:
        case str():
            return {"S": value}
        case bool():
            return {"BOOL": value}
        case dict():
            return {"M": {name: typed(member) for name, member in value.items()}}
        case list():
            return {"L": [typed(element) for element in value]}
    return {"N": f"{Decimal(value).normalize():f}"}  # DynamoDB trims trailing zeros


def stored_bytes(value: Any) -> int:
    """As DynamoDB counts them towards a page."""
    match value:
        case str():
            return len(value)
        case bool():
            return 1
        case dict():
            return 3 + sum(1 + len(name) + stored_bytes(member) for name, member in value.items())
        case list():
            return 3 + sum(1 + stored_bytes(element) for element in value)
    return 1 + (len(str(value).replace(".", "")) + 1) // 2


def _money(cents: int) -> Decimal:
    return Decimal(cents).scaleb(-2)
