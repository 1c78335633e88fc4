import json
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer

import boto3
import psycopg
import pytest

from tailrace.clients.sql.redshift import RedshiftAddress
from tests.backfill.scenes import Scene
from tests.cli.conftest import run, shell  # noqa: F401 (fixtures)
from tests.redshift.standin.dialect import TEMPLATE


@cache
class _SharedSession(boto3.Session):
    def client(self, service, **options):
        if service != "s3" or options.get("endpoint_url"):
            return super().client(service, **options)
        if not hasattr(self, "s3"):  # every test has the same ministack
            self.s3 = super().client(service, **options)
        return self.s3


@pytest.fixture(autouse=True)
def _one_aws_session(monkeypatch):
    """A new session and client read the description of S3 again, which takes longer than a small backfill."""
    monkeypatch.setattr(boto3, "Session", _SharedSession)


@pytest.fixture(scope="session")
def databases(postgres_server, redshift_server):
    """One of each kind for all tests, since emptying a database is quicker than making one."""
    return postgres_server.create_database(), postgres_server.create_database(f"TEMPLATE {TEMPLATE}")


@pytest.fixture
def postgres(databases, postgres_server, cluster, ministack_url, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", ministack_url)
    url = postgres_server.url(databases[0])
    with psycopg.connect(url, autocommit=True) as connection:
        yield Scene(cluster.s3, url, connection)


@pytest.fixture
def redshift(databases, cluster, ministack_url, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", ministack_url)
    url = cluster.url(databases[1], endpoint=None)
    with RedshiftAddress.parse(url).connect() as connection:
        yield Scene(cluster.s3, url, connection)


@pytest.fixture(params=["postgres", "redshift"])
def scene(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def firehose(monkeypatch):
    """Descriptions by name. ministack answers with a stream's configuration instead, which has other fields."""
    streams = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            name = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["DeliveryStreamName"]
            destinations = [{"RedshiftDestinationDescription": streams.get(name)}]
            found = {"DeliveryStreamDescription": {"VersionId": "2", "Destinations": destinations}}
            reply = json.dumps(found if name in streams else {"__type": "ResourceNotFoundException"}).encode()
            self.send_response(200 if name in streams else 400)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL_FIREHOSE", f"http://127.0.0.1:{server.server_port}")
        yield streams
        server.shutdown()
