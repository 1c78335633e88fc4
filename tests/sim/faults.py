"""What can be made to go wrong."""

from dataclasses import dataclass


@dataclass(slots=True)
class Faults:
    """Floats are probabilities, for each call unless a comment says otherwise."""

    throttle: float = 0.0
    server_error: float = 0.0
    dropped_connection: float = 0.0  # before the request takes effect, or halfway through its answer
    hollow_reply: float = 0.0  # a proxy answers `200 {}`, before the request takes effect or after
    html_reply: float = 0.0  # likewise, with a web page
    cut_reply: float = 0.0  # the body ends early, with neither a length nor a checksum to show it
    trickle: float = 0.0  # the reply comes at a byte a second, for as long as this is set
    empty_page: float = 0.0  # Scan and GetRecords
    max_empty_pages: int = 3  # injected at any one position
    short_page: float = 0.0  # Scan and GetRecords
    expired_iterator: float = 0.0
    unprocessed_keys: float = 0.0
    unprocessed_items: float = 0.0
    failed_put: float = 0.0  # for each record of a PutRecords
    late_shard: float = 0.0  # for each child shard, when it is made
    stale_open: float = 0.0  # for each shard, when it closes
    shuffled_listing: bool = False
    listing_page_size: int = 100
    scan_page_items: int | None = None
    records_page_size: int = 1000
    lingering_shards: bool = False
    unordered_sequences: bool = False
