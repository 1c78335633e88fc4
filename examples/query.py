"""Query a DuckDB file that a sync may be writing: python query.py shop.duckdb 'SELECT …'"""

import sys
import time

import duckdb


def connect(path: str, seconds: float = 30) -> duckdb.DuckDBPyConnection:
    """A sync holds the file during each commit, so a reader tries again until the file is free."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return duckdb.connect(path, read_only=True)
        except duckdb.Error as error:
            if "lock" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.05)


if __name__ == "__main__":
    with connect(sys.argv[1]) as connection:
        connection.sql(sys.argv[2]).show(max_width=120)
