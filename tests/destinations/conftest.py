import pytest

from tests.destinations.replica import Replica
from tests.redshift.fixtures import LIVE_REDSHIFT


@pytest.fixture(params=["duckdb", "postgres", "redshift", "store", "iceberg", LIVE_REDSHIFT])
def warehouse(request, warehouse_of):
    """An empty database of each kind."""
    return warehouse_of(request.param)


@pytest.fixture
def orders(warehouse):
    return Replica(warehouse)
