from contextlib import closing

import boto3
import pytest

from tailrace.model.secret import SECRET_VARIABLE
from tailrace.runtime import Runtime
from tests.streaming.views.pipeline import SECRET, Pipeline


@pytest.fixture(scope="session")
def clients(ministack_url):
    aws = boto3.Session("test", "test", region_name="us-east-1")
    return [aws.client(service, endpoint_url=ministack_url) for service in ("dynamodb", "kinesis", "s3")]


@pytest.fixture
def pipeline(clients, ministack, redshift_warehouse, monkeypatch):
    monkeypatch.setenv(SECRET_VARIABLE, SECRET)
    with closing(Runtime()) as runtime:
        yield Pipeline(clients, redshift_warehouse, runtime)
