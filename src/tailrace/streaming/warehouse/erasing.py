"""The records of items that `tailrace erase` has removed from the snapshot."""

import math
from base64 import b64decode
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial

from tailrace.decode.rows import members_of, typed
from tailrace.model import erasures
from tailrace.model.checkpoint import timestamp
from tailrace.model.keys import part_digests
from tailrace.model.values import Value
from tailrace.runtime import Runtime
from tailrace.streaming.warehouse import scrubbing
from tailrace.streaming.warehouse.definition import Views
from tailrace.streaming.warehouse.scrubbing import Selection
from tailrace.streaming.warehouse.session import Session, connected, snapshot_destination
from tailrace.streaming.warehouse.statements import is_a_change

_KEYS_A_STATEMENT = 1_000


class Erasures:
    def __init__(self, views: Views, dest: str, runtime: Runtime) -> None:
        self._place = views, dest, runtime
        with closing(snapshot_destination(views, dest, runtime)) as destination:
            known = destination.erasures()
        self.latest = known.latest if known.times else None
        self.time_of = partial(erased_at, known)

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
        for key, parts in session.query(
            "SELECT DISTINCT CAST(m.payload.key_digest AS VARCHAR(32)), JSON_SERIALIZE(m.payload.keys) "
            f"FROM {session.views.qualified(session.views.names.stream)} AS m WHERE {is_a_change(session.views)} "
            "AND CAST(m.payload.event_name AS VARCHAR(6)) = 'REMOVE'"
        ):
            if (time := self.time_of(key, parts)) is not None:
                keys[time].append(f"'{key}'")  # the view admits only hex
        for time, listed in keys.items():
            for start in range(0, len(listed), _KEYS_A_STATEMENT):
                yield Selection(
                    f"SELECT shard_id, sequence_number, _tailrace_arrived AS arrived FROM {records} "
                    f"WHERE _tailrace_key IN ({', '.join(listed[start : start + _KEYS_A_STATEMENT])}) "
                    "AND COALESCE(_tailrace_time, _tailrace_arrived) <= CAST($1 AS TIMESTAMP)",
                    (str(timestamp(time)),),
                )


def erased_at(known: erasures.Erasures, key_digest: str, keys: str | bytes) -> float | None:
    """The item's changes up to then are erased. The other two are those members of its record."""
    digests = [bytes.fromhex(key_digest)]
    for name, member in members_of(keys).items():
        readings = [value := typed(member)]
        with suppress(ValueError):  # JSON does not tell binary from its base64 text
            readings += [Value(B=b64decode(value.S, validate=True))] if value.S else []
        digests += [digest for reading in readings for digest in part_digests({name: reading}, [name])]
    time = known.time_of(digests)
    return time if math.isfinite(time) else None
