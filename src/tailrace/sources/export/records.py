"""From a line of a data file to a change."""

from collections.abc import Callable

import msgspec
from msgspec import Raw, Struct

from tailrace.errors import InputError
from tailrace.model.changes import INCREMENTAL_RANK, Change, deletion, version
from tailrace.model.numbers import canonical
from tailrace.model.values import Item, Value
from tailrace.sources.input_checks import check_item, check_stated_key

_NULL = Raw(b"null")


class _FullRecord(Struct, rename="pascal", gc=False):
    item: Item


class _UnreadRecord(Struct, rename="pascal", gc=False, forbid_unknown_fields=True):
    item: dict[str, Raw]


class Verbatim(Change, kw_only=True, gc=False):
    """An item on its way back into DynamoDB, which will judge it. `item` holds only the key."""

    record: bytes
    """As in the file, which is also how a PutRequest has it."""

    def whole_item(self) -> Item:
        try:
            return _decode_full(self.record).item
        except msgspec.DecodeError as error:
            raise InputError(f"An item of the backup is not as DynamoDB gave it ({error}). Make a new one.") from None


class _Metadata(Struct, rename="pascal", gc=False):
    write_timestamp_micros: Value | str | int  # real files have {"N": "…"}, and AWS's manual the bare digits


class _IncrementalRecord(Struct, rename="pascal", gc=False):
    metadata: _Metadata
    keys: Item
    new_image: Item | None = None
    old_image: Raw = _NULL  # only a delete needs it decoded


_decode_full = msgspec.json.Decoder(_FullRecord).decode
_decode_unread = msgspec.json.Decoder(_UnreadRecord).decode
_decode_value = msgspec.json.Decoder(Value).decode
_decode_incremental = msgspec.json.Decoder(_IncrementalRecord).decode
_decode_image: Callable[[Raw], Item | None] = msgspec.json.Decoder(Item | None).decode


def full_decoder(key: tuple[str, ...], generation: int, time: float) -> Callable[[bytes], Change]:
    snapshot_version = version(generation)

    def decode(line: bytes) -> Change:
        item = _decode_full(line).item
        check_item(item, key)
        return Change(item, snapshot_version, time=time)

    return decode


def verbatim_decoder(key: tuple[str, ...], generation: int) -> Callable[[bytes], Change]:
    snapshot_version = version(generation)

    def decode(line: bytes) -> Change:
        values = _decode_unread(line).item
        item = {name: _decode_value(values[name]) for name in key if name in values}
        return Verbatim(item, snapshot_version, record=line)

    return decode


def incremental_decoder(key: tuple[str, ...], generation: int) -> Callable[[bytes], Change]:
    def decode(line: bytes) -> Change:
        record = _decode_incremental(line)
        check_stated_key(record.keys, key)
        microseconds = _microseconds(record.metadata)
        written, time = version(generation, INCREMENTAL_RANK, microseconds), microseconds / 1e6
        if record.new_image is None:
            change = deletion(record.keys, _decode_image(record.old_image), written, time)
        else:
            change = Change(record.new_image, written, time=time)
        check_item(change.item, key)
        return change

    return decode


def key_names(line: bytes) -> tuple[str, ...]:
    return tuple(_decode_incremental(line).keys)


def _microseconds(metadata: _Metadata) -> int:
    time = metadata.write_timestamp_micros
    try:
        return int(canonical(str(time.N if isinstance(time, Value) else time)))
    except (InputError, ValueError):
        raise InputError("WriteTimestampMicros is not a whole number") from None
