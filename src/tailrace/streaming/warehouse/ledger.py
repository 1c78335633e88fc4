"""What the warehouse remembers of a pipeline: whose its objects are, where its snapshot stands, and its columns."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import msgspec

from tailrace.errors import TailraceError
from tailrace.model.layout import Column
from tailrace.model.types import ColumnType
from tailrace.streaming.warehouse import catalog, statements
from tailrace.streaming.warehouse.columns import Columns
from tailrace.streaming.warehouse.definition import Views
from tailrace.streaming.warehouse.session import Session
from tailrace.streaming.warehouse.statements import LEDGER

FORMAT = 1

_COLUMNS = "_tailrace_view_columns"


@dataclass(frozen=True)
class Start:
    """When a finished snapshot began, and which stream the table had then."""

    time: datetime
    stream_label: str

    @property
    def holds_arrivals_before(self) -> datetime:
        return self.time - timedelta(seconds=statements.CLOCK_MARGIN_SECONDS)


@dataclass(frozen=True)
class Entry:
    table: str
    stream_name: str
    region: str
    role_arn: str
    snapshot: Start | None
    outdated_generation: int | None
    """The changes since the snapshots up to this one were dropped with a materialized view."""

    def is_of(self, views: Views) -> bool:
        return (self.table, self.stream_name, self.region) == (views.table, views.stream_name, views.region)

    def __str__(self) -> str:
        return f"table {self.table}, through stream {self.stream_name} in {self.region} with the role {self.role_arn}"


def creation(views: Views) -> list[str]:
    return [
        f"""\
CREATE TABLE IF NOT EXISTS {views.qualified(LEDGER)} (
    name VARCHAR(127) NOT NULL, format INTEGER NOT NULL, table_name VARCHAR(255) NOT NULL,
    stream_name VARCHAR(128) NOT NULL, stream_region VARCHAR(64) NOT NULL, role_arn VARCHAR(2048) NOT NULL,
    snapshot_began TIMESTAMP, snapshot_stream VARCHAR(64), outdated_generation INTEGER
)""",
        f"""\
CREATE TABLE IF NOT EXISTS {views.qualified(_COLUMNS)} (
    name VARCHAR(127) NOT NULL, place INTEGER NOT NULL, attribute VARCHAR(127) NOT NULL,
    column_name VARCHAR(127) NOT NULL, shape VARCHAR(256) NOT NULL
)""",
    ]


def claim(views: Views) -> str:
    ledger = views.qualified(LEDGER)
    return f"""\
INSERT INTO {ledger} (name, format, table_name, stream_name, stream_region, role_arn)
SELECT '{views.base}', {FORMAT}, '{views.table}', '{views.stream_name}', '{views.region}', '{views.role_arn}'
WHERE NOT EXISTS (SELECT 1 FROM {ledger} WHERE name = '{views.base}')"""


def entry(session: Session) -> Entry | None:
    """Of the pipeline that has these names, which may be another table's."""
    views = session.views
    if not catalog.columns_of(session, LEDGER):
        return None
    rows = session.query(
        "SELECT format, table_name, stream_name, stream_region, role_arn, snapshot_began, snapshot_stream, "
        f"outdated_generation FROM {views.qualified(LEDGER)} WHERE name = $1",
        views.base,
    )
    if not rows:
        return None
    stored_format, table, stream_name, region, role_arn, time, label, outdated = rows[0]
    if stored_format > FORMAT:
        raise TailraceError(f"The views of table {table} were made by a newer Tailrace. Upgrade this one.")
    return Entry(table, stream_name, region, role_arn, Start(time, label) if time else None, outdated)


def save_snapshot(session: Session, start: Start) -> None:
    session.query(
        f"UPDATE {session.views.qualified(LEDGER)} SET snapshot_began = CAST($1 AS TIMESTAMP), snapshot_stream = $2, "
        "outdated_generation = NULL WHERE name = $3",
        start.time,
        start.stream_label,
        session.views.base,
    )


def outdate_snapshot(session: Session, generation: int) -> None:
    update = f"UPDATE {session.views.qualified(LEDGER)} SET outdated_generation = {generation} WHERE name = $1"
    session.query(update, session.views.base)


def columns(session: Session) -> Columns:
    rows = session.query(
        f"SELECT attribute, column_name, shape FROM {session.views.qualified(_COLUMNS)} WHERE name = $1 ORDER BY place",
        session.views.base,
    )
    return {
        attribute: Column(name, msgspec.json.decode(column_type, type=ColumnType))
        for attribute, name, column_type in rows
    }


def save_columns(session: Session, columns: Columns) -> None:
    _clear(session, _COLUMNS)
    rows, values = [], [session.views.base]
    for place, (attribute, column) in enumerate(columns.items()):
        rows.append(f"($1, {place}, ${len(values) + 1}, ${len(values) + 2}, ${len(values) + 3})")
        values += [attribute, column.name, msgspec.json.encode(column.type).decode()]
    if rows:
        session.query(f"INSERT INTO {session.views.qualified(_COLUMNS)} VALUES {', '.join(rows)}", *values)


def forget(session: Session) -> None:
    _clear(session, _COLUMNS)
    _clear(session, LEDGER)


def _clear(session: Session, table: str) -> None:
    session.query(f"DELETE FROM {session.views.qualified(table)} WHERE name = $1", session.views.base)
