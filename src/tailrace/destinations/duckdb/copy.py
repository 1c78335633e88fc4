"""Copying a database, so that its wide rows come to lie in small row groups.

DuckDB's own copy fills every group. It would then hold 2,048 such rows at once, and so would each later widening.
"""

from collections.abc import Iterator
from graphlib import TopologicalSorter
from itertools import groupby
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection as Connection

from tailrace.clients.sql import quoted
from tailrace.destinations.duckdb.compression import EVERY_METHOD
from tailrace.destinations.duckdb.row_groups import MAX_VECTOR_BYTES, VECTOR_ROWS
from tailrace.errors import TailraceError
from tailrace.model.sequences import batches

_HERE = "database_name = current_database()"
_COLUMNS = f"duckdb_columns() SEMI JOIN duckdb_tables() USING (database_oid, table_oid) WHERE {_HERE}"
_COPY = "_tailrace__copy"
_JOINED_PIECES = 3
_PACKED_BYTES = (_JOINED_PIECES + 1) * MAX_VECTOR_BYTES  # more than any group of a wide table's copy has
_MOST_STRIPES = 64


def write_copy(connection: Connection, source: str, draft: Path, name: str) -> None:
    """In the source's own format, so that the same clients open it. `name` is the source's for the user."""
    [(version, block_size)] = connection.execute(
        "SELECT rtrim(tags['storage_version'], '+'), block_size FROM duckdb_databases() "
        f"JOIN pragma_database_size() USING (database_name) WHERE {_HERE}"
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


def has_packed_rows(connection: Connection, source: str) -> bool:
    """Whether a table with wide rows has a large group, as after the checkpoint of any other program."""
    return any(
        _most_overflow(connection, f"{source}.{name}") > _PACKED_BYTES for name, _ in _wide_tables(connection, source)
    )


def literal(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"


def _statements(connection: Connection, source: str, target: str) -> Iterator[str]:
    """The target must be closed after each, since that ends a row group."""
    if not (wide := dict(_wide_tables(connection, source))):
        yield f"COPY FROM DATABASE {source} TO {target}"
        return
    select = f"SELECT schema_name, table_name, list(column_name) FROM {_COLUMNS} AND NOT is_generated GROUP BY ALL"
    inserts = {
        name: f"INSERT INTO {target}.{name} BY NAME SELECT {', '.join(map(quoted, columns))} FROM {source}.{name}"
        for schema, table, columns in connection.execute(select).fetchall()
        if (name := _name(schema, table))
    }
    narrow = [inserts[name] for name in _referenced_first(connection, list(inserts)) if name not in wide]
    yield "; ".join([f"COPY FROM DATABASE {source} TO {target} (SCHEMA)", *narrow])
    for name, pieces in wide.items():
        yield from (f"{inserts[name]} WHERE rowid BETWEEN {first} AND {last}" for first, last in pieces)


def _name(schema: str, table: str) -> str:
    """DuckDB ignores the case of ASCII letters, and a foreign key keeps the one that it was written in."""
    return f"{quoted(schema)}.{quoted(table)}".encode().lower().decode()


def _referenced_first(connection: Connection, tables: list[str]) -> Iterator[str]:
    order = TopologicalSorter[str](dict.fromkeys(tables, ()))
    foreign_keys = f"SELECT schema_name, table_name, referenced_table FROM duckdb_constraints() WHERE {_HERE}"
    for schema, table, referenced in connection.execute(f"{foreign_keys} AND referenced_table IS NOT NULL").fetchall():
        if _name(schema, table) != _name(schema, referenced):
            order.add(_name(schema, table), _name(schema, referenced))
    return (name for name in order.static_order() if name in tables)


def _wide_tables(connection: Connection, source: str) -> Iterator[tuple[str, list[tuple[int, int]]]]:
    """Among the replicated ones, each with the first and the last row of its pieces."""
    tables = connection.execute(
        "SELECT schema_name, table_name, list(column_name) FILTER (data_type IN ('VARCHAR', 'JSON')), "
        f"list(column_name) FILTER (data_type = 'BLOB') FROM {_COLUMNS} GROUP BY ALL "
        "HAVING bool_or(data_type = 'JSON' AND ends_with(column_name, '_rescued')) "
        "AND NOT bool_or(lower(column_name) = 'rowid')"
    ).fetchall()
    for schema, table, texts, binaries in tables:
        sizes = [f"strlen({quoted(each)})" for each in texts]
        sizes += [f"octet_length({quoted(each)})" for each in binaries or ()]
        rows = _sized_rows(connection, f"{source}.{_name(schema, table)}", f"list_sum([0, {', '.join(sizes)}])")
        too_wide = f"SELECT 1 FROM {rows} GROUP BY place // {VECTOR_ROWS} HAVING sum(size) > {2 * MAX_VECTOR_BYTES}"
        if connection.execute(f"{too_wide} LIMIT 1").fetchall():
            pieces = f"SELECT place, sum(size) OVER (ORDER BY place) // {MAX_VECTOR_BYTES} AS piece FROM {rows}"
            bounds = f"SELECT min(place), max(place), count(*) FROM ({pieces}) GROUP BY piece ORDER BY 1"
            yield _name(schema, table), list(_joined(connection.execute(bounds).fetchall()))


def _sized_rows(connection: Connection, table: str, size: str) -> str:
    """A large group is read in stripes, since DuckDB fetches a long value only for a row that passes the filter."""
    stripes = min(_most_overflow(connection, table) // (2 * MAX_VECTOR_BYTES) + 1, _MOST_STRIPES)
    filters = [f" WHERE rowid % {stripes} = {stripe}" for stripe in range(stripes)] if stripes > 1 else [""]
    return (
        "(" + " UNION ALL ".join(f"SELECT rowid AS place, {size} AS size FROM {table}{each}" for each in filters) + ")"
    )


def _most_overflow(connection: Connection, table: str) -> int:
    """The most bytes that one row group has in the blocks that DuckDB sets aside for long values."""
    groups = "SELECT sum(len(additional_block_ids)) AS blocks FROM pragma_storage_info(?) GROUP BY row_group_id"
    block_size = f"SELECT block_size FROM pragma_database_size() WHERE {_HERE}"
    [(most,)] = connection.execute(f"SELECT max(blocks) * ({block_size}) FROM ({groups})", [table]).fetchall()
    return int(most or 0)


def _joined(pieces: list[tuple[int, int, int]]) -> Iterator[tuple[int, int]]:
    """Each has its first row, its last and their count. Those of narrow rows may share a group."""
    for is_narrow, group in groupby(pieces, key=lambda piece: piece[-1] >= VECTOR_ROWS):
        yield from ((some[0][0], some[-1][1]) for some in batches(group, _JOINED_PIECES if is_narrow else 1))
