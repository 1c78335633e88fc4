"""Rows that a worker has staged in the destination itself, so that only their address reaches the commit."""

from collections.abc import Iterable
from dataclasses import dataclass

from tailrace.decode.batch import Batch
from tailrace.model.layout import Layout
from tailrace.model.rules import Rules


@dataclass(frozen=True)
class Terms:
    """What rows were staged under. They can be committed only while all of it still holds."""

    owner: int
    generation: int
    rules: Rules
    erasures: int


@dataclass(frozen=True)
class Parcel:
    place: str
    """Unique. Each destination makes a name of its own from it."""
    rows: int
    rescued: int
    """Rows with a value that fits no column."""
    terms: Terms
    layout: Layout

    def __len__(self) -> int:
        return self.rows


def sorted_out(offered: Iterable[Batch | Parcel]) -> tuple[list[Batch], list[Parcel]]:
    """A parcel that is offered twice counts once."""
    batches, parcels = [], {}
    for each in offered:
        if isinstance(each, Parcel):
            parcels[each.place] = each
        else:
            batches.append(each)
    return batches, list(parcels.values())
