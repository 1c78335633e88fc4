"""Arguments and options that several commands share, in groups. They are named as the Python functions' keywords."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

DEST_HELP = "FILE.duckdb, postgresql://… or redshift://…"

Items = Annotated[
    list[str] | None, Option("--item", metavar="KEY", help="An item's key, as PK[,SK] or a JSON object. Repeatable.")
]
Partitions = Annotated[
    list[str] | None, Option("--partition", metavar="KEY", help="A partition key, for all its items. Repeatable.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Count the rows, and change nothing.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Out = Annotated[Path, Option("--out", metavar="DIR", help="The folder to write.")]
Repair = Annotated[bool, Option("--repair", help="Mend the rows that differ.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask for confirmation.")]


class ModeChoice(StrEnum):
    UNPACKED = "unpacked"
    PACKED = "packed"


class GapChoice(StrEnum):
    RESYNC = "resync"
    FAIL = "fail"


class ExecutorChoice(StrEnum):
    PROCESSES = "processes"
    THREADS = "threads"
    RAY = "ray"


ExecutorFlag = Annotated[
    ExecutorChoice | None,
    Option(case_sensitive=False, help="Where reads run: on every core (the default), on one, or on a Ray cluster."),
]
RayAddress = Annotated[
    str | None, Option(metavar="HOST:PORT", help="The Ray cluster's head. [default: RAY_ADDRESS, else this machine]")
]


@dataclass
class Naming:
    source: Annotated[
        str | None,
        Argument(
            metavar="SOURCE",
            help="dynamodb://TABLE, a table ARN, kinesis://…, an export (s3://… or a folder), or a file of items.",
        ),
    ] = None
    dest: Annotated[str | None, Argument(metavar="DEST", help=DEST_HELP)] = None
    config: Annotated[
        Path | None, Option("--config", "-c", metavar="FILE", help="A configuration file, instead of SOURCE and DEST.")
    ] = None
    table: Annotated[list[str] | None, Option(metavar="NAME", help="With -c: only this table. Repeatable.")] = None
    connection: Annotated[
        list[str] | None, Option(metavar="NAME", help="With -c: only this connection. Repeatable.")
    ] = None


@dataclass
class Placing:
    schema: Annotated[
        str | None, Option(metavar="NAME", help="The destination's schema. [default: main or public]")
    ] = None
    dest_table: Annotated[
        str | None, Option(metavar="NAME", help="The destination's table. [default: the source's name]")
    ] = None
    staging: Annotated[str | None, Option(metavar="S3_URL", help="Where files for Redshift are staged.")] = None
    lock_timeout: Annotated[
        float | None,
        Option(
            metavar="SECONDS",
            help="How long to wait while others hold a DuckDB file. [default: 300, and with --follow for ever]",
        ),
    ] = None


@dataclass
class Reading:
    key: Annotated[
        str | None, Option(metavar="PK[,SK]", help="The key attributes, where an export or file does not say.")
    ] = None
    max_rcu: Annotated[
        float | None,
        Option(metavar="N", help="Read units to use each second; 0 for no limit. [default: half the table's capacity]"),
    ] = None
    workers: Annotated[
        int | None, Option(metavar="N", help="Reads under way at once. [default: 2 a core, at least 8; Ray 64]")
    ] = None
    executor: ExecutorFlag = None
    ray_address: RayAddress = None


@dataclass
class Syncing:
    follow: Annotated[bool, Option("--follow", help="Keep reading the stream until stopped.")] = False
    mode: Annotated[
        ModeChoice | None,
        Option(case_sensitive=False, help="A column for each attribute (the default), or the key and one JSON column."),
    ] = None
    history: Annotated[
        bool | None, Option("--history/--no-history", help="Keep every version of every item. [default: as before]")
    ] = None
    from_export: Annotated[
        str | None, Option(metavar="URL", help="Seed a live table from this export instead of a Scan.")
    ] = None
    export_to: Annotated[
        str | None, Option(metavar="S3_URL", help="Take snapshots by having DynamoDB export the table there.")
    ] = None
    enable_stream: Annotated[bool, Option("--enable-stream", help="Turn the table's stream on if it has none.")] = False


@dataclass
class Masking:
    block: Annotated[
        list[str] | None, Option(metavar="ATTR", help="Never store this attribute or path. Repeatable.")
    ] = None
    hash: Annotated[
        list[str] | None, Option(metavar="ATTR", help="Store only its hash, keyed by TAILRACE_HASH_SECRET. Repeatable.")
    ] = None
    reveal: Annotated[
        list[str] | None, Option(metavar="ATTR", help="Store it plain, though it is masked or repeats a masked value.")
    ] = None
    optional: Annotated[
        list[str] | None, Option(metavar="ATTR", help="Its mask need not meet a value in the sample. Repeatable.")
    ] = None


@dataclass
class Pacing:
    interval: Annotated[
        float | None, Option(metavar="SECONDS", help="Time between commits. [default: 0.25; Redshift 60]")
    ] = None
    on_gap: Annotated[
        GapChoice | None,
        Option(case_sensitive=False, help="When changes were missed: take a new snapshot (the default), or stop."),
    ] = None
