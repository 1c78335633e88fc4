"""The service: how fast it answers while snapshots use every core, and whether its memory stays flat."""

import itertools
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from benchmarks.checking import check
from benchmarks.destinations import Destination, EmptyDestination
from benchmarks.measuring import ROOT, BenchmarkError
from benchmarks.processes import Descendants, resident_mb
from benchmarks.report import Report
from benchmarks.server import Server, serving
from benchmarks.tools import TAILRACE
from benchmarks.workload import TABLE, Workload
from tailrace.demo.emulator import loopback_environment

_STATUS_MS = 100
_MEMORY_GROWTH = 1.1

_PAUSE_SECONDS = 0.02
_PATIENCE_SECONDS = 1800
_CHANGES_A_SECOND = 50
_WATCHED = ("/v1/connections", "/v1/connections/c0/series", "/v1/connections/c0/events", "/metrics", "/healthz")


class _Service:
    def __init__(self, pid: int, address: str) -> None:
        self._pid = pid
        url = urlsplit(address)
        self._token = url.fragment.removeprefix("token=")
        self._connection = HTTPConnection(url.netloc, timeout=60)

    def get(self, path: str) -> bytes:
        self._connection.request("GET", path, headers={"Authorization": f"Bearer {self._token}"})
        response = self._connection.getresponse()
        body = response.read()
        if response.status != 200:
            raise BenchmarkError(f"{path} answered {response.status}: {body.decode()}")
        return body

    def table(self, connection: int) -> dict[str, Any]:
        status = json.loads(self.get(f"/v1/connections/c{connection}/status"))["data"]
        if status["tasks"]:
            raise BenchmarkError(status["tasks"][0]["message"])
        return status["tables"][0]

    def await_table(self, **wanted: object) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not wanted.items() <= (table := self.table(0)).items():
            if time.monotonic() > deadline:
                raise BenchmarkError(f"The table should come to have {wanted}, but has {table}.")
            time.sleep(0.1)

    def resident_mb(self) -> tuple[float, float]:
        """Its own, and its workers'."""
        return resident_mb(self._pid), sum(map(resident_mb, Descendants(self._pid).now()))

    def close(self) -> None:
        self._connection.close()


def status_beside_snapshots(
    report: Report, empty_destination: EmptyDestination, items: int = 300_000, count: int = os.cpu_count() or 1
) -> None:
    report.section(f"The service's status, while {count} connections each snapshot {items:,} items")
    workload = Workload(items)
    with serving(workload) as server, ExitStack() as stack:
        destinations = [stack.enter_context(empty_destination()) for _ in range(count)]
        with _running(server, destinations) as service:
            before, times, phases = _cpu_ticks(), [], ["starting"] * count
            for connection in itertools.cycle(range(count)):
                started = time.perf_counter()
                phases[connection] = service.table(connection)["phase"]
                times.append(1000 * (time.perf_counter() - started))
                if phases[connection] == "live":  # from here on, a core may be free
                    break
                time.sleep(_PAUSE_SECONDS)
            idle, total = (now - then for now, then in zip(_cpu_ticks(), before, strict=True))
            while any(service.table(connection)["phase"] != "live" for connection in range(count)):
                time.sleep(0.1)
        for destination in destinations:
            check(destination, workload, TAILRACE.is_deleted)
    report.limit("status, 99th percentile", sorted(times)[math.ceil(0.99 * len(times)) - 1], "ms", _STATUS_MS)
    report.figure(
        "status, median", statistics.median(times), "ms", detail=f"of {len(times):,}; slowest {max(times):.1f} ms"
    )
    report.figure("the cores were busy", 100 * (1 - idle / total), "%")


def endurance(report: Report, empty_destination: EmptyDestination, items: int = 100_000, minutes: float = 20) -> None:
    report.section(f"The service for {minutes:g} minutes, with {_CHANGES_A_SECOND} new items a second and a dashboard")
    numbers, samples = itertools.count(items), []
    with (
        serving(Workload(items)) as server,
        empty_destination() as destination,
        _running(server, [destination]) as service,
    ):
        service.await_table(phase="live")
        for _ in range(max(4, round(60 * minutes))):
            started = time.monotonic()
            for number in itertools.islice(numbers, _CHANGES_A_SECOND):
                server.insert(TABLE, number)
            for path in _WATCHED:
                service.get(path)
            samples.append(service.resident_mb())
            time.sleep(max(0, started + 1 - time.monotonic()))
        service.await_table(rows=next(numbers))
    quarter = len(samples) // 4
    for name, sizes in zip(("service", "worker"), zip(*samples, strict=True), strict=True):
        medians = [statistics.median(sizes[start : start + quarter]) for start in range(0, 4 * quarter, quarter)]
        for number, size in enumerate(medians, start=1):
            report.figure(f"{name}, quarter {number}", size, "MB")
        report.ratio(f"{name}, last to second", medians[3] / medians[1], at_most=_MEMORY_GROWTH)


@contextmanager
def _running(server: Server, destinations: Sequence[Destination]) -> Iterator[_Service]:
    environment = {
        name: value for name, value in loopback_environment(server.endpoint).items() if not name.startswith("TAILRACE_")
    }
    with tempfile.TemporaryDirectory(prefix="tailrace-benchmark-") as folder, tempfile.TemporaryFile("w+") as log:
        config = Path(folder, "tailrace.toml")
        section = '[connections.c{}]\nsource = "dynamodb://{}"\ndestination = {}\nmax_rcu = 0\n'
        config.write_text("".join(section.format(n, TABLE, json.dumps(to.url)) for n, to in enumerate(destinations)))
        command = [sys.executable, "-m", "tailrace", "serve", "-c", str(config), "--port", "0"]
        with subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=log, text=True
        ) as child:
            try:
                if address := next((line.strip() for line in child.stdout if line.startswith("http")), None):
                    with closing(_Service(child.pid, address)) as service:
                        service.get("/livez")
                        yield service
            finally:
                child.terminate()
        if child.returncode:
            log.seek(0)
            raise BenchmarkError(f"The service ended with status {child.returncode}:\n{log.read()[-2000:]}")


def _cpu_ticks() -> tuple[int, int]:
    """Of the whole machine: idle, and all."""
    user, nice, system, idle, waiting, *rest = map(int, Path("/proc/stat").read_text().split()[1:9])
    return idle + waiting, user + nice + system + idle + waiting + sum(rest)
