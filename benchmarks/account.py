"""The tables that the server holds, and which of them a request is for."""

import json
import threading
import time
from base64 import b64decode
from collections import Counter

from benchmarks.service import RefusedError, Request, Service
from benchmarks.target import Target
from benchmarks.workload import TABLE, Workload


class Account:
    def __init__(self) -> None:
        self._tables: dict[str, Service] = {}
        self._targets: dict[str, Target] = {}
        self._calls: Counter[str] = Counter()
        self._counting = threading.Lock()
        self._forwarded = (0, "")
        self._delay_seconds = 0.0
        self._pages_flow = threading.Event()
        self._pages_flow.set()
        self._withheld = False

    def answer(self, operation: str, request: Request) -> bytes:
        with self._counting:
            self._calls[operation] += 1
        if self._delay_seconds:
            time.sleep(self._delay_seconds)
        if operation in ("Scan", "GetRecords") and not self._pages_flow.is_set():
            self._withheld = True
            self._pages_flow.wait()
        if operation == "ListTables":
            return json.dumps({"TableNames": sorted(self._tables)}).encode()
        if operation == "PutRecords":
            return self._put_records(request["Records"])
        name = _table_of(request)
        if operation == "CreateTable":
            self._targets[name] = Target(self._tables[TABLE], name)
            return b"{}"
        if table := self._tables.get(name) or self._targets.get(name):
            return table.answer(operation, request)
        raise RefusedError(f"There is no table {name}", "ResourceNotFoundException")

    def add_table(self, name: str, *workload: int) -> None:
        self._tables[name] = Service(Workload(*workload), name)

    def release_changes(self) -> None:
        for table in self._tables.values():
            table.release_changes()

    def forget_changes(self, table: str) -> None:
        self._tables[table].forget_changes()

    def write_steadily(self, table: str, rate: float) -> dict[str, list[float]]:
        return self._tables[table].write_steadily(rate)

    def delay(self, seconds: float) -> None:
        """From now on, every call takes this much longer."""
        self._delay_seconds = seconds

    def withhold_pages(self) -> None:
        self._withheld = False
        self._pages_flow.clear()

    def withheld(self) -> bool:
        """Whether a call has had to wait for `release_pages`."""
        return self._withheld

    def release_pages(self) -> None:
        self._pages_flow.set()

    def cpu_seconds(self) -> float:
        return time.process_time()

    def served(self, table: str) -> int:
        return self._tables[table].served

    def insert(self, table: str, number: int) -> None:
        self._tables[table].insert(number)

    def calls(self, operation: str) -> int:
        return self._calls[operation]

    def scanned(self, table: str) -> int:
        return self._tables[table].scanned

    def outcome(self, table: str) -> dict[str, float]:
        return self._targets[table].outcome()

    def forwarded(self) -> tuple[int, str]:
        """How many records Kinesis has got, and the last of them."""
        return self._forwarded

    def _put_records(self, records: list[dict[str, str]]) -> bytes:
        with self._counting:
            self._forwarded = (self._forwarded[0] + len(records), b64decode(records[-1]["Data"]).decode())
        result = {"SequenceNumber": str(49 * 10**54), "ShardId": "shardId-000000000000"}
        return json.dumps({"FailedRecordCount": 0, "Records": [result] * len(records)}).encode()


def _table_of(request: Request) -> str:
    fields = ("TableName", "StreamArn", "ShardIterator", "ResourceArn")
    references = [request[field] for field in fields if field in request] or list(request["RequestItems"])
    return references[0].rpartition(":table/")[2].partition("/")[0]
