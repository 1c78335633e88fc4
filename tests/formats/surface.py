"""The names that users type and read, found by asking whichever Tailrace is on the path. Run, it prints them."""

import dataclasses
import importlib
import inspect
import json
import re
import subprocess
import sys
import tempfile
import typing
from pathlib import Path

import requests
import typer

from tailrace.cli.commands import app

MODULES = ("tailrace", "tailrace.backfill", "tailrace.migrate", "tailrace.streaming")


def commands(command=None, name="tailrace"):
    command = command or typer.main.get_command(app)
    found = {name: {flag for each in command.params for flag in each.opts + each.secondary_opts if flag[0] == "-"}}
    for word, inner in getattr(command, "commands", {}).items():
        if not inner.hidden:
            found |= commands(inner, f"{name} {word}")
    return found


def python():
    found = {}
    for module in map(importlib.import_module, MODULES):
        found[module.__name__] = set(module.__all__)
        for name in module.__all__:
            found |= _callable(f"{module.__name__}.{name}", getattr(module, name))
    return found


def _callable(name, target):
    if inspect.isclass(target):
        methods = {} if issubclass(target, Exception) else dict(inspect.getmembers(target, inspect.isfunction))
        found = {f"{name}()": _keywords(methods["__init__"])} if methods else {}
        for method in [each for each in methods if not each.startswith("_")]:
            found |= _callable(f"{name}.{method}", methods[method])
        return found
    return {f"{name}()": _keywords(target), f"{name}() gives": _attributes(typing.get_type_hints(target)["return"])}


def _keywords(function):
    found = set()
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            (settings,) = typing.get_args(typing.get_type_hints(function)[name])
            found |= settings.__annotations__.keys()
        elif name != "self":
            found.add(name)
    return found


def _attributes(kind, prefix="", depth=2):
    """Those of a record, and of the records in it."""
    found = set().union(*(_attributes(each, prefix, depth) for each in typing.get_args(kind)))
    kind = typing.get_origin(kind) or kind
    if depth and (dataclasses.is_dataclass(kind) or hasattr(kind, "__struct_fields__") or hasattr(kind, "_fields")):
        properties = dict.fromkeys(name for name, member in inspect.getmembers(kind) if isinstance(member, property))
        for name, inner in (typing.get_type_hints(kind) | properties).items():
            found |= {prefix + name} | _attributes(inner, f"{prefix}{name}.", depth - 1)
    return found


def api():
    document, found = _openapi(), {}
    schemas = document["components"]["schemas"]
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {re.sub(r'{[^}]*}', '*', path)}"
            query = {f"?{each['name']}" for each in operation.get("parameters", ()) if each["in"] == "query"}
            replies = [reply for status, reply in operation["responses"].items() if status.startswith("2")]
            found[route] = query | _fields(operation.get("requestBody"), schemas)
            found[f"{route} gives"] = _fields(replies, schemas)
    return found


def _fields(node, schemas, prefix=""):
    if isinstance(node, list):
        return set().union(*(_fields(each, schemas, prefix) for each in node))
    if not isinstance(node, dict):
        return set()
    if "$ref" in node:
        return _fields(schemas[node["$ref"].rpartition("/")[2]], schemas, prefix)
    found = _fields([inner for name, inner in node.items() if name != "properties"], schemas, prefix)
    for name, inner in node.get("properties", {}).items():
        found |= {prefix + name} | _fields(inner, schemas, f"{prefix}{name}.")
    return found


def _openapi():
    with tempfile.TemporaryDirectory() as folder, requests.Session() as session:
        Path(folder, "tailrace.toml").touch()
        command = [sys.executable, "-m", "tailrace", "serve", "--port", "0"]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as service:
            try:
                url, _, token = next(line for line in service.stdout if "#token=" in line).strip().partition("/#token=")
                session.trust_env = False
                return session.get(
                    f"{url}/openapi.json", headers={"Authorization": f"Bearer {token}"}, timeout=60
                ).json()
            finally:
                service.terminate()


if __name__ == "__main__":
    print(json.dumps({"commands": commands(), "python": python(), "api": api()}, default=sorted))
