"""One run: find the manifests, then read, load, record and move them, some hundreds at a time."""

import logging
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing
from datetime import datetime
from functools import partial

from tailrace.backfill import consequences
from tailrace.backfill.database import Database, Sql, TimedRuntime
from tailrace.backfill.duplicates import DuplicateCheck
from tailrace.backfill.flags import RunFlags
from tailrace.backfill.history import Adoption, History, HistoryWriter
from tailrace.backfill.ledger import (
    EARLIER,
    PREDECESSORS,
    EntryKind,
    LedgerEntry,
    LoadLedger,
    LoadMethod,
    TableRelation,
    utc_now,
)
from tailrace.backfill.loader import Loader, load_once
from tailrace.backfill.manifests import (
    FirehoseFile,
    Manifest,
    ManifestListing,
    ManifestObject,
    check_source,
    find_manifests,
    may_be_manifest,
    move_manifests,
    oldest_first,
    read_manifest,
    removed_manifests,
    was_delivered,
)
from tailrace.backfill.redshift_loader import RedshiftLoader
from tailrace.backfill.results import PlannedFile, Problem, RunResult, legible
from tailrace.backfill.samples import OptionsProbe, first_names, misfits, spread, unmatched
from tailrace.backfill.settings import BackfillSettings, describe_stream
from tailrace.backfill.storage import MissingError, Storage, UnreadableError
from tailrace.clients.aws.access import AwsAccess
from tailrace.clients.aws.s3 import S3Location
from tailrace.clients.sql.postgres import PostgresAddress
from tailrace.clients.sql.redshift import RedshiftAddress
from tailrace.errors import StoppedError, TailraceError, UsageError
from tailrace.model.consequences import Consequence, RefusedError, require_allowed
from tailrace.model.sequences import batches

log = logging.getLogger(__name__)


Observer = Callable[[int, int], None]
"""Called with the manifests that are dealt with, and all that this run has to deal with."""

_MANIFESTS_AT_ONCE = 500
_SAMPLES = 15


def backfill(
    source: str | None,
    dest: RedshiftAddress | PostgresAddress,
    flags: RunFlags,
    access: AwsAccess,
    runtime: TimedRuntime,
    observe: Observer | None = None,
) -> RunResult:
    with closing(runtime), closing(Database(dest, runtime)) as database:
        stream = describe_stream(flags["delivery_stream"], access, runtime) if flags["delivery_stream"] else None
        settings = BackfillSettings.of(source, flags, database.identifiers, stream)
        result = RunResult(str(settings.table), settings.dry_run)
        try:
            _Run(settings, database, Storage(access, runtime), runtime, result).run(observe or (lambda *_: None))
        except StoppedError:
            result.stopped = True
        return result


class _Run:
    def __init__(
        self, settings: BackfillSettings, database: Database, storage: Storage, runtime: TimedRuntime, result: RunResult
    ) -> None:
        self._settings = settings
        self._database = database
        self._storage = storage
        self._runtime = runtime
        self._result = result
        self._loader = _loader_for(settings, database, storage)
        self._listing = find_manifests(storage, settings)  # before anything is created, as SOURCE may be misspelled
        self._ledger = LoadLedger(settings.table, database)
        self._duplicates = DuplicateCheck(settings, database, self._ledger, self._loader)
        self._emptied = database.transact(self._ledger.emptied_of)
        self._has_past = self._ledger.knows(TableRelation.OWN, *PREDECESSORS)
        self._refills = self._may_refill()
        self._gone = self._removed_manifests() if self._reloads_moved else {}
        require_allowed(self._preconditions())
        if not settings.dry_run:
            self._ledger.open()
        self._history = database.transact(self._prepare)
        self._history_writer = HistoryWriter(self._ledger, self._history, settings.table, utc_now())
        # For PostgreSQL a refusal costs little.
        needs_probe = database.redshift and not settings.trust_options
        self._probe = (
            OptionsProbe(settings, database, self._ledger, self._loader, storage, runtime) if needs_probe else None
        )
        self._dry_run_files: set[str] = set()
        """The files that a dry run would have put into the ledger by now."""
        self._rejected: dict[str, str] = {}
        self._assumed: list[str] = []
        self._has_answered = False
        self._has_warned_of_old_files = False
        self._has_met_null_key = False

    def run(self, observe: Observer) -> None:
        listing, result, settings = self._listing, self._result, self._settings
        result.manifests = result.remaining = len(listing.manifests)
        result.passed_over = listing.passed_over
        result.was_empty = self._ledger.was_empty
        self._adopt(listing)
        if self._reloads_own:
            (self._ledger.start_over if result.was_empty else self._ledger.ignore_entries)()
            self._dry_run_files.clear()
        elif self._refills:
            self._database.transact(self._ledger.ignore_emptied)
        finished, waiting = self._database.transact(self._split_finished)
        result.manifests += len(self._gone)
        result.done_before, result.remaining = len(finished), len(waiting)
        self._check_finished(finished)

        def show(ahead: int) -> None:
            observe(len(waiting) - result.remaining + ahead, len(waiting))

        for some in batches(waiting, _MANIFESTS_AT_ONCE):
            self._runtime.raise_if_stopped()
            show(0)
            self._process(some, waiting, show)
        show(0)
        if settings.assume_loaded:
            self._inherit()
        if settings.reload:
            self._require_reloaded()
        for some in batches(finished, _MANIFESTS_AT_ONCE):
            self._runtime.raise_if_stopped()
            self._move(some)

    def _check_finished(self, finished: Sequence[ManifestObject]) -> None:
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

    def _removed_manifests(self) -> dict[str, Manifest]:
        def files(sql: Sql) -> list[LedgerEntry]:
            own = self._ledger.find(sql, EntryKind.FILE) if self._reloads_own or self._refills else []
            return own + self._ledger.find_of(sql, EARLIER, EntryKind.FILE)

        return removed_manifests(self._database.transact(files), self._listing, self._settings, self._storage)

    @property
    def _reloads_own(self) -> bool:
        """The table's own files load again only where that cannot double a row, so a reload is safe to repeat."""
        return self._settings.reload and (self._ledger.was_empty or bool(self._settings.dedupe_key))

    @property
    def _reloads_moved(self) -> bool:
        """Nor do those of moved manifests otherwise: a --reload may be meant for one file, not for all there were."""
        return self._reloads_own or self._refills or (self._settings.reload and self._ledger.is_reloading)

    def _preconditions(self) -> Iterator[Consequence]:
        settings, ledger, listing = self._settings, self._ledger, self._listing
        closed = {entry.url for entry in self._database.transact(lambda sql: ledger.find(sql, EntryKind.MANIFEST))}
        yield from check_source(listing, {*closed, *self._gone}, settings, self._storage)
        if not settings.reload:
            if listing.manifests and not (ledger.was_empty or ledger.knows(TableRelation.OWN, TableRelation.FORMER)):
                yield from (consequences.unreadable_ledger(settings.table, each) for each in ledger.unreadable)
        elif closed and not (self._reloads_moved or self._may_be_ambiguous(closed)):
            yield consequences.same_table(settings.table)
        elif settings.dedupe_key and self._duplicates.has_null_keys:
            yield consequences.null_keys(settings.table)
        elif not (listing.manifests or self._gone):
            yield consequences.nothing_to_reload(settings.source, takes_moved=self._reloads_moved)

    def _may_be_ambiguous(self, closed: set[str]) -> bool:
        """Then a reload may be meant for those files, and not for the table's own."""
        settings, ledger = self._settings, self._ledger
        has_new = any(found.url not in closed for found in self._listing.manifests)
        if ledger.knows(*EARLIER) or (
            has_new and (settings.all_manifests or ledger.knows(TableRelation.OTHER, TableRelation.KIN))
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

    def _adopt(self, listing: ManifestListing) -> None:
        for some in Adoption(self._settings, self._storage, self._database, self._ledger, self._history).run(listing):
            self._result.adopted += sum(each.files is not None for each in some)
            self._note_for_dry_run([file.url for each in some for file in each.files or ()])
            self._runtime.raise_if_stopped()

    def _split_finished(self, sql: Sql) -> tuple[list[ManifestObject], list[ManifestObject]]:
        """Those that are finished, and the others. Known failures come last, or they could use up every run's time."""
        closed = {(entry.url, entry.etag) for entry in self._ledger.find(sql, EntryKind.MANIFEST)}
        if self._refills:  # a manifest may have been finished after its files were lost
            closed = {(url, etag) for url, etag in closed if url not in self._emptied}
        failed = self._history.incomplete(sql, self._settings.table)
        manifests = oldest_first([*self._listing.manifests, *(each.found for each in self._gone.values())])
        finished = [found for found in manifests if (found.url, found.etag) in closed]
        waiting = [found for found in manifests if (found.url, found.etag) not in closed]
        return finished, sorted(waiting, key=lambda found: found.url in failed)

    def _process(
        self, some: Sequence[ManifestObject], backlog: Sequence[ManifestObject], show: Callable[[int], None]
    ) -> None:
        started = utc_now()
        manifests = self._read_all(some)
        files = self._measured(self._not_yet_loaded(manifests))
        self._warn_of_old_files(files)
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
            problems = self._database.transact(partial(self._history_writer.close, manifests, self._rejected, started))
        self._result.remaining -= len(manifests)
        self._result.problems += problems
        staying = {problem.manifest for problem in problems}
        self._move([manifest.found for manifest in manifests if manifest.found.url not in staying])

    def _read_all(self, some: Sequence[ManifestObject]) -> list[Manifest]:
        manifests = []
        for read in self._storage.each(self._read, some):
            if isinstance(read, Manifest):
                manifests.append(read)
            else:
                self._result.manifests -= 1
                self._result.remaining -= 1
                self._result.passed_over[read] = self._result.passed_over.get(read, 0) + 1
        return manifests

    def _read(self, found: ManifestObject) -> Manifest | str:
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

    def _not_yet_loaded(self, manifests: Sequence[Manifest]) -> dict[S3Location, str]:
        """Each file with its first manifest. This only saves work: the load asks the ledger again, under its lock."""
        named: dict[S3Location, str] = {}
        for manifest in manifests:
            for file in manifest.files:
                if file.url not in self._rejected:
                    named.setdefault(file, manifest.found.url)
        known = self._database.transact(lambda sql: self._ledger.files(sql, (file.url for file in named)))
        new = {
            file: url for file, url in named.items() if file.url not in known and file.url not in self._dry_run_files
        }
        self._result.files_loaded_before += len(named) - len(new)
        unfailed = [each for each in manifests if not each.found.is_failure or was_delivered(each.found, each.files)]
        methods = self._methods_of([file.url for file in new], {file.url for each in unfailed for file in each.files})
        self._skip([LedgerEntry(file.url, methods[file.url], url) for file, url in new.items() if file.url in methods])
        return {file: url for file, url in new.items() if file.url not in methods and file.url not in self._rejected}

    def _methods_of(self, urls: Sequence[str], unfailed: Collection[str]) -> dict[str, LoadMethod]:
        """Of the files that are in the table without an entry."""
        classified = self._duplicates.classify(urls, unfailed)
        self._result.delivered += [url for url in urls if url in classified.delivered]
        self._result.files_assumed_loaded += len(classified.assumed)
        self._has_answered |= classified.is_answered
        self._assumed += classified.assumed
        self._rejected |= dict.fromkeys(classified.possibly_delivered, consequences.POSSIBLY_DELIVERED)
        for consequence, urls_in_doubt in classified.ambiguous:
            self._stop_at(consequence, urls_in_doubt)
        return dict.fromkeys(classified.delivered, LoadMethod.DELIVERED) | dict.fromkeys(
            classified.assumed, LoadMethod.ASSUMED
        )

    def _stop_at(self, consequence: Consequence, urls: Collection[str]) -> None:
        if not self._has_begun:
            raise RefusedError([consequence])
        self._rejected |= dict.fromkeys(urls, str(consequence))

    def _inherit(self) -> None:
        """A copy of a table holds all its files, also those whose manifests this run has not met."""
        files = self._database.transact(lambda sql: self._ledger.inheritance(sql, self._assumed))
        manifests = {file.url: file.manifest for file in files if file.url not in self._dry_run_files}
        known = self._database.transact(lambda sql: self._ledger.files(sql, manifests))
        entries = [
            LedgerEntry(url, LoadMethod.ASSUMED, manifest) for url, manifest in manifests.items() if url not in known
        ]
        self._result.files_assumed_loaded += len(entries)
        self._skip(entries)

    @property
    def _has_begun(self) -> bool:
        """A refusal promises that nothing was loaded or moved, so from then on a file is set aside."""
        return bool(self._result.files or self._result.moved)

    def _skip(self, entries: Sequence[LedgerEntry]) -> None:
        def record(sql: Sql) -> None:  # for good, since the load logs last only days
            self._ledger.lock(sql)
            self._ledger.add_unknown_files(sql, entries)

        if entries and not self._settings.dry_run:
            self._database.transact(record)
        self._note_for_dry_run([entry.url for entry in entries])

    def _measured(self, files: Mapping[S3Location, str]) -> list[FirehoseFile]:
        def measure(place: S3Location) -> FirehoseFile | None:
            try:
                return FirehoseFile(place, self._storage.size(place), files[place])
            except UnreadableError as error:
                self._rejected[place.url] = str(error)
                return None

        return [file for file in self._storage.each(measure, files) if file]

    def _fitting(self, files: list[FirehoseFile]) -> list[FirehoseFile]:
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

    def _warn_of_old_files(self, files: Sequence[FirehoseFile]) -> None:
        if (stream := self._settings.stream) and not self._has_warned_of_old_files:
            version = re.compile(rf"/{re.escape(stream.name)}-(\d+)-\d{{4}}-[^/]+$")
            if any((named := version.search(file.url)) and named[1] != stream.version for file in files):
                self._has_warned_of_old_files = True
                log.warning("Some files are older than the present settings of %s, which are used.", stream.name)

    def _load(self, files: Sequence[FirehoseFile], backlog: Sequence[ManifestObject]) -> Iterator[set[str]]:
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
            if self._probe:
                self._probe.note_refusals(load.rejected, backlog)
        result.files_loaded_before += len(left.keys() - self._rejected.keys())

    def _plan(self, files: Sequence[FirehoseFile]) -> None:
        self._note_for_dry_run([file.url for file in files])
        self._result.planned += [PlannedFile(file.url, file.size) for file in files]
        self._result.files += len(files)
        self._result.bytes += sum(file.size for file in files)
        if files:
            self._result.sql = self._loader.statements()

    def _note_for_dry_run(self, urls: Sequence[str]) -> None:
        if self._settings.dry_run:
            self._dry_run_files.update(urls)

    def _move(self, finished: Sequence[ManifestObject]) -> None:
        finished = [found for found in finished if found.url not in self._gone]
        if (prefix := self._settings.done_prefix) is not None:
            stuck = [] if self._settings.dry_run else move_manifests(self._storage, finished, prefix)
            self._result.problems += stuck
            self._result.moved += len(finished) - len(stuck)


def _loader_for(settings: BackfillSettings, database: Database, storage: Storage) -> Loader:
    """It checks the table and its columns before anything is written."""
    table = settings.table
    columns = database.transact(lambda sql: sql.columns(table))
    if not columns:
        raise TailraceError(
            f"There is no table {table.name} in schema {table.schema} of {database}. "
            "A backfill loads into an existing table: create it, or correct --dest-table and --schema."
        )
    for name in (*settings.columns, *settings.dedupe_key):
        if name not in columns:
            raise UsageError(f"Table {table} has no column {name}. It has {', '.join(columns)}.")
    if settings.columns and (unloaded := set(settings.dedupe_key).difference(settings.columns)):
        raise UsageError(f"--dedupe-key names {min(unloaded)}, which is not among the columns that are loaded.")
    if database.redshift:
        return RedshiftLoader(settings, database, database.redshift, storage, columns)
    from tailrace.backfill.postgres_loader import PostgresLoader  # it needs libraries that Lambda lacks

    return PostgresLoader(settings, database, storage)
