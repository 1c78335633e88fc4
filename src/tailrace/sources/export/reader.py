"""The changes in an export's data files, each of which is read only after its checksum is found right."""

import hashlib
import io
from collections.abc import Callable, Generator
from contextlib import closing
from functools import cached_property, partial
from typing import TypeVar

import msgspec
from isal import igzip
from msgspec import Raw, Struct

from tailrace.errors import InputError
from tailrace.model.changes import INCREMENTAL_RANK, Change, Changes, RawChanges, version
from tailrace.model.numbers import canonical
from tailrace.model.values import Item, Value, parse_item
from tailrace.sources.export.discovery import of_newest_table
from tailrace.sources.export.manifests import (
    COPY_AGAIN,
    DataFile,
    Export,
    data_files,
    new_md5,
    spells_digest,
    warn_of_edited_summary,
)
from tailrace.sources.input_checks import (
    HALF_A_CHARACTER,
    MAX_ITEM_TEXT,
    MAX_RECORD_BYTES,
    TOO_DEEP,
    check_item,
    check_size,
    check_stated_key,
    file_errors,
    has_lone_surrogate,
)
from tailrace.sources.snapshot import FileReader, Records
from tailrace.wording import counted

T = TypeVar("T")

_Line = tuple[int, bytes]
"""Its number, and a record in DynamoDB's JSON."""

_LINE_START, _LINE_END = b'{"Item":', b"}\n"
_BLOCK_BYTES = 1 << 16
_NULL = Raw(b"null")
_decode_value = msgspec.json.Decoder(Value).decode


class ExportReader(FileReader[_Line]):
    """A `SnapshotReader` with a part for each data file."""

    def __init__(self, export: Export, key: tuple[str, ...]) -> None:
        super().__init__()
        self._export = export
        self._key = key

    @property
    def expected_items(self) -> int:
        return self._export.item_count

    def parts(self) -> list[str]:
        """The first call reads the manifests, so it can fail as a read can."""
        return list(self._files)

    @cached_property
    def _files(self) -> dict[str, DataFile]:
        warn_of_edited_summary(self._export)
        return data_files(self._export)

    def _records(self, part: str, skip: int, generation: int) -> Records[_Line]:
        return _lines(self._export, self._files[part], skip)

    def _changes(self, part: str, records: list[_Line], generation: int) -> Changes:
        export, file = self._export, self._files[part]
        checked = partial(_checked, self._key)
        if export.full:
            blank = Change({}, version(generation), time=export.backup.ended_at if export.backup else export.until)
            items = [_likely_item(file, line) for line in records]
            # From the whole line, since the compiled decoder declines a page in which an item was cut out wrongly.
            return RawChanges(
                items, blank, lambda row: _decoded(file, lambda text: checked(bytes(_full_item(text))), records[row])
            )
        parts = [_decoded(file, partial(_incremental_parts, self._key, generation), line) for line in records]
        items, blanks = [item for item, _ in parts], [blank for _, blank in parts]
        return RawChanges(items, blanks, lambda row: _decoded(file, checked, (records[row][0], bytes(items[row]))))


class VerbatimReader(ExportReader):
    """For restoring a backup: to decode, check and encode its items again would double the work.

    Only the attributes that it is given are decoded, so these may be more than the key.
    """

    def _changes(self, part: str, records: list[_Line], generation: int) -> Changes:
        decode = verbatim_decoder(self._key, generation)
        return [_decoded(self._files[part], decode, line) for line in records]


def stated_key(exports: list[Export]) -> tuple[str, ...] | None:
    """A backup states its key, and a full export by AWS does not."""
    backups = (export.backup for export in of_newest_table(exports) if export.backup)
    return next((backup.key for backup in backups), None) or key_from_incrementals(exports)


def key_from_incrementals(exports: list[Export]) -> tuple[str, ...] | None:
    """The key's attributes, in the order of the first record: no export says which is the partition key."""
    incrementals = (export for export in of_newest_table(exports) if not export.full and export.item_count)
    for export in incrementals:
        for file in data_files(export).values():
            with closing(_lines(export, file)) as lines:
                for line, _ in lines:
                    return _decoded(file, _key_names, line)
    return None


def _lines(export: Export, file: DataFile, skip: int = 0) -> Records[_Line]:
    count = 0
    with closing(_verified_lines(file)) as lines:
        for number, text in enumerate(lines, start=1):
            if text.isspace():
                continue
            count += 1
            if len(text) > MAX_RECORD_BYTES:  # which spares two calls for every line
                _decoded(file, check_size, (number, text))
            if count > skip:
                yield (number, _decoded(file, _from_ion, (number, text)) if export.ion else text), len(text)
    if count != file.item_count:
        raise InputError(
            f"{file.place} holds {counted(count, 'item')}, but its manifest says {file.item_count:,}.", COPY_AGAIN
        )


def _verified_lines(file: DataFile) -> Generator[bytes, None, None]:
    compressed = file.place.open()
    if compressed is None:
        raise InputError(f"The data file {file.place} is missing.", COPY_AGAIN)
    with compressed, file_errors(file.place):
        # A wrong row would stay for good, since the right one has the same version and does not overwrite it.
        if not spells_digest(file.md5, hashlib.file_digest(compressed, new_md5).digest()):
            raise InputError(
                f"{file.place} does not match its checksum, so it is cut or changed.",
                f"{COPY_AGAIN} If it is as DynamoDB wrote it, the checksum may not cover a file that was uploaded in "
                "parts: please report that, and sync without the export.",
            )
        compressed.seek(0)
        with igzip.open(compressed) as text:  # type: ignore[no-untyped-call]
            while block := text.read(_BLOCK_BYTES):  # asking it for each line would cost a call in Python
                yield from io.BytesIO(block + text.readline(MAX_ITEM_TEXT + 1))


def _from_ion(text: bytes) -> bytes:
    from tailrace.sources.export.ion import as_dynamodb_json  # slow to import, and seldom needed

    return as_dynamodb_json(text)


def _decoded(file: DataFile, decode: Callable[[bytes], T], line: _Line) -> T:
    number, text = line
    try:
        return decode(text)
    except InputError as error:
        raise error.at(f"{file.place}, line {number}") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{file.place}, line {number}: {_finding(error, text)}.") from None


def _finding(error: Exception, line: bytes) -> str:
    match error:
        case RecursionError():
            return TOO_DEEP
        case UnicodeError():
            return "the text is not UTF-8: make a new export"
    if has_lone_surrogate(line.decode(errors="replace")):
        return HALF_A_CHARACTER
    return f"this is not a record as DynamoDB exports it ({error}): make a new export"


class _FullRecord(Struct, rename="pascal", gc=False):
    item: Raw


class _UnreadRecord(Struct, rename="pascal", gc=False, forbid_unknown_fields=True):
    item: dict[str, Raw]


class Verbatim(Change, kw_only=True, gc=False):
    """An item on its way back into DynamoDB, which will judge it. `item` holds only the key."""

    record: bytes
    """As in the file, which is also how a PutRequest has it."""

    def whole_item(self) -> Item:
        try:
            return parse_item(_full_item(self.record))
        except msgspec.DecodeError as error:
            raise InputError(
                f"An item of the backup is not as DynamoDB gave it ({error}).", "Make a new one."
            ) from None


class _Metadata(Struct, rename="pascal", gc=False):
    write_timestamp_micros: Value | str | int  # real files have {"N": "…"}, and AWS's manual the bare digits


class _IncrementalRecord(Struct, rename="pascal", gc=False):
    metadata: _Metadata
    keys: Raw
    new_image: Raw = _NULL
    old_image: Raw = _NULL


_decode_full = msgspec.json.Decoder(_FullRecord).decode
_decode_unread = msgspec.json.Decoder(_UnreadRecord).decode
_decode_incremental = msgspec.json.Decoder(_IncrementalRecord).decode
_decode_image: Callable[[Raw], dict[str, Raw] | None] = msgspec.json.Decoder(dict[str, Raw] | None).decode


def _full_item(line: bytes) -> Raw:
    return _decode_full(line).item


def _likely_item(file: DataFile, line: _Line) -> Raw:
    """Cut out unread where the line looks as DynamoDB writes it, which spares parsing it twice."""
    _, text = line
    if text.startswith(_LINE_START) and text.endswith(_LINE_END):
        return Raw(text[len(_LINE_START) : -len(_LINE_END)])
    return _decoded(file, _full_item, line)


def _checked(key: tuple[str, ...], text: bytes) -> Item:
    check_item(item := parse_item(text), key)
    return item


def verbatim_decoder(key: tuple[str, ...], generation: int) -> Callable[[bytes], Change]:
    snapshot_version = version(generation)

    def decode(line: bytes) -> Change:
        values = _decode_unread(line).item
        item = {name: _decode_value(values[name]) for name in key if name in values}
        return Verbatim(item, snapshot_version, record=line)

    return decode


def _incremental_parts(key: tuple[str, ...], generation: int, line: bytes) -> tuple[Raw, Change]:
    """As much as is known of the item, and the change without it."""
    record = _decode_incremental(line)
    check_stated_key(parse_item(record.keys), key)
    microseconds = _microseconds(record.metadata)
    written, time = version(generation, INCREMENTAL_RANK, microseconds), microseconds / 1e6
    if record.new_image != _NULL:
        return record.new_image, Change({}, written, time=time)
    key_only = not _decode_image(record.old_image)
    return record.keys if key_only else record.old_image, Change({}, written, True, key_only, time)


def _key_names(line: bytes) -> tuple[str, ...]:
    return tuple(parse_item(_decode_incremental(line).keys))


def _microseconds(metadata: _Metadata) -> int:
    time = metadata.write_timestamp_micros
    try:
        return int(canonical(str(time.N if isinstance(time, Value) else time)))
    except (InputError, ValueError):
        raise InputError("WriteTimestampMicros is not a whole number") from None
