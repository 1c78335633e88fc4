"""Redshift's errors leave their reasons to its system views. Their codes vary, so they are told by their words."""

from typing import Any

import psycopg

from tailrace.destinations.sql.server import ServerTransaction
from tailrace.errors import TailraceError


def has_dependents(error: psycopg.Error) -> bool:
    return "other objects depend on it" in _finding(error)


def blocked_by_views(sql: ServerTransaction, error: psycopg.Error, schema: str, table: str) -> TailraceError:
    uses = _look_up(
        sql,
        "SELECT DISTINCT a.attname, vn.nspname, v.relname FROM pg_catalog.pg_depend AS d "
        "JOIN pg_catalog.pg_rewrite AS r ON d.objid = r.oid "
        "JOIN pg_catalog.pg_class AS v ON r.ev_class = v.oid "
        "JOIN pg_catalog.pg_namespace AS vn ON v.relnamespace = vn.oid "
        "JOIN pg_catalog.pg_class AS t ON d.refobjid = t.oid "
        "JOIN pg_catalog.pg_namespace AS tn ON t.relnamespace = tn.oid "
        "JOIN pg_catalog.pg_attribute AS a ON t.oid = a.attrelid AND d.refobjsubid = a.attnum "
        "WHERE tn.nspname = $1 AND t.relname = $2",
        schema,
        table,
    )
    finding = _finding(error)
    on_column = [use for use in uses if f"column {use[0]} " in finding.replace('"', "")]
    views = sorted({f"view {view_schema}.{view}" for _, view_schema, view in on_column or uses})
    return TailraceError(
        f"A column of table {table} must change, but {', '.join(views) or 'something'} is built on it: {finding}.",
        "Drop that, run again, and then create it anew. A view WITH NO SCHEMA BINDING never blocks. Nothing is lost.",
    )


def load_failure(sql: ServerTransaction, error: psycopg.Error, manifest: str) -> TailraceError:
    logged = _look_up(
        sql,
        "SELECT TRIM(column_name), line_number, error_code, TRIM(error_message) FROM sys_load_error_detail "
        "WHERE POSITION($1 IN file_name) > 0 ORDER BY line_number LIMIT 3",
        manifest.split("/")[-2],
    )
    if reasons := [f"column {name}, row {line}: {message} (code {code})" for name, line, code, message in logged]:
        return TailraceError(f"Redshift could not load the staged rows: {'; '.join(reasons)}. Nothing is lost.")
    finding = " ".join(f"{_finding(error)} {error.diag.message_detail or ''}".split())
    return TailraceError(
        f"Redshift could not COPY from {manifest}: {finding.rstrip('.')}.",
        "The role (iam_role, or else the default one) must be attached to the warehouse and be allowed to read the "
        "bucket, which must be in the same Region.",
    )


def _finding(error: psycopg.Error) -> str:
    return error.diag.message_primary or ""


def _look_up(sql: ServerTransaction, select: str, *parameters: str) -> list[tuple[Any, ...]]:
    """Ends the failed transaction. If the look-up fails too, the error's own words must do."""
    try:
        sql.query("ROLLBACK")
        return sql.query(select, *parameters)
    except psycopg.Error:
        return []
