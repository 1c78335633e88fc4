"""Bringing the tables back in step where the streams cannot: after a gap, and after a rollback."""

import logging

from tailrace.migrate.comparison import Comparison
from tailrace.migrate.keyset import KeySet
from tailrace.migrate.lines import Kind
from tailrace.migrate.relay import Relay

log = logging.getLogger(__name__)


def repair_gap(relay: Relay, allow_deletes: bool = False) -> int:
    """Returns how many keys differed. The new captures are running, and applying stops where the old ones ended."""
    if (end := relay.state.repair_at) is None:
        return 0
    log.warning("%s Comparing the tables to repair that.", relay.state.gap)
    relay.until(lambda: relay.carrier.first_unapplied() >= end)
    compared = Comparison(relay, mends=lambda key: True).of_tables(allow_deletes)
    relay.commit(repair_at=None)
    return compared.repaired


def adopt_stragglers(relay: Relay) -> None:
    """What was written to the source after cutover is right again once the application is back there."""
    if span := relay.state.unadopted:
        Comparison(relay, mends=lambda key: True).of_keys(KeySet(relay).add_found({Kind.STRAGGLER}, span))
        relay.commit(unadopted=None)
