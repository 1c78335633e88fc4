"""PostgreSQL refuses to update or delete rows of a published table that has no replica identity."""

from collections.abc import Callable
from typing import Any

_UNIDENTIFIED = (
    "SELECT EXISTS (SELECT 1 FROM pg_catalog.pg_publication_tables WHERE (schemaname, tablename) = (nspname, relname)) "
    "FROM pg_catalog.pg_class AS c JOIN pg_catalog.pg_namespace AS n ON n.oid = relnamespace "
    "WHERE c.oid = to_regclass($1) AND relreplident = 'd' "
    "AND NOT EXISTS (SELECT 1 FROM pg_catalog.pg_index WHERE indrelid = c.oid AND indisprimary)"
)


def needs_identity(query: Callable[[str, str], list[tuple[Any, ...]]], table: str, is_new: bool) -> bool:
    """Giving one takes an exclusive lock, so a table that is in use gets it only once it is published."""
    return any(is_new or is_published for (is_published,) in query(_UNIDENTIFIED, table))


def identification(table: str) -> str:
    return f"ALTER TABLE {table} REPLICA IDENTITY FULL"
