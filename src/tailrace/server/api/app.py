"""The web application: its socket, the checks that every request passes, health, metrics and the dashboard."""

import asyncio
import hmac
import ipaddress
import logging
import os
import socket
import time
from collections.abc import Awaitable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
import uvicorn
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, PlainTextResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from prometheus_client import generate_latest
from starlette.datastructures import Headers, MutableHeaders, QueryParams
from starlette.exceptions import HTTPException
from starlette.routing import Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tailrace.errors import BusyError, TailraceError, UsageError
from tailrace.model.secret import SECRET_VARIABLE
from tailrace.server.api import replies, routes, views
from tailrace.server.api.routes import TheService, require_no_stray_query
from tailrace.server.errors import ConflictError, ForbiddenError, NotFoundError, ReadOnlyError
from tailrace.server.metrics import registry_of
from tailrace.server.probes import RefusedChangeError
from tailrace.server.service import Service
from tailrace.server.table_state import HealthStatus
from tailrace.wording import Front, speaking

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
log = logging.getLogger(__name__)
_REQUESTS_GRACE_SECONDS = 3
LARGEST_BODY = 128 * 1024
_LONGEST_TARGET = 4096
_BODY_SECONDS = 10
_OPEN_PATHS = ("/", "/docs", "/openapi.json", "/livez", "/healthz")
_OPEN_FOLDERS = ("/assets/", "/docs/assets/")
_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; style-src 'self'"
)
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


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
    for router in (routes.connection_routes, routes.table_routes):
        app.include_router(router, prefix="/v1", **_guarded)
    app.include_router(_own)
    app.mount("/assets", StaticFiles(directory=_DASHBOARD))
    app.mount("/docs/assets", StaticFiles(directory=str(files("fastapi_offline") / "static")))
    for kind in (TailraceError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(_Gatekeeper, token=service.settings.token)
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
    found += [runner.health(now) for runner in runners if runner.failures]
    found += [
        HealthStatus.STALLED
        for runner in runners
        for table in runner.scrubs.failed()
        if not runner.is_enabled(table.name)
    ]
    stalled, stale = found.count(HealthStatus.STALLED), found.count(HealthStatus.STALE)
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
        return _refusal(
            error.status_code, f"{error.detail}. The API is described at /docs.", headers=_allowed(request, error)
        )
    redact = request.app.state.service.redact
    if isinstance(error, RefusedChangeError):
        listed = views.consequences(error.consequences, redact)
        body = replies.Refusal(code="Refused", message=redact(str(error)), consequences=listed)
        return JSONResponse(body.model_dump(mode="json", exclude_unset=True), 409)
    if isinstance(error, RequestValidationError):
        error = UsageError(" ".join(map(_mistake, error.errors()[:_MISTAKES_SHOWN])))
    assert isinstance(error, TailraceError)
    status, code = next(answer for kind, answer in _REFUSALS.items() if isinstance(error, kind))
    remedy = error.remedy and redact(error.remedy)
    body = replies.Refusal(code=code, message=redact(str(error)), remedy=remedy, setting=error.setting)
    return JSONResponse(body.model_dump(exclude_none=True), status, {"Retry-After": "5"} if status == 429 else None)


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


class HttpServer(uvicorn.Server):
    """The port is taken first, so that a second service fails before it can take over the first one's tables."""

    def __init__(self, service: Service, host: str, port: int) -> None:
        config = uvicorn.Config(
            create_app(service),
            http="h11",
            ws="none",
            loop="asyncio",
            lifespan="on",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_graceful_shutdown=_REQUESTS_GRACE_SECONDS,
        )
        super().__init__(config)
        self._socket = _bound(host, port)
        address, self.port = self._socket.getsockname()[:2]
        self._is_exposed = not ipaddress.ip_address(address).is_loopback
        self.url = f"http://[{address}]:{self.port}" if ":" in address else f"http://{address}:{self.port}"

    def listen(self) -> None:
        """Until `stop` is called."""
        log.info("Listening on %s.", self.url)
        if self._is_exposed:
            log.warning("Other machines can reach it, and the token travels unencrypted. Put a TLS proxy in front.")
        with self._socket:
            self.run([self._socket])
        if not self.started:
            raise TailraceError("The service did not start. The log says why.")
        log.info("Stopped.")

    def stop(self) -> None:
        self.should_exit = True

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They are the caller's. Uvicorn would raise them again at the end, and so spoil the exit status."""
        yield


def _bound(host: str, port: int) -> socket.socket:
    try:
        bound = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise TailraceError(
            f"Cannot listen on {host} port {port}: {reason}.", "Choose another --host or --port."
        ) from None
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a reply's body would wait 40 ms behind its head
    return bound


def _refusal(status: int, message: str, code: str | None = None, headers: dict[str, str] | None = None) -> JSONResponse:
    code = code or HTTPStatus(status).phrase.replace(" ", "")
    return JSONResponse({"code": code, "message": message}, status, headers)


class _Gatekeeper:
    """Every request passes it before any route sees it."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        # Routes match the path as it was sent, so that a name may hold an encoded slash. They decode each name.
        scope["path"] = path = scope["raw_path"].decode("latin-1")

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                policy = _POLICY + (" 'unsafe-inline'" if path == "/docs" else "")  # Swagger UI's styles
                MutableHeaders(scope=message).update({**_HEADERS, "Content-Security-Policy": policy})
            await send(message)

        body = self._objection(scope) or await _body(receive)
        if isinstance(body, JSONResponse):
            # The connection stays open, or a client that is still sending would see a reset instead of this.
            return await body(scope, receive, send_guarded)
        pending: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return pending.pop() if pending else await receive()

        answering = self._app(scope, replay, send_guarded)
        is_dry_run = QueryParams(scope["query_string"]).get("dry_run") == "true"
        with speaking(Front.API):
            return await (_until_abandoned(answering, receive) if is_dry_run else answering)

    def _objection(self, scope: Scope) -> JSONResponse | None:
        headers, path = Headers(scope=scope), scope["path"]
        if len(path) + len(scope["query_string"]) > _LONGEST_TARGET:
            return _refusal(414, f"A URL has at most {_LONGEST_TARGET:,} characters.", "UriTooLong")
        if not (path in _OPEN_PATHS or path.startswith(_OPEN_FOLDERS)):
            if _is_from_another_page(headers):
                return _refusal(403, "The API takes no request from another web page.")
            scheme, _, token = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(token.strip().encode("latin-1"), self._token):
                advice = "Send the service's token in the header Authorization: Bearer TOKEN."
                return _refusal(401, advice, headers={"WWW-Authenticate": "Bearer"})
        return _too_large() if int(headers.get("content-length", "0").split(",")[0]) > LARGEST_BODY else None


async def _until_abandoned(answering: Awaitable[None], receive: Receive) -> None:
    """A dry run reads the source, which is of no use once its caller has gone."""
    answer, leaving = asyncio.ensure_future(answering), asyncio.ensure_future(receive())
    await asyncio.wait([answer, leaving], return_when=asyncio.FIRST_COMPLETED)
    leaving.cancel()
    answer.cancel()
    with suppress(asyncio.CancelledError):
        await answer


def _is_from_another_page(headers: Headers) -> bool:
    """A browser says so itself, which also holds behind a proxy. An older one only names the page's origin."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    try:
        return "origin" in headers and urlsplit(headers["origin"]).netloc != headers.get("host")
    except ValueError:
        return True


async def _body(receive: Receive) -> bytes | JSONResponse:
    body, has_more = b"", True
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            while has_more:
                message = await receive()
                if message["type"] == "http.disconnect":  # half a request must not pass for one with no body
                    return _refusal(400, "The request was cut short.")
                body, has_more = body + message.get("body", b""), message.get("more_body", False)
                if len(body) > LARGEST_BODY:
                    return _too_large()
        if body:
            msgspec.json.decode(body)  # stricter than the routes' parser, which takes NaN and half a surrogate pair
    except TimeoutError:
        return _refusal(408, f"The body did not arrive within {_BODY_SECONDS} seconds.")
    except (ValueError, RecursionError):
        return _refusal(400, "The body must be JSON, in UTF-8.", "InvalidInput")
    return body


def _too_large() -> JSONResponse:
    return _refusal(413, f"A body has at most {LARGEST_BODY // 1024} KB.", "ContentTooLarge")
