"""The four kinds of DEST: a folder, a Glue database, a table bucket of S3 Tables, and a catalog of the user's."""

import os
import re
import secrets
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import pyiceberg.catalog
from pyiceberg.exceptions import NoSuchPropertyException, NotInstalledError
from pyiceberg.schema import Schema
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import Table
from sqlalchemy.exc import OperationalError

from tailrace.clients.aws.access import AwsAccess, query_settings
from tailrace.clients.aws.policy import IamStatement, allow, bucket_arn, bucket_key_statement
from tailrace.clients.aws.s3 import S3Location
from tailrace.clients.aws.transport import CONNECT_SECONDS
from tailrace.deadline import SILENCE_SECONDS
from tailrace.destinations.iceberg.catalog import STATE_TABLE, Catalog, Loaded
from tailrace.destinations.iceberg.cost import Bill, Requests
from tailrace.destinations.iceberg.documents import (
    LOCATION,
    STATE_SCHEMA,
    BucketDocuments,
    FolderDocuments,
    LakeDocuments,
    TableDocuments,
    load_state_table,
)
from tailrace.destinations.iceberg.failures import file_errors, gone_error
from tailrace.destinations.iceberg.storage import (
    S3,
    CatalogStorage,
    Disk,
    Storage,
    StorageIO,
    TableBucket,
    local_path,
    locked,
)
from tailrace.errors import End, TailraceError, UsageError
from tailrace.wording import say

DEFAULT_NAMESPACE = "main"

_STATE_FOLDER = "_tailrace.state"  # no table has a dot in its name
_TABLE_BUCKET = re.compile(r"arn:aws[a-z-]*:s3tables:([a-z0-9-]+):[0-9]{12}:bucket/[a-z0-9][a-z0-9-]{1,61}[a-z0-9]")
_MARKER = "location.txt"


class Lake(Catalog):
    documents: LakeDocuments
    requests: Bill | None = None
    """None where they are free, or their price is not known."""


def lake_at(location: str, schema: str | None) -> Lake:
    """Nothing is touched."""
    scheme, is_url, rest = location.partition("://")
    if location.lower().startswith("arn:"):
        return S3Tables(location, schema or DEFAULT_NAMESPACE)
    if not is_url:
        return FolderLake(Path(location).expanduser(), schema or DEFAULT_NAMESPACE)
    return Glue(rest, schema) if scheme.lower() == "glue" else NamedCatalog(rest, schema or DEFAULT_NAMESPACE)


def _refusal(finding: str, remedy: str | None = None) -> UsageError:
    return UsageError(finding, remedy, setting="destination")


class FolderLake(Lake):
    interval = 1.0
    retention = 3 * 60  # each commit reads and writes the list of snapshots, and there is one a second
    remaining_copies = "Backups and copies of the folder, and disk blocks that its removed files took up."

    def __init__(self, path: Path, namespace: str) -> None:
        super().__init__(str(path), namespace)
        self._root = path.resolve()
        if odd := re.search("[?#%\ud800-\udfff]", str(self._root)):
            raise _refusal(
                f"Iceberg's readers take a path for a URL, so it cannot have {odd[0]!a} in it.", "Choose another."
            )
        self._folder = self._root / re.sub(r"[^\w-]", lambda odd: f"={ord(odd[0]):x}=", namespace)
        self._disk = Disk(self._root)
        self._is_entered = False
        self.documents = FolderDocuments(self._disk, self._folder / _STATE_FOLDER, self._enter)

    def check(self) -> None:
        if not self._root.parent.is_dir():
            raise TailraceError(f"The folder of {self.subject} does not exist.", "Create it, or choose another path.")
        self._enter(False)
        for path in (self._root, self._root / "catalog.db") if self._root.exists() else (self._root.parent,):
            if path.exists() and not os.access(path, os.W_OK):
                raise TailraceError(f"{path} is not writable.", "Change its permissions, or choose another path.")
        self.tables()

    def storage_of(self, table: Table) -> Storage:
        return self._disk

    def tables(self) -> list[str]:
        return super().tables() if self._enter(False) else []

    def load(self, name: str) -> Loaded | None:
        return super().load(name) if self._enter(False) else None

    def create(self, name: str, schema: Schema, **properties: str) -> Loaded:
        with locked(self._root):  # or its folder could be taken for a dropped table's
            return super().create(name, schema, **properties)

    def has_given(self, location: str) -> bool:
        return Path(location).parent == self._folder

    def remove_dropped(self) -> None:
        with locked(self._root), file_errors(str(self._folder)):
            in_use = self._folders_in_use()
            for hint in self._folder.glob("*/metadata/version-hint.text"):
                if not any(map(hint.parents[1].samefile, in_use)):
                    shutil.rmtree(hint.parents[1])

    def point_at(self, loaded: Loaded) -> None:
        folder, _, name = loaded.table.metadata_location.rpartition("/")
        hint, version = Path(folder, "version-hint.text"), name.removesuffix(".metadata.json").encode()
        with file_errors(str(hint)):
            if not hint.exists() or hint.read_bytes() != version:
                self._disk.write(str(hint), version)

    def drop_namespace(self) -> None:
        if self._enter(False):
            super().drop_namespace()
            shutil.rmtree(self._folder, ignore_errors=True)

    def _location_for(self, name: str) -> str:
        """A table that was renamed keeps its folder. One that was dropped gives it up, so that the path stays."""
        if (folder := self._folder / name).exists():
            if any(map(folder.samefile, self._folders_in_use())):
                return f"{self._folder / name[:50]}-{secrets.token_hex(4)}"
            shutil.rmtree(folder)
        return str(folder)

    def _folders_in_use(self) -> list[Path]:
        """By the tables of every namespace."""
        from pyiceberg.catalog.sql import IcebergTables
        from sqlalchemy import select

        with self._calling() as catalog, catalog.engine.connect() as connection:  # type: ignore[attr-defined]
            files = list(filter(None, connection.scalars(select(IcebergTables.metadata_location))))
        file_io = StorageIO(self._disk.as_properties)
        present = (file_io.new_input(file) for file in files if local_path(file).exists())
        folders = {local_path(FromInputFile.table_metadata(file).location) for file in present}
        return list(filter(Path.exists, folders | {local_path(file).parents[1] for file in files}))

    def _enter(self, to_write: bool) -> bool:
        """Returns whether the lake exists. A copy of one would lead to the files of the original, and harm those."""
        marker, catalog = self._root / _MARKER, self._root / "catalog.db"
        with file_errors(self.subject):
            if self._is_entered and catalog.exists():
                return True
            if not marker.exists():
                if self._root.exists() and not (self._root.is_dir() and _is_empty(self._root)) and not marker.exists():
                    raise TailraceError(
                        f"{self.subject} exists, but Tailrace did not create it.", "Choose another path."
                    )
                if self._is_entered:
                    raise gone_error(self.subject)
                if not to_write:
                    return False
                self._root.mkdir(exist_ok=True)
                self._disk.write(str(marker), os.fsencode(self._root))
            # In a new one every table would seem to have been dropped.
            if any(self._root.glob("*/*/metadata")) and not catalog.exists():
                raise TailraceError(
                    f"{self.subject} has lost its catalog.db.", "Put it back, or sync into a new folder."
                )
            made_at = Path(os.fsdecode(marker.read_bytes()))
        if made_at != self._root:
            raise TailraceError(
                f"{self.subject} was made as {made_at}, and Iceberg refers to its files by their whole paths.",
                "Move it back, or sync into a new folder.",
            )
        self._is_entered = True
        return True

    def _open(self) -> pyiceberg.catalog.Catalog:
        from pyiceberg.catalog.sql import SqlCatalog

        settings = {"uri": f"sqlite:///{self._root}/catalog.db", "warehouse": str(self._root)}
        try:
            return SqlCatalog("default", **settings, **self._disk.as_properties)
        except OperationalError:  # another process was making its tables at that moment
            return SqlCatalog("default", **settings, **self._disk.as_properties)


def _is_empty(folder: Path) -> bool:
    return all(path.name.startswith(".") or path.name == "lost+found" for path in folder.iterdir())


class Glue(Lake):
    requests = Bill(Requests(11, 10, 5), Requests(1, 4, 1), catalog_usd=1 / 10**6)
    remaining_copies = (
        "Old versions of objects in the bucket, and the files of tables that were dropped from Glue without them."
    )

    def __init__(self, address: str, schema: str | None) -> None:
        database, _, query = address.partition("?")
        database, settings = (schema or database.rstrip("/")).lower(), query_settings(query, also=["location"])
        location = S3Location.parse(settings.pop("location", ""))
        if not (re.fullmatch(r"[\w-]{1,255}", database, re.ASCII) and location and location.has_modern_bucket):
            raise _refusal("A Glue destination is glue://DATABASE?location=s3://BUCKET/PREFIX.")
        super().__init__(f"Glue database {database}", database)
        self._access = AwsAccess(**settings)
        self._s3 = S3(self._access)
        self._location = location.tidied()
        self._folder = self._location / database
        self._is_entered = False
        self.documents = BucketDocuments(self._s3, f"{self._folder}/{_STATE_FOLDER}", self._enter)

    def check(self) -> None:
        self._enter(False)
        self._s3.listing(probes := f"{self._folder}/{_STATE_FOLDER}/probes")
        self._s3.write(probe := f"{probes}/{secrets.token_hex(8)}", b"")
        self._s3.remove([probe])

    def storage_of(self, table: Table) -> Storage:
        return self._s3

    def has_given(self, location: str) -> bool:
        return location.rpartition("/")[0] == self._folder.url

    def iam_statements(self) -> list[IamStatement]:
        partition, bucket, prefix = self._access.partition, self._folder.bucket, self._folder.prefix
        names = ("catalog", f"database/{self.namespace}", f"table/{self.namespace}/*")
        actions = ["GetDatabase", "CreateDatabase", "GetTable", "GetTables", "CreateTable", "UpdateTable"]
        arn = bucket_arn(partition, bucket)
        return [
            allow("UseGlue", "glue", actions, [f"arn:{partition}:glue:*:*:{name}" for name in names]),
            # For every prefix, since S3 would otherwise deny that an object is missing.
            allow("ListLake", "s3", ["ListBucket"], arn),
            allow("UseLake", "s3", ["GetObject", "PutObject", "DeleteObject"], f"{arn}/{prefix}*"),
            bucket_key_statement("UseKeyOfLake", partition, [bucket], writes=True),
        ]

    def drop_namespace(self) -> None:
        super().drop_namespace()
        self._s3.remove(list(self._s3.listing(self._folder.url)))

    def _location_for(self, name: str) -> str:
        """Never that of an earlier table, which may live on under another name."""
        return f"{self._folder}/{name}-{secrets.token_hex(4)}"

    def _enter(self, to_write: bool) -> bool:
        """The database notes its location. With another, a sync would not find the masks and erasures that hold."""
        if not self._is_entered:
            noted = load_state_table(self)
            if noted is None and to_write:
                noted = self.create(STATE_TABLE, STATE_SCHEMA, **{LOCATION: self._location.url})
            if noted and (location := noted.table.properties.get(LOCATION)) != self._location.url:
                remedy = f"Write location={location}." if location else "It was written as iceberg://NAME, so use that."
                raise _refusal(f"Tailrace's state for {self.subject} is not in {self._location}.", remedy)
            self._is_entered = noted is not None
        return True

    def _open(self) -> pyiceberg.catalog.Catalog:
        from pyiceberg.catalog.glue import GlueCatalog

        client = self._access.client("glue", self.subject, end=End.DESTINATION)
        return GlueCatalog("glue", client.boto, **self._s3.as_properties)


class S3Tables(Lake):
    # One in four requests to the catalog writes a metadata file, and the others read one.
    requests = Bill(Requests(8, 1, 13), Requests(1, 0, 6), catalog_usd=0.0015 / 1000)
    remaining_copies = (
        "The table bucket's unreferenced files, which only S3 Tables can remove. By default it does so after 13 days."
    )

    def __init__(self, address: str, namespace: str) -> None:
        self._arn, _, query = address.partition("?")
        if not (match := _TABLE_BUCKET.fullmatch(self._arn)):
            raise _refusal("An ARN must be a table bucket's: arn:aws:s3tables:REGION:ACCOUNT:bucket/NAME.")
        settings = query_settings(query)
        if settings.setdefault("region", match[1]) != match[1]:
            raise _refusal(f"The table bucket is in {match[1]}.", "Leave region out.")
        super().__init__(f"table bucket {self._arn.rpartition('/')[2]}", namespace)
        if not _is_plain(namespace) or namespace.startswith("aws"):
            raise UsageError(f"{_PLAIN_NAMES} A {say('schema')} cannot begin with aws either.", setting="schema")
        self._access = AwsAccess(**settings)
        self._storage = TableBucket(self._access)
        self.documents = TableDocuments(self)

    def storage_of(self, table: Table) -> Storage:
        return self._storage

    def vet_name(self, name: str) -> None:
        if not _is_plain(name):
            raise UsageError(
                f"{_PLAIN_NAMES} So it cannot hold table {name}.",
                f"Choose another {say('dest_table')}, or name a split's entities with prefixes.",
                setting="dest_table",
            )

    def iam_statements(self) -> list[IamStatement]:
        of_bucket = ["GetTableBucket", "GetNamespace", "CreateNamespace", "ListTables", "CreateTable"]
        of_tables = [
            "GetTable",
            "GetTableMetadataLocation",
            "UpdateTableMetadataLocation",
            "GetTableData",
            "PutTableData",
        ]
        return [
            allow("UseTableBucket", "s3tables", of_bucket, self._arn),
            allow("UseTables", "s3tables", of_tables, f"{self._arn}/table/*"),
        ]

    def _open(self) -> pyiceberg.catalog.Catalog:
        client = self._access.client("s3tables", self.subject, end=End.DESTINATION)
        settings: dict[str, Any] = {
            "uri": f"{client.endpoint}/iceberg",
            "warehouse": self._arn,
            "rest.sigv4-enabled": "true",
            "rest.sigv4.max-retries": "0",
            "rest.signing-name": "s3tables",
            "rest.signing-region": client.region,
            "botocore_session": self._access.botocore_session(self.subject),
        }
        return _rest_catalog("s3tables", settings | self._storage.as_properties)


_is_plain = re.compile("[a-z0-9][a-z0-9_]*").fullmatch
_PLAIN_NAMES = "S3 Tables takes only names of the letters a to z, digits and underscores, with no underscore first."


class NamedCatalog(Lake):
    remaining_copies = (
        "Old versions of objects in the catalog's storage, the files of dropped tables, and files that no table refers "
        "to if another program wrote them or Tailrace may not list them."
    )

    def __init__(self, name: str, namespace: str) -> None:
        from pyiceberg.utils.config import Config

        if not re.fullmatch(r"[\w.-]+", name := name.rstrip("/").lower()):
            raise _refusal("iceberg://NAME names a catalog in .pyiceberg.yaml, and takes nothing else.")
        config = Config()
        self._settings: Any = config.get_catalog_config(name)
        if not self._settings:
            known = ", ".join(config.get_known_catalogs())
            raise _refusal(
                f"PyIceberg's configuration has no catalog {name}{f', only {known}' if known else ''}.",
                f"Add it to ~/.pyiceberg.yaml, or set PYICEBERG_CATALOG__{name.upper()}__URI.",
            )
        if (uri := str(self._settings.get("uri"))).startswith("sqlite:///") and (
            folder := Path(uri[10:]).parent
        ).joinpath(_MARKER).exists():
            raise _refusal(f"Catalog {name} is that of {folder}, which holds its masks.", "Name that folder as DEST.")
        super().__init__(f"catalog {name}", namespace)
        self._name = name
        self._storages: dict[str, CatalogStorage] = {}
        self.documents = TableDocuments(self)

    def storage_of(self, table: Table) -> Storage:
        """A file IO keeps its connections, so it is replaced only when its settings change."""
        known = self._storages.get(name := table.name()[-1])
        if not known or _settings_of(known.file_io) != _settings_of(table.io):
            known = self._storages[name] = CatalogStorage(table.io)
        return known

    @property
    def _denial_advice(self) -> str:
        return "Check its credentials in PyIceberg's configuration, and that they may create and change tables."

    def _open(self) -> pyiceberg.catalog.Catalog:
        try:
            kind = self._settings.get("type", "rest" if self._settings.get("uri", "").startswith("http") else "")
            if kind.lower() == "rest":
                return _rest_catalog(self._name, self._settings)
            return pyiceberg.catalog.load_catalog(self._name, **self._settings)
        except (ValueError, KeyError, NotInstalledError, NoSuchPropertyException) as error:
            # Its text may quote a URL with a password.
            cause = error if isinstance(error, NotInstalledError) else "its type or its uri is missing or wrong"
            raise _refusal(f"PyIceberg cannot open {self.subject}: {cause}.") from None


def _settings_of(file_io: Any) -> dict[str, Any]:
    return {name: value for name, value in file_io.properties.items() if not name.startswith("tailrace.")}


def _rest_catalog(name: str, settings: dict[str, Any]) -> pyiceberg.catalog.Catalog:
    from pyiceberg.catalog.rest import RestCatalog

    class PatientCatalog(RestCatalog):
        """PyIceberg would wait for a reply for ever."""

        def _create_session(self) -> Any:
            session: Any = super()._create_session()
            session.request = partial(session.request, timeout=(CONNECT_SECONDS, SILENCE_SECONDS))
            return session

    return PatientCatalog(name, **settings)
