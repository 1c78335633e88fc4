"""Reading rows back."""

import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import pyarrow as pa

from tailrace.decode.rows import Stamp
from tailrace.destinations.sql.transaction import Transaction, digest_from
from tailrace.model.checkpoint import timestamp
from tailrace.model.layout import Table

_CELLS_PER_PIECE = 200_000


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="tailrace-") as folder:
        yield Path(folder)


def pieces(copy: Path) -> Iterator[pa.Table]:
    """Of a file that `copy_out` wrote, in bounded memory."""
    import pyarrow.parquet as pq

    with pq.ParquetFile(copy, arrow_extensions_enabled=False) as rows:
        for group in range(rows.num_row_groups):
            table = rows.read_row_group(group, use_threads=False)
            yield from map(pa.table, table.to_batches(_CELLS_PER_PIECE // table.num_columns))


def stamps(sql: Transaction, tables: Iterable[Table], keys: Collection[bytes]) -> dict[bytes, Stamp]:
    found = {}
    for table in tables:
        system = table.layout.system
        select = f"SELECT {system.key}, {system.version}, {system.synced} FROM {sql.qualified(table.name)}"
        for key, version, synced in sql.query(f"{select} WHERE {sql.among(table, keys)}"):
            found[digest_from(key)] = Stamp(version, (synced - timestamp(0)) // timedelta(microseconds=1))
    return found
