"""A full export begins a generation, and incremental exports carry it on."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from tailrace.engine.origins.base import Origin, key_objection
from tailrace.errors import InputError, UsageError
from tailrace.model.checkpoint import Checkpoint, Gap, GapError, Load
from tailrace.model.keys import Key
from tailrace.model.rules import Rules
from tailrace.runtime import FIRST_CONTACT_SECONDS, Runtime
from tailrace.settings import Options
from tailrace.sources.bulk import Bulk
from tailrace.sources.export import Export, ExportReader, find_exports, plan_exports, stated_key
from tailrace.sources.export.manifests import exact_time


class ExportOrigin(Origin):
    def __init__(self, location: str, options: Options, runtime: Runtime) -> None:
        super().__init__(options, runtime)
        self._location = location
        self._exports = runtime.persist(lambda: find_exports(location), FIRST_CONTACT_SECONDS)
        newest = self._exports[-1]
        self.name = newest.table_name
        self.source = newest.table_arn
        self.source_id = newest.table_id
        self._stated_key = options.key or runtime.persist(lambda: stated_key(self._exports))

    def objection(self, checkpoint: Checkpoint, rules: Rules) -> str | None:
        if checkpoint.exported_until is None or checkpoint.stream:
            return "it follows the live table, and an export would take it back in time"
        return key_objection(checkpoint, self.key(checkpoint))

    def is_source_of(self, checkpoint: Checkpoint) -> bool:
        reaches = plan_exports(self._exports, None).exports[-1].until
        return reaches == checkpoint.exported_until and super().is_source_of(checkpoint)

    def begin(self, previous: Checkpoint | None) -> Checkpoint:
        exports = plan_exports(self._exports, None).exports
        return self._generation_after(
            previous, self.key(previous), loads=loads_of(exports), exported_until=exports[-1].until
        )

    def resume(self, checkpoint: Checkpoint) -> Checkpoint:
        loaded_until = checkpoint.exported_until or 0
        if checkpoint.source_id != self.source_id:
            raise GapError(Gap("the export is of a new table with the same name", loaded_until, self.now()))
        has_newer_full = any(export.full and export.until > loaded_until for export in self._exports)
        if has_newer_full or set(self.key(checkpoint)) != set(checkpoint.key):
            return self.begin(checkpoint)
        return checkpoint

    def follow_up(self, checkpoint: Checkpoint) -> Checkpoint:
        plan = plan_exports(self._exports, checkpoint.exported_until)
        if plan.exports:
            return replace(checkpoint, loads=loads_of(plan.exports), exported_until=plan.exports[-1].until)
        if plan.hole:
            gap = Gap("no incremental export covers that window", *plan.hole)
            self.shortfall = (
                f"{gap} Later exports were not loaded. "
                f"Add an incremental export from {exact_time(gap.since)} to {exact_time(gap.until)}, "
                "or a new full export."
            )
            return replace(checkpoint, gap=gap)
        return checkpoint

    def bulk(self, checkpoint: Checkpoint, load: Load) -> Bulk:
        return reader_for(load, self._exports, self._location, checkpoint.key)

    def contents(self, checkpoint: Checkpoint) -> Iterator[Bulk]:
        return (ExportReader(export, checkpoint.key) for export in plan_exports(self._exports, None).exports)

    def cost(self) -> str:
        return f"{sum(export.item_count for export in plan_exports(self._exports, None).exports):,} items from exports"

    def key(self, previous: Checkpoint | None) -> Key:
        if key := self._stated_key or (previous and previous.key):
            return key
        raise UsageError(f"A full export does not say what the key of {self.name} is. Add --key PK or --key PK,SK.")


def loads_of(exports: Sequence[Export]) -> tuple[Load, ...]:
    return tuple(Load(export.id, full=export.full) for export in exports)


def reader_for(load: Load, exports: Sequence[Export], location: str, key: Key) -> Bulk:
    for export in exports:
        if export.id == load.name:
            return ExportReader(export, key)
    raise InputError(
        f"The export {load.name} is partly loaded, but is not in {location}. Put it back, or run `tailrace resync`."
    )
