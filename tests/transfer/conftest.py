import pytest

from tests.engine.virtual import VirtualRuntime


@pytest.fixture
def runtime(sim):
    return VirtualRuntime(sim)
