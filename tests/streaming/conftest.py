import time
from functools import cache

import pytest
from botocore.loaders import create_loader

from tailrace.runtime import Runtime
from tailrace.streaming.warehouse import views
from tests.streaming.sites import SECRET, Site

_shared_loader = cache(create_loader)


@pytest.fixture
def quick_commands(monkeypatch):
    """Each command has its own session, and reading AWS's models for each would take most of the time."""
    sleep = Runtime.sleep
    monkeypatch.setattr("botocore.session.create_loader", _shared_loader)
    monkeypatch.setattr(Runtime, "sleep", lambda self, wait: None if wait > 10 else sleep(self, wait))


@pytest.fixture
def site(ministack, monkeypatch, quick_commands):
    monkeypatch.setenv("TAILRACE_HASH_SECRET", SECRET)
    return Site(ministack)


@pytest.fixture
def one_clock(monkeypatch, quick_commands):
    """Here Kinesis and DynamoDB share a clock, so a snapshot need only wait for its whole seconds."""
    sleep = Runtime.sleep
    monkeypatch.setattr(views, "CLOCK_MARGIN_SECONDS", 0)
    monkeypatch.setattr(Runtime, "sleep", lambda self, wait: time.sleep(3) if wait > 10 else sleep(self, wait))
