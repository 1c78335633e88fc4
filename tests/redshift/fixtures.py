import os
from functools import cache

import pytest
from botocore.loaders import create_loader

from tailrace.clients.sql.redshift import PASSWORD_VARIABLE
from tests.redshift.standin.cluster import PASSWORD, running_cluster
from tests.redshift.warehouse import throwaway_warehouse

# Each statement takes a real warehouse up to seconds.
LIVE_REDSHIFT = pytest.param("live_redshift", marks=[pytest.mark.live, pytest.mark.timeout(3600)])

_shared_loader = cache(create_loader)  # or reading AWS's models for each session would take half of the time


@pytest.fixture(scope="session")
def redshift_server(postgres_server, ministack_url, tmp_path_factory):
    with running_cluster(postgres_server, ministack_url, tmp_path_factory.mktemp("redshift")) as cluster:
        cluster.s3.create_bucket(Bucket="staging")
        yield cluster


@pytest.fixture
def cluster(redshift_server, monkeypatch):
    """The stand-in, as new, with its password in the environment."""
    monkeypatch.setenv(PASSWORD_VARIABLE, PASSWORD)
    monkeypatch.setattr("botocore.session.create_loader", _shared_loader)
    redshift_server.reset()
    return redshift_server


@pytest.fixture
def redshift_warehouse(cluster):
    with throwaway_warehouse(cluster.url(), "s3://staging/tailrace") as warehouse:
        yield warehouse


@pytest.fixture
def live_redshift_warehouse():
    location, staging = map(os.environ.get, ("TAILRACE_LIVE_REDSHIFT", "TAILRACE_LIVE_STAGING"))
    if not (location and staging):
        pytest.fail("Set TAILRACE_LIVE_REDSHIFT to a redshift:// URL and TAILRACE_LIVE_STAGING to an s3:// one.")
    with throwaway_warehouse(location, staging) as warehouse:
        yield warehouse
