"""Finding wide rows, and moving them piece by piece, so that each piece becomes a small row group.

DuckDB holds 2,048 rows of a group at once, however large they are, and a widening holds about ten copies of those.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from duckdb import DuckDBPyConnection as Connection

from tailrace.clients.sql import quoted
from tailrace.destinations.duckdb.compression import EVERY_METHOD
from tailrace.destinations.duckdb.row_groups import MAX_VECTOR_BYTES, VECTOR_ROWS
from tailrace.model.sequences import batches

HERE = "database_name = current_database()"
_COLUMNS = f"duckdb_columns() SEMI JOIN duckdb_tables() USING (database_oid, table_oid) WHERE {HERE}"
_JOINED_PIECES = 3
_PACKED_BYTES = (_JOINED_PIECES + 1) * MAX_VECTOR_BYTES  # more than any group of pieces has
_MOST_STRIPES = 64


class Piece(NamedTuple):
    first: int
    last: int

    @property
    def filter(self) -> str:
        return f"WHERE rowid BETWEEN {self.first} AND {self.last}"


def has_wide_rows(connection: Connection, catalog: str) -> bool:
    """Whether the rows of one of Tailrace's tables are too wide to merge, on average. It reads none of them."""
    most = f"greatest(estimated_size, {VECTOR_ROWS}) * {MAX_VECTOR_BYTES // VECTOR_ROWS}"
    used = f"SELECT used_blocks * block_size FROM pragma_database_size() WHERE {HERE}"
    suspects = connection.execute(
        f"SELECT schema_name, table_name, {most} FROM duckdb_tables() WHERE {HERE} AND {most} < ({used})"
    ).fetchall()
    limits = {table_name(schema, table): limit for schema, table, limit in suspects}
    wide = {name for name, limit in limits.items() if sum(_overflows(connection, f"{catalog}.{name}")) > limit}
    return bool(wide and wide & _movable(connection).keys())


def packed_pieces(connection: Connection, catalog: str) -> list[tuple[str, Piece]]:
    """Of each table whose wide rows lie in a large group, as after the checkpoint of any other program.

    DuckDB drops a group once it is empty. That may renumber the rows after it, so the last piece comes first.
    """
    return [
        (name, piece)
        for name, size in _movable(connection).items()
        if max(_overflows(connection, f"{catalog}.{name}")) > _PACKED_BYTES
        for piece in reversed(_pieces(connection, f"{catalog}.{name}", size))
    ]


def move_to_end(connection: Connection, catalog: str, name: str, piece: Piece) -> None:
    """It changes no value, whatever has become of the table since the piece was chosen."""
    if name in _movable(connection):
        insert = inserts_from(connection, catalog, catalog)[name]
        connection.execute(f"{EVERY_METHOD}; {insert} {piece.filter}; DELETE FROM {catalog}.{name} {piece.filter}")


def inserts_from(connection: Connection, source: str, target: str) -> dict[str, str]:
    """For each table, the statement that adds its rows in `source` to its like in `target`."""
    select = f"SELECT schema_name, table_name, list(column_name) FROM {_COLUMNS} AND NOT is_generated GROUP BY ALL"
    return {
        name: f"INSERT INTO {target}.{name} BY NAME SELECT {', '.join(map(quoted, columns))} FROM {source}.{name}"
        for schema, table, columns in connection.execute(select).fetchall()
        if (name := table_name(schema, table))
    }


def table_name(schema: str, table: str) -> str:
    """DuckDB ignores the case of ASCII letters, and a foreign key keeps the one that it was written in."""
    return f"{quoted(schema)}.{quoted(table)}".encode().lower().decode()


def wide_tables(connection: Connection, catalog: str) -> dict[str, list[Piece]]:
    found = {name: _pieces(connection, f"{catalog}.{name}", size) for name, size in _row_sizes(connection).items()}
    return {name: pieces for name, pieces in found.items() if pieces}


def _pieces(connection: Connection, table: str, size: str) -> list[Piece]:
    """None unless the table has wide rows."""
    rows = _sized_rows(connection, table, size)
    too_wide = f"SELECT 1 FROM {rows} GROUP BY place // {VECTOR_ROWS} HAVING sum(size) > {2 * MAX_VECTOR_BYTES}"
    if not connection.execute(f"{too_wide} LIMIT 1").fetchall():
        return []
    pieces = f"SELECT place, sum(size) OVER (ORDER BY place) // {MAX_VECTOR_BYTES} AS piece FROM {rows}"
    bounds = f"SELECT min(place), max(place), count(*) FROM ({pieces}) GROUP BY piece ORDER BY 1"
    return list(_joined(connection.execute(bounds).fetchall()))


def _movable(connection: Connection) -> dict[str, str]:
    """The `_row_sizes` of Tailrace's own tables: a user's copy of one has no constraint, and keeps its order.

    In a table with an index DuckDB neither ends nor drops groups, so moving would gain nothing.
    """
    tables = connection.execute(
        "SELECT schema_name, table_name FROM duckdb_tables() SEMI JOIN (FROM duckdb_columns() "
        "WHERE data_type = 'UUID' AND ends_with(column_name, '_key') AND NOT is_nullable) "
        f"USING (database_oid, table_oid) WHERE {HERE} AND index_count = 0"
    ).fetchall()
    names = {table_name(schema, table) for schema, table in tables}
    return {name: size for name, size in _row_sizes(connection).items() if name in names}


def _row_sizes(connection: Connection) -> dict[str, str]:
    """An expression for each replicated table or copy of one, unless a column hides its rows' numbers."""
    tables = connection.execute(
        "SELECT schema_name, table_name, list(column_name) FILTER (data_type IN ('VARCHAR', 'JSON')), "
        f"list(column_name) FILTER (data_type = 'BLOB') FROM {_COLUMNS} GROUP BY ALL "
        "HAVING bool_or(data_type = 'JSON' AND ends_with(column_name, '_rescued')) "
        "AND NOT bool_or(lower(column_name) = 'rowid')"
    ).fetchall()
    found = {}
    for schema, table, texts, binaries in tables:
        sizes = [f"strlen({quoted(each)})" for each in texts]
        sizes += [f"octet_length({quoted(each)})" for each in binaries or ()]
        found[table_name(schema, table)] = f"list_sum([0, {', '.join(sizes)}])"
    return found


def _sized_rows(connection: Connection, table: str, size: str) -> str:
    """A large group is read in stripes, since DuckDB fetches a long value only for a row that passes the filter."""
    stripes = min(max(_overflows(connection, table)) // (2 * MAX_VECTOR_BYTES) + 1, _MOST_STRIPES)
    filters = [f" WHERE rowid % {stripes} = {stripe}" for stripe in range(stripes)] if stripes > 1 else [""]
    return (
        "(" + " UNION ALL ".join(f"SELECT rowid AS place, {size} AS size FROM {table}{each}" for each in filters) + ")"
    )


def _overflows(connection: Connection, table: str) -> list[int]:
    """The bytes that each row group has in the blocks that DuckDB sets aside for long values. There is at least a 0."""
    block_size = f"SELECT block_size FROM pragma_database_size() WHERE {HERE}"
    groups = f"SELECT sum(len(additional_block_ids)) * ({block_size}) FROM pragma_storage_info(?) GROUP BY row_group_id"
    return [0, *(int(size or 0) for (size,) in connection.execute(groups, [table]).fetchall())]


def _joined(pieces: list[tuple[int, int, int]]) -> Iterator[Piece]:
    """Each has its first row, its last and their count. Those of narrow rows may share a group."""
    for is_narrow, group in groupby(pieces, key=lambda piece: piece[-1] >= VECTOR_ROWS):
        yield from (Piece(some[0][0], some[-1][1]) for some in batches(group, _JOINED_PIECES if is_narrow else 1))
