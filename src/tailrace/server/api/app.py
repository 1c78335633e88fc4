"""The web application: the API, health checks, metrics, the dashboard and the API's documentation."""

import os
import time
from collections.abc import Mapping
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, PlainTextResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from prometheus_client import generate_latest
from starlette.exceptions import HTTPException
from starlette.routing import Match

from tailrace.errors import BusyError, TailraceError, UsageError
from tailrace.model.secret import SECRET_VARIABLE
from tailrace.server.api import connections, replies, tables, views
from tailrace.server.api.gatekeeper import Gatekeeper, refusal
from tailrace.server.api.parameters import TheService, require_no_stray_query
from tailrace.server.dry_run import RefusedChangeError
from tailrace.server.metrics import registry_of
from tailrace.server.refusals import ConflictError, ForbiddenError, NotFoundError, ReadOnlyError
from tailrace.server.service import Service
from tailrace.server.table_state import Health

_DASHBOARD = Path(__file__).parent.parent / "dashboard"
_REFUSALS = {
    UsageError: (400, "InvalidInput"),
    ForbiddenError: (403, "Forbidden"),
    NotFoundError: (404, "NotFound"),
    ReadOnlyError: (409, "ReadOnly"),
    ConflictError: (409, "Conflict"),
    BusyError: (429, "TooManyRequests"),
    TailraceError: (424, "FailedDependency"),
}
_MISTAKES_SHOWN = 10

_guarded: dict[str, Any] = {
    # The first is for the documentation: the gatekeeper has checked the token.
    "dependencies": [Depends(HTTPBearer(auto_error=False)), Depends(require_no_stray_query)],
    "responses": {"4XX": {"model": replies.Refusal, "description": "Refused. The message names cause and remedy."}},
}
_own = APIRouter(tags=["Service"])


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="Tailrace",
        summary="Replicate Amazon DynamoDB into your warehouse, exactly.",
        version=version("tailrace"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        lifespan=lambda _: service.running(),
    )
    app.state.service, app.state.registry = service, registry_of(service)
    for router in (connections.router, tables.router):
        app.include_router(router, prefix="/v1", **_guarded)
    app.include_router(_own)
    app.mount("/assets", StaticFiles(directory=_DASHBOARD))
    app.mount("/docs/assets", StaticFiles(directory=str(files("fastapi_offline") / "static")))
    for kind in (TailraceError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(Gatekeeper, token=service.settings.token)
    return app


@_own.get("/v1/service", **_guarded)
async def read_service(request: Request, service: TheService) -> replies.Reply[replies.About]:
    about = replies.About(
        version=request.app.version,
        file=service.file.path.name,
        read_only=not service.file.is_writable(),
        file_error=service.file_error,
        can_hash=bool(os.environ.get(SECRET_VARIABLE, "").strip()),
    )
    return replies.Reply(data=about)


@_own.get("/metrics", response_class=PlainTextResponse, **_guarded)
async def read_metrics(request: Request) -> Response:
    """In Prometheus's text format."""
    return Response(generate_latest(request.app.state.registry), media_type="text/plain; version=0.0.4; charset=utf-8")


@_own.head("/livez", include_in_schema=False)
@_own.get("/livez")
async def is_alive() -> replies.Done:
    """It needs no token."""
    return replies.Done(message="The process lives.")


@_own.head("/healthz", include_in_schema=False)
@_own.get("/healthz", responses={503: {"model": replies.Wellbeing, "description": "A table is stalled or stale."}})
async def is_healthy(service: TheService, response: Response) -> replies.Wellbeing:
    """It needs no token, so it names nothing."""
    now, runners = time.time(), service.runners.values()
    found = [runner.health_of(table, now) for runner in runners for table in runner.tables]
    found += [runner.health(now) for runner in runners if runner.trouble]
    found += [
        Health.STALLED for runner in runners for table in runner.scrubs.failed() if not runner.is_enabled(table.name)
    ]
    stalled, stale = found.count(Health.STALLED), found.count(Health.STALE)
    response.status_code = 503 if stalled or stale else 200
    return replies.Wellbeing(
        status="failing" if stalled or stale else "ok", stalled=stalled, stale=stale, outages=views.outages(runners)
    )


@_own.get("/", include_in_schema=False)
async def dashboard() -> Response:
    return FileResponse(_DASHBOARD / "index.html")


@_own.get("/docs", include_in_schema=False)
async def documentation() -> Response:
    return FileResponse(_DASHBOARD / "docs.html")


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(
            error.status_code, f"{error.detail}. The API is described at /docs.", headers=_allowed(request, error)
        )
    if isinstance(error, RefusedChangeError):
        redact = request.app.state.service.redact
        listed = views.consequences(error.consequences, redact)
        body = replies.Refusal(code="Refused", message=redact(str(error)), consequences=listed)
        return JSONResponse(body.model_dump(mode="json"), 409)
    if isinstance(error, RequestValidationError):
        status, code, message = 400, "InvalidInput", " ".join(map(_mistake, error.errors()[:_MISTAKES_SHOWN]))
    else:
        status, code = next(answer for kind, answer in _REFUSALS.items() if isinstance(error, kind))
        message = str(error)
    headers = {"Retry-After": "5"} if status == 429 else None
    return refusal(status, request.app.state.service.redact(message), code, headers)


def _allowed(request: Request, error: HTTPException) -> dict[str, str] | None:
    """The router names only the methods of the first route with that path."""
    if error.status_code != 405:
        return None
    methods = [
        method
        for method in ("GET", "HEAD", "POST", "PATCH", "DELETE")
        if any(route.matches({**request.scope, "method": method})[0] is Match.FULL for route in request.app.routes)
    ]
    return {"Allow": ", ".join(methods)}


def _mistake(error: Mapping[str, Any]) -> str:
    """Without the value, which may be a secret in the wrong place."""
    if error["loc"] == ("body",):
        return "The body must be a JSON object, sent as Content-Type: application/json."
    problem = "The API takes no such key" if error["type"] == "extra_forbidden" else error["msg"]
    return f"{'.'.join(map(str, error['loc'][1:]))[:300]}: {problem}."
