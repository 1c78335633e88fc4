"""The typed columns of the views, inferred from a sample of the table or from every item in the warehouse."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial

from tailrace.decode.decoder import decode
from tailrace.decode.masks import Mask
from tailrace.decode.transform import Transform
from tailrace.model.checkpoint import Checkpoint
from tailrace.model.layout import MAX_COLUMNS, Column
from tailrace.model.names import DEFAULT_PREFIX, candidates, snake_case
from tailrace.model.rules import Rules
from tailrace.model.types import JSON, ColumnType, Kind, pin
from tailrace.runtime import Runtime
from tailrace.sources.snapshot import START
from tailrace.sources.table import LiveTable, Scan, TableInfo
from tailrace.streaming.warehouse.session import Session
from tailrace.streaming.warehouse.views import LIMITS, NAME_BYTES, Columns

_REDSHIFTS_OWN = ("oid", "tableoid", "xmin", "cmin", "xmax", "cmax", "ctid", "insertxid", "deletexid")

_SEGMENTS = 4  # far apart, since a page may lie within one partition key
_PAGES = 2  # under a capacity limit, a Scan's first page has one item
_UNITS_A_PAGE = 64

_KINDS = {"string": Kind.TEXT, "number": Kind.NUMBER, "boolean": Kind.BOOLEAN, "null": Kind.NULL, None: Kind.NULL}


def evolved(old: Columns, key: Mapping[str, ColumnType], seen: Mapping[str, ColumnType], rules: Rules) -> Columns:
    """A column keeps its name, and an inferred type only ever widens."""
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


def types_in_sample(table: LiveTable, info: TableInfo, rules: Rules, runtime: Runtime) -> dict[str, ColumnType]:
    scan = Scan(table, info, _SEGMENTS, min(_UNITS_A_PAGE, info.read_capacity / 2))
    checkpoint = Checkpoint(source=info.arn, source_id=info.id, key=info.key, generation=1, started_at=0, rules=rules)
    transform = Transform(checkpoint, secret=b"")  # only the kind of a hash matters here
    seen: dict[str, ColumnType] = defaultdict(ColumnType)
    for part in scan.parts():
        cursor = START
        for _ in range(_PAGES):
            page = runtime.persist(partial(scan.read, part, cursor, checkpoint.generation))
            for group in decode(page.changes, transform).groups.values():
                for attribute, found in group.column_types():
                    seen[attribute] = seen[attribute].merge(found)
            if page.cursor is None:
                break
            cursor = page.cursor
    return seen


def types_in_warehouse(session: Session) -> dict[str, ColumnType]:
    rows = session.query(
        "SELECT attribute, JSON_TYPEOF(val), MAX(DECIMAL_PRECISION(val) - DECIMAL_SCALE(val)), MAX(DECIMAL_SCALE(val)) "
        f"FROM {session.views.qualified(session.views.names.items)} AS c, UNPIVOT c._tailrace_item AS val AT attribute "
        "GROUP BY 1, 2"
    )
    seen: dict[str, ColumnType] = defaultdict(ColumnType)
    for attribute, json_type, digits, scale in rows:
        found = ColumnType(_KINDS[json_type], digits or 0, scale or 0) if json_type in _KINDS else JSON
        seen[attribute] = seen[attribute].merge(found)
    return seen
