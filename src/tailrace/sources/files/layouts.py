"""Where the items are in one file: on its lines, in an array, or inside a response, a request or a model.

A NoSQL Workbench model and the schema.json of dynamodump also state the table's name and key.
"""

import gzip
import io
import json
import re
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from tailrace.errors import InputError
from tailrace.model.values import Item, Value, parse_item, parse_members
from tailrace.sources.files.json_text import JsonText
from tailrace.sources.input_checks import (
    HALF_A_CHARACTER,
    MAX_ITEM_TEXT,
    MAX_RECORD_BYTES,
    TOO_DEEP,
    check_size,
    file_errors,
    has_lone_surrogate,
)

SCHEMA_FILE = "schema.json"

_GZIP_MAGIC = b"\x1f\x8b"

# An attribute's value is never an array, so these cannot be confused with an attribute of the same name.
_ARRAY = re.compile(r"\[")
_REQUESTS = re.compile(r'\[\s*\{\s*"(?:Put|Delete)Request"')
_REQUESTS_BY_TABLE = re.compile(r'\{(?:\s*"[^"]*"\s*:\s*\[\s*\]\s*,)*\s*"[^"]*"\s*:\s*' + _REQUESTS.pattern)
_is_nothing = re.compile(r'null|""|\{\s*\}|\[\s*\]').fullmatch

_CONTINUATIONS = {"LastEvaluatedKey", "NextToken"}
_FIELDS_BESIDE_ITEMS = _CONTINUATIONS | {
    "$metadata",
    "ConsumedCapacity",
    "Count",
    "ModelMetadata",
    "ModelName",
    "ResponseMetadata",
    "ReturnConsumedCapacity",
    "ReturnItemCollectionMetrics",
    "ScannedCount",
}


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


@dataclass(frozen=True)
class StatedTable:
    """What a file says about the table that its items belong to."""

    name: str | None = None
    key: tuple[str, ...] | None = None


class _Attribute(Struct, rename="pascal"):
    attribute_name: str


class _KeyAttributes(Struct, rename="pascal"):
    partition_key: _Attribute
    sort_key: _Attribute | None = None


class _Facet(Struct, rename="pascal"):
    table_data: list[Raw] = []


class _ModelTable(Struct, rename="pascal"):
    table_name: str
    key_attributes: _KeyAttributes
    table_data: list[Raw] = []
    table_facets: list[_Facet] = []

    @property
    def table(self) -> StatedTable:
        key = (self.key_attributes.partition_key, self.key_attributes.sort_key)
        return StatedTable(self.table_name, tuple(attribute.attribute_name for attribute in key if attribute))

    def all_data(self) -> Iterator[Raw]:
        return chain(self.table_data, *(facet.table_data for facet in self.table_facets))

    def items(self) -> Iterator[str]:
        """Facets are views of one table, so an item that several of them show is still one item."""
        seen = set(map(_content, self.table_data))
        yield from (bytes(item).decode() for item in self.table_data)
        for facet in self.table_facets:
            for item in facet.table_data:
                if (content := _content(item)) not in seen:
                    seen.add(content)
                    yield bytes(item).decode()


class _KeyElement(Struct, rename="pascal"):
    attribute_name: str
    key_type: Literal["HASH", "RANGE"]


class _Description(Struct, rename="pascal"):
    table_name: str
    key_schema: list[_KeyElement]


class _Schema(Struct, rename="pascal"):
    table: _Description


def _decode_model(data_model: str) -> list[_ModelTable]:
    try:
        return msgspec.json.decode(data_model, type=list[_ModelTable])
    except msgspec.DecodeError as error:
        raise InputError(f"DataModel is not as NoSQL Workbench writes it ({error}): export the model again") from None


def _decode_schema(text: str) -> StatedTable:
    try:
        description = msgspec.json.decode(text, type=_Schema).table
    except msgspec.DecodeError as error:
        raise InputError(f"this is not the output of describe-table ({error}): move it out of the folder") from None
    hash_first = sorted(description.key_schema, key=lambda element: element.key_type)
    return StatedTable(description.table_name, tuple(element.attribute_name for element in hash_first))


def _content(item: Raw) -> bytes:
    return msgspec.json.encode(msgspec.json.decode(item), order="sorted")


class FileEntry(Struct, gc=False):
    item: Item
    deleted: bool
    table: StatedTable
    size: int


class ItemFile:
    """One pass through a file. The attributes tell what has been seen so far."""

    def __init__(self, path: Path, folder_table: StatedTable) -> None:
        """Items whose table the file does not name belong to `folder_table`."""
        self.path = path
        self.tables: list[StatedTable] = []
        self.has_more: bool | None = None
        """Whether the last page of a scan says that the table goes on. None if there was no page."""
        self.is_filtered = False
        """A page of a scan counts more items than it holds."""
        self._folder_table = folder_table
        self._number = 0
        self._line: int | None = None

    def survey(self) -> list[StatedTable]:
        """The file's tables. A file of plain items can be huge, so its first one speaks for the rest."""
        with closing(self.entries()) as entries:
            for entry in entries:
                if entry.table is self._folder_table:
                    break
        return self.tables

    def entries(self) -> Generator[FileEntry, None, None]:
        try:
            with _opened(self.path) as text:
                while opening := text.peek():
                    yield from self._document(text, opening)
        except _EntryError as error:
            raise self.error(error.args[0]) from None

    def error(self, fragment: InputError) -> InputError:
        """About the latest entry."""
        line = f" (line {self._line})" if self._line else ""
        return fragment.at(f"{self.path}, item {self._number}{line}")

    def _document(self, text: JsonText, opening: str) -> Iterator[FileEntry]:
        if opening == "[":
            yield from self._array(text, self._folder_table)
        elif opening != "{":
            raise InputError("found text that is not a JSON object or array: use DynamoDB JSON, plain or gzipped")
        elif entry := self._whole_line(text):
            yield entry
        else:
            yield from self._object(text)

    def _whole_line(self, text: JsonText) -> FileEntry | None:
        """The short cut for JSON Lines. Whatever fails here is read again, and explained, by `_object`."""
        line = text.rest_of_line()
        try:
            entry = self._entry(line, text.line, self._folder_table)
        except _EntryError:
            self._number -= 1
            return None
        text.skip_line(line)
        return entry

    def _array(self, text: JsonText, table: StatedTable) -> Iterator[FileEntry]:
        self._note(table)
        for _ in text.elements():
            text.peek()
            line = text.line
            yield self._entry(text.value(), line, table)

    def _object(self, text: JsonText) -> Iterator[FileEntry]:
        """Only an object's fields show whether it holds items or is one."""
        line, first = text.line, self._number
        holders: list[str] = []
        fields: list[tuple[str, str]] = []
        size, next_check = 0, MAX_RECORD_BYTES
        for name in text.members():
            if entries := self._held_entries(text, name):
                holders.append(name)
                yield from entries
            else:
                fields.append((name, value := text.value()))
                if (size := size + len(name) + len(value)) > next_check:
                    check_size(_joined(fields))
                    next_check = min(size + size // 4, MAX_ITEM_TEXT)  # growing steps keep the checks linear
        if not holders:
            yield self._entry(_joined(fields), line, self._folder_table)
            return
        filled = {name for name, value in fields if not _is_nothing(value)}
        if unknown := filled - _FIELDS_BESIDE_ITEMS:
            raise InputError(f"the field {min(unknown)!r} beside {holders[0]!r} would not be loaded: remove it")
        if "Items" in holders:
            self.has_more = bool(filled & _CONTINUATIONS)
            counts = (int(value) for name, value in fields if name in ("Count", "ScannedCount") and value.isdecimal())
            self.is_filtered |= max(counts, default=0) > self._number - first

    def _held_entries(self, text: JsonText, name: str) -> Iterator[FileEntry] | None:
        if text.opens_with(_REQUESTS):
            return self._array(text, StatedTable(name))
        if name == "Items" and text.opens_with(_ARRAY):
            return self._array(text, self._folder_table)
        if name == "DataModel" and text.opens_with(_ARRAY):
            return self._model(text)
        if name == "RequestItems" and text.opens_with(_REQUESTS_BY_TABLE):
            return (entry for table in text.members() for entry in self._array(text, StatedTable(table)))
        return None

    def _model(self, text: JsonText) -> Iterator[FileEntry]:
        first_line = text.line
        data_model = text.value(holds_items=True)
        for model in _decode_model(data_model):
            self._note(table := model.table)
            for raw in model.all_data():  # first, since telling the items apart decodes them
                try:
                    check_size(item := bytes(raw).decode())
                except InputError:
                    text.line = first_line + data_model.count("\n", 0, data_model.find(item))
                    raise
            for item in model.items():
                yield self._entry(item, None, table)

    def _entry(self, text: str, line: int | None, table: StatedTable) -> FileEntry:
        self._number += 1
        self._line = line
        try:
            item, deleted = _decode_entry(text)
        except InputError as error:
            raise _EntryError(error) from None
        self._note(table)
        return FileEntry(item, deleted, table, len(text))

    def _note(self, table: StatedTable) -> None:
        if table not in self.tables:
            self.tables.append(table)


class _EntryError(Exception):
    """The JSON is sound, but the latest entry is not."""


def _joined(fields: list[tuple[str, str]]) -> str:
    members = ",".join(f"{json.dumps(name)}:{value}" for name, value in fields)
    return f"{{{members}}}"


def read_schema(path: Path) -> StatedTable:
    with _opened(path) as text:
        return _decode_schema(text.value())


@contextmanager
def _opened(path: Path) -> Iterator[JsonText]:
    with file_errors(path), path.open("rb") as file:
        content = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
        # Bytes that are no text come through as such marks, so that the error can name their line.
        with io.TextIOWrapper(content, json.detect_encoding(content.peek(4)[:4]), "surrogateescape") as characters:
            text = JsonText(characters)
            try:
                yield text
            except InputError as error:
                raise error.at(f"{path}, line {text.line}") from None
            except RecursionError:
                raise InputError(f"{path}, line {text.line}: {TOO_DEEP}.") from None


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


_decode_wrapper = msgspec.json.Decoder(_Wrapper).decode


def _decode_entry(text: str) -> tuple[Item, bool]:
    """The item, and whether it is the key of one to delete."""
    check_size(text)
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
        return parse_item(text)
    except msgspec.ValidationError:
        return _decode_wrapper(text)


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise InputError(f"the name {name!r} appears {count} times in one object: keep one")


def _what_is(text: str) -> str:
    """Why an entry could not be decoded, in words that quote none of its values."""
    try:
        fields = parse_members(text)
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
        names = parse_members(value).keys()
    except msgspec.DecodeError:
        return False
    return bool(names) and names <= _TYPE_TAGS
