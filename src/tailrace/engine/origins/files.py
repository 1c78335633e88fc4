"""A file of items is a snapshot: when its content changes, a new generation begins."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from tailrace.engine.origins.base import Origin, key_objection
from tailrace.errors import UsageError
from tailrace.model.checkpoint import FILE_PREFIX, Checkpoint, Load
from tailrace.model.keys import Key
from tailrace.model.rules import Rules
from tailrace.model.types import Kind
from tailrace.runtime import Runtime
from tailrace.settings import Options
from tailrace.sources.bulk import Bulk
from tailrace.sources.files import ItemFiles
from tailrace.workers import Executor, ExecutorKind


class FileOrigin(Origin):
    def __init__(self, path: Path, dest_table: str | None, options: Options, runtime: Runtime) -> None:
        super().__init__(options, runtime)
        if not path.exists():
            raise UsageError(f"There is no file or folder {path}. For a live table, write dynamodb://TABLE.")
        if options.execution.kind is ExecutorKind.RAY:
            raise UsageError(
                "Files of items are read in order by one process, so --executor ray cannot help. Leave it out."
            )
        self._files = ItemFiles(path, options.key, dest_table)
        self.name = self._files.table_name
        self.source = f"{FILE_PREFIX}{path.resolve()}"
        self.source_id = self._files.fingerprint

    def executor(self) -> Executor:
        return Executor()

    def is_partial(self) -> bool:
        return self._files.is_partial

    def objection(self, checkpoint: Checkpoint, rules: Rules) -> str | None:
        if checkpoint.source != self.source:
            return f"it holds the items of {checkpoint.source.removeprefix(FILE_PREFIX)}, which these would replace"
        return key_objection(checkpoint, self._files.key)

    def key_kinds(self) -> dict[str, Kind]:
        with closing(self.first_pages(None)) as pages:
            first = next((item for page in pages for item in page), {})
        values = ((name, first[name]) for name in self._files.key if name in first)
        return {
            name: Kind.NUMBER if value.N else Kind.TEXT if value.B is None else Kind.BINARY for name, value in values
        }

    def key(self, previous: Checkpoint | None) -> Key:
        return self._files.key

    def begin(self, previous: Checkpoint | None) -> Checkpoint:
        return self._generation_after(previous, self._files.key, loads=(Load(self.source),))

    def resume(self, checkpoint: Checkpoint) -> Checkpoint:
        unchanged = checkpoint.source_id == self.source_id and set(checkpoint.key) == set(self._files.key)
        return checkpoint if unchanged else self.begin(checkpoint)

    def bulk(self, checkpoint: Checkpoint, load: Load) -> Bulk:
        return self._files

    def contents(self, checkpoint: Checkpoint) -> Iterator[Bulk]:
        yield self._files
