"""Writes a first configuration file, with comments on the account's tables. It reads no item."""

import logging
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rich.filesize import decimal

from tailrace.clients.aws.client import AwsClient, AwsError
from tailrace.destinations import is_path
from tailrace.errors import TailraceError, UsageError
from tailrace.project.config import VERSION, check_destination, located
from tailrace.project.section import dotted, quoted
from tailrace.project.table_filter import access_of, is_account, list_tables
from tailrace.runtime import Runtime

log = logging.getLogger(__name__)

_CONNECTION = "main"
_KEY_TYPES = {"S": "string", "N": "number", "B": "binary"}

_OPENING = """\
# Try it with `tailrace check -c FILE`, then run `tailrace sync -c FILE`. Every key is in docs/settings.md.
# Secrets never go here: they come from the environment.
version = {version}

[connections.{connection}]
source = {source}
destination = {destination}

# Only the tables with a section below are synced, and those that `include` matches, now or later.
{include}
# exclude = ["*-test"]
# allow_new = "all"            # what may join later: "all", only "attributes", or "none"
# snapshot_order = ["orders"]  # these first, the others by name

# Defaults for every table. A table's section takes the same keys.
# mode = "packed"              # the key and one JSON column, instead of a column for each attribute
# history = true               # keep every version of every item
# block = ["card.number"]      # never store these
# hash = ["email"]             # store a keyed hash instead; set TAILRACE_HASH_SECRET
# system_prefix = "_fivetran"  # Fivetran's names for the system columns
"""
_CALLS_AT_ONCE = 8


@dataclass(frozen=True)
class _Surveyed:
    name: str
    key_types: dict[str, str]
    """The partition key first."""
    items: int
    size_bytes: int
    stream_view: str | None
    ttl_attribute: str | None


@dataclass(frozen=True)
class _Refused:
    name: str
    code: str


def write_draft(path: Path, source: str, destination: str, *, overwrite: bool) -> int:
    """Returns how many tables the file selects."""
    account = located(source, path.parent)
    if not is_account(account):
        raise UsageError("SOURCE is an account here, with no table: write 'dynamodb://?region=REGION'.")
    if path.exists() and not overwrite:
        raise UsageError(f"{path} exists.", "Add --force to replace it, or name another file with -c.")
    if not path.parent.is_dir():
        raise UsageError(f"The folder of {path} does not exist.", "Create it, or name another file with -c.")
    destination = _as_seen_from(path.parent, destination)
    access = access_of(account)
    with closing(Runtime()) as runtime:
        client = access.client("dynamodb", "the account's tables", runtime)
        if not access.region and source == account:  # so that the file means the same in every shell
            source = f"dynamodb://?region={client.region}&{account.partition('?')[2]}".rstrip("&")
        tables = _survey(client, sorted(list_tables(account, runtime, access)), runtime)
    refused = [table for table in tables if isinstance(table, _Refused)]
    if refused and len(refused) == len(tables):
        raise TailraceError(f"No table can be described ({refused[0].code}).", "Allow dynamodb:DescribeTable on some.")
    for table in refused:
        log.warning("Table %s is left out, since describing it failed with %s.", table.name, table.code)
    opening = _OPENING.format(
        version=VERSION,
        connection=_CONNECTION,
        source=quoted(source),
        destination=quoted(destination),
        include='# include = ["prod-*"]' if tables else 'include = ["*"]',
    )
    path.write_text(opening + "".join(f"{line}\n" for table in tables for line in _section(table)), "utf-8")
    return len(tables) - len(refused)


def _as_seen_from(folder: Path, destination: str) -> str:
    check_destination(located(destination, Path()))
    if not is_path(destination) or destination.startswith(("~", "$")) or Path(destination).is_absolute():
        return destination
    return os.path.relpath(Path(destination).resolve(), folder.resolve())


def _section(table: _Surveyed | _Refused) -> Iterator[str]:
    heading = f"[{dotted('connections', _CONNECTION, 'tables', table.name)}]"
    yield ""
    if isinstance(table, _Refused):
        yield f"# {heading}"
        yield f"# Left out, since describing it failed with {table.code}."
        return
    # repr keeps a line break in an attribute's name inside the comment.
    key = " and ".join(f"{name!r} ({_KEY_TYPES[kind]})" for name, kind in table.key_types.items())
    yield heading
    yield f"# Key {key}. About {table.items:,} item(s), {decimal(table.size_bytes)}."
    if table.stream_view is None:
        yield "# No stream, so every run takes a whole snapshot. --follow and history need one:"
        yield "# enable_stream = true"
    elif table.stream_view.startswith("NEW"):
        yield f"# Stream on, with {table.stream_view}."
    else:
        yield f"# Stream on, with {table.stream_view}: changed items are fetched, and history cannot be kept."
    if table.ttl_attribute:
        yield f"# Items expire by {table.ttl_attribute!r}. To keep their rows live:"
        yield "# keep_expired = true"


def _survey(client: AwsClient, names: Sequence[str], runtime: Runtime) -> list[_Surveyed | _Refused]:
    with ThreadPoolExecutor(_CALLS_AT_ONCE) as pool:
        try:
            return list(pool.map(partial(_describe, client), names))
        except BaseException:
            runtime.stop.set()  # or leaving the pool would wait for the others' retries
            raise


def _describe(client: AwsClient, name: str) -> _Surveyed | _Refused:
    try:
        table = client.call("describe_table", TableName=name)["Table"]
    except AwsError as error:
        return _Refused(name, error.code)
    ttl = {}
    with suppress(AwsError):  # a sync does not need this permission
        ttl = client.call("describe_time_to_live", TableName=name)["TimeToLiveDescription"]
    types = {attribute["AttributeName"]: attribute["AttributeType"] for attribute in table["AttributeDefinitions"]}
    key = [part["AttributeName"] for part in sorted(table["KeySchema"], key=lambda part: part["KeyType"] != "HASH")]
    stream = table.get("StreamSpecification", {})
    return _Surveyed(
        name,
        key_types={attribute: types[attribute] for attribute in key},
        items=table.get("ItemCount", 0),
        size_bytes=table.get("TableSizeBytes", 0),
        stream_view=stream.get("StreamViewType") if stream.get("StreamEnabled") else None,
        ttl_attribute=ttl.get("AttributeName") if ttl.get("TimeToLiveStatus") == "ENABLED" else None,
    )
