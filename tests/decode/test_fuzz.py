"""A short seeded run of the fuzzer. `make fuzz` is the long one."""

import re
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from tests.decode.fuzz import ROOT, missing_tools
from tests.prerequisites import lacking

RUNS = 5000


def atheris_has_a_wheel():
    tools = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["dev"]
    return next(tool for tool in map(Requirement, tools) if tool.name == "atheris").marker.evaluate()


def test_no_input_corrupts_memory_or_parts_the_decoders(tmp_path):
    if not atheris_has_a_wheel():
        pytest.skip("atheris has no wheel for this platform or Python")
    if missing := missing_tools():
        lacking(f"Fuzzing needs {' and '.join(missing)}")
    command = [sys.executable, "-m", "tests.decode.fuzz", tmp_path, "-seed=1", f"-runs={RUNS}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, (done.stdout + done.stderr)[-6000:]
    first, last = map(int, re.findall(r"(?:INITED|DONE) +cov: (\d+)", done.stderr))
    assert last > first > 500, "coverage of the extension did not guide the run"
