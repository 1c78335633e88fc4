"""What the engine asks of a destination. One object stands for one source table."""

from collections.abc import Collection, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from tailrace.clients.aws.policy import Statement
from tailrace.decode.batch import Batch
from tailrace.decode.rows import Stamp, StoredRow
from tailrace.destinations.parcel import Parcel
from tailrace.health import Outages
from tailrace.model.checkpoint import Checkpoint, Gap
from tailrace.model.erasures import Erasures
from tailrace.model.inventory import Inventory
from tailrace.model.keys import Key
from tailrace.model.layout import Table
from tailrace.model.types import ColumnType
from tailrace.model.values import Value


@dataclass(frozen=True)
class Target:
    name: str
    """As given. The destination turns it into a table name."""
    chosen_by_user: bool = False
    """Otherwise it is the source's name, which gets a suffix if another source's name gave the same table."""
    schema: str | None = None
    staging: str | None = None
    """Where Redshift loads from, in S3."""


@dataclass(frozen=True)
class Stored:
    table: str
    checkpoint: Checkpoint
    tables: tuple[Table, ...]
    """With those of entities and of history. None exists before the first row or sweep."""
    owner: int = field(default=0, compare=False)


@dataclass(frozen=True)
class Summary:
    live_rows: int
    deleted_rows: int
    rows_of_generation: int
    """Those last written under the checkpoint's generation, and those that would have been but for an erasure."""
    gaps: list[Gap]


@dataclass(frozen=True)
class Roster:
    patterns: frozenset[str]
    """Those of the connection, when the tables were last listed."""
    tables: frozenset[str]
    idle: frozenset[str] = frozenset()
    """Those of the patterns that matched no table then."""


class Witness:
    """Is told of an owner's writes, once they have succeeded."""

    def opened(self, owner: int) -> None:
        """The table has been taken over under this number."""

    def committed(self, stored: Stored, rows: int, rescued: int) -> None:
        """Of the `rows` that were offered, `rescued` had a value that fits no column."""


class Stager(Protocol):
    """Lets a worker write rows to the destination's staging itself. It can be pickled, and used by many threads."""

    def stage(self, batch: Batch) -> Batch | Parcel:
        """The batch itself if it is small, would change the layout, or has changes that the commit must look at.

        It tries once, and raises TransientError for what may pass. A parcel that is never committed does no harm.
        """


class Destination(Protocol):
    """Every write is atomic and may be repeated, so one whose reply was lost is simply sent again."""

    table: str
    """Its name there, known once it has been peeked at or opened."""
    remaining_copies: str
    """Where it may keep values that no row holds any longer."""
    default_interval: float
    """Seconds between commits, unless the user says."""
    commit_bytes: int
    """A commit is due once its batches hold so much."""
    commit_parcels: int
    """A commit is due once it has so many."""
    witness: Witness
    owner: int | None
    """The number under which this job has opened the table."""
    misfits: set[str]
    """The pinned columns that this object's writes have left NULL in some row."""

    @property
    def schema(self) -> str: ...

    def iam_statements(self) -> list[Statement]:
        """What it needs of AWS."""

    def check(self) -> None:
        """Raise unless the table could be written. Changes nothing."""

    def rest_left(self) -> float:
        """The seconds for which a table that has caught up should leave it to others."""

    def expect_database(self) -> None:
        """An earlier run has written it, so its absence is a fault, and no reason to make another."""

    def ping(self) -> None:
        """Like a commit that does not `wait`, but it writes no more than a pulse."""

    def pulse(self, owner: int) -> float | None:
        """When that owner last got through, if it pings. On the clock of its machine."""

    def peek(self) -> Stored | None:
        """What is stored, taking no ownership. None if the table was never synced, or has been dropped."""

    def inventory(self, source: str) -> Inventory:
        """Like `peek`, with what else the schema holds and remembers of the source."""

    def open(self) -> Stored | None:
        """Become the table's owner. The previous owner's next write raises OvertakenError, and so does its `open`."""

    def note_failure(self, outages: Outages, *, is_retried: bool) -> None:
        """Say in the stored checkpoint why the run has ended, unless another sync is running. It tries once."""

    def stager(self) -> Stager | None:
        """For the table as of the last commit. None where workers cannot stage now. Cheap, and safe in any thread."""

    def commit(self, batches: Sequence[Batch | Parcel], checkpoint: Checkpoint, *, wait: bool = True) -> None:
        """Add and widen columns, keep each change whose version is above the stored one, and save the checkpoint.

        Batches may repeat and come in any order, but not from another generation. Unless `wait`, it tries once, and
        may raise BusyError or TransientError. A destination that has lost earlier commits raises RewoundError.
        So does one whose parcels are gone or no longer fit. After three such in a row, it gives out no more stagers.
        """

    def revise(self, checkpoint: Checkpoint, secret: bytes) -> None:
        """Save the checkpoint, and rewrite the stored rows as far as its rules or mode differ from the last one's."""

    def sweep(self, checkpoint: Checkpoint, key_types: Mapping[str, ColumnType]) -> None:
        """Flag unarchived rows of older generations as deleted, and save the checkpoint. Creates missing tables."""

    def repair(self, batch: Batch, seen: Mapping[bytes, Stamp]) -> int:
        """Write the rows that are still as `seen`, or still absent, and return their number. Needs no ownership."""

    def remember_erasures(self, digests: Collection[bytes], time: float) -> None:
        """From now on, no table of the source takes a change up to `time` that has one of these `identities`."""

    def erasures(self) -> Erasures: ...

    def count_rows(self, keys: Collection[bytes]) -> dict[bytes, int]:
        """In all its tables, of the keys that have any."""

    def erase(self, keys: Collection[bytes]) -> dict[bytes, int]:
        """Remove the keys' rows, and return how many each had. Needs no ownership."""

    def erase_carried_rows(self) -> int:
        """Those of erased items among the rows that a user has inserted, below every version. Returns their number."""

    def versions(self, keys: Collection[bytes]) -> dict[bytes, str]:
        """Of those that have a row."""

    def read(self, keys: Collection[bytes] | None = None) -> Generator[StoredRow, None, None]:
        """Current rows as of one moment, in bounded memory. The destination is not held while they are consumed."""

    def read_some(self, count: int) -> Generator[StoredRow, None, None]:
        """Any current rows, up to so many of each table."""

    def read_where(self, attribute: str, values: Sequence[Value]) -> Generator[StoredRow, None, None]:
        """The current and past rows in which a key attribute has one of these values, and perhaps others."""

    def rescued(self) -> dict[str, int]:
        """By column, how many live rows have NULL there and their value among the rescued ones."""

    def strays(self, key: Key) -> dict[str, list[str]]:
        """The columns of each table in the schema that looks like one with this key that was renamed or copied."""

    def strays_with(self, keys: Collection[bytes]) -> list[str]:
        """Those that have a row of one of these."""

    def has_table(self, name: str) -> bool:
        """Or a view, in its schema."""

    def summary(self) -> Summary: ...

    def roster(self, connection: str) -> Roster | None:
        """What a connection has let in. It belongs to the schema, not to this table."""

    def save_roster(self, connection: str, roster: Roster) -> None: ...

    def close(self) -> None:
        """Also removes the parcels that were never committed, so workers should have stopped by then."""
