"""DynamoDB's Kinesis destination orders changes by their time alone. Where two of a key share one, the item decides."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence

from tailrace.decode.batch import Batch, each_header
from tailrace.model.changes import Change, Changes, above_ties, deletion, time_part
from tailrace.model.keys import Key, key_digest
from tailrace.model.values import Item
from tailrace.replica.replica import Replica
from tailrace.sources.fetch import Fetcher

log = logging.getLogger(__name__)


class Ties:
    def __init__(
        self, replica: Replica, key: Key, fetcher: Fetcher | None, prepare: Callable[[Changes], Batch]
    ) -> None:
        self.unsettled = 0
        self._replica = replica
        self._key = key
        self._fetcher = fetcher
        self._prepare = prepare

    def settled(self, batches: list[Batch]) -> list[Batch]:
        """With what must be committed too. It runs between commits, so each earlier change is here or stored."""
        tied = self._tied(batches)
        if not tied:
            return batches
        if self._fetcher is None:
            self.unsettled += len(tied)
            log.warning("%s item(s) changed twice at one time, and only ?table= could tell which was last.", len(tied))
            return batches
        items = self._fetcher.fetch(key for key, _, _ in tied)
        changes = []
        for key, version, time in tied:
            # The item may be newer than the tie. Then a later record follows.
            item = items.get(key_digest(key, self._key))
            changes.append(Change(item, version, time=time) if item else deletion(key, None, version, time))
        return [*batches, self._prepare(changes)]

    def _tied(self, batches: Sequence[Batch]) -> list[tuple[Item, str, float]]:
        """Each key, with the version that outranks its tie, and the time."""
        arrived: dict[bytes, dict[str, tuple[Item, float]]] = defaultdict(dict)
        for batch in batches:
            for group in batch.groups.values() if batch.timed_keys else ():
                for header in each_header(group.headers):
                    if key := batch.timed_keys.get(header.version):
                        arrived[header.key][header.version] = key, header.time
        stored = self._replica.versions(arrived) if arrived else {}
        tied = []
        for digest, changes in arrived.items():
            versions = {*changes, stored.get(digest, "")}
            latest, highest = max(changes), max(versions)
            if sum(time_part(version) == time_part(highest) for version in versions) > 1:
                key, time = changes[latest]
                tied.append((key, above_ties(highest), time))
        return tied
