"""What the attributes hold: in a sample of the table, or in every current item of the warehouse."""

from collections import defaultdict
from functools import partial

from tailrace.decode.batch import to_batch
from tailrace.decode.transform import Transform
from tailrace.model.checkpoint import Checkpoint
from tailrace.model.rules import Rules
from tailrace.model.types import JSON, ColumnType, Kind
from tailrace.runtime import Runtime
from tailrace.sources.bulk import START
from tailrace.sources.scan import Scan
from tailrace.sources.table import Table, TableInfo
from tailrace.streaming.warehouse.session import Session

_SEGMENTS = 4  # far apart, since a page may lie within one partition key
_PAGES = 2  # under a capacity limit, a Scan's first page has one item
_UNITS_A_PAGE = 64

_KINDS = {"string": Kind.TEXT, "number": Kind.NUMBER, "boolean": Kind.BOOLEAN, "null": Kind.NULL, None: Kind.NULL}


def of_sample(table: Table, info: TableInfo, rules: Rules, runtime: Runtime) -> dict[str, ColumnType]:
    scan = Scan(table, info, _SEGMENTS, min(_UNITS_A_PAGE, info.read_capacity / 2))
    checkpoint = Checkpoint(source=info.arn, source_id=info.id, key=info.key, generation=1, started_at=0, rules=rules)
    transform = Transform(checkpoint, secret=b"")  # only the kind of a hash matters here
    seen: dict[str, ColumnType] = defaultdict(ColumnType)
    for part in scan.parts():
        cursor = START
        for _ in range(_PAGES):
            page = runtime.persist(partial(scan.read, part, cursor, checkpoint.generation))
            for group in to_batch(transform.all(page.changes), checkpoint).groups.values():
                for attribute, found in group.column_types():
                    seen[attribute] = seen[attribute].merge(found)
            if page.cursor is None:
                break
            cursor = page.cursor
    return seen


def of_warehouse(session: Session) -> dict[str, ColumnType]:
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
