"""Telling that a PostgreSQL table was truncated, although it has rows again."""

from tailrace.backfill.database import Sql
from tailrace.backfill.names import TableName


def storage_of(sql: Sql, oid: int) -> str:
    """TRUNCATE changes it, and so does whatever rewrites the table or changes its partitions."""
    [(storage,)] = sql.query(
        "SELECT md5(string_agg(relfilenode::text, ',' ORDER BY oid)) FROM pg_catalog.pg_class "
        "WHERE oid = $1::oid OR oid IN (SELECT relid::oid FROM pg_partition_tree($1::oid::regclass))",
        oid,
    )
    return str(storage)


def query(table: TableName, entries: str, rows_loaded: str) -> str:
    """For a table whose storage has changed. `entries` is the FROM and WHERE of its entries in the ledger.

    VACUUM FULL and CLUSTER keep each row's transaction ID, even after deletes. ALTER TABLE keeps the number of rows.
    """
    latest = f"SELECT MIN(age(xmin)) {entries} AND kind IN ('file', 'manifest')"
    survivor = f"SELECT 1 FROM {table.sql} WHERE age(xmin) >= ({latest})"
    return f"SELECT NOT EXISTS ({survivor}) AND (SELECT COUNT(*) FROM {table.sql}) < {rows_loaded}"
