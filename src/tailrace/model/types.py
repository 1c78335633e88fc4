"""Column types. One follows from all values seen so far and not from their order, unless the user has pinned it."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from enum import StrEnum

from msgspec import Raw, Struct
from msgspec.structs import replace

from tailrace.errors import UsageError
from tailrace.model.values import Item, Value

BIGINT_DIGITS = 18  # every whole number of 18 digits fits 64 bits


class Kind(StrEnum):
    NULL = "null"
    TEXT = "text"
    NUMBER = "number"
    BINARY = "binary"
    BOOLEAN = "boolean"
    JSON = "json"
    """A map, list or set, or more than one kind."""
    DATE = "date"
    TIMESTAMP = "timestamp"
    """Like DATE, only ever pinned."""


class ColumnType(Struct, frozen=True, omit_defaults=True):
    """What an attribute has held."""

    kind: Kind = Kind.NULL
    digits: int = 0
    """The most digits before a decimal point."""
    scale: int = 0
    """The most digits after one."""
    pin: str = ""
    """The type that the user has set, if any."""
    rounds: bool = False
    """The user has asked for values to be rounded to the pin."""
    room: int = 0
    """The scale of the column's type, where that is more than its values need."""

    def merge(self, other: "ColumnType") -> "ColumnType":
        if self.pin or other.kind is Kind.NULL:
            return self
        if self.kind is Kind.NULL:
            return other
        if self.kind is not other.kind:
            return JSON
        return ColumnType(self.kind, max(self.digits, other.digits), max(self.scale, other.scale), room=self.room)

    @property
    def is_bigint(self) -> bool:
        return self.kind is Kind.NUMBER and self.scale == 0 and self.digits <= BIGINT_DIGITS

    @property
    def declared_scale(self) -> int:
        return max(self.scale, self.room)

    def covers(self, other: "ColumnType") -> bool:
        """Whether a column of this type takes every value of the other as it is."""
        # A pinned integer holds only some of the numbers with its most digits.
        has_room = other.digits < self.digits + (not self.pin) and other.scale <= self.scale
        return self.kind is other.kind and (self.kind is not Kind.NUMBER or has_room)

    def number_type(self, decimal_digits: int) -> str:
        if self.pin:
            return self.pin.upper()
        return "BIGINT" if self.is_bigint else f"DECIMAL({decimal_digits},{self.declared_scale})"


JSON = ColumnType(Kind.JSON)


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


def pin(text: str) -> ColumnType:
    name = "".join(text.lower().split())
    column_type = _exact_pin(text, name.removesuffix(_ROUNDED))
    if name.endswith(_ROUNDED) and column_type.kind not in (Kind.NUMBER, Kind.TIMESTAMP):
        raise UsageError(f"{text!r} cannot be, since only numbers and timestamps are rounded.")
    return replace(column_type, rounds=name.endswith(_ROUNDED))


def _exact_pin(text: str, name: str) -> ColumnType:
    name = _SYNONYMS.get(name, name)
    if name in _KINDS:
        return ColumnType(_KINDS[name], pin=name)
    if name in _MICROSECOND_DIGITS:
        return ColumnType(Kind.TIMESTAMP, pin=name)
    if name in _INTEGER_BITS:
        return ColumnType(Kind.NUMBER, len(str(2 ** (_INTEGER_BITS[name] - 1))), pin=name)
    if not (match := _DECIMAL.fullmatch(name)):
        raise UsageError(
            f"{text!r} is not a type.", f"Use {TYPES}. A number or a timestamp may be followed by {_ROUNDED}."
        )
    precision, scale = int(match[1]), int(match[2] or 0)
    if not (1 <= precision <= _MAX_PRECISION and scale <= min(precision, _MAX_SCALE)):
        raise UsageError(
            f"{text!r} needs a precision of 1 to {_MAX_PRECISION}, and a scale of at most that and {_MAX_SCALE}."
        )
    return ColumnType(Kind.NUMBER, precision - scale, scale, pin=f"decimal({precision},{scale})")


def holds_number(column_type: ColumnType, number: str) -> bool:
    """`number` is canonical."""
    whole, _, fraction = number.lstrip("-0").partition(".")
    if len(whole) > column_type.digits or len(fraction) > column_type.scale:
        return False
    bits = _INTEGER_BITS.get(column_type.pin)
    return bits is None or -(2 ** (bits - 1)) <= int(number) < 2 ** (bits - 1)


def as_time(column_type: ColumnType, value: object) -> str | None:
    """A plain value as a pinned date or timestamp spells it. None unless it is exactly one."""
    text = value if isinstance(value, str) else ""
    number = bytes(value).decode() if isinstance(value, Raw) else ""
    with suppress(ValueError, OverflowError):
        if column_type.kind is Kind.DATE:
            return date.fromisoformat(text).isoformat() if _DATE.fullmatch(text) else None
        if _TIME.fullmatch(text):
            moment = datetime.fromisoformat(text)
            return spelled(moment.astimezone(UTC) if moment.tzinfo else moment)
        digits = _MICROSECOND_DIGITS[column_type.pin]
        if number and len(number.partition(".")[2]) <= digits:
            return spelled(_EPOCH + timedelta(microseconds=int(Decimal(number).scaleb(digits))))
    return None


def spelled(moment: datetime) -> str:
    return moment.replace(tzinfo=None).isoformat(" ", "microseconds")


def rounded(item: Item, pins: Mapping[str, ColumnType]) -> Item:
    """Where a pin asks for that."""
    changed = {
        name: rounded_value(item[name], column_type)
        for name, column_type in pins.items()
        if column_type.rounds and name in item
    }
    return item | changed if changed else item


def likelier_pin(column_type: ColumnType, numbers: Sequence[str]) -> str | None:
    """If no number is a likely time in the pin's unit, the pin under which most are."""

    def likely(name: str) -> int:
        least, most = (seconds * 10 ** (6 - _MICROSECOND_DIGITS[name]) for seconds in _LIKELY_SECONDS)
        return sum(least <= Decimal(number) < most for number in numbers)

    best = max(_MICROSECOND_DIGITS, key=likely)
    return best if not likely(column_type.pin) and 2 * likely(best) > len(numbers) else None


def rounded_value(value: Value, column_type: ColumnType) -> Value:
    if value.N is not None:
        digits = column_type.scale if column_type.kind is Kind.NUMBER else _MICROSECOND_DIGITS[column_type.pin]
        return Value(N=f"{_ROUNDING.quantize(Decimal(value.N), Decimal(1).scaleb(-digits)):f}")
    if column_type.kind is Kind.TIMESTAMP and value.S and (excess := _NANOSECONDS.search(value.S)):
        with suppress(OverflowError):
            if time := as_time(column_type, _NANOSECONDS.sub("", value.S)):
                return Value(S=spelled(datetime.fromisoformat(time) + timedelta(microseconds=excess[0] >= "5")))
    return value
