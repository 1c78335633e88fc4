"""Nothing keeps the command from ending, and no end shows a traceback."""

import signal
import subprocess
import sys

import pytest

from tailrace.cli.display import Lines
from tailrace.engine.progress import Phase, Progress
from tailrace.errors import UsageError
from tailrace.runtime import Runtime

STUCK_IN_A_JOB = """
import threading, tailrace, tailrace.cli, tailrace.cli.session
def sync(*_, **__):
    print("at work", flush=True)
    threading.Event().wait()
tailrace.sync, tailrace.cli.session.GRACE_SECONDS = sync, 0.2
tailrace.cli.main()
"""
INTERRUPTED_IMPORT = """
import os, signal, sys, tailrace.cli
sys.addaudithook(lambda event, what: event == "import" and what[0] == "typer" and os.kill(os.getpid(), signal.SIGINT))
signal.signal(signal.SIGINT, signal.default_int_handler)
tailrace.cli.main()
"""


def test_a_signal_ends_a_job_that_hangs():
    command = [sys.executable, "-c", STUCK_IN_A_JOB, "sync", "dynamodb://orders", "shop.duckdb"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as job:
        assert job.stderr.readline() == "at work\n"
        job.terminate()
        assert (job.wait(60), job.stderr.read()[:30]) == (1, "Error: Stopping took too long.")


def test_an_early_interrupt_shows_no_traceback():
    done = subprocess.run([sys.executable, "-c", INTERRUPTED_IMPORT, "--version"], capture_output=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (-signal.SIGINT, b"", b"")


def test_a_snapshot_that_stands_still_shows_no_rate(monkeypatch, capsys):
    lines = Lines()
    for now, items in [(0, 0), (11, 4400), (22, 4400)]:
        monkeypatch.setattr("time.monotonic", lambda now=now: now)
        lines.show("", Progress(Phase.SNAPSHOTTING, items, 8800))
    _, moving, still = capsys.readouterr().err.splitlines()
    assert (moving.endswith("400/s, 0:00:11 left"), still.endswith("4,400 of about 8,800 items")) == (True, True)


def test_windows_is_refused(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(UsageError, match="runs on Linux, macOS and WSL"):
        Runtime()
