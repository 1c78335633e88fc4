import argparse
import os
import random
import signal
import sys

from tests.soak import seeds, trials
from tests.soak.outages import OutageTrial
from tests.soak.targets import TARGETS
from tests.soak.trial import Plan, Trial

PARTS = ("kills", "outages", "seeds")


def main():
    options = _parser().parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers and commands are ended too
    sys.stdout.reconfigure(line_buffering=True)
    passed = True
    plan = Plan(
        options.minutes * 60,
        options.rate,
        options.kills,
        options.restarts,
        options.splits,
        options.random,
        options.only,
    )
    for part, kind in (("kills", Trial), ("outages", OutageTrial)):
        if options.part in (None, part):
            passed &= trials.run(plan, [options.into] if options.into else list(TARGETS), kind)
    if options.part in (None, "seeds"):
        passed &= seeds.run(range(options.first, options.first + options.seeds), options.processes)
    return 0 if passed else 1


def _parser():
    parser = argparse.ArgumentParser(
        prog="python -m tests.soak",
        description="Look for a lost or doubled change, and for untrue health. Exits with 1 if anything was wrong.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("part", nargs="?", choices=PARTS, help="only this part")
    add = parser.add_argument_group("kills", "The real command on the real clock. Sizes are for each destination.")
    add.add_argument("--into", choices=TARGETS, help="only this destination")
    add.add_argument("--minutes", type=_at_least(0.1, float), default=20, help="of writes, at least")
    add.add_argument("--rate", type=_at_least(1), default=100, help="writes each second")
    add.add_argument("--kills", type=_at_least(1), default=120, help="with SIGKILL")
    add.add_argument("--restarts", type=_at_least(0), default=20, help="of PostgreSQL")
    add.add_argument("--splits", type=_at_least(0), default=20, help="of shards")
    add.add_argument("--random", type=int, default=random.randrange(10**6), help="decides the writes and the plan")
    add = parser.add_argument_group("outages", "With --into, --rate and --random as above.")
    add.add_argument("--only", action="append", default=[], metavar="WORD", help="the faults with this in their name")
    add = parser.add_argument_group("seeds", "The lives of tests/engine/test_seeded.py, on a virtual clock.")
    add.add_argument("--seeds", type=_at_least(1), default=10_000, help="how many")
    add.add_argument("--first", type=_at_least(0), default=0, help="the seed to begin with")
    add.add_argument("--processes", type=_at_least(1), default=os.cpu_count(), help="that share the seeds")
    return parser


def _at_least(least, kind=int):
    def number(text):
        if not kind(text) >= least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return kind(text)

    return number


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("Stopped before the verdict.")
