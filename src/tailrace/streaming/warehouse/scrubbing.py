"""Records that hold what is masked now. A materialized view cannot be updated, so they are deleted."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from tailrace.decode.masks import Mask
from tailrace.errors import UsageError
from tailrace.model.revision import added_masks
from tailrace.model.rules import Rules
from tailrace.streaming.forwarder.masks import rules_of
from tailrace.streaming.forwarder.records import IMAGES
from tailrace.streaming.warehouse import statements
from tailrace.streaming.warehouse.session import Session

_MASKS = "COALESCE(JSON_SERIALIZE(m.payload.masks), '')"
_IDENTITY = "m.shard_id, m.sequence_number, m.approximate_arrival_timestamp AS arrived"


class Selection(NamedTuple):
    """Of records, with the columns of `_IDENTITY`."""

    sql: str
    parameters: tuple[str, ...] = ()

    def before(self, time: datetime) -> "Selection":
        condition = f"e.arrived < CAST(${len(self.parameters) + 1} AS TIMESTAMP)"
        return Selection(f"SELECT * FROM ({self.sql}) AS e WHERE {condition}", (*self.parameters, str(time)))


class Tally(NamedTuple):
    records: int
    last_arrival: datetime | None


def plain(session: Session) -> list[Selection]:
    """Each record says which masks it was sent with, so no clock has to tell the old ones from the new."""
    return list(_plain(session)) if session.views.rules.masked else []


def unreadable(session: Session) -> Selection:
    """Nobody can tell what they hold."""
    views = session.views
    stream = views.qualified(views.names.stream)
    return Selection(f"SELECT {_IDENTITY} FROM {stream} AS m WHERE NOT {statements.is_a_change(views)}")


def tally(session: Session, selections: list[Selection]) -> Tally:
    rows = [session.query(f"SELECT COUNT(*), MAX(arrived) FROM ({sql}) AS s", *values)[0] for sql, values in selections]
    return Tally(sum(count for count, _ in rows), max((last for _, last in rows if last), default=None))


def delete(session: Session, selections: list[Selection]) -> int:
    """Returns how many there were."""
    deleted = 0
    for selection in selections:
        if count := tally(session, [selection]).records:  # a DELETE locks the view, even if it finds nothing
            session.query(statements.delete(session.views, f"({selection.sql})"), *selection.parameters)
            deleted += count
    return deleted


def catch_up(session: Session, to: datetime) -> None:
    """One refresh may take only part of a backlog."""
    views, counts = session.views, [-2, -1]
    stream = views.qualified(views.names.stream)
    while counts[-1] != counts[-2]:
        session.query(statements.refresh(views))
        select = f"SELECT COUNT(*) FROM {stream} WHERE approximate_arrival_timestamp < CAST($1 AS TIMESTAMP)"
        counts.append(session.query(select, to)[0][0])


def _plain(session: Session) -> Iterator[Selection]:
    views = session.views
    stream, is_a_change = views.qualified(views.names.stream), statements.is_a_change(views)
    attributes = "\nUNION ALL\n".join(
        f"SELECT {_IDENTITY}, attribute FROM {stream} AS m, UNPIVOT m.payload.{image} AS val AT attribute\n"
        f"WHERE {_MASKS} = $1 AND {is_a_change}"
        for image in IMAGES
    )
    for (masks,) in session.query(f"SELECT DISTINCT {_MASKS} FROM {stream} AS m WHERE {is_a_change}"):
        if not (lacking := added_masks(_rules(masks), views.rules)).masked:
            continue
        mask = Mask(lacking.block, lacking.hash, b"")
        held = session.query(f"SELECT DISTINCT attribute FROM ({attributes}) AS a", masks)
        if names := sorted(name for (name,) in held if mask.touches(name)):
            places = ", ".join(f"${place}" for place in range(2, len(names) + 2))
            select = f"SELECT DISTINCT shard_id, sequence_number, arrived FROM ({attributes}) AS a"
            yield Selection(f"{select} WHERE attribute IN ({places})", (masks, *names))


def _rules(masks: str) -> Rules:
    try:
        block, hashed = rules_of(json.loads(masks))
        return Rules(block=tuple(block)).with_masks((), hashed)
    except (AttributeError, TypeError, ValueError, UsageError):
        return Rules()
