"""A snapshot's manifests: reading them, and writing those of the next with as little rewriting as keeps them few."""

import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    ManifestWriterV2,
    read_manifest_list,
    write_manifest_list,
)
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Operation, Snapshot, Summary

from tailrace.destinations.iceberg.parquet import Folder
from tailrace.destinations.iceberg.partitions import lost_specs
from tailrace.destinations.iceberg.storage import Storage, StorageIO
from tailrace.model.sequences import batches

_MOST_ENTRIES = 500
_ABSORBING = 2  # a new manifest takes in those up to so many times its size

Manifests = dict[ManifestFile, list[ManifestEntry]]
"""With the entries of their live files."""


def read_manifests(storage: Storage, snapshot: Snapshot | None, known: Manifests) -> Manifests:
    listed = manifests_of(storage, snapshot) if snapshot else []
    unknown = [manifest for manifest in listed if manifest not in known]
    read = dict(zip(unknown, storage.each(lambda each: entries_of(storage, each), unknown), strict=True))
    return {manifest: read[manifest] if manifest in read else known[manifest] for manifest in listed}


def manifests_of(storage: Storage, snapshot: Snapshot) -> list[ManifestFile]:
    return list(read_manifest_list(StorageIO(storage.as_properties).new_input(snapshot.manifest_list)))


def entries_of(storage: Storage, manifest: ManifestFile) -> list[ManifestEntry]:
    return manifest.fetch_manifest_entry(StorageIO(storage.as_properties))


class _DeletesWriter(ManifestWriterV2):
    def content(self) -> ManifestContent:
        return ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return super()._meta | {"content": "deletes"}


class _Kind(NamedTuple):
    """What the files of one manifest have in common."""

    content: ManifestContent
    spec_id: int

    @classmethod
    def of(cls, file: DataFile) -> "_Kind":
        return cls(
            ManifestContent.DATA if file.content == DataFileContent.DATA else ManifestContent.DELETES, file.spec_id
        )


class NextSnapshot:
    def __init__(self, folder: Folder, metadata: TableMetadata, schema: Schema, spec: PartitionSpec) -> None:
        """`schema` and `spec` are those that the table is to have."""
        self._folder, self._metadata, self._schema = folder, metadata, schema
        self._specs = metadata.specs() | {spec.spec_id: spec}
        self._id, self._sequence = secrets.randbits(63), metadata.next_sequence_number()
        self._io = StorageIO(folder.storage.as_properties)

    def write(
        self, before: Manifests, files: Mapping[str, DataFile], *, changes_rows: bool, afresh: bool = False
    ) -> tuple[Snapshot, Manifests]:
        """A manifest keeps the bounds of the files that its snapshot removed, unless it is written `afresh`."""
        earlier = {entry.data_file.file_path: entry.data_file for entries in before.values() for entry in entries}
        added = [file for path, file in files.items() if path not in earlier]
        removed = [file for path, file in earlier.items() if path not in files]
        pending: dict[_Kind, list[ManifestEntry]] = defaultdict(list)
        for file in added:
            pending[_Kind.of(file)].append(self._entry(file))
        kept: Manifests = {}
        # The files of any other have been rewritten, and cannot be described.
        usable = self._specs.keys() - lost_specs(self._metadata, self._schema)
        for manifest, entries in sorted(before.items(), key=lambda each: len(each[1])):
            if manifest.partition_spec_id not in usable and not any(
                each.data_file.file_path in files for each in entries
            ):
                continue
            others = pending[_Kind(ManifestContent(manifest.content), manifest.partition_spec_id)]
            is_small = len(entries) <= _ABSORBING * len(others) and len(entries) + len(others) <= _MOST_ENTRIES
            if afresh or is_small or any(entry.data_file.file_path not in files for entry in entries):
                others += entries
            else:
                kept[manifest] = entries
        parts = [(kind, some) for kind, entries in pending.items() for some in batches(entries, _MOST_ENTRIES)]
        manifests = dict(self._folder.storage.each(lambda part: self._write_manifest(*part, files), parts)) | kept
        return self._write_list(manifests, _summary(added, removed, files.values(), changes_rows)), manifests

    def _entry(self, file: DataFile) -> ManifestEntry:
        numbers: dict[str, Any] = {"sequence_number": self._sequence, "file_sequence_number": self._sequence}
        return ManifestEntry.from_args(
            status=ManifestEntryStatus.ADDED, snapshot_id=self._id, data_file=file, **numbers
        )

    def _write_manifest(
        self, kind: _Kind, entries: list[ManifestEntry], live: Collection[str]
    ) -> tuple[ManifestFile, list[ManifestEntry]]:
        spec, output = self._specs[kind.spec_id], self._io.new_output(self._folder.new_path("metadata", ".avro"))
        writer_type = ManifestWriterV2 if kind.content == ManifestContent.DATA else _DeletesWriter
        # PyIceberg would compress each entry by itself, which gains nothing.
        with writer_type(spec, self._schema, output, self._id, "null") as writer:
            for entry in entries:
                if entry.data_file.file_path not in live:
                    writer.delete(entry)
                elif entry.snapshot_id == self._id:
                    writer.add(ManifestEntry.from_args(status=entry.status, data_file=entry.data_file))
                else:
                    writer.existing(entry)
        manifest, entries = writer.to_manifest_file(), [each for each in entries if each.data_file.file_path in live]
        manifest.sequence_number = self._sequence
        manifest.min_sequence_number = min((each.sequence_number or 0 for each in entries), default=self._sequence)
        return manifest, entries

    def _write_list(self, manifests: Iterable[ManifestFile], summary: Summary) -> Snapshot:
        parent = self._metadata.current_snapshot()
        parent_id, path = parent.snapshot_id if parent else None, self._folder.new_path("metadata", "-list.avro")
        with write_manifest_list(
            2, self._io.new_output(path), self._id, parent_id, self._sequence, "deflate"
        ) as writer:
            writer.add_manifests(list(manifests))
        return Snapshot(
            snapshot_id=self._id,
            parent_snapshot_id=parent_id,
            sequence_number=self._sequence,
            timestamp_ms=max(int(time.time() * 1000), self._metadata.last_updated_ms + 1),  # clocks differ
            manifest_list=path,
            summary=summary,
            schema_id=self._schema.schema_id,
        )


def _summary(added: list[DataFile], removed: list[DataFile], live: Iterable[DataFile], changes_rows: bool) -> Summary:
    """Some readers count rows by the totals alone."""
    counts = Counter({f"total-{name}": 0 for name in (*_DATA, *_DELETES, "equality-deletes", "files-size")})
    for prefixes, files in ((("total", "total"), live), (("added", "added"), added), (("deleted", "removed"), removed)):
        for file in files:
            is_data = file.content == DataFileContent.DATA
            prefix, (of_files, of_rows) = (prefixes[0], _DATA) if is_data else (prefixes[1], _DELETES)
            counts[f"{prefix}-{of_files}"] += 1
            counts[f"{prefix}-{of_rows}"] += file.record_count
            counts[f"{prefixes[1]}-files-size"] += file.file_size_in_bytes
    only_adds = not removed and not counts["added-delete-files"]
    operation = Operation.APPEND if only_adds else Operation.OVERWRITE if changes_rows else Operation.REPLACE
    return Summary(operation, **{name: str(count) for name, count in counts.items()})


_DATA = "data-files", "records"
_DELETES = "delete-files", "position-deletes"
