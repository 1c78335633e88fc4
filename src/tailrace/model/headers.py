"""What a change says besides its item. Headers travel as Arrow columns, so that a commit need not visit each."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import astuple

from tailrace.model.keys import DIGEST_BYTES

DIGEST_TYPE = pa.binary(DIGEST_BYTES)


class Header(Struct, gc=False):
    key: bytes
    version: str
    deleted: bool
    key_only: bool = False
    time: float = 0
    expired: bool = False
    plain_digests: bytes | None = None
    content: str | None = None


_TYPES = (DIGEST_TYPE, pa.string(), pa.bool_(), pa.bool_(), pa.float64(), pa.bool_(), pa.binary(), pa.string())
_SCHEMA = pa.schema(zip(Header.__struct_fields__, _TYPES, strict=True))


def header_table(headers: Sequence[Header]) -> pa.Table:
    columns = list(zip(*map(astuple, headers), strict=True)) or [()] * len(_TYPES)
    return pa.Table.from_arrays(list(map(pa.array, columns, _TYPES)), schema=_SCHEMA)


def each_header(headers: pa.Table) -> Iterator[Header]:
    return map(Header, *(headers[name].to_pylist() for name in _SCHEMA.names))
