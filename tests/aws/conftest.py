import pytest

from tailrace.clients.aws.access import AwsAccess
from tests.engine.conftest import replica  # noqa: F401 (a fixture)
from tests.sim.server import Server


@pytest.fixture
def answered_by():
    """Gives a client of any service, whose every request gets the same reply."""
    server = Server()

    def client(service, reply, **access):
        server.answer = lambda *_: reply
        return AwsAccess(endpoint=server.url, **access).client(service, "the test's subject")

    yield client
    server.stop()
