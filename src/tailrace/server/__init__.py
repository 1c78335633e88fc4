"""The service: a supervisor of connections, with a REST API, a dashboard and metrics. It needs the `server` extra."""

from importlib.util import find_spec

from tailrace.errors import TailraceError

_PACKAGES = ("fastapi", "fastapi_offline", "prometheus_client", "tomlkit", "uvicorn")


def require_extra() -> None:
    if missing := [name for name in _PACKAGES if find_spec(name) is None]:
        raise TailraceError(f"The service needs {missing[0]}.", "Install Tailrace with its `server` extra.")
