"""Which ways of compressing text DuckDB tries. Trying a dictionary on every column is a quarter of a load's cost."""

import pyarrow as pa
import pyarrow.compute as pc

EVERY_METHOD = "SET disabled_compression_methods = ''"
_NO_DICTIONARY = "SET disabled_compression_methods = 'dictionary'"

_MANY_ROWS = 4096
_SAMPLE_ROWS = 512
_SMALL_SHARE = 0.25  # of the text. Without a dictionary that part still shrinks to about a fifth


def methods_for(rows: pa.Table) -> str | None:
    """The setting under which to store these rows. None if they are too few to matter."""
    if len(rows) < _MANY_ROWS:
        return None
    total = repeated = 0
    for column in rows.slice(0, _SAMPLE_ROWS).columns:
        if column.type in (pa.string(), pa.binary()):
            size = _bytes_of(column)
            total += size
            repeated += size - _bytes_of(column.unique())
    return _NO_DICTIONARY if repeated <= _SMALL_SHARE * total else EVERY_METHOD


def _bytes_of(values: pa.Array) -> int:
    return pc.sum(pc.binary_length(values)).as_py() or 0
