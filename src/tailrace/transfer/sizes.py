"""What an item costs to write, by DynamoDB's arithmetic."""

import math

from tailrace.model.values import Item, Value

UNIT_BYTES = 1024


def write_units(item: Item) -> int:
    """In the table alone, and if it replaces nothing larger."""
    return math.ceil(_item_size(item) / UNIT_BYTES)


def _item_size(item: Item) -> int:
    return sum(len(name.encode()) + _size(value) for name, value in item.items())


def _size(value: Value) -> int:
    if value.S is not None:
        return len(value.S.encode())
    if value.N is not None:
        return _number_size(value.N)
    if value.M is not None:
        return 3 + len(value.M) + _item_size(value.M)
    if value.L is not None:
        return 3 + len(value.L) + sum(map(_size, value.L))
    if value.B is not None:
        return len(value.B)
    if value.SS:
        return sum(len(member.encode()) for member in value.SS)
    if value.NS:
        return sum(map(_number_size, value.NS))
    return sum(map(len, value.BS)) if value.BS else 1


def _number_size(number: str) -> int:
    return (len(number.replace(".", "").strip("-0")) + 1) // 2 + 1
