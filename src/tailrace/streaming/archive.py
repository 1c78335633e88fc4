"""The function's zip."""

from tailrace.clients.aws.functions import modules, zipped

HANDLER = "tailrace.streaming.forwarder.function.handler"

_SHARED = ("errors.py", "model/names.py", "model/numbers.py", "model/paths.py")
_EMPTIED = ("__init__.py", "model/__init__.py", "streaming/__init__.py")


def build() -> bytes:
    return zipped(modules(["streaming/forwarder"], _SHARED, _EMPTIED))
