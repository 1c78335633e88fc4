"""Copying a database, so that its wide rows come to lie in small row groups.

DuckDB's own copy fills every group. It would then hold 2,048 such rows at once, and so would each later widening.
"""

from collections.abc import Iterator
from graphlib import TopologicalSorter
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection as Connection

from tailrace.destinations.duckdb.compression import EVERY_METHOD
from tailrace.destinations.duckdb.wide_rows import HERE, inserts_from, table_name, wide_tables
from tailrace.errors import TailraceError

_COPY = "_tailrace__copy"


def write_copy(connection: Connection, source: str, draft: Path, name: str) -> None:
    """In the source's own format, so that the same clients open it. `name` is the source's for the user."""
    [(version, block_size)] = connection.execute(
        "SELECT rtrim(tags['storage_version'], '+'), block_size FROM duckdb_databases() "
        f"JOIN pragma_database_size() USING (database_name) WHERE {HERE}"
    ).fetchall()
    attach = f"ATTACH {literal(draft)} AS {_COPY} (STORAGE_VERSION '{version}', BLOCK_SIZE {block_size})"
    # An empty log, since one that outlived the file would be replayed into the copy.
    connection.execute(f"{EVERY_METHOD}; CHECKPOINT")
    try:
        for statement in _statements(connection, source, _COPY):
            connection.execute(f"{attach}; {statement}")
            # Where commits stay in the log, detaching alone would leave the rows in the copy's.
            connection.execute(f"CHECKPOINT {_COPY}; DETACH {_COPY}")
    except duckdb.ConstraintException:
        raise TailraceError(
            f"DuckDB cannot copy {name}, as when a table's foreign key refers to the table itself.",
            "Create that table without it, or in another file.",
        ) from None
    connection.execute("PRAGMA disable_checkpoint_on_shutdown")


def literal(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"


def _statements(connection: Connection, source: str, target: str) -> Iterator[str]:
    """The target must be closed after each, since that ends a row group."""
    if not (wide := wide_tables(connection, source)):
        yield f"COPY FROM DATABASE {source} TO {target}"
        return
    inserts = inserts_from(connection, source, target)
    narrow = [inserts[name] for name in _referenced_first(connection, list(inserts)) if name not in wide]
    yield "; ".join([f"COPY FROM DATABASE {source} TO {target} (SCHEMA)", *narrow])
    for name, pieces in wide.items():
        yield from (f"{inserts[name]} {piece.filter}" for piece in pieces)


def _referenced_first(connection: Connection, tables: list[str]) -> Iterator[str]:
    order = TopologicalSorter[str](dict.fromkeys(tables, ()))
    foreign_keys = f"SELECT schema_name, table_name, referenced_table FROM duckdb_constraints() WHERE {HERE}"
    for schema, table, referenced in connection.execute(f"{foreign_keys} AND referenced_table IS NOT NULL").fetchall():
        if table_name(schema, table) != table_name(schema, referenced):
            order.add(table_name(schema, table), table_name(schema, referenced))
    return (name for name in order.static_order() if name in tables)
