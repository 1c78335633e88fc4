"""The awkward items, and the rows that they must give. Nothing here goes through Tailrace's own conversions."""

import base64
import json
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

Item = dict[str, Any]
"""Python's values, with every number a Decimal or an int."""

_TEXTS = (
    "",
    " blanks ",
    "NULL",
    '\'; DROP TABLE x; -- "a",b|c\\N\\',
    "line\nbreak\r\n\ttab",
    "nul \0 and its escape \u24000 and \\u0000",
    "e\u0301 \xe9 \U0001f980 \u05e9\u05dc\u05d5\u05dd \u6771\u4eac",
    "\xe9" * 32_767 + "x",  # the longest that Redshift takes
)
_BINARIES = (b"", b"\0", bytes(range(256)), b"\xff\xfe trailing \0\0")
_WIDE = Decimal("12345678901234567890123456789012345678")
_FINE = Decimal("0.1234567890123456789012345678901234567")
_DOCUMENTS: tuple[Any, ...] = (
    {"OrderId": 1, "orderid": 2, "a.b c": None, "": True},
    {"wide": _WIDE, "fine": _FINE, "past a float": 2**53 + 1, "digits": "7"},
    [[], {}, "", b"\0\xff", False, list(_TEXTS[:-1])],
    {"texts": {"b", "a", "\xe9"}, "numbers": {Decimal(10), Decimal(9), Decimal("-0.5")}, "binaries": {b"b", b"a"}},
    json.loads("[" * 20 + '"deep"' + "]" * 20),
)

AWKWARD: dict[str, list[Item]] = {
    "keys": [{"pk": key} for key in ("a", "a ", "A", " a", "\xe9", "e\u0301", "a\0", "k" * 2000)],
    "text": [{"words": text} for text in _TEXTS],
    "binary": [{"octets": binary} for binary in _BINARIES],
    "numbers": [
        {"whole": 10**18 - 1, "wide": _WIDE, "fine": _FINE},
        {"whole": 1 - 10**18, "wide": _WIDE.copy_negate(), "fine": Decimal("1E-37")},
        {"whole": 0, "wide": Decimal("1E+37"), "fine": Decimal("-0.1")},
    ],
    "json": [{"document": document} for document in _DOCUMENTS],
    "types": [{"OrderId": 1, "select": True, "größe": None}, {"select": False, "größe": "x"}],
}
NARROW: Item = {"amount": 2**53 + 1, "label": "7", "digest": b"\0\xff"}
WIDENINGS: tuple[tuple[Item, dict[str, str]], ...] = (
    ({"amount": Decimal("0.25"), "added": "new"}, {"amount": "decimal", "added": "text"}),
    ({"amount": Decimal("1E-17")}, {"amount": "decimal"}),
    ({"amount": "many", "label": 7, "digest": True}, {"amount": "json", "label": "json", "digest": "json"}),
)
"""Each item, with the types that it leads to."""
LARGE_JSON: Item = {"document": [{"Line": line, "Text": f"{line:04}\xe9" * 150} for line in range(200)]}
OVERSIZED: list[Item] = [
    {"words": "\U0001f980" * 97_500},
    {"octets": bytes(range(250)) * 1560},
    {"document": [Decimal("1E-130"), Decimal("9.9999999999999999999999999999999999999E+125")]},
]
"""Redshift holds none of these, so they are kept in S3."""

COLUMN_TYPES = {
    **dict.fromkeys(("pk", "words", "label", "größe"), "text"),
    **dict.fromkeys(("serial_no", "revision", "whole", "amount", "order_id"), "bigint"),
    **dict.fromkeys(("wide", "fine"), "decimal"),
    **dict.fromkeys(("octets", "digest"), "binary"),
    "document": "json",
    "select": "boolean",
}
"""After the snapshot."""
_COLUMNS = {"OrderId": "order_id"}


def typed(value: Any) -> dict[str, Any]:
    """As boto3's client takes it. Its own serializer refuses the largest numbers."""
    match value:
        case None:
            return {"NULL": True}
        case bool():
            return {"BOOL": value}
        case str():
            return {"S": value}
        case bytes():
            return {"B": value}
        case dict():
            return {"M": {name: typed(member) for name, member in value.items()}}
        case list():
            return {"L": list(map(typed, value))}
        case set():
            members = list(map(typed, value))
            (tag,) = members[0]
            return {f"{tag}S": [member[tag] for member in members]}
    return {"N": str(value)}


def untyped(value: Mapping[str, Any]) -> Any:
    """From DynamoDB's JSON."""
    ((tag, content),) = value.items()
    match tag:
        case "NULL":
            return None
        case "N":
            return Decimal(content)
        case "B":
            return base64.b64decode(content)
        case "M":
            return {name: untyped(member) for name, member in content.items()}
        case "L":
            return list(map(untyped, content))
        case "SS" | "NS" | "BS":
            return {untyped({tag[0]: member}) for member in content}
    return content


def parsed(text: str | bytes) -> Any:
    return json.loads(text, parse_float=Decimal)


def exact(value: Any, *, as_json: bool = False) -> Any:
    """A form in which 1 is not true, and 1.0 is 1. In JSON, binary is base64 and a set is a sorted list."""
    match value:
        case None | bool() | str():
            return value
        case bytes():
            return base64.b64encode(value).decode() if as_json else value
        case dict():
            return {name: exact(member, as_json=as_json) for name, member in value.items()}
        case list():
            return [exact(element, as_json=as_json) for element in value]
        case set():
            members = exact(sorted(value), as_json=as_json)
            return members if as_json else ("set", members)
    return ("number", Decimal(value))


def differing_columns(item: Item, row: Item, kept: Item, types: Mapping[str, str]) -> set[str]:
    """`kept` are the attributes that the row points to in S3."""
    wanted = {_COLUMNS.get(name, name): value for name, value in item.items()}
    return {
        name
        for name in {*wanted, *types}
        if exact(wanted.get(name), as_json=name in kept or types.get(name) == "json")
        != exact(kept.get(name, row.get(name)))
    }
