"""Sorted runs of hashed keys and their rows' numbers, in a temporary file that has no name."""

import os
import tempfile
import weakref
from array import array
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

PLACE_BITS = 19
"""An entry has 64 bits: the upper ones of a key's hash, and then these for its row's place in the run."""
RUN_ROWS = 1 << PLACE_BITS

_BUCKET_BITS = 10
_ENTRY_BYTES = 8


class Hint(NamedTuple):
    hashed: int
    rowid: int


class _Run(NamedTuple):
    first_rowid: int
    offsets: "array[int]"
    """Where each bucket begins in the file, and where the last one ends."""


class KeyRuns:
    """A stack of runs. Each takes 8 KB of memory, and a look-up reads only the buckets of its keys."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder, prefix=".tailrace-")  # noqa: SIM115 (until `close`)
        self.close = weakref.finalize(self, _discard, self._file)
        self._runs: list[_Run] = []

    def push(self, first_rowid: int, entries: pa.Array) -> None:
        """`entries` must be sorted."""
        start = self._runs[-1].offsets[-1] if self._runs else 0
        self._file.seek(start)
        self._file.write(entries.buffers()[1].slice(entries.offset * _ENTRY_BYTES, len(entries) * _ENTRY_BYTES))
        self._file.flush()
        lowest = pa.array([bucket << (64 - _BUCKET_BITS) for bucket in range(1 << _BUCKET_BITS)], pa.uint64())
        places = [*pc.search_sorted(entries, lowest).to_pylist(), len(entries)]
        self._runs.append(_Run(first_rowid, array("Q", (start + place * _ENTRY_BYTES for place in places))))

    def pop(self) -> None:
        self._runs.pop()

    def find(self, hashes: pa.Array) -> Iterator[Hint]:
        """`hashes` must be sorted and distinct, with zeros in the place's bits."""
        highest = pc.bit_wise_or(hashes, pa.scalar(RUN_ROWS - 1, pa.uint64()))
        buckets = pc.shift_right(hashes, pa.scalar(64 - _BUCKET_BITS, pa.uint64())).unique().to_pylist()
        is_most = len(buckets) > 1 << (_BUCKET_BITS - 2)
        spans = [(0, -1)] if is_most else [(bucket, bucket + 1) for bucket in buckets]
        descriptor = self._file.fileno()
        for first_rowid, offsets in self._runs:
            read = b"".join(os.pread(descriptor, offsets[end] - offsets[at], offsets[at]) for at, end in spans)
            entries = pa.Array.from_buffers(pa.uint64(), len(read) // _ENTRY_BYTES, [None, pa.py_buffer(read)])
            starts, ends = pc.search_sorted(entries, hashes), pc.search_sorted(entries, highest, side="right")
            is_found, numbers = pc.less(starts, ends), memoryview(read).cast("Q")
            for start, end in zip(starts.filter(is_found).to_pylist(), ends.filter(is_found).to_pylist(), strict=True):
                for entry in numbers[start:end]:
                    place = entry % RUN_ROWS
                    yield Hint(entry - place, first_rowid + place)


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # on a full disk
        file.close()
