"""What routes take from a request's path. Routes are coroutines, so that only the event loop touches the state."""

from typing import Annotated
from urllib.parse import unquote

from fastapi import Depends, Path, Query, Request
from pydantic import AfterValidator

from tailrace.errors import UsageError
from tailrace.server.refusals import NotFoundError
from tailrace.server.runner import Runner
from tailrace.server.service import Service

Name = Annotated[str, AfterValidator(unquote), Path()]
IsDryRun = Annotated[bool, Query(description="Change nothing, and answer with the consequences.")]


async def require_no_stray_query(request: Request) -> None:
    """Or a mistyped dry run, or one that the route does not have, would be carried out."""
    if request.method != "GET":
        known = {parameter.alias for parameter in request.scope["route"].dependant.query_params}
        if not known.issuperset(request.query_params):
            allowed = f"only the query parameter {', '.join(sorted(known))}" if known else "no query parameter"
            raise UsageError(f"This request takes {allowed}.")


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]


async def _runner(service: TheService, connection: Name) -> Runner:
    return service.runner(connection)


TheRunner = Annotated[Runner, Depends(_runner)]


def require_known(runner: Runner, table: str) -> str:
    if table not in runner.known_tables():
        raise NotFoundError(f"Connection {runner.connection.name} knows no table {table}. If it is new, reload them.")
    return table


async def _table(runner: TheRunner, table: Name) -> str:
    return require_known(runner, table)


KnownTable = Annotated[str, Depends(_table)]
