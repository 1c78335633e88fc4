"""The loader for PostgreSQL: many files in one transaction, each behind a savepoint."""

import io
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from operator import itemgetter

import psycopg

from tailrace.backfill.database import Database, Sql, listed
from tailrace.backfill.duplicates import STAGED, Dedupe
from tailrace.backfill.loader import FILE_REMEDY, LoadResult
from tailrace.backfill.manifests import FirehoseFile
from tailrace.backfill.rows import FileFormat, FileRow, PostgresColumn, RowReader
from tailrace.backfill.settings import BackfillSettings
from tailrace.backfill.storage import Storage, UnreadableError
from tailrace.errors import InputError, StoppedError, UsageError

_SMALL_BYTES = 2**20  # such files are fetched ahead, since waiting for S3 would take longer than loading them
_OF_DATA = ("22", "23", "54", "P0")  # bad values, constraints, oversized rows, and a trigger's objection
_REPEATED = "To skip the rows that are there already, name the constraint's columns with --dedupe-key."


@dataclass
class _Tally:
    """Of one file, which takes a new COPY wherever its records leave out other columns."""

    copied: int = 0
    kept: int = 0
    has_null_key: bool = False


class PostgresLoader:
    def __init__(self, settings: BackfillSettings, database: Database, storage: Storage) -> None:
        self._table = settings.table
        self._storage = storage
        fields = {field.name: field for field in database.transact(self._fields)}
        if computed := {*settings.columns, *settings.dedupe_key} - fields.keys():
            raise UsageError(f"Column {min(computed)} of {self._table} is generated, so it cannot be loaded.")
        chosen = [fields[name] for name in settings.columns or fields]
        form = FileFormat.of(settings.options)
        self._reader = RowReader(
            chosen, form, storage, are_listed=bool(settings.columns), trusts=settings.trust_options
        )
        self.columns = self._reader.columns
        if counted := set(settings.dedupe_key).difference(self.columns):
            raise UsageError(f"--dedupe-key names {min(counted)}, which PostgreSQL numbers itself. Add --columns.")
        self._dedupe = Dedupe(self._table, settings.dedupe_key) if settings.dedupe_key else None
        self.ending = f"-- read as: {settings.options}"
        self._command = f"{self._copy(self.columns)} {self.ending}"

    def tidy(self, sql: Sql) -> None:
        """Nothing is staged outside the transaction."""

    def delivered(self, urls: Collection[str], since: datetime | None) -> set[str]:
        return set()  # Firehose does not write to PostgreSQL

    def possibly_delivered(self, urls: Collection[str], since: datetime | None) -> set[str]:
        return set()

    def load(self, sql: Sql, files: Sequence[FirehoseFile]) -> LoadResult:
        load = LoadResult(command=self._command)
        sql.query("SET CONSTRAINTS ALL IMMEDIATE")  # at the commit, one file's fault would fail them all
        if self._dedupe:
            sql.query(self._dedupe.create(self.columns))
        try:
            for file, content in zip(files, self._storage.each(self._fetch_if_small, files), strict=True):
                self._load_file(sql, file, content, load)
        except StoppedError:  # whole files are kept, or a short time limit would never get anywhere
            if not (load.loaded or load.rejected):
                raise
        if self._dedupe:
            sql.query(self._dedupe.drop())
        return load

    def statements(self) -> list[str]:
        columns = self.columns
        if dedupe := self._dedupe:
            return [dedupe.create(columns), self._copy(columns), self._insert(dedupe, columns), dedupe.drop()]
        return [self._copy(columns)]

    def _load_file(self, sql: Sql, file: FirehoseFile, content: bytes | None, load: LoadResult) -> None:
        sql.set_timeout()
        sql.query("SAVEPOINT file")
        tally = _Tally()
        try:
            with self._storage.open(file.place) if content is None else _stream_of(content) as stream:
                self._write(sql, self._reader.records(stream), tally)
        except StoppedError:
            sql.query("ROLLBACK TO SAVEPOINT file")
            raise
        except (InputError, psycopg.Error) as error:
            load.rejected[file.url] = _reason(error, tally.copied)
            sql.query("ROLLBACK TO SAVEPOINT file")
        else:
            load.loaded[file.url] = tally.kept
            load.rows += tally.kept
            load.duplicate_rows += tally.copied - tally.kept
            load.has_null_key |= tally.has_null_key
        sql.query("RELEASE SAVEPOINT file")

    def _write(self, sql: Sql, records: Iterable[FileRow], tally: _Tally) -> None:
        cursor = sql.connection.cursor()
        for columns, alike in groupby(records, itemgetter(0)):
            rows = 0
            with cursor.copy(self._copy(columns).encode()) as copy:
                for _, values in alike:
                    copy.write_row(values)
                    rows += 1
            tally.copied += rows
            if self._dedupe:
                rows = cursor.execute(self._insert(self._dedupe, columns).encode()).rowcount
                tally.has_null_key |= bool(sql.query(self._dedupe.null_key()))
                sql.query(f"TRUNCATE {STAGED}")
            tally.kept += rows

    def _copy(self, columns: tuple[str, ...]) -> str:
        return f"COPY {STAGED if self._dedupe else self._table.sql} ({listed(columns)}) FROM STDIN"

    def _insert(self, dedupe: Dedupe, columns: tuple[str, ...]) -> str:
        rows = dedupe.new_rows(columns, order="r.ctid")
        return f"INSERT INTO {self._table.sql} ({listed(columns)}) OVERRIDING SYSTEM VALUE {rows}"

    def _fetch_if_small(self, file: FirehoseFile) -> bytes | None:
        try:
            return self._storage.read(file.place) if file.size <= _SMALL_BYTES else None
        except UnreadableError:
            return None  # it fails again in its turn, and is set aside then

    def _fields(self, sql: Sql) -> list[PostgresColumn]:
        rows = sql.query(
            "SELECT attname, CASE typtype WHEN 'd' THEN format_type(typbasetype, typtypmod) "
            "ELSE format_type(atttypid, atttypmod) END, atthasdef OR attidentity <> '', attidentity <> '' "
            "FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_type ON atttypid = pg_type.oid "
            "WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum",
            self._table.sql,
        )
        return [PostgresColumn(*row) for row in rows]


def _stream_of(content: bytes) -> io.BufferedReader:
    return io.BufferedReader(io.BytesIO(content))


def _reason(error: InputError | psycopg.Error, records_before: int) -> str:
    """Raises what is not the file's fault. PostgreSQL's own words are left out, since they quote values."""
    if isinstance(error, InputError):
        return str(error) if isinstance(error, UnreadableError) else f"{error}. {FILE_REMEDY}"
    if not (error.sqlstate or "").startswith(_OF_DATA):
        raise error
    place = re.search(r"^COPY .*?, line (\d+)(?:, column (.+?):)?", error.diag.context or "", re.MULTILINE)
    culprit = error.diag.constraint_name or error.diag.column_name or (place and place[2])
    finding = re.sub(r"(?<=.)[A-Z]", r" \g<0>", type(error).__name__).lower()
    record = f"record {records_before + int(place[1])}" if place else "a record"
    remedy = _REPEATED if isinstance(error, psycopg.errors.UniqueViolation) else FILE_REMEDY
    return (
        f"PostgreSQL refused {record}{f' for {culprit}' if culprit else ''}: "
        f"{finding} (SQLSTATE {error.sqlstate}). {remedy}"
    )
