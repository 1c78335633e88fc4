"""Runs a test under each decoder."""

import pytest

from tailrace.decode import decoder, fingerprints
from tailrace.model.changes import RawChanges
from tests.prerequisites import lacking

_OTHER_DESTINATIONS = ("postgres", "redshift", "live_redshift", "store", "iceberg")


def require_compiled():
    if decoder.LOAD_FAILURE:
        pytest.fail(f"The compiled decoder cannot be loaded: {decoder.LOAD_FAILURE}")
    if not decoder.IS_COMPILED:
        lacking("The compiled decoder is not built: install a C compiler and Python's headers, and run make again.")


@pytest.fixture(params=["compiled", "python"])
def each_decoder(request, monkeypatch):
    """The test fails unless it decodes a page of JSON in this process, and that decoder takes every such page."""
    if request.param == "compiled":
        require_compiled()
    else:
        monkeypatch.setattr(decoder, "IS_COMPILED", False)
    compiled_pages, used = decoder.compiled_pages, set()

    def watched(changes, transform, **outputs):
        pages = compiled_pages(changes, transform, **outputs)
        if isinstance(changes, RawChanges) and changes:
            used.add("python" if pages is None else "compiled")
        return pages

    for module in (decoder, fingerprints):
        monkeypatch.setattr(module, "compiled_pages", watched)
    yield
    assert used == {request.param}


def repeats_a_decoder(parameters):
    """A batch is the same for every destination, so DuckDB's is enough for the second decoder."""
    is_second = decoder.IS_COMPILED and parameters.get("each_decoder") == "python"
    return is_second and any(each in _OTHER_DESTINATIONS for each in parameters.values())
