"""The function's zip: Tailrace, and the libraries that Lambda lacks, as they are built for its platform."""

import subprocess
import sys
import tempfile
import zipfile
from importlib.metadata import version
from pathlib import Path

from tailrace.clients.aws.functions import PYTHON, package_source, zipped
from tailrace.errors import TailraceError

HANDLER = "tailrace.backfill.function.handler.handler"
ARCHITECTURE = "x86_64"

_NEWEST_GLIBC = 34  # of Amazon Linux 2023
_PLATFORMS = ("manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, _NEWEST_GLIBC + 1)))


def build() -> bytes:
    contents = package_source()
    with tempfile.TemporaryDirectory(prefix="tailrace-") as folder:
        _download(folder)
        for wheel in Path(folder).glob("*.whl"):
            with zipfile.ZipFile(wheel) as archive:
                contents |= {name: archive.read(name) for name in archive.namelist() if not name.endswith("/")}
    return zipped(contents)


def _download(folder: str) -> None:
    """The versions that are installed here. Without dependencies, since pip would choose those for this host."""
    psycopg = version("psycopg")
    wanted = [f"psycopg=={psycopg}", f"psycopg-binary=={psycopg}", f"msgspec=={version('msgspec')}"]
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check", "--no-deps"]
    command += ["--only-binary=:all:", "--implementation=cp", f"--python-version={PYTHON}", f"--dest={folder}"]
    command += [f"--platform={platform}_{ARCHITECTURE}" for platform in _PLATFORMS]
    pip = subprocess.run([*command, *wanted], stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if pip.returncode:
        finding = pip.stderr.strip().rpartition("\n")[2].removeprefix("ERROR: ").rstrip(".")
        raise TailraceError(
            f"pip could not fetch {', '.join(wanted)} for Lambda: {finding}. "
            "It must be installed and reach an index, or find their wheels in the folder that PIP_FIND_LINKS names."
        )
