"""Column types, which follow from all values seen so far and not from their order."""

from enum import StrEnum

from msgspec import Struct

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


class Shape(Struct, frozen=True, omit_defaults=True):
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

    def merge(self, other: "Shape") -> "Shape":
        if self.pin or other.kind is Kind.NULL:
            return self
        if self.kind is Kind.NULL:
            return other
        if self.kind is not other.kind:
            return JSON
        return Shape(self.kind, max(self.digits, other.digits), max(self.scale, other.scale), room=self.room)

    @property
    def is_bigint(self) -> bool:
        return self.kind is Kind.NUMBER and self.scale == 0 and self.digits <= BIGINT_DIGITS

    @property
    def declared_scale(self) -> int:
        return max(self.scale, self.room)

    def covers(self, other: "Shape") -> bool:
        """Whether a column of this shape takes every value of the other as it is."""
        # A pinned integer holds only some of the numbers with its most digits.
        has_room = other.digits < self.digits + (not self.pin) and other.scale <= self.scale
        return self.kind is other.kind and (self.kind is not Kind.NUMBER or has_room)

    def number_type(self, decimal_digits: int) -> str:
        if self.pin:
            return self.pin.upper()
        return "BIGINT" if self.is_bigint else f"DECIMAL({decimal_digits},{self.declared_scale})"


JSON = Shape(Kind.JSON)
