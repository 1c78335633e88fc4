"""Reads tables with chDB and Polars, in their own environment. Requests and Arrow tables come and go as pickles."""

import io
import os
import pickle
import sys
import time

import chdb.session
import polars
import pyarrow as pa


def with_chdb(metadata, what="*"):
    """Given only the table's folder, it takes the file with the highest number. After a crash that may be too new."""
    folder, _, name = metadata.partition("/metadata/")
    settings = f", SETTINGS iceberg_metadata_file_path = 'metadata/{name}'" if name else ""
    result = session.query(f"SELECT {what} FROM icebergLocal('{folder}'{settings})", "ArrowStream")
    return pa.ipc.open_stream(result.bytes()).read_all() if result.bytes() else pa.table({})


def with_polars(metadata):
    frame = polars.scan_iceberg(metadata, reader_override="native").collect()
    return pa.ipc.open_stream(
        frame.write_ipc_stream(None, compat_level=polars.CompatLevel.oldest()).getvalue()
    ).read_all()


def chdb_seconds(metadata):
    """Of a query that decodes every value."""
    started = time.perf_counter()
    with_chdb(metadata, "sum(ignore(*)), count()")
    return time.perf_counter() - started


if __name__ == "__main__":
    replies, sys.stdout = io.BufferedWriter(io.FileIO(os.dup(1), "w")), sys.stderr
    os.dup2(2, 1)
    os.chdir("/")  # chDB reads only below its working folder
    session = chdb.session.Session()
    session.query("SET output_format_arrow_string_as_string = 0, output_format_arrow_compression_method = 'none'")
    session.query("SET session_timezone = 'UTC', date_time_overflow_behavior = 'ignore'")
    while sys.stdin.buffer.peek(1):
        reader, *arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = globals()[reader](*arguments)
        except BaseException as error:
            reply = RuntimeError(f"{reader}: {error}")
        pickle.dump(reply, replies)
        replies.flush()
