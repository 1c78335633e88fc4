"""Each kind of source as the engine sees it: how a generation begins, and how a later run goes on."""

from fnmatch import fnmatchcase
from pathlib import Path

from tailrace.engine.origins.base import Origin
from tailrace.engine.origins.exports import ExportOrigin
from tailrace.engine.origins.files import FileOrigin
from tailrace.engine.origins.kinesis import KinesisOrigin, KinesisTableOrigin
from tailrace.engine.origins.live import LiveOrigin
from tailrace.errors import UsageError
from tailrace.runtime import FIRST_CONTACT_SECONDS, Runtime
from tailrace.settings import Options
from tailrace.sources.export import find_exports, is_export
from tailrace.sources.files import table_name_in
from tailrace.sources.kinesis.address import KinesisAddress
from tailrace.sources.table import TableAddress

__all__ = [
    "KinesisOrigin",
    "KinesisTableOrigin",
    "LiveOrigin",
    "Origin",
    "has_stream",
    "may_name",
    "name_of",
    "origin_at",
]


def origin_at(source: str, dest_table: str | None, options: Options, runtime: Runtime) -> Origin:
    if TableAddress.matches(source):
        return LiveOrigin(TableAddress.parse(source), options, runtime)
    if KinesisAddress.matches(source):
        address = KinesisAddress.parse(source)
        return (KinesisTableOrigin if address.table else KinesisOrigin)(address, options, runtime)
    is_exported = _is_export(source)
    live_only = {
        "--follow": options.follow,
        "--from-export": options.from_export,
        "--export-to": options.export_to,
        "--enable-stream": options.enable_stream,
    }
    for flag, given in live_only.items():
        if given:
            raise UsageError(f"{flag} needs a live table, as in dynamodb://TABLE, and {source} is not one.")
    return (
        ExportOrigin(source, options, runtime)
        if is_exported
        else FileOrigin(Path(source), dest_table, options, runtime)
    )


def has_stream(source: str) -> bool:
    return TableAddress.matches(source) or KinesisAddress.matches(source)


def name_of(source: str, runtime: Runtime) -> str | None:
    """The source table's name, found without a call to DynamoDB and without a key."""
    if TableAddress.matches(source):
        return TableAddress.parse(source).name
    if KinesisAddress.matches(source):
        return KinesisAddress.parse(source).name
    if _is_export(source):
        return runtime.persist(lambda: find_exports(source), FIRST_CONTACT_SECONDS)[0].table_arn.rpartition("/")[2]
    return table_name_in(Path(source))


def may_name(source: str, stored: str) -> bool:
    """Whether it can be the source that a checkpoint has stored, as far as that shows without a call."""
    kinesis = KinesisAddress.parse(source) if KinesisAddress.matches(source) else None
    table = kinesis.table if kinesis else TableAddress.parse(source) if TableAddress.matches(source) else None
    address = table or kinesis
    return address is None or fnmatchcase(stored, f"arn:*:{address.arn_pattern.split(':', 2)[2]}")


def _is_export(source: str) -> bool:
    scheme, is_url, _ = source.partition("://")
    if is_url and scheme != "s3":
        # Only the scheme is named: this may be a destination's URL, password and all.
        raise UsageError(
            f"{scheme}:// is not a source. SOURCE comes first, and is dynamodb://TABLE, kinesis://STREAM, "
            "s3://BUCKET/PREFIX, a folder or a file."
        )
    return is_export(source)
