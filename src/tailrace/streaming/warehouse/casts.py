"""A SUPER value as a typed one: exactly, or else NULL. It takes what `model.pins` takes.

A bare cast would round numbers, read numbers out of strings, and take many spellings of a time.
"""

from textwrap import indent

from tailrace.model.types import ColumnType, Kind
from tailrace.streaming.warehouse.columns import LIMITS

_TEXT = "VARCHAR(65535)"
_TYPES = {Kind.NULL: _TEXT, Kind.TEXT: _TEXT, Kind.JSON: "SUPER"}

_MICROSECOND_DIGITS = {"timestamp": 6, "timestamp(ms)": 3, "timestamp(us)": 0}
_YEAR_1, _YEAR_10000 = -62_135_596_800, 253_402_300_800  # in epoch seconds

# The whole calendar, because casting a day that does not exist would fail the query.
_YEAR = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_DAY = "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_FOURTH = "(0[48]|[2468][048]|[13579][26])"
_DATE = f"({_YEAR}-{_DAY}|([0-9]{{2}}{_FOURTH}|{_FOURTH}00)-02-29)"
_HOUR = "([01][0-9]|2[0-3])"
_TIME = f"{_DATE}([T ]{_HOUR}:[0-5][0-9](:[0-5][0-9]([.][0-9]{{1,6}}0*)?)?(Z|[+-]{_HOUR}(:?[0-5][0-9])?)?)?"


def sql_type(column_type: ColumnType) -> str:
    if column_type.kind is Kind.NUMBER:
        return column_type.number_type(LIMITS.decimal_digits)
    return _TYPES.get(column_type.kind, column_type.kind.upper())


def typed(value: str, column_type: ColumnType) -> str:
    kind = sql_type(column_type)
    match column_type.kind:
        case Kind.JSON:
            return value
        case Kind.TIMESTAMP:
            return _case(_time_from_text(value), _time_from_epoch(value, column_type))
        case Kind.DATE:
            return f"CAST({_case((_matches(value, _DATE), _text(value)))} AS DATE)"
        case Kind.NUMBER if kind.startswith("DECIMAL"):
            digits = column_type.digits if column_type.pin else LIMITS.decimal_digits - column_type.scale
            largest = f"{'9' * digits or 0}.{'9' * column_type.scale}".removesuffix(".")
            fits = f"{_has_scale(value, column_type.scale)}\n    AND {value} BETWEEN -{largest} AND {largest}"
            return f"CAST({_case((fits, value))} AS {kind})"
        case _:
            return f"CAST(CASE WHEN IS_{kind.partition('(')[0]}({value}) THEN {value} END AS {kind})"


def epoch_time(value: str) -> str:
    return _case(_time_from_epoch(value, ColumnType(Kind.TIMESTAMP, pin="timestamp")))


def _time_from_epoch(value: str, column_type: ColumnType) -> tuple[str, str]:
    scale = _MICROSECOND_DIGITS[column_type.pin]
    per_second = 10 ** (6 - scale)
    in_range = f"{value} >= {_YEAR_1 * per_second} AND {value} < {_YEAR_10000 * per_second}"
    microseconds = f"CAST(CAST({value} AS DECIMAL(24,{scale})) * {10**scale} AS BIGINT)"
    # In three steps, since DATEADD is only known to take an INTEGER. Each rounds towards 1970, so they add up.
    steps = {
        "microsecond": f"MOD({microseconds}, 1000000)",
        "second": f"TRUNC(MOD({microseconds}, 86400000000) / 1000000)",
        "day": f"TRUNC({microseconds} / 86400000000)",
    }
    additions = "".join(f"\n        DATEADD({unit}, CAST({amount} AS INTEGER)," for unit, amount in steps.items())
    return f"{_has_scale(value, scale)}\n    AND {in_range}", f"{additions.lstrip()}\n        TIMESTAMP '1970-01-01')))"


def _time_from_text(value: str) -> tuple[str, str]:
    # By hand, since a cast to TIMESTAMPTZ would read a time without an offset in the reader's own zone.
    text = _text(value)
    local = f"CAST(REPLACE(REGEXP_SUBSTR({text}, '^.{{10}}(.[0-9:]+([.][0-9]{{1,6}})?)?'), 'T', ' ') AS TIMESTAMP)"
    offset = f"CAST(LEFT(REPLACE(REGEXP_SUBSTR(SUBSTRING({text}, 17), '[+-].*'), ':', '') || '00000', 5) AS INTEGER)"
    minutes = f"{offset} / 100 * 40\n        - {offset}"  # +0530 gives -330
    return _matches(value, _TIME), f"DATEADD(\n        minute,\n        {minutes},\n        {local}\n    )"


def _has_scale(value: str, scale: int) -> str:
    return f"IS_DECIMAL({value}) AND DECIMAL_SCALE({value}) <= {scale}"


def _matches(value: str, pattern: str) -> str:
    return f"IS_VARCHAR({value})\n    AND {_text(value)} ~ '^{pattern}$'"


def _text(value: str) -> str:
    return f"CAST({value} AS {_TEXT})"


def _case(*branches: tuple[str, str]) -> str:
    whens = "\n".join(f"WHEN {condition}\n    THEN {result}" for condition, result in branches)
    return f"CASE\n{indent(whens, '    ')}\nEND"
