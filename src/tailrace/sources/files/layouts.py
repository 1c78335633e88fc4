"""Where the items are in one file: on its lines, in an array, or inside a response, a request or a model."""

import gzip
import io
import json
import re
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec import Struct

from tailrace.errors import InputError
from tailrace.model.values import Item
from tailrace.sources.files.definitions import Table, decode_model, decode_schema
from tailrace.sources.files.entries import decode_entry
from tailrace.sources.files.json_text import JsonText
from tailrace.sources.input_checks import MAX_ITEM_TEXT, TOO_DEEP, TOO_LARGE, file_errors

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


class Entry(Struct, gc=False):
    item: Item
    deleted: bool
    table: Table
    size: int


class ItemFile:
    """One pass through a file. The attributes tell what has been seen so far."""

    def __init__(self, path: Path, folder_table: Table) -> None:
        """Items whose table the file does not name belong to `folder_table`."""
        self.path = path
        self.tables: list[Table] = []
        self.has_more: bool | None = None
        """Whether the last page of a scan says that the table goes on. None if there was no page."""
        self.is_filtered = False
        """A page of a scan counts more items than it holds."""
        self._folder_table = folder_table
        self._number = 0
        self._line: int | None = None

    def survey(self) -> list[Table]:
        """The file's tables. A file of plain items can be huge, so its first one speaks for the rest."""
        with closing(self.entries()) as entries:
            for entry in entries:
                if entry.table is self._folder_table:
                    break
        return self.tables

    def entries(self) -> Generator[Entry, None, None]:
        try:
            with _opened(self.path) as text:
                while opening := text.peek():
                    yield from self._document(text, opening)
        except _EntryError as error:
            raise self.error(error) from None

    def error(self, finding: object) -> InputError:
        """About the latest entry."""
        line = f" (line {self._line})" if self._line else ""
        return InputError(f"{self.path}, item {self._number}{line}: {finding}.")

    def _document(self, text: JsonText, opening: str) -> Iterator[Entry]:
        if opening == "[":
            yield from self._array(text, self._folder_table)
        elif opening != "{":
            raise InputError("found text that is not a JSON object or array: use DynamoDB JSON, plain or gzipped")
        elif entry := self._whole_line(text):
            yield entry
        else:
            yield from self._object(text)

    def _whole_line(self, text: JsonText) -> Entry | None:
        """The short cut for JSON Lines. Whatever fails here is read again, and explained, by `_object`."""
        line = text.rest_of_line()
        try:
            entry = self._entry(line, text.line, self._folder_table)
        except _EntryError:
            self._number -= 1
            return None
        text.skip_line(line)
        return entry

    def _array(self, text: JsonText, table: Table) -> Iterator[Entry]:
        self._note(table)
        for _ in text.elements():
            text.peek()
            line = text.line
            yield self._entry(text.value(), line, table)

    def _object(self, text: JsonText) -> Iterator[Entry]:
        """Only an object's fields show whether it holds items or is one."""
        line, first = text.line, self._number
        holders: list[str] = []
        fields: list[tuple[str, str]] = []
        size = 0
        for name in text.members():
            if entries := self._held_entries(text, name):
                holders.append(name)
                yield from entries
            else:
                fields.append((name, value := text.value()))
                if (size := size + len(name) + len(value)) > MAX_ITEM_TEXT:
                    raise InputError(TOO_LARGE)
        if not holders:
            members = ",".join(f"{json.dumps(name)}:{value}" for name, value in fields)
            yield self._entry(f"{{{members}}}", line, self._folder_table)
            return
        filled = {name for name, value in fields if not _is_nothing(value)}
        if unknown := filled - _FIELDS_BESIDE_ITEMS:
            raise InputError(f"the field {min(unknown)!r} beside {holders[0]!r} would not be loaded: remove it")
        if "Items" in holders:
            self.has_more = bool(filled & _CONTINUATIONS)
            counts = (int(value) for name, value in fields if name in ("Count", "ScannedCount") and value.isdecimal())
            self.is_filtered |= max(counts, default=0) > self._number - first

    def _held_entries(self, text: JsonText, name: str) -> Iterator[Entry] | None:
        if text.opens_with(_REQUESTS):
            return self._array(text, Table(name))
        if name == "Items" and text.opens_with(_ARRAY):
            return self._array(text, self._folder_table)
        if name == "DataModel" and text.opens_with(_ARRAY):
            return self._model(text)
        if name == "RequestItems" and text.opens_with(_REQUESTS_BY_TABLE):
            return (entry for table in text.members() for entry in self._array(text, Table(table)))
        return None

    def _model(self, text: JsonText) -> Iterator[Entry]:
        for model in decode_model(text.value()):
            self._note(table := model.table)
            for item in model.items():
                yield self._entry(item, None, table)

    def _entry(self, text: str, line: int | None, table: Table) -> Entry:
        self._number += 1
        self._line = line
        try:
            item, deleted = decode_entry(text)
        except InputError as error:
            raise _EntryError(error) from None
        self._note(table)
        return Entry(item, deleted, table, len(text))

    def _note(self, table: Table) -> None:
        if table not in self.tables:
            self.tables.append(table)


class _EntryError(Exception):
    """The JSON is sound, but the latest entry is not."""


def read_schema(path: Path) -> Table:
    with _opened(path) as text:
        return decode_schema(text.value())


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
                raise InputError(f"{path}, line {text.line}: {error}.") from None
            except RecursionError:
                raise InputError(f"{path}, line {text.line}: {TOO_DEEP}.") from None
