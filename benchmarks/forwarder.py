"""The Lambda function of `tailrace streaming`: its zip in a process of its own, sending through boto3."""

import json
import sys
import tempfile
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec

from benchmarks import orders
from benchmarks.destinations import EmptyDestination
from benchmarks.measuring import BenchmarkError, Usage, measure
from benchmarks.rendering import key_member, variants_of
from benchmarks.report import Rate, Report
from benchmarks.server import serving
from benchmarks.workload import TABLE, Change, Workload
from tailrace.streaming import template

_RECORDS_PER_CPU_SECOND = 10_000
_PEAK_MB = 128
_USUAL_BATCH = 500
_LARGEST_BATCH = 10_000
_CHANGES_IN_LARGE_BATCHES = 20_000
_EVENT_BYTES = 6 * 2**20
_STREAM_ARN = f"arn:aws:dynamodb:us-east-1:123456789012:table/{TABLE}/stream/2026-01-01T00:00:00.000"
_VARIABLES = {"TAILRACE_STREAM": "changes", "TAILRACE_BUCKET": "unused"}


def forwarder(report: Report, _: EmptyDestination, items: int = 200_000) -> None:
    report.section(f"The streaming function on {items:,} changes with both images")
    usual = _run(Workload(items, changes=items), _USUAL_BATCH)
    rate = Rate(items, usual.cpu_seconds - float(usual.output))
    report.rate("handler", rate, "records", usual)
    report.rate("with event parsing", Rate(items, usual.cpu_seconds), "records", usual)
    report.ratio(f"handler / {_RECORDS_PER_CPU_SECOND:,}", rate.per_cpu_second / _RECORDS_PER_CPU_SECOND, at_least=1)
    report.memory(f"batches of {_USUAL_BATCH}", usual, _PEAK_MB)
    report.memory(
        "batches of up to 6 MB",
        _run(Workload(items, changes=min(items, _CHANGES_IN_LARGE_BATCHES)), _LARGEST_BATCH),
        _PEAK_MB,
    )


def _run(workload: Workload, batch_size: int) -> Usage:
    with tempfile.TemporaryDirectory() as folder, serving(workload, tables=()) as server:
        code, events = Path(folder, "forwarder.zip"), Path(folder, "events.jsonl")
        code.write_bytes(template.forwarder_zip())
        _write_events(events, workload, batch_size)
        arguments = [str(code), template.HANDLER, str(events), json.dumps(_VARIABLES)]
        usage = measure([sys.executable, "-m", "benchmarks.invoker", *arguments], server.endpoint)
        count, last = server.forwarded()
    if count != workload.changes:
        raise BenchmarkError(f"Kinesis got {count:,} of {workload.changes:,} records.")
    _check_last(last, workload)
    return usage


def _write_events(path: Path, workload: Workload, batch_size: int) -> None:
    with path.open("w") as file:
        for batch in _batches(workload, batch_size):
            print(f'{{"Records":[{",".join(batch)}]}}', file=file)


def _batches(workload: Workload, batch_size: int) -> Iterator[list[str]]:
    batch, size = [], 0
    for sequence, change in enumerate(workload.history()):
        record = msgspec.json.encode(_record(workload, change, sequence)).decode()
        if len(batch) == batch_size or size + len(record) > _EVENT_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(record)
        size += len(record) + 1
    yield batch


def _record(workload: Workload, change: Change, sequence: int) -> dict[str, Any]:
    body = {
        "ApproximateCreationDateTime": 1_767_225_600 + sequence // 1000,
        "Keys": {orders.KEY: {"S": orders.key_of(change.number)}},
        **{name: _image(workload, change.number, revision) for name, revision in _revisions(change).items()},
        "SequenceNumber": str(10**24 + sequence),
        "SizeBytes": 900,
        "StreamViewType": "NEW_AND_OLD_IMAGES",
    }
    return {
        "eventID": f"{sequence:032x}",
        "eventName": change.event,
        "eventVersion": "1.1",
        "eventSource": "aws:dynamodb",
        "awsRegion": "us-east-1",
        "dynamodb": body,
        "eventSourceARN": _STREAM_ARN,
    }


def _image(workload: Workload, number: int, revision: int) -> msgspec.Raw:
    members, _ = variants_of(workload)[workload.variant(number, revision)]
    return msgspec.Raw(b"{%s,%s}" % (key_member(number), members))


def _revisions(change: Change) -> dict[str, int]:
    revisions = {"OldImage" if change.event == "REMOVE" else "NewImage": change.revision}
    if change.event == "MODIFY":
        revisions["OldImage"] = change.revision - 1
    return revisions


def _check_last(data: str, workload: Workload) -> None:
    *_, change = workload.history()
    sent = json.loads(data, parse_float=Decimal)
    images = {name: workload.order(change.number, revision) for name, revision in _revisions(change).items()}
    if (sent.get("new_image"), sent.get("old_image")) != (images.get("NewImage"), images.get("OldImage")):
        raise BenchmarkError("The last record in Kinesis is not the last change.")
