"""A file or a folder of items as a source. It is one snapshot, so a change of its content begins a new generation."""

import hashlib
import logging
import os
import re
import stat
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from tailrace.errors import InputError, UsageError
from tailrace.model.changes import SNAPSHOT_RANK, Change, deletion, version
from tailrace.model.checkpoint import FILE_PREFIX, Checkpoint, SnapshotState
from tailrace.model.keys import Key
from tailrace.model.rules import Rules
from tailrace.model.types import Kind
from tailrace.runtime import Runtime
from tailrace.settings import Options
from tailrace.sources.files.layouts import SCHEMA_FILE, FileEntry, ItemFile, StatedTable, read_schema
from tailrace.sources.input_checks import attribute_names, check_item, check_key_types, check_stated_key, file_errors
from tailrace.sources.snapshot import FileReader, Records, SnapshotReader
from tailrace.sources.source import Source, key_objection
from tailrace.wording import say
from tailrace.workers import Execution, ExecutorKind

log = logging.getLogger(__name__)

_ENDINGS = (".json", ".jsonl", ".ndjson", ".gz")


class FileSource(Source):
    def __init__(self, path: Path, dest_table: str | None, options: Options, runtime: Runtime) -> None:
        super().__init__(options, runtime)
        if not path.exists():
            raise UsageError(f"There is no file or folder {path}.", "For a live table, write dynamodb://TABLE.")
        if options.execution.kind is ExecutorKind.RAY:
            raise UsageError(
                f"Files of items are read in order by one process, so {say('executor', 'ray')} cannot help.",
                "Leave it out.",
                setting="executor",
            )
        self._files = ItemFiles(path, options.key, dest_table)
        self.name = self._files.table_name
        self.uri = f"{FILE_PREFIX}{path.resolve()}"
        self.id = self._files.fingerprint
        self.execution = Execution(ExecutorKind.THREADS)

    def end_snapshot(self, checkpoint: Checkpoint, duplicates: int) -> Checkpoint:
        return replace(checkpoint, shadowed_items=duplicates, is_partial=self._files.is_partial)

    def objection(self, checkpoint: Checkpoint, rules: Rules, column_kinds: Mapping[str, Kind]) -> str | None:
        if checkpoint.source != self.uri:
            return f"it holds the items of {checkpoint.source.removeprefix(FILE_PREFIX)}, which these would replace"
        return key_objection(checkpoint, self._files.key) or self._other_key_type(checkpoint, column_kinds)

    def key(self, previous: Checkpoint | None) -> Key:
        return self._files.key

    def begin(self, previous: Checkpoint | None) -> Checkpoint:
        return self._generation_after(previous, self._files.key, loads=(SnapshotState(self.uri),))

    def resume(self, checkpoint: Checkpoint) -> Checkpoint:
        unchanged = checkpoint.source_id == self.id and set(checkpoint.key) == set(self._files.key)
        return checkpoint if unchanged else self.begin(checkpoint)

    def reader(self, checkpoint: Checkpoint, state: SnapshotState) -> SnapshotReader:
        return self._files

    def contents(self, checkpoint: Checkpoint) -> Iterator[SnapshotReader]:
        yield self._files

    def _other_key_type(self, checkpoint: Checkpoint, column_kinds: Mapping[str, Kind]) -> str | None:
        """Nothing else tells a file from one of another table."""
        if checkpoint.source_id == self.id or not column_kinds:
            return None
        with closing(self.first_pages(None)) as pages:
            first = next((item for page in pages for item in page), {})
        for name in self._files.key:
            if name in first and (stored := column_kinds.get(name)):
                kind = Kind.NUMBER if first[name].N else Kind.TEXT if first[name].B is None else Kind.BINARY
                if kind is not stored:
                    return f"its key {name} is {stored.value} and here {kind.value}, so these are another table's items"
        return None


class ItemFiles(FileReader[Change]):
    """A `SnapshotReader` of a single part, since an entry's version is its position in the whole input."""

    expected_items: int | None = None
    is_partial = False
    """Known once the last item has been read."""

    def __init__(self, path: Path, key: tuple[str, ...] | None, table: str | None) -> None:
        """`table` chooses among the tables of an input that has several."""
        super().__init__()
        self._path = path
        files = _input_files(path)
        self.fingerprint = _fingerprint(path, files)
        self._folder_tables = _folder_tables(path, files)
        self._tables_in = {file: ItemFile(file, table).survey() for file, table in self._folder_tables.items()}
        self._report_empty_files()
        self.table_name = self._choose_table(table)
        self.key = self._choose_key(key)

    def parts(self) -> list[str]:
        return ["items"]

    def _changes(self, _part: str, records: list[Change], _generation: int) -> list[Change]:
        return records

    def _records(self, _part: str, skip: int, generation: int) -> Records[Change]:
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

    def _entries(self) -> Generator[tuple[ItemFile, FileEntry], None, None]:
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
                        raise file.error(
                            InputError(f"table {entry.table.name} starts after other items", "give it its own file")
                        )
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
            raise InputError(f"{self._path} is empty of items.", "Check the command that wrote it.")
        if empty:
            log.warning("%d file(s), such as %s, are empty.", len(empty), empty[0])

    def _choose_table(self, wanted: str | None) -> str | None:
        found = {table.name: file for file, tables in self._tables_in.items() for table in tables}
        if len(found) == 1:
            return next(iter(found))
        names = sorted(name for name in found if name is not None)
        if None in found:
            raise InputError(
                f"{found[None]} has items that name no table, and {self._path} also holds {', '.join(names)}.",
                "Keep them in separate files, and name one.",
            )
        if wanted in names:
            return wanted
        alike = [name for name in names if wanted and _letters(name) == _letters(wanted)]
        if len(alike) != 1:
            raise UsageError(
                f"{self._path} holds the tables {', '.join(names)}.",
                f"Choose one with {say('dest_table')}.",
                setting="dest_table",
            )
        return alike[0]

    def _choose_key(self, given: tuple[str, ...] | None) -> tuple[str, ...]:
        tables = (table for tables in self._tables_in.values() for table in tables)
        stated = sorted({table.key for table in tables if table.name == self.table_name and table.key})
        spelled = " and ".join(",".join(key) for key in stated)
        if len(stated) > 1:
            raise InputError(
                f"{self._path} gives table {self.table_name} the keys {spelled}.", "Name one of its files."
            )
        if given and stated and given != stated[0]:
            raise UsageError(
                f"{self._path} says that the key is {spelled}, not {','.join(given)}.",
                f"Leave out {say('key')}.",
                setting="key",
            )
        if given or stated:
            return given or stated[0]
        with closing(self._entries()) as entries:
            hint = next((f", choosing from {attribute_names(entry.item)}" for _, entry in entries), "")
        raise UsageError(
            f"{self._path} does not say what the table's key is.",
            f"Add {say('key', 'PK')} or {say('key', 'PK,SK')}{hint}.",
            setting="key",
        )


def table_name_in(path: Path) -> str | None:
    """The name that the input gives its table, if it holds just one."""
    tables = _folder_tables(path, _input_files(path))
    names = {found.name for file, table in tables.items() for found in ItemFile(file, table).survey()}
    return names.pop() if len(names) == 1 else None


def _folder_tables(root: Path, files: list[Path]) -> dict[Path, StatedTable]:
    """Each file of items, with what the nearest schema.json above it says."""
    schemas = {file.parent: read_schema(file) for file in files if file.name == SCHEMA_FILE and file != root}
    return {
        file: next((schemas[folder] for folder in file.parents if folder in schemas), StatedTable())
        for file in files
        if file.name != SCHEMA_FILE or file == root
    }


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _input_files(path: Path) -> list[Path]:
    with file_errors(path):
        mode = path.stat().st_mode
    if stat.S_ISREG(mode):
        return [path]
    if not stat.S_ISDIR(mode):
        raise InputError(f"{path} is a pipe or a device, which can be read only once.", "Save it to a file first.")
    visible = list(_visible_files(path))
    files = [file for file in visible if file.name.lower().endswith(_ENDINGS)]
    endings = ", ".join(_ENDINGS)
    if not files:
        raise InputError(f"{path} holds no export, and no file that ends in {endings}.", "Name a file of items.")
    if others := sorted(set(visible) - set(files)):
        log.warning("Passing over %d file(s), such as %s, that do not end in %s.", len(others), others[0], endings)
    return files


def _fingerprint(root: Path, files: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with file_errors(path), path.open("rb") as file:
            # In a folder, a file's place decides which table it belongs to.
            digest.update(os.fsencode(path.parent.relative_to(root).as_posix()) if path != root else b"")
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _visible_files(folder: Path) -> Iterator[Path]:
    with file_errors(folder):
        for child in sorted(folder.iterdir(), key=_natural_order):
            if child.name.startswith("."):
                continue
            if child.is_dir():
                yield from _visible_files(child)
            else:
                yield child


def _natural_order(path: Path) -> tuple[str, str]:
    """Puts page2 before page10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name), path.name
