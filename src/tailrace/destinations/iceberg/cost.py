"""What the requests of a follower cost, at the list prices of us-east-1."""

from typing import NamedTuple

from tailrace.destinations.iceberg.partitions import TARGET_FILE_BYTES
from tailrace.model.checkpoint import HEARTBEAT_SECONDS

_MONTH_SECONDS = 30 * 24 * 3600
_WRITE_USD, _READ_USD = 0.005 / 1000, 0.0004 / 1000
_SHORTEST_COMMIT_SECONDS = 1  # its requests follow each other


class Requests(NamedTuple):
    """How many there are to S3 and to the catalog, for a table without history or a split."""

    writes: int
    reads: int
    to_catalog: int


class Bill(NamedTuple):
    commit: Requests
    """With one data file and one delete file."""
    heartbeat: Requests
    catalog_usd: float
    """For each request."""

    def usd(self, requests: Requests) -> float:
        return requests.writes * _WRITE_USD + requests.reads * _READ_USD + requests.to_catalog * self.catalog_usd


def monthly_cost(bill: Bill, interval: float) -> str:
    commits = _MONTH_SECONDS / max(interval, _SHORTEST_COMMIT_SECONDS)
    busy, idle = (
        commits * bill.usd(bill.commit),
        _MONTH_SECONDS / (HEARTBEAT_SECONDS + interval) * bill.usd(bill.heartbeat),
    )
    each_file = f"{commits * _WRITE_USD:,.2f} for each {TARGET_FILE_BYTES // 2**20} MB of the table"
    return (
        f"Requests come to about USD {busy:,.2f} a month with a commit every {interval:g} s, and {idle:,.2f} while "
        f"idle. Add {each_file}, if changes reach all of it."
    )
