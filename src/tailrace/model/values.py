"""Items in DynamoDB's typed form, and the plain JSON that they become."""

from decimal import Decimal
from typing import Any, Literal

import msgspec
from msgspec import Raw

from tailrace.errors import InputError
from tailrace.model.numbers import canonical, is_short_canonical

MAX_NESTING = 32  # DynamoDB's own limit


# gc=False: values never form cycles, and the collector would otherwise dominate the decoding of a page.
class Value(msgspec.Struct, gc=False, omit_defaults=True, forbid_unknown_fields=True):
    """One attribute value, as on the wire: exactly one field is set."""

    S: str | None = None
    N: str | None = None
    B: bytes | None = None
    BOOL: bool | None = None
    NULL: Literal[True] | None = None
    M: "dict[str, Value] | None" = None
    L: "list[Value] | None" = None
    SS: list[str] | None = None
    NS: list[str] | None = None
    BS: list[bytes] | None = None


Item = dict[str, Value]

encode_json = msgspec.json.Encoder(order="sorted").encode
parse_item = msgspec.json.Decoder(Item).decode
parse_members = msgspec.json.Decoder(dict[str, Raw]).decode
"""Of a JSON object, each left as it is spelled."""


def plain(value: Value) -> Any:
    """The value without type tags, ready for `encode_json`."""
    if (text := value.S) is not None:
        return text
    if (number := value.N) is not None:
        return Raw(number if is_short_canonical(number) else canonical(number))
    if (members := value.M) is not None:
        untagged = {}
        for name, member in members.items():  # a comprehension would cost a call
            untagged[name] = member.S or plain(member)  # and most are text, which needs none either
        return untagged
    if (elements := value.L) is not None:
        return [element.S or plain(element) for element in elements]
    if value.BOOL is not None:
        return value.BOOL
    if value.B is not None:
        return value.B
    if value.NS is not None:
        return [Raw(number) for number in sorted(map(canonical, value.NS), key=Decimal)]
    elements_of_set = value.BS if value.SS is None else value.SS
    return None if elements_of_set is None else sorted(elements_of_set)


def in_plain_digits(item: Item) -> Item:
    """With every number in its one spelling."""
    return {name: _in_plain_digits(value) for name, value in item.items()}


def _in_plain_digits(value: Value) -> Value:
    if value.N is not None:
        return Value(N=canonical(value.N))
    if value.NS is not None:
        return Value(NS=list(map(canonical, value.NS)))
    if value.M is not None:
        return Value(M=in_plain_digits(value.M))
    return value if value.L is None else Value(L=list(map(_in_plain_digits, value.L)))


def validate(item: Item, levels: int = MAX_NESTING) -> None:
    """Refuse what DynamoDB would not store. Items from files need this; those from the service do not."""
    for name, value in item.items():
        try:
            _validate(value, levels)
        except InputError as error:
            raise InputError(f"in attribute {name!r}, {error}") from None


def _validate(value: Value, levels_left: int) -> None:
    if msgspec.structs.astuple(value).count(None) != len(Value.__struct_fields__) - 1:
        raise InputError('a value needs exactly one type, as in {"S": "text"} or {"N": "1"}')
    if value.N is not None:
        canonical(value.N)
    elif value.NS is not None:
        for number in value.NS:
            canonical(number)
    elif nested := (value.M.values() if value.M else value.L):
        if not levels_left:
            raise InputError(f"values are nested deeper than DynamoDB's {MAX_NESTING} levels")
        for member in nested:
            _validate(member, levels_left - 1)
