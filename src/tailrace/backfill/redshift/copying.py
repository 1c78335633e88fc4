"""One COPY for many files."""

import logging
import uuid
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from hashlib import sha256

import psycopg

from tailrace.backfill.database import Column, Database, Sql
from tailrace.backfill.dedupe import STAGED, Dedupe
from tailrace.backfill.loader import Load
from tailrace.backfill.manifests import DataFile, combined
from tailrace.backfill.names import listed
from tailrace.backfill.redshift.failures import culprits, is_interruption
from tailrace.backfill.redshift.logs import LoadLogs
from tailrace.backfill.settings import Settings
from tailrace.backfill.storage import Place, Storage
from tailrace.clients.sql.redshift import Address
from tailrace.errors import UsageError

log = logging.getLogger(__name__)

_IDENTITY = ('"identity"(', "default_identity(")


class RedshiftLoader:
    def __init__(
        self, settings: Settings, database: Database, address: Address, storage: Storage, columns: Mapping[str, Column]
    ) -> None:
        self._settings = settings
        self._storage = storage
        self._role = f"'{address.iam_role}'" if address.iam_role else "default"
        self._logs = LoadLogs(database, settings.table, is_needed=not settings.dedupe_key)
        identity = repr((address.host, address.database, settings.table.schema, settings.table.name))
        folder = f"{settings.staging.key}{sha256(identity.encode()).hexdigest()[:12]}/"
        self._folder = Place(settings.staging.bucket, folder)
        filled = [name for name, column in columns.items() if not (column.default or "").startswith(_IDENTITY)]
        self.columns = settings.columns or tuple(filled)
        self.ending = f"MANIFEST {settings.options}".rstrip()
        if counted := set(settings.dedupe_key).difference(self.columns):
            raise UsageError(f"--dedupe-key names {min(counted)}, which Redshift numbers itself. Name other columns.")
        texts = [name for name, column in columns.items() if column.type.startswith("character varying")]
        self._dedupe = Dedupe(settings.table, settings.dedupe_key, texts) if settings.dedupe_key else None

    def tidy(self, sql: Sql) -> None:
        self._remove([Place(self._folder.bucket, entry["Key"]) for entry in self._storage.listing(self._folder)])

    def delivered(self, urls: Collection[str], since: datetime | None) -> set[str]:
        return self._logs.committed(urls, since)

    def possibly_delivered(self, urls: Collection[str], since: datetime | None) -> set[str]:
        return self._logs.possibly_committed(urls, since)

    def load(self, sql: Sql, files: Sequence[DataFile]) -> Load:
        # A name is never used again, or a run that has lost its lock could change what another run's COPY reads.
        manifest = self._manifest(uuid.uuid4().hex)
        urls = [file.url for file in files]
        self._storage.write(manifest, combined(files))
        try:
            load = self._run(sql, manifest)
        except psycopg.Error as error:
            if is_interruption(sql, error):
                raise
            sql.start_afresh()
            return Load(rejected=culprits(sql, error, urls, self._settings.table))
        finally:
            self._remove([manifest])
        counts = self._logs.rows_by_file(sql, manifest.url) if len(urls) > 1 else {}
        if len(urls) == 1 or not load.rows:
            counts = dict.fromkeys(urls, load.rows)
        elif counts.keys() != set(urls) or sum(counts.values()) != load.rows:
            counts = {}  # lines are not always rows
        load.loaded = {url: counts.get(url) for url in urls}
        return load

    def statements(self) -> list[str]:
        copy = self._copy(self._manifest("ID"))
        if dedupe := self._dedupe:
            return [dedupe.create(self.columns), copy, self._insert(dedupe), dedupe.drop()]
        return [copy]

    def _run(self, sql: Sql, manifest: Place) -> Load:
        load = Load(command=self._copy(manifest))
        if self._dedupe:
            sql.query(self._dedupe.create(self.columns))
        sql.mind_the_time()
        sql.query(load.command)
        copied = load.rows = int(sql.query("SELECT pg_last_copy_count()")[0][0])
        if self._dedupe:
            sql.mind_the_time()
            load.rows = sql.connection.execute(self._insert(self._dedupe).encode()).rowcount
            load.duplicate_rows = copied - load.rows
            load.has_null_key = bool(sql.query(self._dedupe.null_key()))
            sql.query(self._dedupe.drop())
        return load

    def _copy(self, manifest: Place) -> str:
        settings = self._settings
        into = STAGED if self._dedupe else settings.table.sql
        if settings.columns:
            into += f" ({listed(settings.columns)})"
        return f"COPY {into} FROM '{manifest.url}' IAM_ROLE {self._role} {self.ending}"

    def _insert(self, dedupe: Dedupe) -> str:
        return f"INSERT INTO {self._settings.table.sql} ({listed(self.columns)}) {dedupe.new_rows(self.columns)}"

    def _manifest(self, name: str) -> Place:
        return Place(self._folder.bucket, f"{self._folder.key}{name}.manifest")

    def _remove(self, manifests: Sequence[Place]) -> None:
        if refused := self._storage.remove(manifests):
            log.warning("%d combined manifest(s) stay in %s. Allow s3:DeleteObject.", len(refused), self._folder.url)
