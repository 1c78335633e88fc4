"""Rows as COPY takes them from Parquet files in the staging bucket, where a worker can put them without logging in."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.clients.aws.access import AwsAccess
from tailrace.clients.aws.client import AwsClient
from tailrace.clients.aws.s3 import S3Location
from tailrace.decode.batch import DIGEST_TYPE, arrow_type
from tailrace.decode.rows import with_columns
from tailrace.destinations.redshift import oversize
from tailrace.destinations.redshift.bucket import StagingFolder, staging_client
from tailrace.destinations.sql import escapes
from tailrace.destinations.sql.server import filled_types
from tailrace.destinations.staging import StagedFile, Stager
from tailrace.model.layout import Layout
from tailrace.model.types import Kind

Columns = dict[str, tuple[str, int]]
"""The type and width of each column of a file. Parquet columns map by position, so a table is made to match."""


@dataclass(frozen=True)
class RedshiftFile(StagedFile):
    bytes: int
    columns: Columns


@dataclass(frozen=True)
class RedshiftStager(Stager):
    access: AwsAccess
    location: S3Location

    def _store(self, rows: pa.Table, file: StagedFile) -> StagedFile:
        layout, folder = file.layout, StagingFolder(_s3(self.access), self.location)
        # Every column and in one order, so that one COPY takes all the files of a layout.
        columns = {name: rows[name] for name in layout.head if name in rows.column_names}
        for name, column_type in filled_types(layout).items():
            columns[name] = (
                rows[name] if name in rows.column_names else pa.nulls(len(rows), arrow_type(column_type.kind))
            )
        rows, _ = spelled_out(loadable(pa.table(columns), layout, folder.keep))
        return RedshiftFile(**vars(file), bytes=folder.store_staged(file.name, rows), columns=columns_of(rows))


@cache
def _s3(access: AwsAccess) -> AwsClient:
    return staging_client(replace(access))  # a copy, since one that has clients cannot be pickled


def loadable(rows: pa.Table, layout: Layout, keep: Callable[[bytes, bytes], str]) -> pa.Table:
    rows = escapes.escape(oversize.set_aside(rows, layout, keep), layout)
    # JSON goes as bytes, since JSON_PARSE takes only 65,535 bytes of text.
    documents = [name for name in rows.column_names if layout.kinds.get(name) is Kind.JSON]
    return with_columns(rows, {name: rows[name].cast(pa.binary()) for name in documents})


def spelled_out(rows: pa.Table) -> tuple[pa.Table, str]:
    """With the digests in hex digits, and the name of their column."""
    key = next(field.name for field in rows.schema if field.type == DIGEST_TYPE)
    return with_columns(rows, {key: [digest.hex() for digest in rows[key].to_pylist()]}), key


def columns_of(rows: pa.Table) -> Columns:
    """No wider than needed, since Redshift sets memory aside by the declared width."""
    columns = {}
    for name, values in zip(rows.column_names, rows.columns, strict=True):
        if values.type == pa.bool_():
            columns[name] = "BOOLEAN", 0
        else:
            kind = "VARBYTE" if values.type == pa.binary() else "VARCHAR"
            columns[name] = kind, pc.max(pc.binary_length(values)).as_py() or 1
    return columns
