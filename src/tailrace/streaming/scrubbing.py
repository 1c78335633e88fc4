"""Bringing what the bucket holds under the deployed masks. What Kinesis holds cannot be changed, and only expires."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from msgspec import Struct

from tailrace.decode.rows import members_of
from tailrace.errors import TailraceError
from tailrace.model.checkpoint import iso_time
from tailrace.model.secret import Secrets
from tailrace.streaming.bucket import FAILURE_PREFIXES, SCRUB_KEY, Bucket
from tailrace.streaming.forwarder import failures, overflow
from tailrace.streaming.forwarder.masks import Masks
from tailrace.streaming.forwarder.records import IMAGES, Change, compact
from tailrace.streaming.forwarder.values import Item, Value, key_digest
from tailrace.streaming.pipeline import Pipeline
from tailrace.streaming.settings import Deployment, Settings, decoded
from tailrace.streaming.stack import outputs_of
from tailrace.streaming.template import SECRET_OUTPUT

FORMAT = 1

_DAY = 86_400


class Scrub(Struct, frozen=True, kw_only=True):
    """Saved before the stack changes, so that a deploy that is cut short is noticed, and finished by the next."""

    format: int = FORMAT
    is_due: bool = False
    adds_masks: bool = False
    """The one that is due does."""
    masks_added_at: float | None = None

    @classmethod
    def load(cls, bucket: Bucket) -> "Scrub | None":
        content = bucket.read(SCRUB_KEY)
        return None if content is None else decoded(content, cls, FORMAT, bucket.url(SCRUB_KEY))

    def save(self, bucket: Bucket) -> None:
        bucket.write(SCRUB_KEY, msgspec.json.encode(self))

    def in_kinesis(self, settings: Settings, now: float) -> str | None:
        if self.masks_added_at is None or (until := self.masks_added_at + settings.retention_days * _DAY) < now:
            return None
        return (
            f"Kinesis cannot delete a record, so those from before {iso_time(self.masks_added_at)} lack the newest "
            f"masks until {iso_time(until)}. A smaller --retention-days shortens that."
        )


def deployed_masks(pipeline: Pipeline, deployment: Deployment) -> Masks:
    """The function's, to run its code here."""
    rules, secrets = deployment.settings.rules, Secrets.of_environment()
    if not rules.hash or (secrets.current and secrets.check == deployment.secret_check):
        return Masks(rules.block, rules.hash, secrets.current)
    if (secret_id := outputs_of(pipeline.stack.describe() or {}).get(SECRET_OUTPUT)) is None:
        raise TailraceError(f"Stack {pipeline.names.name} has no secret. Run `tailrace streaming deploy` first.")
    reply = pipeline.service("secretsmanager").call("get_secret_value", SecretId=secret_id)
    return Masks(rules.block, rules.hash, bytes.fromhex(reply["SecretString"]))


def mask_failures(bucket: Bucket, masks: Masks, prefixes: tuple[str, ...] = FAILURE_PREFIXES) -> None:
    for key in [key for prefix in prefixes for key in bucket.keys(prefix)]:
        if (content := bucket.read(key)) is not None:
            failures.mask(key, content, masks, bucket.write, bucket.remove)


def mask_overflow(bucket: Bucket, masks: Masks) -> None:
    """In place, since records and rows point to the objects."""
    for key, content in _overflow(bucket):
        with _expecting_a_record(bucket, key):
            masked = _masked_record(content, masks)
        if masked is not None:
            bucket.write(key, masked)


def erase_overflow(bucket: Bucket, time_of: Callable[[str, bytes], float | None]) -> int:
    """By each object's content, since its name may be from before the key was hashed. Returns how many went."""
    count = 0
    for key, content in _overflow(bucket):
        with _expecting_a_record(bucket, key):
            record = json.loads(content)
            time = time_of(record["key_digest"], bytes(members_of(content)["keys"]))
            is_erased = time is not None and (record["event_time"] or 0) <= time
        if is_erased:
            bucket.remove(key)
            count += 1
    return count


def _overflow(bucket: Bucket) -> Iterator[tuple[str, bytes]]:
    return ((key, content) for key in bucket.keys(overflow.PREFIX) if (content := bucket.read(key)))


@contextmanager
def _expecting_a_record(bucket: Bucket, key: str) -> Iterator[None]:
    try:
        yield
    except failures.MALFORMED:
        raise TailraceError(f"{bucket.url(key)} is not a record, so it cannot be scrubbed. Remove it.") from None


def _masked_record(content: bytes, masks: Masks) -> bytes | None:
    """None if it holds nothing that is still to be masked."""
    record, exact = json.loads(content), json.loads(content, parse_int=_Number, parse_float=_Number)
    binary_names = record.pop("binary_names", {})
    masks = masks.after(record.get("masks", {}))
    before = {field: _item(exact[field], binary_names.get(field, ())) for field in IMAGES if field in exact}
    images = {field: masks.apply(image) for field, image in before.items()}
    if images == before:
        return None
    rest = {name: value for name, value in record.items() if name not in IMAGES}
    rest |= {"key_digest": key_digest(images["keys"]), "masks": masks.description}
    return Change(rest["stream_label"], rest["key_digest"], rest["version"], compact(rest)[1:-1], images).encoded()


class _Number(str):
    __slots__ = ()


def _item(members: dict[str, Any], binary_names: Any = ()) -> Item:
    return {name: {"B": value} if name in binary_names else _value(value) for name, value in members.items()}


def _value(plain: Any) -> Value:
    """Sets become lists and inner binary values text, which are written and hashed alike."""
    match plain:
        case _Number():
            return {"N": str(plain)}
        case str():
            return {"S": plain}
        case bool():
            return {"BOOL": plain}
        case dict():
            return {"M": _item(plain)}
        case list():
            return {"L": list(map(_value, plain))}
    return {"NULL": True}
