"""A shorter way for the calls that a job repeats without end: botocore takes five times the CPU for an empty page.

botocore makes the first call of an operation, which shows where that goes and how it is signed. Later ones differ only
in their body and time. They use botocore's own credentials and connections, and its parser for a refusal.
"""

import hmac
import http.client
import re
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from typing import Any, TypedDict
from urllib.parse import urlsplit

import msgspec
import urllib3.exceptions
from botocore import exceptions, xform_name
from botocore.parsers import create_parser

from tailrace.deadline import Deadline

_OPERATIONS = {
    "dynamodb": ("BatchWriteItem", "DescribeTable", "Scan"),
    "dynamodb-streams": ("DescribeStream", "GetRecords", "GetShardIterator"),
}
_ALGORITHM = "AWS4-HMAC-SHA256"
_SCOPE = re.compile(rf"{_ALGORITHM} Credential=[^/]*/\d+/([^/]+)/([^/]+)/aws4_request,")
_PLAIN_HEAD = re.compile(rb"HTTP/1\.1 200 [^\r\n]*\r\n((?:[\w-]+:[^\r\n]*\r\n)+)\r\n")
_HEADER = re.compile(r"([\w-]+):([^\r]*)\r\n")
_OWN_HEADERS = (
    "authorization",
    "content-length",
    "x-amz-date",
    "x-amz-security-token",
    "amz-sdk-invocation-id",
    "x-amzn-trace-id",
)


class _Tables(TypedDict, total=False):
    """The parts of a request that name tables."""

    TableName: str
    RequestItems: dict[str, msgspec.Raw]


@dataclass(frozen=True)
class Route:
    """What all requests of one operation have in common."""

    url: str
    host: str
    region: str
    service: str
    headers: dict[str, str]
    """By their names in lower case."""

    def request(self, body: bytes, credentials: Any, now: float) -> bytes:
        """All of it, signed with Signature Version 4."""
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))
        headers = {**self.headers, "host": self.host, "x-amz-date": stamp}
        if credentials.token:
            headers["x-amz-security-token"] = credentials.token.strip()
        names = sorted(name for name in headers if name in ("content-type", "host") or name.startswith("x-amz-"))
        lines, signed = "".join(f"{name}:{headers[name]}\n" for name in names), ";".join(names)
        canonical = f"POST\n/\n\n{lines}\n{signed}\n{sha256(body).hexdigest()}"
        scope = f"{stamp[:8]}/{self.region}/{self.service}/aws4_request"
        text = f"{_ALGORITHM}\n{stamp}\n{scope}\n{sha256(canonical.encode()).hexdigest()}"
        signer = _signer(credentials.secret_key, scope).copy()
        signer.update(text.encode())
        signature = signer.hexdigest()
        headers["authorization"] = (
            f"{_ALGORITHM} Credential={credentials.access_key}/{scope}, SignedHeaders={signed}, Signature={signature}"
        )
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"POST / HTTP/1.1\r\n{head}content-length: {len(body)}\r\n\r\n".encode() + body


@lru_cache(maxsize=16)
def _signer(secret: str, scope: str) -> hmac.HMAC:
    """To be copied for each request. `hmac.digest` would hand the interpreter to another thread every time."""
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return hmac.new(key, digestmod="sha256")


class Shortcut:
    """Of one boto3 client."""

    def __init__(self, boto_client: Any) -> None:
        self._boto = boto_client
        self._session = boto_client._endpoint.http_session
        self._known: dict[str, tuple[Route, Any, Any]] = {}
        """By the name of boto3's method: the route, the pool of connections, and botocore's model of the operation."""
        service = boto_client.meta.service_model.service_id.hyphenize()
        for operation in _OPERATIONS.get(service, ()):
            boto_client.meta.events.register(f"before-send.{service}.{operation}", self._learn)

    def send(self, method: str, arguments: dict[str, Any]) -> tuple[Any, dict[str, Any]] | None:
        """Returns the operation's model, and the reply as botocore's parsers take it. It raises botocore's errors.

        None if the call is for botocore to make.
        """
        if not (known := self._known.get(method)) or _is_elsewhere(arguments):
            return None
        route, pool, model = known
        credentials = self._boto._get_credentials().get_frozen_credentials()
        request = route.request(arguments.get("Raw") or msgspec.json.encode(arguments), credentials, time.time())
        connection, is_reusable = pool._get_conn(), False
        try:
            if not connection.sock:
                _connect(connection, route.url)
            connection.sock.settimeout(Deadline("AWS").remaining())  # the last reply has left it the rest of its own
            with suppress(BrokenPipeError, ConnectionResetError):  # a refusal may come before the body is read
                connection.sock.sendall(request)
            response, is_reusable = _receive(connection.sock)
        except exceptions.SSLError:  # it is an OSError too
            raise
        except TimeoutError as error:
            raise exceptions.ReadTimeoutError(endpoint_url=route.url, error=error) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise exceptions.ConnectionClosedError(endpoint_url=route.url, error=error) from None
        finally:
            if not is_reusable:
                connection.close()
            pool._put_conn(connection)
        return model, response

    def close(self) -> None:
        """Close the client too. A pool ends its connections only once nothing refers to it."""
        self._known.clear()
        self._boto.close()

    def _learn(self, request: Any, event_name: str, **_: Any) -> None:
        """A request that goes through a proxy, or is in any other way unusual, stays with botocore."""
        headers = {name.lower(): _text(value) for name, value in request.headers.items()}
        scope, url = _SCOPE.match(headers.get("authorization", "")), urlsplit(request.url)
        if not scope or url.path != "/" or url.query or self._session._proxy_config.proxy_url_for(request.url):
            return
        if "json" not in headers["content-type"] or _is_elsewhere(msgspec.json.decode(request.body, type=_Tables)):
            return
        common = {name: value for name, value in headers.items() if name not in _OWN_HEADERS}
        route = Route(request.url, url.netloc, scope[1], scope[2], {**common, "accept-encoding": "identity"})
        pool = self._session._get_connection_manager(request.url).connection_from_url(request.url)
        self._session._setup_ssl_cert(pool, request.url, self._session._verify)
        operation = event_name.rpartition(".")[2]
        self._known[xform_name(operation)] = route, pool, self._boto.meta.service_model.operation_model(operation)


def parsed(model: Any, response: dict[str, Any]) -> dict[str, Any]:
    """Raises botocore's error for a refusal."""
    reply: dict[str, Any] = create_parser("json").parse(response, model.output_shape)
    if response["status_code"] >= 300:
        raise exceptions.ClientError(reply, model.name)  # type: ignore[arg-type]
    return reply


def _receive(socket: Any) -> tuple[dict[str, Any], bool]:
    """Also returns whether the connection can be used again."""
    with http.client.HTTPResponse(socket, method="POST") as reply:
        if plain := _PLAIN_HEAD.match(reply.fp.peek()):  # the library's parser would take a third of a poll's CPU
            headers = {name.lower(): value.strip() for name, value in _HEADER.findall(plain[1].decode("latin-1"))}
            length = headers.get("content-length", "")
            if length.isdecimal() and "transfer-encoding" not in headers:
                reply.fp.read(plain.end())
                if len(body := reply.fp.read(int(length))) < int(length):
                    raise http.client.IncompleteRead(b"")
                is_reusable = "close" not in headers.get("connection", "").lower()
                return {"status_code": 200, "headers": headers, "body": body}, is_reusable
        reply.begin()
        headers = {name.lower(): value for name, value in reply.headers.items()}
        return {"status_code": reply.status, "headers": headers, "body": reply.read()}, not reply.will_close


def _connect(connection: Any, url: str) -> None:
    try:
        connection.connect()
    except ssl.SSLError as error:
        raise exceptions.SSLError(endpoint_url=url, error=error) from None
    except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
        raise exceptions.EndpointConnectionError(endpoint_url=url, error=error) from None


def _is_elsewhere(arguments: Mapping[str, Any]) -> bool:
    """A table that is named by its ARN is reached at the endpoint of its own account."""
    return any(name.startswith("arn:") for name in (arguments.get("TableName", ""), *arguments.get("RequestItems", ())))


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value
