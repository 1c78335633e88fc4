"""What Tailrace's Lambda functions share: how they are zipped, and the parts of their templates."""

import io
import zipfile
from collections.abc import Iterable, Mapping
from hashlib import sha256
from importlib.resources import files
from typing import Any

from tailrace.clients.aws.policy import Statement, policy

Json = dict[str, Any]

PYTHON = "3.13"
RUNTIME = f"python{PYTHON}"
LOG_DAYS = 30
CODE_PREFIX = "code/"

_READABLE_FILE = 0o100644 << 16
_UNIX = 3


def modules(folders: Iterable[str], others: Iterable[str], emptied: Iterable[str]) -> dict[str, bytes]:
    """Part of Tailrace's own source. The `emptied` files lead to what is not packed."""
    root = files("tailrace")
    inside = [f"{folder}/{file.name}" for folder in folders for file in root.joinpath(folder).iterdir()]
    texts = {path: root.joinpath(path).read_text("utf-8") for path in (*inside, *others) if path.endswith(".py")}
    return {f"tailrace/{path}": text.encode() for path, text in (texts | dict.fromkeys(emptied, "")).items()}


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


def role(services: list[str], statements: list[Statement]) -> Json:
    principal = {"Service": [f"{service}.amazonaws.com" for service in services]}
    return {
        "AssumeRolePolicyDocument": policy([{"Effect": "Allow", "Principal": principal, "Action": "sts:AssumeRole"}]),
        "Policies": [{"PolicyName": "tailrace", "PolicyDocument": policy(statements)}],
    }
