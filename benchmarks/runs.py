"""A measured sync or verify, whose result is then checked."""

import json
from dataclasses import replace

from benchmarks.destinations import Destination
from benchmarks.measuring import BenchmarkError, Usage, measure
from benchmarks.server import Server
from benchmarks.tools import TAILRACE, Tool, tailrace_command
from benchmarks.workload import Workload


def sync(server: Server, destination: Destination, workload: Workload, tool: Tool = TAILRACE) -> Usage:
    """`workload` is what the destination should hold afterwards."""
    before = server.cpu_seconds()
    usage = measure(tool.sync(destination, server.endpoint), server.endpoint, tool.variables)
    usage = replace(usage, server_cpu_seconds=server.cpu_seconds() - before)
    tool.check(destination, workload)
    return usage


def verify(server: Server, destination: Destination, workload: Workload) -> Usage:
    usage = measure(tailrace_command("verify", destination), server.endpoint)
    result = json.loads(usage.output)
    if (result["items"], result["differences"]) != (workload.items, 0):
        raise BenchmarkError(f"verify should find {workload.items:,} items and no difference, but reports {result}.")
    return usage
