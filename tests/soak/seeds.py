"""A range of seeded lives, on several processes."""

import gc
import logging
import multiprocessing
import signal
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tailrace.demo.emulator import loopback_only
from tests.engine.outages import follow
from tests.engine.seeds import assert_converged, live

_LONGEST_LIFE_SECONDS = 120
_PROGRESS_SECONDS = 30
_SEEDS_FOR_EACH_FOLLOWER = 20
_TOTALS = ("seeds", "writes", "crashes", "lost replies", "takeovers", "splits", "gaps", "outages", "failures")


def run(seeds, processes):
    """True if every seed passed."""
    totals, failed = Counter(), []
    started = reported = time.monotonic()
    with loopback_only(endpoint=""):  # each life names its own
        pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), _prepare)
        try:
            for seed, (counts, failure) in zip(seeds, pool.map(_try, seeds), strict=True):
                totals.update(counts, seeds=1)
                if failure:
                    failed.append(seed)
                    print(f"Seed {seed} failed. Replay it with `seeds --first {seed} --seeds 1`.\n{failure}")
                if time.monotonic() - reported >= _PROGRESS_SECONDS:
                    reported = time.monotonic()
                    print(f"{reported - started:.0f} s: {_spelled(totals)}")
        finally:
            pool.shutdown(cancel_futures=True)
    print(f"Seeds {seeds[0]} to {seeds[-1]} in {time.monotonic() - started:.0f} s: {_spelled(totals)}")
    if failed:
        print("Failed:", *failed)
    return not failed


def _spelled(totals):
    return ", ".join(f"{totals[name]:,} {name}" for name in _TOTALS)


def _prepare():
    logging.disable(logging.ERROR)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    signal.signal(signal.SIGALRM, _give_up)
    gc.freeze()


def _give_up(*_):
    raise TimeoutError(f"The life did not end in {_LONGEST_LIFE_SECONDS} seconds")


def _try(seed):
    """What happened in the life, and the traceback if it failed."""
    counts = {}
    signal.alarm(_LONGEST_LIFE_SECONDS)
    try:
        outcome = live(seed)
        counts = _counts(outcome)
        assert_converged(outcome)
        if seed % _SEEDS_FOR_EACH_FOLLOWER == 0:
            counts["outages"] = follow(seed // _SEEDS_FOR_EACH_FOLLOWER).total()
    except BaseException:  # even a simulated kill that nothing caught
        return counts | {"failures": 1}, traceback.format_exc()
    finally:
        signal.alarm(0)
    return counts, None


def _counts(outcome):
    events = outcome.life.events
    return {
        "writes": len(outcome.life.table.log),
        "crashes": events["crash before a commit"] + events["crash after a commit"],
        "lost replies": events["lost commit reply"],
        "takeovers": events["takeover"],
        "splits": events["split"],
        "gaps": len(outcome.gaps),
    }
