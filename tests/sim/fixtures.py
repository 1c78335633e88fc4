import time
from types import SimpleNamespace

import pytest

from tailrace.clients.aws import client
from tests.sim import Simulator


@pytest.fixture
def sim(_loopback_only, monkeypatch):
    """A running simulator that new boto3 clients talk to. It names the autouse fixture so as to override it."""
    # Its clock stands still, so a client must not add the real time since the last reply.
    monkeypatch.setattr(client, "time", SimpleNamespace(time=time.time, monotonic=lambda: 0))
    with Simulator(seed=0) as simulator:
        monkeypatch.setenv("AWS_ENDPOINT_URL", simulator.url)
        yield simulator
