"""Which change of each key is written, and into which entity's table. For a key, versions count across all tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from tailrace.decode.batch import DIGEST_TYPE, Group, Header, each_header
from tailrace.decode.rows import with_columns
from tailrace.model.erasures import Erasures, split_digests
from tailrace.model.keys import Key

HOMES = pa.schema({"key": DIGEST_TYPE, "version": pa.string(), "entity": pa.string()})
"""Where the rows of keys are stored."""


class Arrival(Struct, gc=False):
    """One row of `arrivals`."""

    header: Header
    entity: str
    place: int
    """Among the entity's changes."""


class Placement(NamedTuple):
    """What to do to one table, in this order."""

    departures: pa.ChunkedArray
    """Keys."""
    rows: pa.ChunkedArray
    """Places."""
    flags: pa.ChunkedArray
    """Places of changes without values. They come after the others, so that a row keeps the last values received."""
    bare_flags: pa.Table
    """Headers."""


def arrivals(groups: Mapping[str, Sequence[Group]], key: Key, erasures: Erasures) -> pa.Table:
    """Headers, each with its `entity` and `place`, but none from before an erasure of its item."""
    arrived = pa.concat_tables([_numbered(entity, parts) for entity, parts in groups.items()]).combine_chunks()
    if not (erasures.times and arrived) or pc.min(arrived["time"]).as_py() > erasures.latest:
        return arrived
    parts = (digests for entity in groups.values() for group in entity for digests in group.part_digests(key))
    columns = (arrived[name].to_pylist() for name in ("time", "key", "plain_digests"))
    return arrived.filter(
        [
            not erasures.covers(time, (digest, *others, *split_digests(plain)))
            for time, digest, plain, others in zip(*columns, parts, strict=True)
        ]
    )


def each_arrival(arrived: pa.Table) -> Iterator[Arrival]:
    return map(Arrival, each_header(arrived), arrived["entity"].to_pylist(), arrived["place"].to_pylist())


def place(arrived: pa.Table, homes: pa.Table, on_tie: bool) -> dict[str, Placement]:
    """By entity. Where there is one table, `homes` may be left empty, since writing compares the versions too."""
    rows, flags = highest(arrived.filter(pc.invert(arrived["key_only"]))), highest(arrived.filter(arrived["key_only"]))
    latest = highest(homes.sort_by([("entity", "descending")]))
    outranks = pc.greater_equal if on_tie else pc.greater
    rows = rows.filter(outranks(rows["version"], _of_same_key(rows, latest, "version")).fill_null(True))
    departures = homes.filter(pc.not_equal(homes["entity"], _of_same_key(homes, rows, "entity")))
    # A delete without values cannot say which entity its item was.
    target = pc.coalesce(_of_same_key(flags, rows, "entity"), _of_same_key(flags, latest, "entity"), flags["entity"])
    is_bare = pc.not_equal(target, flags["entity"])
    flags = with_columns(flags, {"entity": target})
    return {
        entity: Placement(
            _of_entity(departures, entity)["key"],
            _of_entity(rows, entity)["place"],
            _of_entity(flags.filter(pc.invert(is_bare)), entity)["place"],
            _of_entity(flags.filter(is_bare), entity),
        )
        for entity in dict.fromkeys(name for part in (departures, rows, flags) for name in _entities(part))
    }


def highest(rows: pa.Table) -> pa.Table:
    """For each `key`, the first row with its highest `version`."""
    keys = rows["key"].unique()
    if len(keys) == len(rows):
        return rows
    rows = rows.sort_by([("version", "descending")])
    return rows.take(pc.index_in(keys, rows["key"]))


def _numbered(entity: str, groups: Sequence[Group]) -> pa.Table:
    headers = pa.concat_tables([group.headers for group in groups])
    return with_columns(headers, {"entity": pa.repeat(entity, len(headers)), "place": pa.arange(0, len(headers))})


def _of_same_key(rows: pa.Table, others: pa.Table, column: str) -> pa.ChunkedArray:
    """For each row, this column of the other that has its key, or NULL."""
    if not (rows and others):  # spares hashing the keys
        return pa.chunked_array([pa.nulls(len(rows), others[column].type)])
    return others[column].take(pc.index_in(rows["key"], others["key"]))


def _entities(rows: pa.Table) -> list[str]:
    entities: list[str] = rows["entity"].unique().to_pylist()
    return entities


def _of_entity(rows: pa.Table, entity: str) -> pa.Table:
    return rows.filter(pc.equal(rows["entity"], entity)) if rows else rows
