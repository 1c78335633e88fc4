"""What Tailrace's Lambda functions share: how they are zipped, and the parts of their templates."""

import ast
import io
import zipfile
from collections.abc import Iterator, Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any

from tailrace.clients.aws.policy import IamStatement, policy

Json = dict[str, Any]

PYTHON = "3.13"
RUNTIME = f"python{PYTHON}"
LOG_DAYS = 30
CODE_PREFIX = "code/"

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


def resource(kind: str, properties: Json, **attributes: Any) -> Json:
    return {"Type": f"AWS::{kind}", **attributes, "Properties": properties}


def arn_of(logical_id: str) -> Json:
    return {"Fn::GetAtt": [logical_id, "Arn"]}


def schedule_permission() -> Json:
    """Lets the resource Schedule call the resource Function."""
    call = {"FunctionName": {"Ref": "Function"}, "Action": "lambda:InvokeFunction"}
    return resource("Lambda::Permission", call | {"Principal": "events.amazonaws.com", "SourceArn": arn_of("Schedule")})


def role(services: list[str], statements: list[IamStatement]) -> Json:
    principal = {"Service": [f"{service}.amazonaws.com" for service in services]}
    return {
        "AssumeRolePolicyDocument": policy([{"Effect": "Allow", "Principal": principal, "Action": "sts:AssumeRole"}]),
        "Policies": [{"PolicyName": "tailrace", "PolicyDocument": policy(statements)}],
    }


def _read(path: Path) -> bytes:
    return path.read_text("utf-8").encode()  # with the same line endings on every host


def _imports(source: bytes) -> Iterator[str]:
    """What a module imports at its top level. A name after `from` may be a module too."""
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
