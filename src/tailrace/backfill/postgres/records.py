"""The rows of a data file, one at a time, however large it is."""

import bz2
import csv
import gzip
import io
import logging
import re
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, TextIO

import msgspec

from tailrace.backfill.attributes import BY_NAME, near_miss
from tailrace.backfill.postgres.cells import Cell, Field
from tailrace.backfill.postgres.format import Format
from tailrace.backfill.postgres.paths import members, read_paths, value_at
from tailrace.backfill.storage import Storage
from tailrace.errors import InputError, UsageError
from tailrace.sources.files.json_text import JsonText
from tailrace.sources.input_checks import MAX_ITEM_TEXT

log = logging.getLogger(__name__)

Record = tuple[tuple[str, ...], list[str | None]]
"""Columns and their values. Those that are left out take their defaults."""

_BZIP2 = re.compile(rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)").match


class Reader:
    def __init__(
        self, fields: Sequence[Field], form: Format, storage: Storage, *, are_listed: bool, trusts: bool = False
    ) -> None:
        if form.json not in BY_NAME and not are_listed:  # by position, Redshift passes over these too
            fields = [field for field in fields if not field.is_identity]
        self.columns = tuple(field.name for field in fields)
        self._form = form
        self._cells = [Cell(field, form) for field in fields]
        self._defaulted = {field.name for field in fields if field.has_default}
        self._fold = str.lower if form.json == "auto ignorecase" else str
        self._names = frozenset(map(self._fold, self.columns))
        self._trusts = trusts
        self._last_names: frozenset[str] | None = None
        self._where = ""
        if form.json == "noshred" and len(fields) != 1:
            raise UsageError("JSON 'noshred' fills one column. Name it with --columns.")
        has_paths = form.json not in (None, "noshred", *BY_NAME)
        self._paths = read_paths(storage, str(form.json), len(fields)) if has_paths else [()]

    def records(self, stream: io.BufferedReader) -> Iterator[Record]:
        """Raises an InputError that says what is wrong and where, and quotes no value."""
        try:
            text = _text_of(stream)
            yield from self._of_json(text) if self._form.json else self._of_delimited(text)
        except (EOFError, OSError, zlib.error):
            raise InputError("Its compressed data is cut or corrupt") from None
        except UnicodeError:
            raise InputError("It is not UTF-8 text, plain or in gzip or bzip2") from None
        except RecursionError:
            raise InputError(f"{self._where}: values are nested too deeply") from None
        except (InputError, csv.Error, msgspec.DecodeError) as error:
            raise InputError(f"{self._where}: {str(error).partition(': correct it')[0]}") from None

    def _of_json(self, file: TextIO) -> Iterator[Record]:
        text, number = JsonText(file), 1
        try:
            while opening := text.peek():
                is_list = opening == "[" and self._form.json in BY_NAME
                for _ in text.elements() if is_list else [None]:
                    yield self._record(text.value())
                    number += 1
        finally:
            self._where = f"Line {text.line}, record {number}"  # Firehose writes all its records on one line

    def _record(self, text: str) -> Record:
        if self._form.json in BY_NAME:
            return self._by_name(text)
        whole = msgspec.Raw(text)
        values = [cell.of_json(value_at(whole, path)) for cell, path in zip(self._cells, self._paths, strict=True)]
        return self.columns, values

    def _by_name(self, text: str) -> Record:
        if not text.startswith("{"):
            raise InputError("a record is not a JSON object")
        fold, given = self._fold, members(text)
        record = {fold(name): value for name, value in given.items()}
        if len(record) < len(given):
            raise InputError("two attributes differ only in case")
        if not self._names.issuperset(record):
            self._note_strays(record)
        cells = [cell for cell in self._cells if cell.name not in self._defaulted or fold(cell.name) in record]
        if not cells:
            raise InputError("a record is empty")
        columns = self.columns if len(cells) == len(self._cells) else tuple(cell.name for cell in cells)
        return columns, [cell.of_json(record.get(fold(cell.name))) for cell in cells]

    def _note_strays(self, record: dict[str, Any]) -> None:
        if self._names.isdisjoint(record):
            raise InputError("no attribute is named like a column (JSON 'auto ignorecase' ignores their case)")
        if record.keys() == self._last_names:  # as most records are alike
            return
        if not self._trusts and (miss := near_miss(record, self._names)):
            raise InputError(miss)
        if self._last_names is None:
            log.warning("Attributes without a column are left out, such as %r.", min(record.keys() - self._names)[:64])
        self._last_names = frozenset(record)

    def _of_delimited(self, file: TextIO) -> Iterator[Record]:
        form, cells = self._form, self._cells
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ITEM_TEXT))
        rows = csv.reader(
            islice(self._lines(file), form.header_lines, None),
            delimiter=form.delimiter,
            quotechar=form.quote,
            quoting=csv.QUOTE_MINIMAL if form.quote else csv.QUOTE_NONE,
            escapechar="\\" if "ESCAPE" in form.switches else None,
            strict=True,
        )
        for row in rows:
            is_blank = len(row) < 2 and not "".join(row).strip()
            if is_blank and (len(cells) > 1 or "IGNOREBLANKLINES" in form.switches):
                continue
            if len(row := row or [""]) != len(cells):
                raise InputError(f"{form.delimiter!r} divides it into {len(row)} field(s), for {len(cells)} column(s)")
            values = [None if text == form.null else cell.of_text(text) for cell, text in zip(cells, row, strict=True)]
            yield self.columns, values

    def _lines(self, file: TextIO) -> Iterator[str]:
        # With ESCAPE, a field of \N is still NULL. Other escapes are matched so as to be stepped over.
        delimiter = re.escape(self._form.delimiter)
        marks = re.compile(rf"((?:^|{delimiter}))\\N(?={delimiter}|\r?$)|\\.")
        for number, line in enumerate(iter(partial(file.readline, MAX_ITEM_TEXT), ""), 1):
            self._where = f"Line {number}"
            if len(line) == MAX_ITEM_TEXT:
                raise InputError(f"it is over {MAX_ITEM_TEXT >> 20} MB long")
            if "ESCAPE" in self._form.switches:
                yield marks.sub(lambda mark: mark[0] if mark[1] is None else rf"{mark[1]}\\N", line)
            else:
                yield line


def _text_of(stream: io.BufferedReader) -> TextIO:
    opening = stream.peek(10)
    data: Any = stream
    if opening.startswith(b"\x1f\x8b"):
        data = gzip.GzipFile(fileobj=stream)
    elif _BZIP2(opening):
        data = bz2.BZ2File(stream)
    is_utf16 = data.peek(2)[:2] in (b"\xff\xfe", b"\xfe\xff")
    return io.TextIOWrapper(data, "utf-16" if is_utf16 else "utf-8-sig", newline="")
