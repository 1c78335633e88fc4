"""The purge of records that hold masked values or erased items. A materialized view allows only deletes."""

import json
import math
from base64 import b64decode
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import datetime
from functools import partial
from typing import NamedTuple

from tailrace.decode.masks import Mask
from tailrace.decode.rows import members_of, typed
from tailrace.errors import UsageError
from tailrace.model.checkpoint import timestamp
from tailrace.model.erasures import Erasures
from tailrace.model.keys import part_digests
from tailrace.model.revision import added_masks
from tailrace.model.rules import Rules
from tailrace.model.sequences import batches
from tailrace.model.values import Value
from tailrace.runtime import Runtime
from tailrace.streaming.forwarder.items import rules_of
from tailrace.streaming.forwarder.records import IMAGES
from tailrace.streaming.warehouse.session import Session, connected, snapshot_destination
from tailrace.streaming.warehouse.views import Views, delete_from_view, is_a_change, refresh_view

_MASKS = "COALESCE(JSON_SERIALIZE(m.payload.masks), '')"
_IDENTITY = "m.shard_id, m.sequence_number, m.approximate_arrival_timestamp AS arrived"

_KEYS_A_STATEMENT = 1_000


class RecordQuery(NamedTuple):
    """Of records, with the columns of `_IDENTITY`."""

    sql: str
    parameters: tuple[str, ...] = ()

    def before(self, time: datetime) -> "RecordQuery":
        condition = f"e.arrived < CAST(${len(self.parameters) + 1} AS TIMESTAMP)"
        return RecordQuery(f"SELECT * FROM ({self.sql}) AS e WHERE {condition}", (*self.parameters, str(time)))


class RecordCount(NamedTuple):
    records: int
    last_arrival: datetime | None


def unmasked_records(session: Session) -> list[RecordQuery]:
    """Each record says which masks it was sent with, so no clock has to tell the old ones from the new."""
    return list(_unmasked(session)) if session.views.rules.masked else []


def unreadable_records(session: Session) -> RecordQuery:
    """Nobody can tell what they hold."""
    views = session.views
    stream = views.qualified(views.names.stream)
    return RecordQuery(f"SELECT {_IDENTITY} FROM {stream} AS m WHERE NOT {is_a_change(views)}")


def count_records(session: Session, selections: list[RecordQuery]) -> RecordCount:
    rows = [session.query(f"SELECT COUNT(*), MAX(arrived) FROM ({sql}) AS s", *values)[0] for sql, values in selections]
    return RecordCount(sum(count for count, _ in rows), max((last for _, last in rows if last), default=None))


def delete_records(session: Session, selections: list[RecordQuery]) -> int:
    """Returns how many there were."""
    deleted = 0
    for selection in selections:
        if count := count_records(session, [selection]).records:  # a DELETE locks the view, even if it finds nothing
            session.query(delete_from_view(session.views, f"({selection.sql})"), *selection.parameters)
            deleted += count
    return deleted


def catch_up(session: Session, to: datetime) -> None:
    """One refresh may take only part of a backlog."""
    views, counts = session.views, [-2, -1]
    stream = views.qualified(views.names.stream)
    while counts[-1] != counts[-2]:
        session.query(refresh_view(views))
        select = f"SELECT COUNT(*) FROM {stream} WHERE approximate_arrival_timestamp < CAST($1 AS TIMESTAMP)"
        counts.append(session.query(select, to)[0][0])


def _unmasked(session: Session) -> Iterator[RecordQuery]:
    views = session.views
    stream, is_valid = views.qualified(views.names.stream), is_a_change(views)
    attributes = "\nUNION ALL\n".join(
        f"SELECT {_IDENTITY}, attribute FROM {stream} AS m, UNPIVOT m.payload.{image} AS val AT attribute\n"
        f"WHERE {_MASKS} = $1 AND {is_valid}"
        for image in IMAGES
    )
    for (masks,) in session.query(f"SELECT DISTINCT {_MASKS} FROM {stream} AS m WHERE {is_valid}"):
        if not (lacking := added_masks(_rules(masks), views.rules)).masked:
            continue
        mask = Mask(lacking.block, lacking.hash, b"")
        held = session.query(f"SELECT DISTINCT attribute FROM ({attributes}) AS a", masks)
        if names := sorted(name for (name,) in held if mask.touches(name)):
            places = ", ".join(f"${place}" for place in range(2, len(names) + 2))
            select = f"SELECT DISTINCT shard_id, sequence_number, arrived FROM ({attributes}) AS a"
            yield RecordQuery(f"{select} WHERE attribute IN ({places})", (masks, *names))


def _rules(masks: str) -> Rules:
    try:
        block, hashed = rules_of(json.loads(masks))
        return Rules(block=tuple(block)).with_masks((), hashed)
    except (AttributeError, TypeError, ValueError, UsageError):
        return Rules()


class ErasedRecords:
    """The records of items that `tailrace erase` has removed from the snapshot."""

    def __init__(self, views: Views, dest: str, runtime: Runtime) -> None:
        self._place = views, dest, runtime
        with closing(snapshot_destination(views, dest, runtime)) as destination:
            known = destination.erasures()
        self.latest = known.latest if known.times else None
        self.time_of = partial(erased_at, known)

    def count(self) -> int:
        if self.latest is None:
            return 0
        with connected(*self._place) as session:
            return count_records(session, list(self._records(session))).records

    def delete(self) -> int:
        """The delete goes too. The snapshot has no live row of the item, so nothing takes its place."""
        with connected(*self._place) as session:
            return delete_records(session, list(self._records(session)))

    def _records(self, session: Session) -> Iterator[RecordQuery]:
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
            for some in batches(listed, _KEYS_A_STATEMENT):
                yield RecordQuery(
                    f"SELECT shard_id, sequence_number, _tailrace_arrived AS arrived FROM {records} "
                    f"WHERE _tailrace_key IN ({', '.join(some)}) "
                    "AND COALESCE(_tailrace_time, _tailrace_arrived) <= CAST($1 AS TIMESTAMP)",
                    (str(timestamp(time)),),
                )


def erased_at(known: Erasures, key_digest: str, keys: str | bytes) -> float | None:
    """The item's changes up to then are erased. The other two are those members of its record."""
    digests = [bytes.fromhex(key_digest)]
    for name, member in members_of(keys).items():
        readings = [value := typed(member)]
        with suppress(ValueError):  # JSON does not tell binary from its base64 text
            readings += [Value(B=b64decode(value.S, validate=True))] if value.S else []
        digests += [digest for reading in readings for digest in part_digests({name: reading}, [name])]
    time = known.time_of(digests)
    return time if math.isfinite(time) else None
