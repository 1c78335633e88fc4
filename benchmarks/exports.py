"""A full export on disk, laid out as DynamoDB writes it."""

import base64
import gzip
import hashlib
import json
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from isal import isal_zlib

from benchmarks.rendering import items_of, variants_of
from benchmarks.workload import TABLE, Workload

_FILES = 8
_LINES_AT_ONCE = 1000
_CHUNK_BYTES = 1 << 16
_GZIP_WINDOW = 31
_ID = "01767225600000-00000000"
_FOLDER = f"AWSDynamoDB/{_ID}"
_TABLE_ARN = f"arn:aws:dynamodb:us-east-1:000000000000:table/{TABLE}"


@dataclass(frozen=True)
class Export:
    root: Path

    def write_orders(self, workload: Workload) -> None:
        variants_of(workload)  # here, or each thread would render them
        borders = [workload.items * border // _FILES for border in range(_FILES + 1)]
        self.write([_lines(workload, range(*borders[place : place + 2])) for place in range(_FILES)])

    def write(self, files: Sequence[Iterable[bytes]]) -> None:
        """Each data file is given as pieces of its text."""
        (self.root / _FOLDER / "data").mkdir(parents=True)
        with ThreadPoolExecutor() as pool:  # zlib releases the interpreter's lock
            listed = list(pool.map(self._write_file, range(len(files)), files))
        summary = {
            "exportArn": f"{_TABLE_ARN}/export/{_ID}",
            "tableArn": _TABLE_ARN,
            "tableId": "00000000-0000-4000-8000-000000000000",
            "exportTime": "2026-01-01T00:00:00.000Z",
            "itemCount": sum(file["itemCount"] for file in listed),
            "outputFormat": "DYNAMODB_JSON",
        }
        (self.root / _FOLDER / "manifest-files.json").write_text("\n".join(map(json.dumps, listed)))
        (self.root / _FOLDER / "manifest-summary.json").write_text(json.dumps(summary))

    def gunzip_seconds(self) -> float:
        """The CPU time that the export reader's library alone takes to decompress every data file."""
        seconds = 0.0
        for path in self.root.rglob("*.gz"):
            compressed, decompressor = memoryview(path.read_bytes()), isal_zlib.decompressobj(_GZIP_WINDOW)
            began = time.thread_time()
            for start in range(0, len(compressed), _CHUNK_BYTES):
                decompressor.decompress(compressed[start : start + _CHUNK_BYTES])
            seconds += time.thread_time() - began
        return seconds

    def _write_file(self, number: int, pieces: Iterable[bytes]) -> dict[str, object]:
        key, count = f"{_FOLDER}/data/{number}.json.gz", 0
        with gzip.open(self.root / key, "wb", compresslevel=1) as file:
            for piece in pieces:
                file.write(piece)
                count += piece.count(b"\n")
        digest = hashlib.md5((self.root / key).read_bytes(), usedforsecurity=False).digest()
        return {"itemCount": count, "md5Checksum": base64.b64encode(digest).decode(), "dataFileS3Key": key}


def _lines(workload: Workload, numbers: range) -> Iterator[bytes]:
    for start in range(0, len(numbers), _LINES_AT_ONCE):
        items, _ = items_of(workload, numbers[start : start + _LINES_AT_ONCE])
        yield b"".join(b'{"Item":%b}\n' % item for item in items)
