"""The forwarded record, format 1: one change as plain exact JSON."""

import json
import re
from json.encoder import encode_basestring as quoted
from typing import Any, NamedTuple

from tailrace.errors import InputError
from tailrace.streaming.forwarder.masks import Masks
from tailrace.streaming.forwarder.values import Item, item_json, key_digest

FORMAT = 1
VERSION_DIGITS = 40

StreamRecord = dict[str, Any]
"""One of the `Records` of a Lambda event."""

_EVENT_NAMES = ("INSERT", "MODIFY", "REMOVE")
IMAGES = {"keys": "Keys", "new_image": "NewImage", "old_image": "OldImage"}
_TTL_IDENTITY = {"type": "Service", "principalId": "dynamodb.amazonaws.com"}
_STREAM_ARN = re.compile(r"arn:[^/]+:table/([\w.-]+)/stream/([\w.:-]+)", re.ASCII)
_SEQUENCE_NUMBER = re.compile(rf"[0-9]{{1,{VERSION_DIGITS}}}")

compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Change(NamedTuple):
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


class Reader:
    def __init__(self, masks: Masks) -> None:
        self._masks = masks
        self._masks_member = f',"masks":{compact(masks.description)}' if masks.description else ""

    def change_of(self, record: StreamRecord) -> Change:
        body, event_name = record["dynamodb"], record["eventName"]
        if event_name not in _EVENT_NAMES:
            raise InputError("its eventName is not INSERT, MODIFY or REMOVE")
        if not (arn := _STREAM_ARN.fullmatch(record["eventSourceARN"])):
            raise InputError("its eventSourceARN is not that of a table's stream")
        if not _SEQUENCE_NUMBER.fullmatch(body["SequenceNumber"]):
            raise InputError(f"its SequenceNumber is not a number of up to {VERSION_DIGITS} digits")
        images = {
            field: self._masks.apply(image) for field, name in IMAGES.items() if (image := body.get(name)) is not None
        }
        table_name, label = arn.groups()
        digest, version = key_digest(images.get("keys", {})), body["SequenceNumber"].zfill(VERSION_DIGITS)
        time = body.get("ApproximateCreationDateTime")
        envelope = (
            f'"format":{FORMAT},"event_name":"{event_name}","event_time":{"null" if time is None else int(time)},'
            f'"table_name":"{table_name}","stream_label":"{label}","key_digest":"{digest}","version":"{version}"'
        )
        if event_name == "REMOVE" and _TTL_IDENTITY.items() <= (record.get("userIdentity") or {}).items():
            envelope += ',"expired":true'
        return Change(label, digest, version, envelope + self._masks_member, images)
