"""The SQL that makes each object.

The views are bound to their tables, because only such views keep the case settings that they were created with.
"""

from textwrap import indent

from tailrace.clients.sql import quoted
from tailrace.model.types import Kind
from tailrace.streaming.warehouse.casts import epoch_time, typed
from tailrace.streaming.warehouse.columns import Columns
from tailrace.streaming.warehouse.definition import Views

LEDGER = "_tailrace_views"

SETTINGS = (
    "SET enable_case_sensitive_super_attribute TO TRUE",
    "SET json_parse_truncate_strings TO FALSE",
    "SET json_parse_dedup_attributes TO FALSE",
)

# The snapshot holds a change that was made, or had even reached Kinesis, so long before it began.
_TIME_MARGIN_SECONDS = 300
CLOCK_MARGIN_SECONDS = 10

_OF_AN_ITEM = ("key", "time", "item", "omitted", "overflow")
_OF_A_CHANGE = ("event", "expired", "arrived", "stream", "version", *_OF_AN_ITEM, "old_item")
# Of equal versions the first to arrive, so that a late copy changes nothing.
_FIRST_COPY = "r._tailrace_arrived, r.shard_id, r.sequence_number"


def case_sensitive_identifiers(on: bool) -> str:
    return f"SET enable_case_sensitive_identifier TO {str(on).upper()}"


def external_schema(views: Views) -> str:
    return (
        f"CREATE EXTERNAL SCHEMA {quoted(views.external_schema)}\n"
        f"FROM KINESIS REGION '{views.region}'\n"
        f"IAM_ROLE '{views.role_arn}'"
    )


def materialized_view(views: Views) -> str:
    """It casts nothing: one failed cast would stop every refresh until it is made anew."""
    return f"""\
CREATE MATERIALIZED VIEW {views.qualified(views.names.stream)} AUTO REFRESH YES AS
SELECT
    approximate_arrival_timestamp,
    partition_key,
    shard_id,
    sequence_number,
    refresh_time,
    CASE WHEN CAN_JSON_PARSE(kinesis_data) THEN JSON_PARSE(kinesis_data) END AS payload,
    CASE WHEN NOT CAN_JSON_PARSE(kinesis_data) THEN kinesis_data END AS unparsed
FROM {quoted(views.external_schema)}.{quoted(views.stream_name)}"""


def refresh(views: Views) -> str:
    return f"REFRESH MATERIALIZED VIEW {views.qualified(views.names.stream)}"


def delete(views: Views, records: str) -> str:
    """From the materialized view, those that the relation `records` has."""
    stream = quoted(views.names.stream)
    return f"""\
DELETE FROM {views.qualified(views.names.stream)}
USING {records} AS s
WHERE {stream}.shard_id = s.shard_id AND {stream}.sequence_number = s.sequence_number"""


def prune(views: Views, days: int = 7) -> str:
    superseded = delete(views, views.qualified(views.names.superseded))
    return f"{superseded}\n    AND s._tailrace_arrived < DATEADD(day, -{days}, GETDATE())"


def untyped_views(views: Views) -> dict[str, str]:
    """By name. Their columns never change."""
    names = views.names
    selects = {names.records: _records, names.rejected: _rejected, names.superseded: _superseded, names.items: _items}
    return {name: _view(views, name, select(views)) for name, select in selects.items()}


def typed_views(views: Views, columns: Columns) -> dict[str, str]:
    """By name. They need case-sensitive identifiers."""
    names = views.names
    first_copies = f"""\
(
    SELECT r.*, ROW_NUMBER() OVER (
        PARTITION BY r._tailrace_key, r._tailrace_stream, r._tailrace_version ORDER BY {_FIRST_COPY}
    ) AS place
    FROM {views.qualified(names.records)} AS r
) AS c
WHERE c.place = 1"""
    return {
        names.changes: _view(views, names.changes, _typed(columns, _OF_A_CHANGE, first_copies)),
        names.current: _view(
            views, names.current, _typed(columns, _OF_AN_ITEM, f"{views.qualified(names.items)} AS c")
        ),
    }


def _view(views: Views, name: str, select: str) -> str:
    return f"CREATE OR REPLACE VIEW {views.qualified(name)} AS\n{select}"


def is_a_change(views: Views) -> str:
    return f"""\
COALESCE(
    CAST(m.payload.format AS INTEGER) = 1
    AND CAST(m.payload.table_name AS VARCHAR(256)) = '{views.table}'
    AND CAST(m.payload.event_name AS VARCHAR(64)) IN ('INSERT', 'MODIFY', 'REMOVE')
    AND CAST(m.payload.key_digest AS VARCHAR(64)) ~ '^[0-9a-f]{{32}}$'
    AND CAST(m.payload.version AS VARCHAR(64)) ~ '^[0-9]{{40}}$'
    AND (
        IS_OBJECT(m.payload.new_image) OR IS_VARCHAR(m.payload.overflow)
        OR CAST(m.payload.event_name AS VARCHAR(64)) = 'REMOVE'
    ),
    FALSE
)"""


def _records(views: Views) -> str:
    return f"""\
SELECT
    m.shard_id,
    m.sequence_number,
    m.approximate_arrival_timestamp AS _tailrace_arrived,
    CAST(m.payload.key_digest AS VARCHAR(32)) AS _tailrace_key,
    COALESCE(CAST(m.payload.stream_label AS VARCHAR(64)), '') AS _tailrace_stream,
    CAST(m.payload.version AS VARCHAR(40)) AS _tailrace_version,
    CAST(m.payload.event_name AS VARCHAR(6)) AS _tailrace_event,
{_indented(epoch_time("m.payload.event_time"))} AS _tailrace_time,
    COALESCE(CAST(m.payload.expired AS BOOLEAN), FALSE) AS _tailrace_expired,
    CASE
        WHEN IS_OBJECT(m.payload.new_image) THEN m.payload.new_image
        WHEN IS_OBJECT(m.payload.old_image) AND CAST(m.payload.event_name AS VARCHAR(6)) = 'REMOVE'
            THEN m.payload.old_image
        ELSE m.payload.keys
    END AS _tailrace_item,
    m.payload.old_image AS _tailrace_old_item,
    m.payload.omitted AS _tailrace_omitted,
    CAST(m.payload.overflow AS VARCHAR(2048)) AS _tailrace_overflow
FROM {views.qualified(views.names.stream)} AS m
WHERE {is_a_change(views)}"""


def _rejected(views: Views) -> str:
    return f"""\
SELECT
    m.*,
    CAST(CASE WHEN m.unparsed IS NULL THEN 'not a change' ELSE 'not JSON' END AS VARCHAR(32)) AS _tailrace_reason
FROM {views.qualified(views.names.stream)} AS m
WHERE NOT {is_a_change(views)}"""


def _ranked(views: Views) -> str:
    """Sequence numbers begin anew in each stream of a table, and labels sort by time."""
    return f"""\
SELECT r.*, l.snapshot_began, l.snapshot_stream, ROW_NUMBER() OVER (
    PARTITION BY r._tailrace_key
    ORDER BY r._tailrace_stream DESC, r._tailrace_version DESC, {_FIRST_COPY}
) AS place
FROM {views.qualified(views.names.records)} AS r
LEFT JOIN {views.qualified(LEDGER)} AS l ON l.name = '{views.base}'"""


def _superseded(views: Views) -> str:
    """A key's latest record stays, a delete too, to outrank the old copies that may yet come.

    It goes only if it is so old that the snapshot outranks those too: with twice the margin that `_items` has.
    """
    return f"""\
SELECT c.shard_id, c.sequence_number, c._tailrace_arrived
FROM (
{_indented(_ranked(views))}
) AS c
WHERE c.place > 1
    OR c._tailrace_stream < c.snapshot_stream
    OR c._tailrace_time < DATEADD(second, -{2 * _TIME_MARGIN_SECONDS}, c.snapshot_began)"""


def _items(views: Views) -> str:
    """Records are ranked first and only then compared with the snapshot, since times need not rise with versions."""
    return f"""\
WITH latest AS (
    SELECT c.*
    FROM (
{_indented(_indented(_ranked(views)))}
    ) AS c
    WHERE c.place = 1 AND NOT COALESCE(
        c._tailrace_stream < c.snapshot_stream
        OR c._tailrace_time < DATEADD(second, -{_TIME_MARGIN_SECONDS}, c.snapshot_began)
        OR c._tailrace_arrived < DATEADD(second, -{CLOCK_MARGIN_SECONDS}, c.snapshot_began),
        FALSE
    )
)
SELECT _tailrace_key, _tailrace_time, _tailrace_item, _tailrace_omitted, _tailrace_overflow
FROM latest
WHERE _tailrace_event <> 'REMOVE'
UNION ALL
SELECT s._tailrace_key, CAST(NULL AS TIMESTAMP), s.data, CAST(NULL AS SUPER), CAST(s._tailrace_rescued AS VARCHAR(2048))
FROM {views.qualified(views.names.snapshot)} AS s
LEFT JOIN latest ON latest._tailrace_key = s._tailrace_key
WHERE NOT s._tailrace_deleted AND latest._tailrace_key IS NULL"""


def _typed(columns: Columns, system: tuple[str, ...], rows: str) -> str:
    values = [
        f"{typed(f'c._tailrace_item.{quoted(attribute)}', column.type)} AS {quoted(column.name)}"
        for attribute, column in columns.items()
    ]
    selected = ",\n".join([*values, *(f"c._tailrace_{name}" for name in system)])
    misfits = [
        f"CASE WHEN t.{quoted(column.name)} IS NULL AND JSON_TYPEOF(t._tailrace_item.{quoted(attribute)}) <> 'null' "
        f"THEN '{column.name} ' ELSE '' END"
        for attribute, column in columns.items()
        if column.type.kind is not Kind.JSON
    ]
    listed = "\n|| ".join(misfits or ["''"])
    return f"""\
SELECT t.*, CAST(NULLIF(RTRIM(
{_indented(listed)}
), '') AS VARCHAR(65535)) AS _tailrace_misfits
FROM (
    SELECT
{_indented(_indented(selected))}
{_indented(f"FROM {rows}")}
) AS t"""


def _indented(sql: str) -> str:
    return indent(sql, "    ")
