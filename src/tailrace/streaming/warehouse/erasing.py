"""The records of items that `tailrace erase` has removed from the snapshot."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing

from tailrace.model.checkpoint import timestamp
from tailrace.runtime import Runtime
from tailrace.streaming.warehouse import scrubbing
from tailrace.streaming.warehouse.definition import Views
from tailrace.streaming.warehouse.scrubbing import Selection
from tailrace.streaming.warehouse.session import Session, connected, snapshot_destination

_KEYS_A_STATEMENT = 1_000


class Erasures:
    def __init__(self, views: Views, dest: str, runtime: Runtime) -> None:
        self._place = views, dest, runtime
        with closing(snapshot_destination(views, dest, runtime)) as destination:
            self._times = destination.erasures() if destination.peek() else {}
        self.latest = max(self._times.values(), default=None)

    def time_of(self, key_digest: str) -> float | None:
        """The item's changes up to then are erased."""
        return self._times.get(bytes.fromhex(key_digest))

    def count_records(self) -> int:
        if self.latest is None:
            return 0
        with connected(*self._place) as session:
            return scrubbing.tally(session, list(self._records(session))).records

    def delete_records(self) -> int:
        """The delete goes too. The snapshot has no live row of the item, so nothing takes its place."""
        with connected(*self._place) as session:
            return scrubbing.delete(session, list(self._records(session)))

    def _records(self, session: Session) -> Iterator[Selection]:
        records = session.views.qualified(session.views.names.records)
        keys = defaultdict(list)
        for (key,) in session.query(f"SELECT DISTINCT _tailrace_key FROM {records} WHERE _tailrace_event = 'REMOVE'"):
            if (time := self.time_of(key)) is not None:
                keys[time].append(f"'{key}'")  # the view admits only hex
        for time, listed in keys.items():
            for start in range(0, len(listed), _KEYS_A_STATEMENT):
                yield Selection(
                    f"SELECT shard_id, sequence_number, _tailrace_arrived AS arrived FROM {records} "
                    f"WHERE _tailrace_key IN ({', '.join(listed[start : start + _KEYS_A_STATEMENT])}) "
                    "AND COALESCE(_tailrace_time, _tailrace_arrived) <= CAST($1 AS TIMESTAMP)",
                    (str(timestamp(time)),),
                )
