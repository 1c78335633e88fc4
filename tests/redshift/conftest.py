import pytest

from tailrace.destinations.sql.server import warn_once
from tests.destinations.replica import Replica


@pytest.fixture
def warehouse(redshift_warehouse):
    warn_once.cache_clear()
    return redshift_warehouse


@pytest.fixture
def orders(warehouse):
    return Replica(warehouse)
