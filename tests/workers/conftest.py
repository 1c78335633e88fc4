import pytest

from tailrace.sources import stream_reader
from tests.items import item


@pytest.fixture
def orders(sim, monkeypatch):
    """400 items, in pages of 20, and a stream that began after them."""
    monkeypatch.setattr(stream_reader, "EMPTY_PAGES", 3)
    table = sim.create_table("orders", stream=None, partitions=2)
    for number in range(400):
        table.put(item(str(number), number, email={"S": f"{number}@example.com"}))
    table.enable_stream()
    sim.faults.scan_page_items = 20
    return table
