"""The forwarded record, format 1: one change as plain exact JSON, or a pointer to S3 if that does not fit."""

import json
import re
from json.encoder import encode_basestring as quoted
from typing import Any, NamedTuple

from tailrace.errors import InputError
from tailrace.model.numbers import canonical
from tailrace.streaming.forwarder.items import Item, Masker, Value, item_json, key_digest

FORMAT = 1
_VERSION_DIGITS = 40

StreamRecord = dict[str, Any]
"""One of the `Records` of a Lambda event."""

_EVENT_NAMES = ("INSERT", "MODIFY", "REMOVE")
IMAGES = {"keys": "Keys", "new_image": "NewImage", "old_image": "OldImage"}
_TTL_IDENTITY = {"type": "Service", "principalId": "dynamodb.amazonaws.com"}
_STREAM_ARN = re.compile(r"arn:[^/]+:table/([\w.-]+)/stream/([\w.:-]+)", re.ASCII)
_SEQUENCE_NUMBER = re.compile(rf"[0-9]{{1,{_VERSION_DIGITS}}}")

compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode

OVERFLOW_PREFIX = "overflow/"

RECORD_BYTES = 1_000_000  # what a shard takes in a second, and under a streaming view's 1 MiB
_STRING_BYTES = 65_535
_NUMBER_DIGITS = 38  # the zero before a point counts, which leaves 37 decimals

_NAMES_BYTES = 100_000  # of `omitted`, since an item's names alone can be too large for Kinesis
_POINTER_BYTES = 2_000  # more than `overflow` and the punctuation around it can take
_DIGITS_TO_ZEROS = bytes.maketrans(b"123456789.", b"0" * 10)
_LONG_NUMBER = b"0" * (_NUMBER_DIGITS + 1)


class ForwardedRecord(NamedTuple):
    stream_label: str
    key_digest: str
    version: str
    envelope: str
    """The JSON members that hold no item data."""
    images: dict[str, Item]
    """The keys and images that the record has, masked, by their names in the forwarded record."""

    def encoded(self, **extra: object) -> bytes:
        members = [self.envelope]
        binary_names = {}
        for field, image in self.images.items():
            members.append(f'"{field}":{item_json(image)}')
            if names := [name for name, value in image.items() if "B" in value]:
                binary_names[field] = sorted(names)
        if binary_names:
            members.append(f'"binary_names":{compact(binary_names)}')
        members += [f"{quoted(name)}:{compact(value)}" for name, value in extra.items()]
        return f"{{{','.join(members)}}}".encode()


class RecordConverter:
    """Checks and masks the stream records of a Lambda event."""

    def __init__(self, masks: Masker) -> None:
        self._masks = masks
        self._masks_member = f',"masks":{compact(masks.description)}' if masks.description else ""

    def change_of(self, record: StreamRecord) -> ForwardedRecord:
        body, event_name = record["dynamodb"], record["eventName"]
        if event_name not in _EVENT_NAMES:
            raise InputError("its eventName is not INSERT, MODIFY or REMOVE")
        if not (arn := _STREAM_ARN.fullmatch(record["eventSourceARN"])):
            raise InputError("its eventSourceARN is not that of a table's stream")
        if not _SEQUENCE_NUMBER.fullmatch(body["SequenceNumber"]):
            raise InputError(f"its SequenceNumber is not a number of up to {_VERSION_DIGITS} digits")
        images = {
            field: self._masks.apply(image) for field, name in IMAGES.items() if (image := body.get(name)) is not None
        }
        table_name, label = arn.groups()
        digest, version = key_digest(images.get("keys", {})), body["SequenceNumber"].zfill(_VERSION_DIGITS)
        time = body.get("ApproximateCreationDateTime")
        envelope = (
            f'"format":{FORMAT},"event_name":"{event_name}","event_time":{"null" if time is None else int(time)},'
            f'"table_name":"{table_name}","stream_label":"{label}","key_digest":"{digest}","version":"{version}"'
        )
        if event_name == "REMOVE" and _TTL_IDENTITY.items() <= (record.get("userIdentity") or {}).items():
            envelope += ',"expired":true'
        return ForwardedRecord(label, digest, version, envelope + self._masks_member, images)


def fits(change: ForwardedRecord, encoded: bytes) -> bool:
    """Whether Kinesis takes the record, and Redshift's SUPER holds it unaltered. Otherwise it overflows to S3."""
    start = len(change.envelope)  # the version looks like a long number
    if (
        len(encoded) <= _STRING_BYTES
        and b"\\u0000" not in encoded
        and encoded.translate(_DIGITS_TO_ZEROS).find(_LONG_NUMBER, start) < 0
    ):
        return True
    return len(encoded) <= RECORD_BYTES and all(_holds({"M": image}) for image in change.images.values())


def overflow_key(change: ForwardedRecord) -> str:
    """The same for every attempt, so a retry leaves no second object."""
    return f"{OVERFLOW_PREFIX}{change.stream_label}/{change.key_digest}/{change.version}.json"


def overflow_pointer(url: str, change: ForwardedRecord) -> bytes:
    """The record without what does not fit. An attribute is left out only of the image in which it offends."""
    images = {
        field: {name: value for name, value in image.items() if _holds({"M": {name: value}})}
        for field, image in change.images.items()
    }
    encoded = _with_only(images, change, url)
    return encoded if len(encoded) <= RECORD_BYTES else _with_only(_smallest(images, change), change, url)


def _with_only(images: dict[str, Item], change: ForwardedRecord, url: str) -> bytes:
    omitted = {name for field, image in change.images.items() for name in image.keys() - images[field].keys()}
    listed, room = [], _NAMES_BYTES
    for name in sorted(map(_spelled, omitted)):
        if (size := len(compact(name).encode()) + 1) <= room:
            listed.append(name)
            room -= size
    return change._replace(images=images).encoded(overflow=url, omitted=listed)


def _smallest(images: dict[str, Item], change: ForwardedRecord) -> dict[str, Item]:
    """As many attributes as fit. The keys come first, and the new image before the old, as views show that one."""
    room = RECORD_BYTES - _NAMES_BYTES - _POINTER_BYTES - len(change.envelope.encode())
    kept: dict[str, Item] = {}
    for field, image in images.items():
        kept[field] = {}
        for size, name in sorted((_size(name, value), name) for name, value in image.items()):
            if size > room:
                break
            kept[field][name] = image[name]
            room -= size
    return kept


def _size(name: str, value: Value) -> int:
    listed = compact(name) + "," if "B" in value else ""  # in binary_names
    return len((item_json({name: value}) + listed).encode())


def _spelled(name: str) -> str:
    """A name can be the very thing that offends."""
    return name.replace("\0", "\u24000").encode()[:_STRING_BYTES].decode(errors="ignore")


def _holds(value: Value) -> bool:
    match value:
        case {"S": text} | {"B": text}:
            return _holds_text(text)
        case {"N": number}:
            return _holds_number(number)
        case {"M": members}:
            return all(map(_holds_text, members)) and all(map(_holds, members.values()))
        case {"L": elements}:
            return all(map(_holds, elements))
        case {"SS": texts} | {"BS": texts}:
            return all(map(_holds_text, texts))
        case {"NS": numbers}:
            return all(map(_holds_number, numbers))
    return True


def _holds_text(text: str) -> bool:
    return "\0" not in text and len(text.encode()) <= _STRING_BYTES


def _holds_number(number: str) -> bool:
    return sum(map(str.isdigit, canonical(number))) <= _NUMBER_DIGITS
