"""Records that wait in the bucket. Lambda stores a failed batch as it got it, so it is masked and moved soon after."""

import json
from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from tailrace.errors import InputError, TailraceError
from tailrace.streaming.forwarder.items import Item, MaskDescription, Masker, Value, item_json
from tailrace.streaming.forwarder.records import IMAGES, StreamRecord

FORMAT = 1

LAMBDA_PREFIX = "aws/lambda/"
UNSENT_PREFIX = "unsent/"
MALFORMED_PREFIX = "malformed/"

MALFORMED = (InputError, ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)

_LEFT_OUT = {"LEFT_OUT": True}  # of no DynamoDB type, so the record stays malformed and is never sent incomplete
_BATCH = "DDBStreamBatchInfo"


class FailedBatch(NamedTuple):
    records: list[StreamRecord] | None
    """None if the object holds no event."""
    masks: MaskDescription
    """Those that the records have been through."""
    batch: Any = None
    """Lambda's account of where in the stream they were."""

    @classmethod
    def decode(cls, content: bytes) -> "FailedBatch":
        document: Any = {}
        try:
            document = dict(json.loads(content))
            payload = document["payload"]
            records = (json.loads(payload) if isinstance(payload, str) else payload)["Records"]
        except (KeyError, TypeError, ValueError):
            records = None
        if document.get("format", FORMAT) > FORMAT:
            raise TailraceError("A failure in the bucket was written by a newer Tailrace. Upgrade this one.")
        return cls(records if isinstance(records, list) else None, document.get("masks", {}), document.get(_BATCH))

    def encoded(self) -> bytes:
        payload = {} if self.records is None else {"payload": json.dumps({"Records": self.records}, sort_keys=True)}
        return json.dumps({"format": FORMAT, "masks": self.masks, _BATCH: self.batch} | payload).encode()


def malformed_object(record: StreamRecord, masks: Masker) -> tuple[str, bytes]:
    """Its key in the bucket, and what is kept there."""
    content = FailedBatch(_masked([record], masks), masks.description).encoded()
    return f"{MALFORMED_PREFIX}{sha256(content).hexdigest()}.json", content


def mask_failure(
    key: str, content: bytes, masks: Masker, put: Callable[[str, bytes], object], remove: Callable[[str], object]
) -> None:
    """One of Lambda's also moves, from where it would expire to where nothing does."""
    failure, masked = FailedBatch.decode(content), content
    if (masks := masks.after(failure.masks)).description != failure.masks:
        masked = FailedBatch(
            failure.records and _masked(failure.records, masks), masks.description, failure.batch
        ).encoded()
    if key.startswith(LAMBDA_PREFIX):
        put(UNSENT_PREFIX + key.removeprefix(LAMBDA_PREFIX), masked)
        remove(key)
    elif masked != content:
        put(key, masked)


def _masked(records: Sequence[Any], masks: Masker) -> list[StreamRecord]:
    return [_masked_record(record, masks) if masks.description else record for record in records]


def _masked_record(record: Any, masks: Masker) -> StreamRecord:
    """No rule can be trusted to find its value in what is malformed, so only what is understood is kept."""
    kept = _scalars(record, "eventID", "eventName", "eventSourceARN")
    if isinstance(record, dict) and isinstance(body := record.get("dynamodb"), dict):
        images = {name: _masked_image(body[name], masks) for name in IMAGES.values() if body.get(name) is not None}
        kept["dynamodb"] = _scalars(body, "SequenceNumber", "ApproximateCreationDateTime") | images
        kept["userIdentity"] = _scalars(record.get("userIdentity"), "type", "principalId")
    return kept


def _scalars(members: Any, *names: str) -> dict[str, Any]:
    if not isinstance(members, dict):
        return {}
    return {name: members[name] for name in names if isinstance(members.get(name), str | int | float)}


def _masked_image(image: Any, masks: Masker) -> Item:
    if not isinstance(image, dict):
        return {"": _LEFT_OUT}
    masked: Item = {}
    for name, value in image.items():
        try:
            attribute = masks.apply({name: value})
            item_json(attribute).encode()
            masked |= attribute if all(map(_has_one_type, attribute.values())) else {name: _LEFT_OUT}
        except MALFORMED:
            masked[name] = _LEFT_OUT
    return masked


def _has_one_type(value: Value) -> bool:
    return len(value) == 1 and all(map(_has_one_type, [*value.get("M", {}).values(), *value.get("L", ())]))
