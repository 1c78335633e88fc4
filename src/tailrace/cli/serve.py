"""The service as a command."""

import secrets
import signal
from pathlib import Path
from typing import Annotated

from typer import Option

from tailrace.cli.session import EXIT_FAILED, EXIT_USAGE, fail
from tailrace.errors import TailraceError, UsageError
from tailrace.server import require_extra
from tailrace.server.settings import TOKEN_VARIABLE, WEBHOOK_VARIABLE, Settings, variable

_USUAL_FILE = Path("tailrace.toml")


def serve(
    config: Annotated[Path, Option("--config", "-c", metavar="FILE", help="The configuration file.")] = _USUAL_FILE,
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes any that is free.")] = 8340,
    data_dir: Annotated[
        Path | None, Option(metavar="DIR", help="Where the API may put DuckDB files. [default: the file's folder]")
    ] = None,
    allow: Annotated[
        list[str] | None,
        Option(metavar="URL", help="A location that the API may use, besides those in the file. Repeatable."),
    ] = None,
    max_lag: Annotated[float, Option(metavar="SECONDS", help="A table that lags more is stale.")] = Settings.max_lag,
) -> None:
    """Run a configuration file as a service. It has a REST API, a dashboard and metrics, and needs the server extra.

    The token is TAILRACE_API_TOKEN, or else one that is printed. TAILRACE_WEBHOOK_URL is told of failures, gaps and
    schema changes.
    """
    try:
        require_extra()
        if not host.strip():  # as from a variable that is not set
            raise UsageError("--host is empty. To listen on every interface, write 0.0.0.0.")
        token, folder = variable(TOKEN_VARIABLE), data_dir or config.absolute().parent
        settings = Settings(
            config, folder, token or secrets.token_urlsafe(32), variable(WEBHOOK_VARIABLE), tuple(allow or ()), max_lag
        )
        _run(settings, host, port, shows_token=token is None)
    except (TailraceError, OSError) as error:
        fail(str(error), EXIT_USAGE if isinstance(error, UsageError) else EXIT_FAILED)


def _run(settings: Settings, host: str, port: int, shows_token: bool) -> None:
    from tailrace.server.listening import Listener
    from tailrace.server.logs import json_logs
    from tailrace.server.service import Service

    service = Service(settings)
    listener = Listener(service, host, port)

    def stop(number: int, _: object) -> None:
        listener.stop()
        signal.signal(number, signal.SIG_DFL)  # a second one ends the process at once, and its workers follow

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    if shows_token:  # on stdout, which is not the log
        print(f"{TOKEN_VARIABLE} is not set, so this run has a token of its own. Open the dashboard at")
        print(f"{listener.url}/#token={settings.token}", flush=True)
    with json_logs(service.redact):
        listener.listen()


def serve_worker() -> None:
    """One run of one connection. Only the service starts it."""
    from tailrace.server.worker import work

    work()
