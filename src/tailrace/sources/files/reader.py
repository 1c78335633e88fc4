"""A file or a folder of items, read as one table."""

import logging
from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from tailrace.errors import InputError, UsageError
from tailrace.model.changes import SNAPSHOT_RANK, Change, deletion, version
from tailrace.sources.bulk import Page
from tailrace.sources.files.definitions import SCHEMA_FILE, Table
from tailrace.sources.files.folder import fingerprint, input_files
from tailrace.sources.files.layouts import Entry, ItemFile, read_schema
from tailrace.sources.input_checks import attribute_names, check_item, check_key_types, check_stated_key
from tailrace.sources.paging import Pager, SizedChanges

log = logging.getLogger(__name__)


class ItemFiles:
    """A `Bulk` of a single part, since an entry's version is its position in the whole input."""

    expected_items: int | None = None
    is_partial = False
    """Known once the last item has been read."""

    def __init__(self, path: Path, key: tuple[str, ...] | None, table: str | None) -> None:
        """`table` chooses among the tables of an input that has several."""
        self._path = path
        files = input_files(path)
        self.fingerprint = fingerprint(path, files)
        self._folder_tables = _folder_tables(path, files)
        self._tables_in = {file: ItemFile(file, table).survey() for file, table in self._folder_tables.items()}
        self._report_empty_files()
        self.table_name = self._choose_table(table)
        self.key = self._choose_key(key)
        self._pager = Pager(self._changes)

    def parts(self) -> list[str]:
        return ["items"]

    def read(self, part: str, cursor: str, generation: int) -> Page:
        return self._pager.read(part, cursor, generation)

    def close(self) -> None:
        self._pager.close()

    def _changes(self, _part: str, skip: int, generation: int) -> SizedChanges:
        with closing(self._entries()) as entries:
            types: dict[str, str] = {}
            for position, (file, entry) in enumerate(entries, start=1):
                if 1 < position <= skip:
                    continue
                try:
                    if entry.deleted:
                        check_stated_key(entry.item, self.key)
                    check_item(entry.item, self.key)
                    check_key_types(entry.item, self.key, types)
                except InputError as error:
                    raise file.error(error) from None
                at = version(generation, SNAPSHOT_RANK, position)
                if position > skip:
                    yield (deletion(entry.item, None, at) if entry.deleted else Change(entry.item, at)), entry.size

    def _entries(self) -> Generator[tuple[ItemFile, Entry], None, None]:
        last_scan = None
        for path, tables in self._tables_in.items():
            if all(table.name != self.table_name for table in tables):
                continue
            file = ItemFile(path, self._folder_tables[path])
            with closing(file.entries()) as entries:
                for entry in entries:
                    if entry.table.name == self.table_name:
                        yield file, entry
                    elif entry.table not in tables:
                        raise file.error(f"table {entry.table.name} starts after other items: give it its own file")
            if file.has_more is not None:
                last_scan = file
            if file.is_filtered and not self.is_partial:
                self.is_partial = True
                log.warning(
                    "%s counts more items than it holds, as after a filter, so it is not the whole table.", path
                )
        if last_scan and last_scan.has_more:
            self.is_partial = True
            log.warning(
                "The last page in %s has a LastEvaluatedKey or NextToken, so the table has more items than these.",
                last_scan.path,
            )

    def _report_empty_files(self) -> None:
        # A command that failed leaves an empty file, and loading that would flag every row as deleted.
        empty = [file for file, tables in self._tables_in.items() if not tables]
        if len(empty) == len(self._tables_in):
            raise InputError(f"{self._path} is empty of items. Check the command that wrote it.")
        if empty:
            log.warning("%d file(s), such as %s, are empty.", len(empty), empty[0])

    def _choose_table(self, wanted: str | None) -> str | None:
        found = {table.name: file for file, tables in self._tables_in.items() for table in tables}
        if len(found) == 1:
            return next(iter(found))
        names = sorted(name for name in found if name is not None)
        if None in found:
            raise InputError(
                f"{found[None]} has items that name no table, and {self._path} also holds {', '.join(names)}. "
                "Keep them in separate files, and name one."
            )
        if wanted in names:
            return wanted
        alike = [name for name in names if wanted and _letters(name) == _letters(wanted)]
        if len(alike) != 1:
            raise UsageError(f"{self._path} holds the tables {', '.join(names)}. Choose one with --dest-table.")
        return alike[0]

    def _choose_key(self, given: tuple[str, ...] | None) -> tuple[str, ...]:
        tables = (table for tables in self._tables_in.values() for table in tables)
        stated = sorted({table.key for table in tables if table.name == self.table_name and table.key})
        spelled = " and ".join(",".join(key) for key in stated)
        if len(stated) > 1:
            raise InputError(f"{self._path} gives table {self.table_name} the keys {spelled}. Name one of its files.")
        if given and stated and given != stated[0]:
            raise UsageError(f"{self._path} says that the key is {spelled}, not {','.join(given)}. Leave out --key.")
        if given or stated:
            return given or stated[0]
        with closing(self._entries()) as entries:
            hint = next((f", choosing from {attribute_names(entry.item)}" for _, entry in entries), "")
        raise UsageError(f"{self._path} does not say what the table's key is. Add --key PK or --key PK,SK{hint}.")


def table_name_in(path: Path) -> str | None:
    """The name that the input gives its table, if it holds just one."""
    tables = _folder_tables(path, input_files(path))
    names = {found.name for file, table in tables.items() for found in ItemFile(file, table).survey()}
    return names.pop() if len(names) == 1 else None


def _folder_tables(root: Path, files: list[Path]) -> dict[Path, Table]:
    """Each file of items, with what the nearest schema.json above it says."""
    schemas = {file.parent: read_schema(file) for file in files if file.name == SCHEMA_FILE and file != root}
    return {
        file: next((schemas[folder] for folder in file.parents if folder in schemas), Table())
        for file in files
        if file.name != SCHEMA_FILE or file == root
    }


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))
