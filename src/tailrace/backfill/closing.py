"""What follows the loads: a row of history for each manifest, and the move of those with nothing left to load."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from tailrace.backfill.database import Sql
from tailrace.backfill.finding import DONE_SUFFIX, Found
from tailrace.backfill.history import History, Outcome, Record, detail, label
from tailrace.backfill.ledger import Entry, Kind, Ledger, Way, utc_now
from tailrace.backfill.names import TableName
from tailrace.backfill.results import Problem
from tailrace.backfill.storage import Place, Storage
from tailrace.clients.aws.client import AwsError, CredentialsError

_SKIPPED = {
    Way.LOADED: "were loaded for another manifest",
    Way.DELIVERED: "were committed by another COPY, as the load logs prove",
    Way.ADOPTED: "were loaded by an earlier script",
    Way.ASSUMED: "were in the table, as --assume-loaded said",
}


@dataclass(frozen=True)
class Manifest:
    found: Found
    files: tuple[Place, ...] = ()
    flaw: str | None = None
    """Why it cannot be read."""

    def problems(self, loaded: Mapping[str, object], rejected: Mapping[str, str]) -> list[Problem]:
        if self.flaw:
            return [Problem(self.found.url, None, self.flaw)]
        left = [file.url for file in self.files if file.url not in loaded]
        return [Problem(self.found.url, url, rejected.get(url, "It left the ledger. Run again.")) for url in left]


@dataclass(frozen=True)
class Bookkeeper:
    ledger: Ledger
    history: History
    table: TableName
    triggered: datetime

    def close(
        self, manifests: Sequence[Manifest], rejected: Mapping[str, str], started: datetime, sql: Sql
    ) -> list[Problem]:
        """It goes by the ledger alone, so a run that follows a crash writes what the crashed one would have."""
        self.ledger.lock(sql)
        known = self.ledger.files(sql, (file.url for manifest in manifests for file in manifest.files))
        closed = {(e.url, e.etag) for e in self.ledger.find(sql, Kind.MANIFEST, (m.found.url for m in manifests))}
        noted = self.history.incomplete(sql, self.table, self.triggered)  # if the reply to a commit was lost
        [(database,)] = sql.query("SELECT current_database()")
        head = (None, self.triggered, started, utc_now(), label(database), label(self.table))
        all_problems, records, entries = [], [], []
        for manifest in manifests:
            url, etag = manifest.found.url, manifest.found.etag
            problems = manifest.problems(known, rejected)
            all_problems += problems
            if (url in noted) if problems else ((url, etag) in closed):
                continue
            files = [known[file.url] for file in manifest.files if file.url in known]
            records.append(Record(*head, url, *_summary(url, files, problems)))
            if not problems:
                entries.append(Entry(url, manifest=url, etag=etag))
        self.ledger.add(sql, Kind.MANIFEST, entries)
        self.history.add(sql, records)
        return all_problems


def _summary(
    url: str, files: Sequence[Entry], problems: Sequence[Problem]
) -> tuple[str | None, int | None, Outcome, str | None]:
    """The COPY, rows, outcome and detail of a manifest."""
    own = [file for file in files if file.way == Way.LOADED and file.manifest == url]
    remarks = [f"{problem.file}: {problem.reason}" if problem.file else problem.reason for problem in problems]
    skipped = Counter(Way(str(file.way)) for file in set(files).difference(own))
    remarks += [f"{count} file(s) {_SKIPPED[way]}." for way, count in skipped.items()]
    rows: int | None = sum(file.row_count or 0 for file in own)
    if any(file.row_count is None for file in own):
        rows, shared = None, sum({file.load_id: file.load_rows or 0 for file in own}.values())
        remarks.append(f"Its rows are among the {shared} that its COPY loaded.")
    outcome = Outcome.INCOMPLETE if problems else Outcome.LOADED if own else Outcome.SKIPPED
    return own[-1].copy_command if own else None, rows, outcome, detail(remarks)


def move(storage: Storage, manifests: Sequence[Found], prefix: str) -> list[Problem]:
    """Only for manifests that the ledger has closed. Returns those that stay."""

    def copy(found: Found) -> str | None:
        try:
            storage.copy(found.place, found.etag, Place(found.place.bucket, prefix + found.place.key + DONE_SUFFIX))
        except CredentialsError:
            raise
        except AwsError as error:
            if error.code == "PreconditionFailed":
                return "It changed meanwhile. Run again."
            if error.code != "NoSuchKey":  # another run has moved it
                return str(error)
        return None

    stuck = {found.url: why for found, why in zip(manifests, storage.each(copy, manifests), strict=True) if why}
    refused = storage.remove([found.place for found in manifests if found.url not in stuck])
    stuck |= {url: f"S3 answered {code}. Allow s3:DeleteObject." for url, code in refused.items()}
    return [Problem(url, None, f"Its files are loaded, but it was not moved. {why}") for url, why in stuck.items()]
