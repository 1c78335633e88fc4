"""One entry of a file: an item, bare or wrapped, or a request to put or delete one."""

import json
from collections import Counter
from typing import Any

import msgspec
from msgspec import Raw, Struct

from tailrace.errors import InputError
from tailrace.model.values import Item, Value
from tailrace.sources.input_checks import HALF_A_CHARACTER, has_lone_surrogate


class _Put(Struct, rename="pascal", forbid_unknown_fields=True):
    item: Item


class _Delete(Struct, rename="pascal", forbid_unknown_fields=True):
    key: Item


class _Wrapper(Struct, rename="pascal", forbid_unknown_fields=True, omit_defaults=True, gc=False):
    item: Item | None = None
    put_request: _Put | None = None
    delete_request: _Delete | None = None
    consumed_capacity: Any = None
    response_metadata: Any = None


_decode_item = msgspec.json.Decoder(Item).decode
_decode_wrapper = msgspec.json.Decoder(_Wrapper).decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode

_TYPE_TAGS = set(Value.__struct_fields__)

# Other things that people get from DynamoDB, each known by some of its fields.
_NOT_ITEMS = {
    ("Records",): "stream records, not items: sync from the table itself, with dynamodb://TABLE",
    ("dynamodb", "eventName"): "a stream record, not an item: sync from the table itself, with dynamodb://TABLE",
    ("Keys", "Metadata"): "a record of an incremental export: name the folder that holds AWSDynamoDB/ instead",
    ("dataFileS3Key",): "an export's manifest, not items: name the folder that holds AWSDynamoDB/ instead",
    ("StreamDescription",): "the description of a stream, not items: use the output of `aws dynamodb scan`",
    ("Table",): "the description of a table, not items: use the output of `aws dynamodb scan`",
    ("Items", "Count"): "a page of a scan inside an array: put the pages one after another, as `jq '.[]'` does",
}
_TYPED_FORM = 'values need their types, as in {"id": {"S": "a"}}, which is how `aws dynamodb scan` writes them'


def decode_entry(text: str) -> tuple[Item, bool]:
    """The item, and whether it is the key of one to delete."""
    try:
        decoded = _decode(text)
    except msgspec.DecodeError:
        raise InputError(HALF_A_CHARACTER if has_lone_surrogate(text) else _what_is(text)) from None
    # The decoder keeps only the last of a repeated name, and then some quotes are missing from what it kept.
    if msgspec.json.encode(decoded).count(b'"') != text.count('"') + text.count("\\u0022"):
        json.loads(text, object_pairs_hook=_refuse_repeats, parse_int=str)
    match decoded:
        case dict():
            return decoded, False
        case _Wrapper(dict(item), None, None) | _Wrapper(None, _Put(item), None):
            return item, False
        case _Wrapper(None, None, _Delete(key)):
            return key, True
    raise InputError("an entry needs exactly one of Item, PutRequest and DeleteRequest")


def _decode(text: str) -> Item | _Wrapper:
    # An attribute that is itself called Item holds a type tag, where the wrapper holds attributes: only one form fits.
    try:
        return _decode_item(text)
    except msgspec.ValidationError:
        return _decode_wrapper(text)


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise InputError(f"the name {name!r} appears {count} times in one object: keep one")


def _what_is(text: str) -> str:
    """Why an entry could not be decoded, in words that quote none of its values."""
    try:
        fields = _decode_fields(text)
    except msgspec.ValidationError:
        return f"found a JSON value that is not an object, so not an item: {_TYPED_FORM}"
    except msgspec.DecodeError as error:
        return f"this is not valid JSON ({error}): correct it, or write the file again"
    if not any(map(_is_tagged, fields.values())):
        for names, description in _NOT_ITEMS.items():
            if fields.keys() >= set(names):
                return f"found {description}"
        for name in ("Item", "PutRequest", "DeleteRequest", "Key"):
            if fields.keys() - {"ConsumedCapacity", "ResponseMetadata"} == {name}:
                return _what_is(bytes(fields[name]).decode())
        return f"found plain JSON, not a DynamoDB item: {_TYPED_FORM}"
    for name, value in fields.items():
        try:
            msgspec.json.decode(value, type=Value)
        except msgspec.DecodeError as error:
            reason = error if _is_tagged(value) else "it has no type that DynamoDB knows"
            return f"attribute {name!r} is not a typed value ({reason}): {_TYPED_FORM}"
    return "a request has fields other than Item or Key: remove them"


def _is_tagged(value: Raw) -> bool:
    try:
        names = _decode_fields(value).keys()
    except msgspec.DecodeError:
        return False
    return bool(names) and names <= _TYPE_TAGS
