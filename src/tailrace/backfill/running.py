"""One run: find the manifests, then read, load, record and move them, some hundreds at a time."""

import logging
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing
from datetime import datetime
from functools import partial
from typing import Any

from tailrace.backfill import consequences, firehose
from tailrace.backfill.adoption import Adoption
from tailrace.backfill.attributes import first_names, misfits, unmatched
from tailrace.backfill.closing import Bookkeeper, Manifest, move
from tailrace.backfill.database import Database, Sql, in_groups
from tailrace.backfill.deadline import TimedRuntime
from tailrace.backfill.doubts import Judge
from tailrace.backfill.finding import Found, Listing, doubts, find_manifests, oldest_first, was_delivered
from tailrace.backfill.history import History
from tailrace.backfill.ledger import EARLIER, PREDECESSORS, Entry, Kind, Ledger, Relation, Way, utc_now
from tailrace.backfill.loading import load_once
from tailrace.backfill.manifests import DataFile, may_be_manifest, read_manifest
from tailrace.backfill.redshift.trial import Trial, spread
from tailrace.backfill.reload import departed
from tailrace.backfill.results import PlannedFile, Problem, RunResult, legible
from tailrace.backfill.settings import Flags, Settings
from tailrace.backfill.storage import MissingError, Place, Storage, UnreadableError
from tailrace.backfill.target import loader_for
from tailrace.clients.aws.session import Access
from tailrace.clients.sql.redshift import Address
from tailrace.errors import StoppedError
from tailrace.model.consequences import Consequence, RefusedError, require_allowed

log = logging.getLogger(__name__)

Observer = Callable[[int, int], None]
"""Called with the manifests that are dealt with, and all that this run has to deal with."""

_MANIFESTS_AT_ONCE = 500
_SAMPLES = 15


def backfill(
    source: str | None,
    dest: Address | Mapping[str, Any],
    flags: Flags,
    access: Access,
    runtime: TimedRuntime,
    observe: Observer | None = None,
) -> RunResult:
    with closing(runtime), closing(Database(dest, runtime)) as database:
        stream = firehose.describe(flags.delivery_stream, access, runtime) if flags.delivery_stream else None
        settings = Settings.of(source, flags, database.spelling, stream)
        result = RunResult(str(settings.table), settings.dry_run)
        try:
            _Run(settings, database, Storage(access, runtime), runtime, result).run(observe or (lambda *_: None))
        except StoppedError:
            result.stopped = True
        return result


class _Run:
    def __init__(
        self, settings: Settings, database: Database, storage: Storage, runtime: TimedRuntime, result: RunResult
    ) -> None:
        self._settings = settings
        self._database = database
        self._storage = storage
        self._runtime = runtime
        self._result = result
        self._loader = loader_for(settings, database, storage)
        self._listing = find_manifests(storage, settings)  # before anything is created, as SOURCE may be misspelled
        self._ledger = Ledger(settings.table, database)
        self._judge = Judge(settings, database, self._ledger, self._loader)
        self._emptied = database.transact(self._ledger.emptied_of)
        self._has_past = self._ledger.knows(Relation.OWN, *PREDECESSORS)
        self._refills = self._may_refill()
        self._gone = self._departed() if self._reloads_moved else {}
        require_allowed(self._doubts())
        if not settings.dry_run:
            self._ledger.open()
        self._history = database.transact(self._prepare)
        self._bookkeeper = Bookkeeper(self._ledger, self._history, settings.table, utc_now())
        # For PostgreSQL a refusal costs little.
        is_wary = database.redshift and not settings.trust_options
        self._trial = Trial(settings, database, self._ledger, self._loader, storage, runtime) if is_wary else None
        self._supposed: set[str] = set()
        """The files that a dry run would have put into the ledger by now."""
        self._rejected: dict[str, str] = {}
        self._assumed: list[str] = []
        self._has_answered = False
        self._has_doubted_version = False
        self._has_met_null_key = False

    def run(self, observe: Observer) -> None:
        listing, result, settings = self._listing, self._result, self._settings
        result.manifests = result.remaining = len(listing.manifests)
        result.passed_over = listing.passed_over
        result.was_empty = self._ledger.was_empty
        self._adopt(listing)
        if self._reloads_own:
            (self._ledger.start_over if result.was_empty else self._ledger.ignore_entries)()
            self._supposed.clear()
        elif self._refills:
            self._database.transact(self._ledger.ignore_emptied)
        finished, waiting = self._database.transact(self._sort_out)
        result.manifests += len(self._gone)
        result.done_before, result.remaining = len(finished), len(waiting)
        self._mind_the_finished(finished)

        def show(ahead: int) -> None:
            observe(len(waiting) - result.remaining + ahead, len(waiting))

        for some in in_groups(waiting, _MANIFESTS_AT_ONCE):
            self._runtime.raise_if_stopped()
            show(0)
            self._settle(some, waiting, show)
        show(0)
        if settings.assume_loaded:
            self._inherit()
        if settings.reload:
            self._require_reloaded()
        for some in in_groups(finished, _MANIFESTS_AT_ONCE):
            self._runtime.raise_if_stopped()
            self._move(some)

    def _mind_the_finished(self, finished: Sequence[Found]) -> None:
        settings = self._settings
        if not settings.reload:
            self._result.files_emptied = sum(self._emptied.values())
            lost = [found for found in finished if found.url in self._emptied]
            if lost and settings.done_prefix and not settings.assume_loaded:
                raise RefusedError([consequences.emptied(settings.table, len(lost))])
        elif not self._reloads_moved or (finished and not self._refills):
            log.warning(
                "Files that this very table has got, and those of moved manifests, load again only if it is empty, "
                "or with --dedupe-key."
            )

    def _may_refill(self) -> bool:
        """All its rows were loaded since it was seen empty, so a reload of the files from before cannot double any."""
        if not self._settings.reload or self._reloads_own:
            return False
        return bool(self._emptied or self._ledger.knows(*PREDECESSORS)) and self._ledger.accounts_for_all_rows()

    def _require_reloaded(self) -> None:
        """Success would tell the user that the missing rows are back."""
        result = self._result
        only_new = self._has_past and not (self._reloads_moved or self._has_answered)
        if not (result.problems or result.delivered) and (only_new or not result.files):
            nothing = consequences.nothing_reloaded(self._settings.table)
            if not self._has_begun:
                raise RefusedError([nothing])
            result.problems.append(Problem(self._settings.source.url, None, str(nothing)))

    def _departed(self) -> dict[str, Manifest]:
        def files(sql: Sql) -> list[Entry]:
            own = self._ledger.find(sql, Kind.FILE) if self._reloads_own or self._refills else []
            return own + self._ledger.find_of(sql, EARLIER, Kind.FILE)

        return departed(self._database.transact(files), self._listing, self._settings, self._storage)

    @property
    def _reloads_own(self) -> bool:
        """The table's own files load again only where that cannot double a row, so a reload is safe to repeat."""
        return self._settings.reload and (self._ledger.was_empty or bool(self._settings.dedupe_key))

    @property
    def _reloads_moved(self) -> bool:
        """Nor do those of moved manifests otherwise: a --reload may be meant for one file, not for all there were."""
        return self._reloads_own or self._refills or (self._settings.reload and self._ledger.is_reloading)

    def _doubts(self) -> Iterator[Consequence]:
        settings, ledger, listing = self._settings, self._ledger, self._listing
        closed = {entry.url for entry in self._database.transact(lambda sql: ledger.find(sql, Kind.MANIFEST))}
        yield from doubts(listing, {*closed, *self._gone}, settings, self._storage)
        if not settings.reload:
            if listing.manifests and not (ledger.was_empty or ledger.knows(Relation.OWN, Relation.FORMER)):
                yield from (consequences.unreadable_ledger(settings.table, each) for each in ledger.unreadable)
        elif closed and not (self._reloads_moved or self._may_have_doubts(closed)):
            yield consequences.same_table(settings.table)
        elif settings.dedupe_key and self._judge.has_null_keys:
            yield consequences.null_keys(settings.table)
        elif not (listing.manifests or self._gone):
            yield consequences.nothing_to_reload(settings.source, takes_moved=self._reloads_moved)

    def _may_have_doubts(self, closed: set[str]) -> bool:
        """Then a reload may be meant for those files, and not for the table's own."""
        settings, ledger = self._settings, self._ledger
        has_new = any(found.url not in closed for found in self._listing.manifests)
        if ledger.knows(*EARLIER) or (
            has_new and (settings.all_manifests or ledger.knows(Relation.OTHER, Relation.KIN))
        ):
            return True

        def incomplete(sql: Sql) -> set[str]:
            history = History(self._database, sql, settings.history_table, settings.table.schema)
            return history.incomplete(sql, settings.table) - closed

        return not self._database.transact(incomplete).isdisjoint(found.url for found in self._listing.manifests)

    def _prepare(self, sql: Sql) -> History:
        settings = self._settings
        if not settings.dry_run:
            self._ledger.lock(sql)
        history = History(self._database, sql, settings.history_table, settings.table.schema)
        if not settings.dry_run:
            history.prepare(sql)
            self._loader.tidy(sql)
        return history

    def _adopt(self, listing: Listing) -> None:
        for some in Adoption(self._settings, self._storage, self._database, self._ledger, self._history).run(listing):
            self._result.adopted += sum(each.files is not None for each in some)
            self._suppose([file.url for each in some for file in each.files or ()])
            self._runtime.raise_if_stopped()

    def _sort_out(self, sql: Sql) -> tuple[list[Found], list[Found]]:
        """Those that are finished, and the others. Known failures come last, or they could use up every run's time."""
        closed = {(entry.url, entry.etag) for entry in self._ledger.find(sql, Kind.MANIFEST)}
        if self._refills:  # a manifest may have been finished after its files were lost
            closed = {(url, etag) for url, etag in closed if url not in self._emptied}
        failed = self._history.incomplete(sql, self._settings.table)
        manifests = oldest_first([*self._listing.manifests, *(each.found for each in self._gone.values())])
        finished = [found for found in manifests if (found.url, found.etag) in closed]
        waiting = [found for found in manifests if (found.url, found.etag) not in closed]
        return finished, sorted(waiting, key=lambda found: found.url in failed)

    def _settle(self, some: Sequence[Found], backlog: Sequence[Found], show: Callable[[int], None]) -> None:
        started = utc_now()
        manifests = self._read_all(some)
        files = self._measured(self._not_yet_loaded(manifests))
        self._doubt_version(files)
        files = self._fitting(files)
        if self._settings.dry_run:
            self._plan(files)
        else:
            settled: list[Manifest] = []
            try:
                for left in self._load(files, backlog):
                    settled = [each for each in manifests if left.isdisjoint(file.url for file in each.files)]
                    show(len(settled))
            except StoppedError:
                # Unless they are recorded, the same bad files would come first again, and use up the next run's time.
                self._close(settled, started)
                raise
        self._close(manifests, started)

    def _close(self, manifests: Sequence[Manifest], started: datetime) -> None:
        if not manifests:
            return
        if self._settings.dry_run:
            left = {file.url for manifest in manifests for file in manifest.files} - self._rejected.keys()
            loaded = dict.fromkeys(left)
            problems = [problem for manifest in manifests for problem in manifest.problems(loaded, self._rejected)]
        else:
            problems = self._database.transact(partial(self._bookkeeper.close, manifests, self._rejected, started))
        self._result.remaining -= len(manifests)
        self._result.problems += problems
        staying = {problem.manifest for problem in problems}
        self._move([manifest.found for manifest in manifests if manifest.found.url not in staying])

    def _read_all(self, some: Sequence[Found]) -> list[Manifest]:
        manifests = []
        for read in self._storage.each(self._read, some):
            if isinstance(read, Manifest):
                manifests.append(read)
            else:
                self._result.manifests -= 1
                self._result.remaining -= 1
                self._result.passed_over[read] = self._result.passed_over.get(read, 0) + 1
        return manifests

    def _read(self, found: Found) -> Manifest | str:
        """Or the reason to pass it over."""
        if found.url in self._gone:
            return self._gone[found.url]
        try:
            if not (found.is_failure or may_be_manifest(self._storage, found.place)):
                return "not a manifest"
            files = read_manifest(self._storage, found.place)
            if was_delivered(found, files) and not self._settings.all_manifests:
                return "delivered, since errors/ is part of Firehose's own prefix"
            return Manifest(found, files)
        except MissingError:
            return "moved away meanwhile"
        except UnreadableError as error:
            return Manifest(found, flaw=str(error))

    def _not_yet_loaded(self, manifests: Sequence[Manifest]) -> dict[Place, str]:
        """Each file with its first manifest. This only saves work: the load asks the ledger again, under its lock."""
        named: dict[Place, str] = {}
        for manifest in manifests:
            for file in manifest.files:
                if file.url not in self._rejected:
                    named.setdefault(file, manifest.found.url)
        known = self._database.transact(lambda sql: self._ledger.files(sql, (file.url for file in named)))
        new = {file: url for file, url in named.items() if file.url not in known and file.url not in self._supposed}
        self._result.files_loaded_before += len(named) - len(new)
        unfailed = [each for each in manifests if not each.found.is_failure or was_delivered(each.found, each.files)]
        ways = self._ways_of([file.url for file in new], {file.url for each in unfailed for file in each.files})
        self._skip([Entry(file.url, ways[file.url], url) for file, url in new.items() if file.url in ways])
        return {file: url for file, url in new.items() if file.url not in ways and file.url not in self._rejected}

    def _ways_of(self, urls: Sequence[str], unfailed: Collection[str]) -> dict[str, Way]:
        """Of the files that are in the table without an entry."""
        verdict = self._judge.verdict(urls, unfailed)
        self._result.delivered += [url for url in urls if url in verdict.delivered]
        self._result.files_assumed_loaded += len(verdict.assumed)
        self._has_answered |= verdict.is_answered
        self._assumed += verdict.assumed
        self._rejected |= dict.fromkeys(verdict.possibly_delivered, consequences.POSSIBLY_DELIVERED)
        for doubt, doubted in verdict.doubts:
            self._stop_at(doubt, doubted)
        return dict.fromkeys(verdict.delivered, Way.DELIVERED) | dict.fromkeys(verdict.assumed, Way.ASSUMED)

    def _stop_at(self, consequence: Consequence, urls: Collection[str]) -> None:
        if not self._has_begun:
            raise RefusedError([consequence])
        self._rejected |= dict.fromkeys(urls, str(consequence))

    def _inherit(self) -> None:
        """A copy of a table holds all its files, also those whose manifests this run has not met."""
        files = self._database.transact(lambda sql: self._ledger.inheritance(sql, self._assumed))
        manifests = {file.url: file.manifest for file in files if file.url not in self._supposed}
        known = self._database.transact(lambda sql: self._ledger.files(sql, manifests))
        entries = [Entry(url, Way.ASSUMED, manifest) for url, manifest in manifests.items() if url not in known]
        self._result.files_assumed_loaded += len(entries)
        self._skip(entries)

    @property
    def _has_begun(self) -> bool:
        """A refusal promises that nothing was loaded or moved, so from then on a file is set aside."""
        return bool(self._result.files or self._result.moved)

    def _skip(self, entries: Sequence[Entry]) -> None:
        def record(sql: Sql) -> None:  # for good, since the load logs last only days
            self._ledger.lock(sql)
            self._ledger.add_unknown_files(sql, entries)

        if entries and not self._settings.dry_run:
            self._database.transact(record)
        self._suppose([entry.url for entry in entries])

    def _measured(self, files: Mapping[Place, str]) -> list[DataFile]:
        def measure(place: Place) -> DataFile | None:
            try:
                return DataFile(place, self._storage.size(place), files[place])
            except UnreadableError as error:
                self._rejected[place.url] = str(error)
                return None

        return [file for file in self._storage.each(measure, files) if file]

    def _fitting(self, files: list[DataFile]) -> list[DataFile]:
        """If none fits, the options are wrong. If some do, the others are set aside."""
        if self._settings.trust_options:
            return files
        # PostgreSQL's loader compares the names of every record anyway.
        compared = files if self._database.redshift else spread(files, _SAMPLES)
        names = first_names(compared, self._settings, self._storage)
        findings = misfits(names, self._loader.columns, self._settings, self._storage)
        if findings and len(findings) == len(compared) and not self._has_begun:
            raise RefusedError([consequences.misnamed(self._settings.table, findings)])
        if pair := self._unmatched([record for records in names.values() for record in records]):
            self._stop_at(consequences.unfilled(self._settings.table, *pair), [file.url for file in files])
            return []
        self._rejected |= {url: f"In it, {finding}. {consequences.NAMES_REMEDY}" for url, finding in findings.items()}
        return [file for file in files if file.url not in findings]

    def _unmatched(self, records: Sequence[frozenset[str]]) -> tuple[str, str] | None:
        """Columns and options that the user, Firehose or an earlier load has vouched for are taken as meant."""
        settings = self._settings
        if not records or settings.columns or settings.has_streams_options or self._result.files:
            return None
        columns = self._database.transact(lambda sql: sql.columns(settings.table))
        needy = [name for name in self._loader.columns if columns[name].default is None]
        pair = unmatched(records, columns, needy, settings)
        is_proven = pair and self._database.transact(lambda sql: self._ledger.has_rows_by(sql, self._loader.ending))
        return None if is_proven else pair

    def _doubt_version(self, files: Sequence[DataFile]) -> None:
        if (stream := self._settings.stream) and not self._has_doubted_version:
            version = re.compile(rf"/{re.escape(stream.name)}-(\d+)-\d{{4}}-[^/]+$")
            if any((named := version.search(file.url)) and named[1] != stream.version for file in files):
                self._has_doubted_version = True
                log.warning("Some files are older than the present settings of %s, which are used.", stream.name)

    def _load(self, files: Sequence[DataFile], backlog: Sequence[Found]) -> Iterator[set[str]]:
        """Yields the files that are still to load, after each commit."""
        result, left = self._result, {file.url: file.size for file in files}
        for load in load_once(files, self._database, self._ledger, self._loader, self._runtime):
            result.files += len(load.loaded)
            result.bytes += sum(map(left.pop, load.loaded))
            result.rows += load.rows
            result.duplicate_rows += load.duplicate_rows
            self._rejected |= load.rejected
            for url, reason in load.rejected.items():
                log.warning("Set aside %s. %s", legible(url), legible(reason))
            if load.has_null_key and not self._has_met_null_key:
                self._has_met_null_key = True
                log.warning("Some rows have a NULL in --dedupe-key. They are loaded, even if they were there already.")
            yield left.keys() - self._rejected.keys()
            if self._trial:
                self._trial.note_refusals(load.rejected, backlog)
        result.files_loaded_before += len(left.keys() - self._rejected.keys())

    def _plan(self, files: Sequence[DataFile]) -> None:
        self._suppose([file.url for file in files])
        self._result.planned += [PlannedFile(file.url, file.size) for file in files]
        self._result.files += len(files)
        self._result.bytes += sum(file.size for file in files)
        if files:
            self._result.sql = self._loader.statements()

    def _suppose(self, urls: Sequence[str]) -> None:
        if self._settings.dry_run:
            self._supposed.update(urls)

    def _move(self, finished: Sequence[Found]) -> None:
        finished = [found for found in finished if found.url not in self._gone]
        if (prefix := self._settings.done_prefix) is not None:
            stuck = [] if self._settings.dry_run else move(self._storage, finished, prefix)
            self._result.problems += stuck
            self._result.moved += len(finished) - len(stuck)
