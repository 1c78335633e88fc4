"""What a destination should hold, worked out with the standard library and none of Tailrace's code."""

import base64
import json
from decimal import Context, Decimal

from msgspec.structs import asdict

from tailrace.model.values import Value

_EXACT = Context(prec=300)
_SCALAR_TYPES = {"S": "text", "B": "binary", "BOOL": "boolean"}


def item_of(attributes):
    return {name: value_of(native) for name, native in attributes.items()}


def value_of(native):
    match native:
        case Value():
            return native
        case None:
            return Value(NULL=True)
        case bool():
            return Value(BOOL=native)
        case int() | Decimal():
            return Value(N=str(native))
        case str():
            return Value(S=native)
        case bytes():
            return Value(B=native)
        case dict():
            return Value(M=item_of(native))
    return Value(L=[value_of(element) for element in native])


def number_text(number):
    value = Decimal(number).normalize(_EXACT)
    return f"{value:f}" if value else "0"


def json_text(value):
    match _tagged(value):
        case "N", number:
            return number_text(number)
        case "B", binary:
            return json.dumps(base64.b64encode(binary).decode())
        case "M", members:
            return object_text(members, sorted(members))
        case "L", elements:
            return f"[{','.join(map(json_text, elements))}]"
        case "NS", numbers:
            return json_text(Value(L=[Value(N=number) for number in sorted(numbers, key=Decimal)]))
        case "SS" | "BS", members:
            return json_text(value_of(sorted(members)))
        case tag, scalar:
            return json.dumps(None if tag == "NULL" else scalar, ensure_ascii=False)


def object_text(members, order):
    return "{" + ",".join(f"{json_text(Value(S=name))}:{json_text(members[name])}" for name in order) + "}"


def packed_text(item, key):
    return object_text(item, [*sorted(key), *sorted(item.keys() - set(key))])


def type_name(values, decimal_digits, decimal_scale):
    tags = {_tagged(value)[0] for value in values} - {"NULL"} or {"S"}
    if tags != {"N"}:
        return _SCALAR_TYPES.get(tags.pop(), "json") if len(tags) == 1 else "json"
    numbers = [Decimal(number_text(value.N)) for value in values if value.N]
    digits = max(max(number.adjusted() + 1, 0) if number else 0 for number in numbers)
    scale = max(-number.as_tuple().exponent for number in numbers)
    if digits + scale > decimal_digits or scale > decimal_scale:
        return "json"
    return "bigint" if scale == 0 and digits <= 18 else f"decimal({scale})"


def cell(value, column_type):
    if value is None or value.NULL:
        return None
    if column_type == "json":
        return json_text(value)
    return Decimal(value.N) if value.N else _tagged(value)[1]


def _tagged(value):
    return next((tag, content) for tag, content in asdict(value).items() if content is not None)
