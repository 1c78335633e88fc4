"""Clearing every value of an item."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime

from tailrace.destinations.sql.reading import stamps
from tailrace.destinations.sql.tables import Tables
from tailrace.destinations.sql.transaction import digest_from
from tailrace.model.headers import Header, header_table
from tailrace.model.staging import bare_rows


def erase(tables: Tables, keys: Collection[bytes], synced: datetime) -> dict[bytes, int]:
    """Returns how many rows each key had. A row without any value stays, so that its version still counts."""
    sql = tables.sql
    rows: dict[bytes, int] = defaultdict(int)
    for table in tables.all:
        target, key = sql.qualified(table.name), table.layout.system.key
        stamped = stamps(sql, [table], keys)
        if not stamped:
            continue
        condition = sql.among(table, keys)
        for digest, count in sql.query(f"SELECT {key}, count(*) FROM {target} WHERE {condition} GROUP BY {key}"):
            rows[digest_from(digest)] += count
        sql.query(f"DELETE FROM {target} WHERE {condition}")
        if not table.layout.history:
            headers = [Header(digest, stamp.version, deleted=True) for digest, stamp in stamped.items()]
            sql.append(table, bare_rows(header_table(headers), table.layout), synced)
    return dict(rows)
