"""Redshift as its users see it. The same code serves the stand-in and a real warehouse."""

import base64
import json
import re
import time
import uuid
from contextlib import closing, contextmanager, suppress
from decimal import Decimal
from functools import cached_property
from urllib.parse import urlsplit

import msgspec
import psycopg

from tailrace.clients.sql.redshift import RedshiftAddress
from tests.warehouses import JsonText, ServerWarehouse

_VARBYTE = 6551
_TYPES = {"character varying": "text", "binary varying": "binary", "super": "json", "numeric": "decimal"}


class RedshiftWarehouse(ServerWarehouse):
    name_bytes = 127
    decimal_digits = 38
    decimal_scale = 37
    fixes_scale = False

    def __init__(self, location, staging):
        super().__init__(location)
        self.staging = staging
        self._address = RedshiftAddress.parse(location)
        self._connection = self._address.connect()

    def destination(self, *arguments, **target):
        return super().destination(*arguments, **{"staging": self.staging} | target)

    def query(self, sql):
        cursor = self._connection.execute(sql.encode())
        if not cursor.description:
            return []
        binary = [column.type_code == _VARBYTE for column in cursor.description]
        return [tuple(map(_decoded, row, binary)) for row in cursor]

    def types(self, table, schema=None):
        described = self.query(
            "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute "
            "JOIN pg_class ON attrelid = pg_class.oid JOIN pg_namespace ON relnamespace = pg_namespace.oid "
            f"WHERE nspname = '{(schema or 'public').encode().lower().decode()}' AND relname = '{table}' "
            "AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        )
        return {name: _neutral(kind) for name, kind in described if not re.fullmatch("_tailrace_[a-z]+", name)}

    def rows(self, table, schema=None, *, system=()):
        """With the values that are kept in S3 back in their columns. `query` shows rows as they are stored."""
        rows = super().rows(table, schema, system=dict.fromkeys([*system, "_tailrace_rescued"]))
        for row in rows:
            rescued = row["_tailrace_rescued"] if "_tailrace_rescued" in system else row.pop("_tailrace_rescued")
            if rescued and rescued.startswith('"'):
                self._fill(row, self.read(json.loads(rescued)), table, schema)
        return rows

    def read(self, url):
        bucket, _, key = url.removeprefix("s3://").partition("/")
        return self._s3.call("get_object", Bucket=bucket, Key=key)["Body"].read()

    def objects(self, folder=""):
        """The URLs under the staging prefix that lie in a folder of this name."""
        bucket, _, prefix = self.staging.removeprefix("s3://").partition("/")
        listed = self._s3.call("list_objects_v2", Bucket=bucket, Prefix=f"{prefix}/").get("Contents", [])
        return [f"s3://{bucket}/{entry['Key']}" for entry in listed if f"/{folder}" in entry["Key"][len(prefix) :]]

    def staged(self):
        return self.objects("staged")

    def kept(self):
        return self.objects("kept")

    def remove(self, url):
        bucket, _, key = url.removeprefix("s3://").partition("/")
        self._s3.call("delete_object", Bucket=bucket, Key=key)

    def close(self):
        super().close()
        self._connection.close()

    @cached_property
    def _s3(self):
        return self._address.access.client("s3", "the staging bucket")

    def _fill(self, row, kept, table, schema):
        checkpoints = self.qualified("_tailrace_checkpoints", schema)
        parts = self.query(f"SELECT layouts FROM {checkpoints} WHERE '{table}' LIKE table_name || '%' ORDER BY part")
        tables = json.loads("".join(part or "" for (part,) in parts))["tables"]
        layout, members = next(each["layout"] for each in tables if each["name"] == table), _members(kept)
        for attribute in members.keys() & layout["columns"].keys():
            column, text = layout["columns"][attribute], bytes(members[attribute]).decode()
            row[column["name"]] = _FROM_JSON[column["shape"]["kind"]](text)
        if packed := layout["packed"]:
            row[packed] = JsonText(msgspec.json.encode(_members(str(row[packed])) | members).decode())


_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_FROM_JSON = {
    "json": JsonText,
    "text": json.loads,
    "boolean": json.loads,
    "number": Decimal,
    "binary": lambda text: base64.b64decode(json.loads(text)),
}


def _decoded(cell, is_binary):
    return bytes.fromhex(cell) if is_binary and cell is not None else cell


def _neutral(kind):
    name, _, size = kind.partition("(")
    return _TYPES.get(name, name) + (f"({size.partition(',')[2]}" if name == "numeric" else "")


@contextmanager
def throwaway_warehouse(location, staging):
    """A new database beside the one that `location` names, and a new prefix under `staging`. Both are removed."""
    name = f"tailrace_test_{uuid.uuid4().hex[:12]}"
    own_location = urlsplit(location)._replace(path=f"/{name}").geturl()
    with RedshiftAddress.parse(location).connect() as owner:
        owner.execute(f"CREATE DATABASE {name}")
        try:
            with closing(RedshiftWarehouse(own_location, f"{staging.rstrip('/')}/{name}")) as warehouse:
                yield warehouse
                for url in warehouse.objects():
                    warehouse.remove(url)
        finally:
            _drop(owner, name)


def _drop(owner, database):
    for _ in range(30):
        with suppress(psycopg.errors.ObjectInUse):  # its sessions take a moment to end
            return owner.execute(f"DROP DATABASE {database}")
        time.sleep(1)
    raise TimeoutError(f"Database {database} is still in use. Drop it by hand.")
