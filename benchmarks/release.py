"""Version 0.1.0, which runs from its source on this interpreter, with the same libraries."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.measuring import ROOT, BenchmarkError, compile_bytecode
from benchmarks.tools import TAILRACE, Tool

SOURCE = ROOT / ".release/src"

_FIND_PACKAGE = "import importlib.util; print(importlib.util.find_spec('tailrace').origin)"


def released() -> Tool:
    if not (SOURCE / "tailrace").is_dir():
        raise BenchmarkError(
            "The source of version 0.1.0 is missing. Run `make .release` in a git clone that has the whole history."
        )
    variables = {"PYTHONPATH": str(SOURCE)}
    command = [sys.executable, "-c", _FIND_PACKAGE]
    found = subprocess.check_output(command, cwd=ROOT, env=os.environ | variables, text=True).strip()
    if not Path(found).is_relative_to(SOURCE):  # an import hook of the installed package would come first
        raise BenchmarkError(f"Python imports {found} instead of version 0.1.0 in {SOURCE}.")
    compile_bytecode(SOURCE)
    return replace(TAILRACE, name="version 0.1.0", variables=variables)
