"""Telling wrong COPY options from bad files, by samples of the backlog. Options that have loaded rows are trusted."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from tailrace.backfill.database import Database, Sql
from tailrace.backfill.finding import Found
from tailrace.backfill.ledger import Ledger
from tailrace.backfill.loader import Loader
from tailrace.backfill.manifests import DataFile, read_manifest
from tailrace.backfill.results import legible
from tailrace.backfill.settings import Settings
from tailrace.backfill.storage import Place, Storage, UnreadableError
from tailrace.errors import TailraceError
from tailrace.runtime import Runtime

T = TypeVar("T")

_REFUSALS = 5
_SAMPLES = 15
_MANIFESTS = 100  # from which the samples are drawn


class Trial:
    def __init__(
        self, settings: Settings, database: Database, ledger: Ledger, loader: Loader, storage: Storage, runtime: Runtime
    ) -> None:
        self._settings = settings
        self._database = database
        self._ledger = ledger
        self._loader = loader
        self._storage = storage
        self._runtime = runtime
        self._refused: dict[str, str] = {}
        self._has_tried = False

    def note_refusals(self, refused: Mapping[str, str], backlog: Sequence[Found]) -> None:
        """Each refusal costs a COPY, so this raises once the options seem to fit no file at all."""
        self._refused |= refused
        if self._has_tried or len(self._refused) < _REFUSALS:
            return
        self._has_tried = True
        if not self._are_new():
            return
        samples = self._samples(backlog)
        if samples and not any(self._database.transact(partial(self._fits, file)) for file in samples):
            url, reason = next(iter(self._refused.items()))
            raise TailraceError(
                f"Stopped early, since the COPY options ({str(self._settings.options) or 'none'}) seem not to fit "
                f"{self._settings.table}: Redshift refused {len(self._refused)} files, and then all {len(samples)} "
                f"samples from across the backlog. The first was {legible(url)}. {reason} "
                "To try every file all the same, run `tailrace backfill run` with --trust-options."
            )

    def _are_new(self) -> bool:
        return not self._database.transact(lambda sql: self._ledger.has_rows_by(sql, self._loader.ending))

    def _samples(self, backlog: Sequence[Found]) -> list[DataFile]:
        """None if so few files are left that they may as well be tried in earnest."""

        def files_of(found: Found) -> dict[Place, str]:
            with suppress(UnreadableError):
                return dict.fromkeys(read_manifest(self._storage, found.place), found.url)
            return {}

        def measured(place: Place) -> DataFile | None:
            with suppress(UnreadableError):
                return DataFile(place, self._storage.size(place), named[place])
            return None

        named: dict[Place, str] = {}
        for files in self._storage.each(files_of, spread(backlog, _MANIFESTS)):
            named |= files
        untried = [place for place in named if place.url not in self._refused]
        samples = spread(untried, _SAMPLES) if len(untried) > _SAMPLES else []
        return list(filter(None, self._storage.each(measured, samples)))

    def _fits(self, file: DataFile, sql: Sql) -> bool:
        """The load is undone, so that files still load in their order."""
        self._runtime.raise_if_stopped()
        self._ledger.lock(sql)  # or another run might tidy the combined manifest away
        load = self._loader.load(sql, [file])
        sql.start_afresh()
        return bool(load.rows or load.duplicate_rows)  # an empty file fits any options


def spread(things: Sequence[T], count: int) -> Sequence[T]:
    """Evenly, from the first to the last."""
    if len(things) <= count:
        return things
    return [things[step * (len(things) - 1) // (count - 1)] for step in range(count)]
