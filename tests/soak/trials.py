"""Runs a trial for each destination, all at the same time, and prints their counts."""

import shutil
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path

from tests.sim import Simulator
from tests.soak.targets import TARGETS
from tests.soak.trial import FAULTS, SIZES

_PROGRESS_SECONDS = 30
_LISTED_FINDINGS = 10


def run(plan, names, kind):
    """True if nothing was wrong. Otherwise the logs and the DuckDB file are kept."""
    folder = Path(tempfile.mkdtemp(prefix="tailrace-soak-"))
    print(f"Soaking {' and '.join(names)} with --random {plan.seed}. The logs are in {folder}.")
    stop = threading.Event()
    with ExitStack() as stack:
        trials = {name: _trial(stack, kind, plan, name, folder / name, stop) for name in names}
        threads = stack.enter_context(ThreadPoolExecutor(len(trials)))
        stack.callback(stop.set)
        runs = [threads.submit(trial.run) for trial in trials.values()]
        while wait(runs, _PROGRESS_SECONDS).not_done:
            print("; ".join(_progress(name, trial.counts) for name, trial in trials.items()))
        _report(trials, kind.troubles)
        for finished in runs:
            finished.result()
    passed = not any(trial.counts[fault] for trial in trials.values() for fault in FAULTS)
    if passed:
        shutil.rmtree(folder)
    print("Nothing was lost or doubled." if passed else f"FAILED. See {folder}.")
    return passed


def _trial(stack, kind, plan, name, folder, stop):
    folder.mkdir()
    sim, target = (
        stack.enter_context(Simulator(plan.seed)),
        stack.enter_context(TARGETS[name](folder, kind.has_outages)),
    )
    return kind(plan, sim, target, folder, stop)


def _progress(name, counts):
    return f"{name}: " + ", ".join(f"{counts[count]:,} {count}" for count in ("writes", "failed commands"))


def _report(trials, troubles):
    print(f"\n{'':28}", *(f"{name:>10}" for name in trials))
    for count in (*SIZES, *troubles, *FAULTS):
        print(f"{count:28}", *(f"{trial.counts[count]:10,}" for trial in trials.values()))
    for name, trial in trials.items():
        for finding in trial.findings[:_LISTED_FINDINGS]:
            print(f"{name}: {finding}")
