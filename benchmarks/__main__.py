"""Measure Tailrace's speed and memory. Exit status: 0 all targets met, 1 a failed or wrong run, 3 a target missed."""

import argparse
import os
import platform
import sys
from functools import partial
from importlib.metadata import version

from benchmarks.destinations import DESTINATIONS
from benchmarks.measuring import BenchmarkError
from benchmarks.report import Report
from benchmarks.serve import endurance
from benchmarks.suite import BENCHMARKS

_FEWEST_ITEMS = 100
_EXIT_MISSED = 3
_ENDURANCE = "endurance"  # it takes long, so it runs only when named
_NAMES = [*BENCHMARKS, _ENDURANCE]
_METHOD = """\
CPU time is user + system of the whole process. Tailrace's includes its start-up.
boto3 stores nothing and may read fewer items, so its start-up is subtracted."""


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="|".join(_NAMES), help="default: all but endurance")
    parser.add_argument("--minutes", type=float, default=20, metavar="N", help="of endurance (default: 20)")
    parser.add_argument(
        "--items",
        type=int,
        metavar="N",
        help="instead of the full size: N items, N changes, and for memory N/10 and N items and N/100 large ones; "
        "for tables, N of each in all; for backfill, a file of N rows and N/500 manifests",
    )
    parser.add_argument(
        "--destination", choices=DESTINATIONS, default="duckdb", help="of snapshot, stream, memory and tables"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(_NAMES):
        parser.error(f"there is no benchmark {min(unknown)!r}; choose from {', '.join(_NAMES)}")
    if arguments.items is not None and arguments.items < _FEWEST_ITEMS:
        parser.error(f"--items must be at least {_FEWEST_ITEMS}")
    if not arguments.minutes > 0:
        parser.error("--minutes must be above 0")
    return arguments


def main() -> int:
    arguments = _arguments()
    libraries = ", ".join(f"{name} {version(name)}" for name in ("tailrace", "boto3", "duckdb"))
    print(f"{libraries}; Python {platform.python_version()}; {os.cpu_count()} {platform.machine()} cores\n{_METHOD}")
    report = Report()
    size = {"items": arguments.items} if arguments.items else {}
    try:
        for name in arguments.names or BENCHMARKS:
            benchmark = partial(endurance, minutes=arguments.minutes) if name == _ENDURANCE else BENCHMARKS[name]
            benchmark(report, DESTINATIONS[arguments.destination], **size)
    except BenchmarkError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    report.section(f"{report.missed} target(s) missed." if report.missed else "Every target is met.")
    return _EXIT_MISSED if report.missed else 0


if __name__ == "__main__":
    sys.exit(main())
