"""A function's zip: modules of Tailrace, and the libraries that Lambda lacks, as they are built for its platform.

Each source of files returns them by their path in the zip, so they combine with `|`, and `zipped` takes the result.
Lambda itself has boto3.
"""

import ast
import io
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from hashlib import sha256
from importlib.metadata import distribution, version
from pathlib import Path

from tailrace.errors import TailraceError

PYTHON = "3.13"
ARCHITECTURE = "x86_64"
CODE_PREFIX = "code/"
CLIENT_LIBRARIES = ("isal", "msgspec")
"""What any function needs that calls AWS through `AwsClient`."""

_NEWEST_GLIBC = 34  # of Amazon Linux 2023
_PLATFORMS = ("manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, _NEWEST_GLIBC + 1)))
_RELEASED_WITH = {"psycopg-binary": "psycopg"}  # which may be installed without it

_READABLE_FILE = 0o100644 << 16
_UNIX = 3
_ROOT = Path(__file__).parents[__name__.count(".")]  # the folder that holds the package


def package_source() -> dict[str, bytes]:
    """Every module of Tailrace, by its path in a zip."""
    return {path.relative_to(_ROOT).as_posix(): _read(path) for path in (_ROOT / "tailrace").rglob("*.py")}


def imported_source(module: str) -> dict[str, bytes]:
    """Only the modules of Tailrace that importing `module` loads, so that a change to another redeploys nothing."""
    found: dict[str, bytes] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        for path in (f"{name.replace('.', '/')}{ending}" for ending in (".py", "/__init__.py")):
            if path.startswith("tailrace/") and path not in found and (_ROOT / path).is_file():
                found[path] = _read(_ROOT / path)
                waiting += [name.rpartition(".")[0], *_imports(found[path])]
    return found


def libraries(*names: str) -> dict[str, bytes]:
    """The files of these distributions, in the versions that are installed here. pip fetches them.

    Name their dependencies too, since pip would choose those for this host.
    """
    wanted = [f"{name}=={version(_RELEASED_WITH.get(name, name))}" for name in names]
    contents: dict[str, bytes] = {}
    with tempfile.TemporaryDirectory(prefix="tailrace-") as folder:
        _download(wanted, folder)
        for wheel in sorted(Path(folder).glob("*.whl")):
            with zipfile.ZipFile(wheel) as archive:
                contents |= {name: archive.read(name) for name in archive.namelist() if not name.endswith("/")}
    return contents


def offline_wheels(folder: Path, *names: str) -> dict[str, str]:
    """Write installed distributions into `folder` under the names of wheels for Lambda.

    Returns the environment variables with which `libraries` takes those, and needs no network. The zip then runs only
    on this machine's Python, as an emulator's functions do.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        installed = distribution(name)
        with zipfile.ZipFile(folder / f"{name.replace('-', '_')}-{installed.version}-py3-none-any.whl", "w") as wheel:
            for file in installed.files or ():
                if file.suffix != ".pyc" and ".." not in file.parts:
                    wheel.writestr(file.as_posix(), file.read_binary())
    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": folder.resolve().as_uri()}


def zipped(contents: Mapping[str, bytes]) -> bytes:
    """The same files give the same bytes, so a repeated deploy changes nothing."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted(contents):
            entry = zipfile.ZipInfo(path)  # dated 1980, and stored, as compressors differ
            entry.external_attr, entry.create_system = _READABLE_FILE, _UNIX
            archive.writestr(entry, contents[path])
    return buffer.getvalue()


def object_key(code: bytes) -> str:
    """CloudFormation updates a function only if this changes."""
    return f"{CODE_PREFIX}{sha256(code).hexdigest()[:32]}.zip"


def is_object_key(key: str) -> bool:
    return bool(re.fullmatch(rf"{CODE_PREFIX}[0-9a-f]{{32}}\.zip", key))


def _download(wanted: list[str], folder: str) -> None:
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


def _read(path: Path) -> bytes:
    return path.read_text("utf-8").encode()  # with the same line endings on every host


def _imports(source: bytes) -> Iterator[str]:
    """What a module imports at its top level. A name after `from` may be a module too."""
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
