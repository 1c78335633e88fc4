"""Taking over from an earlier script: the files of the manifests in its history table count as loaded."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from tailrace.backfill.database import Database, Sql, in_groups
from tailrace.backfill.finding import DONE_SUFFIX, Listing
from tailrace.backfill.history import History
from tailrace.backfill.ledger import EARLIER, Entry, Kind, Ledger, Way
from tailrace.backfill.manifests import read_manifest
from tailrace.backfill.results import legible
from tailrace.backfill.settings import Settings
from tailrace.backfill.storage import MissingError, Place, Storage, UnreadableError
from tailrace.errors import TailraceError

log = logging.getLogger(__name__)

_AT_ONCE = 500


@dataclass(frozen=True)
class Adopted:
    url: str
    looked_at: str
    files: tuple[Place, ...] | None
    """None if the manifest is nowhere to be found."""


@dataclass(frozen=True)
class Adoption:
    settings: Settings
    storage: Storage
    database: Database
    ledger: Ledger
    history: History

    def run(self, listing: Listing) -> Iterator[Sequence[Adopted]]:
        """Yields after each commit, so that a run that is stopped has got somewhere."""
        for some in in_groups(self._pending(listing), _AT_ONCE):
            adopted = list(self.storage.each(self._read, some))
            if not self.settings.dry_run:
                self.database.transact(partial(self._record, adopted))
            if lost := [each.url for each in adopted if each.files is None]:
                log.warning(
                    "%d manifest(s) in %s were not found, such as %s. Should another manifest name their files, those "
                    "would load again. If the earlier script moved them, give its prefix as --done-prefix.",
                    *(len(lost), self.history.table, legible(lost[0])),
                )
            yield adopted

    def _pending(self, listing: Listing) -> list[list[Place]]:
        """For each manifest that is yet to be adopted, the places where it may be. Its own comes first."""
        ours, others = self.database.transact(lambda sql: self.history.inherited(sql, self.settings.table))
        present = {found.place for found in listing.manifests}
        if elsewhere := present.intersection(map(self._place, others)):
            log.warning(
                "%s lists %d of the manifests as loaded into other tables. That does not count for %s.",
                *(self.history.table, len(elsewhere), self.settings.table),
            )
        entries = self.database.transact(self._recorded) if ours else []
        adopted = {entry.url for entry in entries if entry.way}
        searched = {(entry.url, entry.manifest) for entry in entries}
        moved = defaultdict(list)
        for place in listing.moved:
            moved[place.key.rpartition("/")[2]].append(place)
        pending = []
        for place in {self._place(file): None for file in sorted(ours)}:
            done = place.key + DONE_SUFFIX
            places = [place, *(each for each in moved[done.rpartition("/")[2]] if each.key.endswith(done))]
            if self.settings.done_prefix is not None:
                places.insert(1, Place(place.bucket, self.settings.done_prefix + done))
            if place.url not in adopted and (place in present or (place.url, places[-1].url) not in searched):
                pending.append(places)
        return pending

    def _recorded(self, sql: Sql) -> list[Entry]:
        """The history knows tables by name, so what it said of an earlier one must not count for this one."""
        return self.ledger.find(sql, Kind.ADOPTION) + self.ledger.find_of(sql, EARLIER, Kind.ADOPTION)

    def _place(self, file: str) -> Place:
        """Only the key counts, since copies of one script all record its author's bucket."""
        named = Place.parse(file.strip())
        return Place(self.settings.source.bucket, named.key if named else file.strip())

    def _read(self, places: list[Place]) -> Adopted:
        for place in places:
            try:
                return Adopted(places[0].url, place.url, read_manifest(self.storage, place))
            except MissingError:
                continue
            except UnreadableError as error:  # to go on would risk loading its files again
                raise TailraceError(f"Cannot adopt {place.url}, which {self.history.table} lists. {error}") from None
        return Adopted(places[0].url, places[-1].url, None)

    def _record(self, adopted: Sequence[Adopted], sql: Sql) -> None:
        self.ledger.lock(sql)
        files = {file.url: Entry(file.url, Way.ADOPTED, each.url) for each in adopted for file in each.files or ()}
        self.ledger.add_unknown_files(sql, list(files.values()))
        entries = [Entry(each.url, None if each.files is None else Way.ADOPTED, each.looked_at) for each in adopted]
        known = self.ledger.find(sql, Kind.ADOPTION, (entry.url for entry in entries))
        self.ledger.add(sql, Kind.ADOPTION, list(set(entries).difference(known)))
