"""The tutorial's commands, typed into one shell, print what the page shows."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.docs.pages import ROOT, steps, tokens

EMULATOR_PORT = "4566"
# These only look, and the follower may not have caught up yet. A reader would repeat them too.
REPEATABLE = ("sql ", "tailrace status ")
PATIENCE_SECONDS = 40
DONE = "--- step done ---\n"
TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?Z?"


def comparable(output):
    """Without what depends on timing: lines of progress, times, and the widths of columns that hold times."""
    output = re.sub(rf"(?m)^{TIME} INFO (snapshotting|catching-up|live|verifying): .*$", "", output)
    output = re.sub(rf"(?!9999){TIME}", "TIME", output)
    output = re.sub(r"(under )?\b\d+ s\b", "SECONDS", output)
    return [" ".join(re.sub("─+", "─", line).split()) for line in output.splitlines() if line.strip()]


@pytest.fixture
def shell(tmp_path):
    """Runs a command in a lasting bash, as if in a clone with Tailrace installed, and gives all that it printed."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with subprocess.Popen(
        ["bash"],
        cwd=tmp_path,
        env=os.environ | {"PATH": path, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        start_new_session=True,
    ) as bash:

        def run(command):
            print(f"{command}\nprintf -- '{DONE}'", file=bash.stdin, flush=True)
            output = ""
            while not output.endswith(DONE):
                line = bash.stdout.readline()
                assert line, f"The shell ended at: {command}\n{output}"
                output += line
            return output.removesuffix(DONE)

        yield run
        with suppress(ProcessLookupError):
            os.killpg(bash.pid, signal.SIGKILL)


def test_the_tutorial_prints_what_it_shows(shell):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    blocks = [block for block in tokens(ROOT / "docs/tutorial.md", "fence") if block.info == "console"]
    tutorial = [step for block in blocks for step in steps(block.content)]
    assert any(step.command.startswith("tailrace verify") for step in tutorial)

    for step in tutorial:
        command, expected = step.command.replace(EMULATOR_PORT, port), comparable(step.output)
        deadline = time.monotonic() + (PATIENCE_SECONDS if command.startswith(REPEATABLE) else 0)
        while (printed := comparable(shell(command))) != expected and time.monotonic() < deadline:
            time.sleep(0.5)
        assert printed == expected, command
