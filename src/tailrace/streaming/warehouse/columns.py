"""Which attribute gets which typed column. Names stay, and an inferred type only ever widens."""

from collections.abc import Mapping

from tailrace.decode.masks import Mask
from tailrace.model.layout import MAX_COLUMNS, Column, Limits
from tailrace.model.names import DEFAULT_PREFIX, candidates, snake_case
from tailrace.model.rules import Rules
from tailrace.model.types import ColumnType, Kind, pin
from tailrace.streaming.warehouse.definition import NAME_BYTES

Columns = dict[str, Column]
"""By attribute."""

LIMITS = Limits(NAME_BYTES, decimal_digits=38, decimal_scale=37)

_REDSHIFTS_OWN = ("oid", "tableoid", "xmin", "cmin", "xmax", "cmax", "ctid", "insertxid", "deletexid")


def evolved(old: Columns, key: Mapping[str, ColumnType], seen: Mapping[str, ColumnType], rules: Rules) -> Columns:
    mask = Mask(rules.block, rules.hash, b"")
    taken = {*_REDSHIFTS_OWN, *(column.name for column in old.values())}
    columns: Columns = {}
    for attribute in dict.fromkeys([*key, *old, *sorted(rules.types), *sorted(seen)]):
        if mask.blocks(attribute) or not _can_be_named(attribute) or len(columns) == MAX_COLUMNS:
            continue
        column = old.get(attribute) or Column(_free_name(attribute, taken), ColumnType())
        taken.add(column.name)
        inferred = ColumnType() if column.type.pin else column.type
        for column_type in (key.get(attribute), seen.get(attribute)):
            inferred = inferred.merge(_as_in_json(column_type or ColumnType()))
        pinned = pin("text") if mask.hashes(attribute) else rules.types.get(attribute)
        columns[attribute] = Column(column.name, pinned or LIMITS.fit(inferred))
    return columns


def _can_be_named(attribute: str) -> bool:
    """A step of a path is an identifier. A longer one would be cut, and then name another attribute."""
    return attribute.isprintable() and 0 < len(attribute.encode()) <= NAME_BYTES


def _free_name(attribute: str, taken: set[str]) -> str:
    wanted = snake_case(attribute)
    if wanted.startswith(DEFAULT_PREFIX):  # the views' own columns do
        wanted = wanted.removeprefix("_")
    return next(name for name in candidates(wanted, NAME_BYTES) if name not in taken)


def _as_in_json(column_type: ColumnType) -> ColumnType:
    """JSON does not tell binary from its base64 text."""
    return ColumnType(Kind.TEXT) if column_type.kind is Kind.BINARY else column_type
