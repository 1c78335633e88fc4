"""The settings of the backfill's jobs. Each is a flag and a Python keyword, described in docs/backfill.md."""

import math
from collections.abc import Sequence
from datetime import date
from typing import Annotated, TypedDict

from tailrace.declarations import ABOVE_ZERO, Setting

DEFAULT_OPTIONS = "JSON 'auto' GZIP"
DEFAULT_SCHEDULE = "rate(1 hour)"

_LONGEST_LIMIT = 24 * 86_400  # a statement's timeout is an integer of milliseconds


class _TableFlags(TypedDict, total=False):
    dest_table: Annotated[str | None, Setting("The table that Firehose loads.", metavar="NAME")]
    schema: Annotated[str | None, Setting("The table's schema.", metavar="NAME", if_unset="public")]
    history_table: Annotated[str | None, Setting("The history table.", metavar="NAME", if_unset="error_copy_history")]


class LogFlags(_TableFlags, total=False):
    limit: Annotated[
        int, Setting("How many of the latest rows to print.", bounds=(1, math.inf), must_be="at least 1", default=100)
    ]


class LoadFlags(_TableFlags, total=False):
    """Those that a run and the scheduled function share."""

    delivery_stream: Annotated[
        str | None, Setting("Read bucket, prefix, table, columns and COPY options from Firehose.", metavar="NAME")
    ]
    streams: Annotated[str | None, Setting("Load only these delivery streams' manifests.", metavar="A,B")]
    columns: Annotated[str | None, Setting("The columns to load.", metavar="A,B", if_unset="all")]
    copy_options: Annotated[str | None, Setting("How COPY reads the files.", metavar="SQL", if_unset=DEFAULT_OPTIONS)]
    dedupe_key: Annotated[
        str | None, Setting("Keep one row of each key: the table's, or else the first loaded.", metavar="A,B")
    ]
    done_prefix: Annotated[
        str | None, Setting("Move each loaded manifest to PREFIX + its key + .done.", metavar="PREFIX")
    ]
    staging: Annotated[
        str | None, Setting("Where combined manifests are written.", metavar="S3_URL", if_unset="beside errors/")
    ]


class RunFlags(LoadFlags, total=False):
    since: Annotated[str | date | None, Setting("Only manifests from this time on, in UTC.", metavar="TIME")]
    until: Annotated[str | date | None, Setting("Only manifests before this time, in UTC.", metavar="TIME")]
    all_manifests: Annotated[bool, Setting("Also those outside errors/, which Firehose may have delivered.")]
    trust_options: Annotated[bool, Setting("Try every file, even if the COPY options seem to fit none.")]
    reload: Annotated[bool, Setting("Load again what a replaced or emptied table got, moved manifests too.")]
    assume_loaded: Annotated[bool, Setting("Count the files that are in doubt as loaded, and load the rest.")]
    dry_run: Annotated[bool, Setting("List files, bytes and SQL, and change nothing.")]
    time_limit: Annotated[
        float | None,
        Setting(
            "Stop in good order after so long.",
            unit="seconds",
            bounds=(ABOVE_ZERO, _LONGEST_LIMIT),
            must_be=f"above 0 and at most {_LONGEST_LIMIT} seconds",
        ),
    ]


class FunctionFlags(LoadFlags, total=False):
    name: Annotated[str | None, Setting("Of stack and function.", metavar="NAME", if_unset="tailrace-backfill-TABLE")]
    schedule: Annotated[str | None, Setting("When it runs.", metavar="EXPRESSION", if_unset=DEFAULT_SCHEDULE)]
    kms_key: Annotated[str | None, Setting("Log in with a password that this key encrypts.", metavar="ARN")]
    subnets: Annotated[
        Sequence[str], Setting("Run in this subnet of a VPC.", metavar="ID", singular="subnet", default=())
    ]
    security_groups: Annotated[
        Sequence[str], Setting("Goes with --subnet.", metavar="ID", singular="security_group", default=())
    ]
    alarm_topic: Annotated[str | None, Setting("The SNS topic that a failure notifies.", metavar="ARN")]
