"""Where the CPU time of a snapshot into DuckDB goes, with its stages run one after another in one process."""

import pickle
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from typing import Any

from benchmarks.checking import check
from benchmarks.destinations import EmptyDestination, empty_duckdb
from benchmarks.measuring import in_another_process, measure
from benchmarks.report import Report
from benchmarks.server import serving
from benchmarks.tools import TAILRACE, tailrace_command
from benchmarks.workload import TABLE, Workload
from tailrace.demo.emulator import loopback_only

_READING = "HTTP, and splitting into items"
_DECODING = "decoding into Arrow"
_HANDING_OVER = "pickling, there and back"
_COMMITTING = "DuckDB's insert and checkpoint"


def stages(report: Report, _: EmptyDestination, items: int = 300_000) -> None:
    report.section(f"CPU time for each item of a snapshot into DuckDB, over {items:,} items")
    workload = Workload(items)
    with serving(workload) as server, empty_duckdb() as destination:
        seconds = in_another_process(_seconds_by_stage, server.endpoint, destination.url)
        check(destination, workload, TAILRACE.is_deleted)
    for stage in (_READING, _DECODING, _HANDING_OVER, _COMMITTING):
        report.figure(stage, 1e6 * seconds[stage] / items, "µs")
    with serving(Workload(1)) as server, empty_duckdb() as destination:
        report.figure(
            "a sync of one item", measure(tailrace_command("sync", destination), server.endpoint).cpu_seconds, "CPU-s"
        )


def _seconds_by_stage(endpoint: str, url: str) -> Counter[str]:
    from tailrace.tuning import tune_process

    tune_process()  # before Arrow is imported
    from tailrace.decode.decoder import decode
    from tailrace.decode.transform import Transform
    from tailrace.destinations.protocol import Target
    from tailrace.model.checkpoint import Checkpoint
    from tailrace.replica.replica import replica_at
    from tailrace.runtime import Runtime
    from tailrace.sources.table import LiveTable, Scan, TableAddress

    seconds: Counter[str] = Counter()

    def timed(stage: str, work: Callable[..., Any], *arguments: object) -> Any:
        began = time.process_time()
        result = work(*arguments)
        seconds[stage] += time.process_time() - began
        return result

    with loopback_only(endpoint), closing(replica_at(url, Target(TABLE), Runtime(), 0)) as replica:
        table = LiveTable(TableAddress.parse(f"dynamodb://{TABLE}"), None)
        info = table.describe()
        checkpoint = Checkpoint(source=info.arn, source_id=info.id, key=info.key, generation=1, started_at=0)
        scan, cursor, batches = Scan(table, info, segments=1, rate=0), "", []
        replica.open()
        while cursor is not None:
            page = timed(_READING, scan.read, "0", cursor, 1)
            batch, cursor = timed(_DECODING, decode, page.changes, Transform(checkpoint, b"")), page.cursor
            batches.append(timed(_HANDING_OVER, pickle.loads, timed(_HANDING_OVER, pickle.dumps, batch)))
            if cursor is None or sum(each.bytes for each in batches) >= replica.destination.capabilities.commit_bytes:
                timed(_COMMITTING, replica.commit, batches, checkpoint)
                batches = []
    return seconds
