"""Column types that the user sets, and that no value can change."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal

from msgspec import Raw
from msgspec.structs import replace

from tailrace.errors import UsageError
from tailrace.model.types import Kind, Shape
from tailrace.model.values import Item, Value

TYPES = "text, integer, bigint, decimal(P,S), boolean, json, date, timestamp, timestamp(ms) or timestamp(us)"

TIME_KINDS = (Kind.DATE, Kind.TIMESTAMP)

_MAX_PRECISION = 38
_MAX_SCALE = 37  # Redshift's
_INTEGER_BITS = {"integer": 32, "bigint": 64}
_MICROSECOND_DIGITS = {"timestamp": 6, "timestamp(ms)": 3, "timestamp(us)": 0}
_KINDS = {"text": Kind.TEXT, "boolean": Kind.BOOLEAN, "json": Kind.JSON, "date": Kind.DATE}
_SYNONYMS = {"int": "integer", "bool": "boolean", "string": "text", "varchar": "text", "timestamp(s)": "timestamp"}
_DECIMAL = re.compile(r"(?:decimal|numeric)\(([0-9]{1,3})(?:,([0-9]{1,3}))?\)")
_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
# Stricter than fromisoformat, which drops digits past the microsecond and reads 20240131 as a date.
_TIME = re.compile(
    rf"{_DATE.pattern}(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{{1,6}}0*)?)?(?:Z|[+-]\d\d(?::?\d\d)?)?)?", re.ASCII
)
_NANOSECONDS = re.compile(r"(?<=:\d\d\.\d{6})\d+", re.ASCII)
_ROUNDED = "rounded"
_ROUNDING = Context(prec=300, rounding=ROUND_HALF_UP)  # as SQL rounds, and with room for any number of DynamoDB's
_LIKELY_SECONDS = (10**9 // 2, 10**10 // 2)  # from 1985 to 2128
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def pin(text: str) -> Shape:
    name = "".join(text.lower().split())
    shape = _exact_pin(text, name.removesuffix(_ROUNDED))
    if name.endswith(_ROUNDED) and shape.kind not in (Kind.NUMBER, Kind.TIMESTAMP):
        raise UsageError(f"{text!r} cannot be, since only numbers and timestamps are rounded.")
    return replace(shape, rounds=name.endswith(_ROUNDED))


def _exact_pin(text: str, name: str) -> Shape:
    name = _SYNONYMS.get(name, name)
    if name in _KINDS:
        return Shape(_KINDS[name], pin=name)
    if name in _MICROSECOND_DIGITS:
        return Shape(Kind.TIMESTAMP, pin=name)
    if name in _INTEGER_BITS:
        return Shape(Kind.NUMBER, len(str(2 ** (_INTEGER_BITS[name] - 1))), pin=name)
    if not (match := _DECIMAL.fullmatch(name)):
        raise UsageError(f"{text!r} is not a type. Use {TYPES}. A number or a timestamp may be followed by {_ROUNDED}.")
    precision, scale = int(match[1]), int(match[2] or 0)
    if not (1 <= precision <= _MAX_PRECISION and scale <= min(precision, _MAX_SCALE)):
        raise UsageError(
            f"{text!r} needs a precision of 1 to {_MAX_PRECISION}, and a scale of at most that and {_MAX_SCALE}."
        )
    return Shape(Kind.NUMBER, precision - scale, scale, pin=f"decimal({precision},{scale})")


def holds_number(shape: Shape, number: str) -> bool:
    """`number` is canonical."""
    whole, _, fraction = number.lstrip("-0").partition(".")
    if len(whole) > shape.digits or len(fraction) > shape.scale:
        return False
    bits = _INTEGER_BITS.get(shape.pin)
    return bits is None or -(2 ** (bits - 1)) <= int(number) < 2 ** (bits - 1)


def as_time(shape: Shape, value: object) -> str | None:
    """A plain value as a pinned date or timestamp spells it. None unless it is exactly one."""
    text = value if isinstance(value, str) else ""
    number = bytes(value).decode() if isinstance(value, Raw) else ""
    with suppress(ValueError, OverflowError):
        if shape.kind is Kind.DATE:
            return date.fromisoformat(text).isoformat() if _DATE.fullmatch(text) else None
        if _TIME.fullmatch(text):
            moment = datetime.fromisoformat(text)
            return spelled(moment.astimezone(UTC) if moment.tzinfo else moment)
        digits = _MICROSECOND_DIGITS[shape.pin]
        if number and len(number.partition(".")[2]) <= digits:
            return spelled(_EPOCH + timedelta(microseconds=int(Decimal(number).scaleb(digits))))
    return None


def spelled(moment: datetime) -> str:
    return moment.replace(tzinfo=None).isoformat(" ", "microseconds")


def rounded(item: Item, pins: Mapping[str, Shape]) -> Item:
    """Where a pin asks for that."""
    changed = {name: _rounded(item[name], shape) for name, shape in pins.items() if shape.rounds and name in item}
    return item | changed if changed else item


def likelier_pin(shape: Shape, numbers: Sequence[str]) -> str | None:
    """If no number is a likely time in the pin's unit, the pin under which most are."""

    def likely(name: str) -> int:
        least, most = (seconds * 10 ** (6 - _MICROSECOND_DIGITS[name]) for seconds in _LIKELY_SECONDS)
        return sum(least <= Decimal(number) < most for number in numbers)

    best = max(_MICROSECOND_DIGITS, key=likely)
    return best if not likely(shape.pin) and 2 * likely(best) > len(numbers) else None


def _rounded(value: Value, shape: Shape) -> Value:
    if value.N is not None:
        digits = shape.scale if shape.kind is Kind.NUMBER else _MICROSECOND_DIGITS[shape.pin]
        return Value(N=f"{_ROUNDING.quantize(Decimal(value.N), Decimal(1).scaleb(-digits)):f}")
    if shape.kind is Kind.TIMESTAMP and value.S and (excess := _NANOSECONDS.search(value.S)):
        with suppress(OverflowError):
            if time := as_time(shape, _NANOSECONDS.sub("", value.S)):
                return Value(S=spelled(datetime.fromisoformat(time) + timedelta(microseconds=excess[0] >= "5")))
    return value
