"""Which batches workers may stage, and whether their parcels can still be committed."""

import logging
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import blake2b

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.decode.batch import Batch, Group
from tailrace.decode.rows import stage
from tailrace.destinations.parcel import Parcel, Terms
from tailrace.destinations.sql.state import State
from tailrace.errors import RewoundError
from tailrace.model.checkpoint import Checkpoint
from tailrace.model.layout import Layout, Limits, Table
from tailrace.model.rules import REST
from tailrace.model.types import ColumnType

log = logging.getLogger(__name__)

_MAX_LOSSES_IN_A_ROW = 3


class ParcelsLostError(RewoundError):
    def __init__(self, table: str, finding: str = "are no longer there") -> None:
        super().__init__(f"Rows that workers staged for table {table} {finding}, so a commit was not made.")


class ParcelsErasedError(ParcelsLostError):
    def __init__(self, table: str) -> None:
        super().__init__(table, "may hold items that have been erased since")


@dataclass(frozen=True)
class Plan:
    """The table as of one commit, as far as a worker must know it."""

    terms: Terms
    table: Table
    erased_until: float
    """A change up to this time may be of an erased item."""
    smallest_bytes: int

    def group_to_stage(self, batch: Batch) -> Group | None:
        group = batch.groups.get(REST)
        if group is None or batch.timed_keys or batch.bytes < self.smallest_bytes:
            return None
        if (batch.generation, batch.rules) != (self.terms.generation, self.terms.rules):
            return None
        # A delete without values must come after every other change of its commit, so that its row keeps the last ones.
        if pc.any(group.headers["key_only"]).as_py() or pc.min(group.headers["time"]).as_py() <= self.erased_until:
            return None
        return group if all(self._has_room(*seen) for seen in group.column_types()) else None

    def _has_room(self, attribute: str, seen: ColumnType) -> bool:
        column = self.table.layout.columns.get(attribute)
        return column.type.merge(seen) == column.type if column else not self.table.layout.unpacked


@dataclass(frozen=True)
class SqlStager(ABC):
    plan: Plan

    def stage(self, batch: Batch) -> Batch | Parcel:
        if (group := self.plan.group_to_stage(batch)) is None:
            return batch
        terms, layout = self.plan.terms, self.plan.table.layout
        rows = stage([group], layout)
        rescued = pc.count(rows[layout.system.rescued]).as_py() if layout.system.rescued in rows.column_names else 0
        if rescued and terms.rules.types:  # the commit reports the values that do not fit their pins
            return batch
        place = _places_of(terms.owner) + secrets.token_hex(8)
        return self._store(rows, Parcel(place, len(rows), rescued, terms, layout))

    @abstractmethod
    def _store(self, rows: pa.Table, parcel: Parcel) -> Parcel:
        """Put the rows in the parcel's place."""


class Planner:
    """The owner's side. It stops making plans where parcels keep getting lost, so that a sync always gets on."""

    def __init__(self) -> None:
        self.plan: Plan | None = None
        self.may_have_erased_items = False
        """Workers went on staging after an erasure had cleared what they had staged."""
        self._losses_in_a_row = 0
        self._owners_with_workers: set[int] = set()

    def hand_out(self) -> Plan | None:
        if self.plan:
            self._owners_with_workers.add(self.plan.terms.owner)
        return self.plan

    def beginnings_to_clear(self) -> list[str]:
        """What the places of this run's parcels begin with. Another process may be the owner by now.

        A run that opens its table again is a new owner, while reads under way still stage for the former one.
        """
        owners, self._owners_with_workers = self._owners_with_workers, set()
        return list(map(_places_of, owners))

    def update(self, state: State, erased_until: float, smallest_bytes: int) -> None:
        checkpoint, catalog = state.checkpoint, state.catalog
        table = next((table for table in catalog.tables if table.entity == REST and not table.layout.history), None)
        may_stage = self._losses_in_a_row < _MAX_LOSSES_IN_A_ROW and not catalog.has_remnants
        if may_stage and table and checkpoint and not _compares_each_row(checkpoint, catalog.tables):
            self.plan = Plan(_terms(state, checkpoint), table, erased_until, smallest_bytes)
        else:
            self.plan = None

    def note_delivery(self) -> None:
        self._losses_in_a_row = 0

    def note_loss(self, error: ParcelsLostError) -> None:
        self.plan = None
        if isinstance(error, ParcelsErasedError):
            self.may_have_erased_items = True
            return
        self._losses_in_a_row += 1
        if self._losses_in_a_row == _MAX_LOSSES_IN_A_ROW:
            log.warning("Staged rows keep getting lost, so workers send their rows here for the rest of this run.")


def _places_of(owner: int) -> str:
    return f"{owner:016x}_"


def receipt_for(parcels: Iterable[Parcel]) -> str:
    return blake2b(" ".join(sorted(parcel.place for parcel in parcels)).encode(), digest_size=16).hexdigest()


def require_valid(
    parcels: Iterable[Parcel], table: Table, state: State, checkpoint: Checkpoint, limits: Limits
) -> None:
    for parcel in parcels:
        if parcel.terms.erasures != state.catalog.erasures:
            raise ParcelsErasedError(table.name)
        if parcel.terms != _terms(state, checkpoint) or not _has_only_grown(parcel.layout, table.layout, limits):
            raise ParcelsLostError(table.name, "no longer fit it")


def _terms(state: State, checkpoint: Checkpoint) -> Terms:
    return Terms(state.owner, checkpoint.generation, checkpoint.rules, state.catalog.erasures)


def _compares_each_row(checkpoint: Checkpoint, tables: Iterable[Table]) -> bool:
    is_split = checkpoint.rules.split or any(table.entity != REST for table in tables)
    return bool(is_split or checkpoint.rules.history or checkpoint.next_mode)


def _has_only_grown(old: Layout, new: Layout, limits: Limits) -> bool:
    """Then staged values are converted just as stored ones were."""
    if (old.packed, old.unpacked, old.system_prefix) != (new.packed, new.unpacked, new.system_prefix):
        return False
    for attribute, before in old.columns.items():
        after = new.columns.get(attribute)
        if not after or (after.name, after.type.pin) != (before.name, before.type.pin):
            return False
        if after.type != before.type and limits.fit(after.type.merge(before.type)) != after.type:
            return False
    return True
