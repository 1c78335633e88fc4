"""Fuzzes the compiled decoder against the plain one, guided by its coverage and under AddressSanitizer.

    python -m tests.decode.fuzz FOLDER [libFuzzer's flags, or an input to replay]

The folder keeps the corpus from run to run, and any input that fails.
"""

import os
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from shutil import which

ROOT = Path(__file__).parents[2]


def missing_tools():
    return [*([] if which("clang") else ["clang"]), *([] if find_spec("atheris") else ["atheris"])]


def build(folder):
    """Unoptimized, so that every read and write of the source is checked."""
    source, compiled = folder / "page.c", folder / "page.o"
    flags = ["-fsanitize=address,fuzzer-no-link", "-O0", "-gline-tables-only", "-fPIC", "-fwrapv"]
    for command in (
        [sys.executable, "-m", "cython", ROOT / "src/tailrace/decode/compiled/page.pyx", "-o", source],
        ["clang", *flags, "-I", sysconfig.get_path("include"), "-c", source, "-o", compiled],
        ["clang", "-shared", compiled, "-o", folder / "page.so"],  # atheris brings the sanitizer's runtime
    ):
        subprocess.run(command, check=True)


def main(folder, *arguments):
    if missing := missing_tools():
        sys.exit(f"Fuzzing needs {' and '.join(missing)}.")
    import atheris

    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    build(folder)
    variables = {
        "LD_PRELOAD": f"{atheris.path()}/asan_with_fuzzer.so",
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=32",  # Python frees little at exit
        "PYTHONMALLOC": "malloc",  # or small objects would lie side by side in Python's own pools
        "PYTHONHASHSEED": "0",
    }
    os.chdir(ROOT)
    command = [sys.executable, "-m", "tests.decode.fuzz_target", folder, *arguments]
    os.execve(sys.executable, command, os.environ | variables)


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
