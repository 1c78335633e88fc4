"""Each parcel is a Parquet file in the staging bucket. A worker never logs in to the warehouse."""

from dataclasses import dataclass, replace
from functools import cache

import pyarrow as pa

from tailrace.clients.aws.client import Client
from tailrace.clients.aws.session import Access
from tailrace.decode.batch import arrow_type
from tailrace.destinations.parcel import Parcel
from tailrace.destinations.redshift.bucket import Folder, Staging
from tailrace.destinations.redshift.rows import Columns, columns_of, loadable, spelled_out
from tailrace.destinations.server.statements import filled_types
from tailrace.destinations.sql.parcels import SqlStager


@dataclass(frozen=True)
class FileParcel(Parcel):
    bytes: int
    columns: Columns


@dataclass(frozen=True)
class RedshiftStager(SqlStager):
    access: Access
    place: Staging

    def _store(self, rows: pa.Table, parcel: Parcel) -> Parcel:
        layout, folder = parcel.layout, Folder(_s3(self.access), self.place)
        # Every column and in one order, so that one COPY takes all the parcels of a layout.
        columns = {name: rows[name] for name in layout.head if name in rows.column_names}
        for name, column_type in filled_types(layout).items():
            columns[name] = (
                rows[name] if name in rows.column_names else pa.nulls(len(rows), arrow_type(column_type.kind))
            )
        rows, _ = spelled_out(loadable(pa.table(columns), layout, folder.keep))
        return FileParcel(**vars(parcel), bytes=folder.store_parcel(parcel.place, rows), columns=columns_of(rows))


@cache
def _s3(access: Access) -> Client:
    return replace(access).client("s3", "the staging bucket")  # a copy, since one that has clients cannot be pickled
