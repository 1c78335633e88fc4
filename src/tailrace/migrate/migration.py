"""The two tables and the journal, as a command names them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from tailrace.clients.aws.limiter import Limiter
from tailrace.engine.progress import Observer
from tailrace.errors import TailraceError, UsageError
from tailrace.migrate.journal import Journal
from tailrace.migrate.lease import Lease
from tailrace.migrate.settings import Settings
from tailrace.migrate.state import Identity, Phase, Side, State
from tailrace.migrate.tables import SideTable
from tailrace.runtime import FIRST_CONTACT_SECONDS, Runtime
from tailrace.sources.fetch import Fetcher
from tailrace.sources.scan import Scan
from tailrace.sources.stream import Stream
from tailrace.sources.table import NoSuchTableError, TableInfo
from tailrace.workers import Executor


class ReplacedTableError(TailraceError):
    def __init__(self, side: Side, arn: str) -> None:
        super().__init__(
            f"The {side}, {arn}, was deleted and created again, so this migration cannot go on. "
            "Run `tailrace migrate cleanup`, and start again with a new --journal."
        )


class End:
    """One table, with its budgets."""

    def __init__(self, table: SideTable, info: TableInfo, settings: Settings, runtime: Runtime) -> None:
        self.table = table
        self.info = info
        self.reads = Limiter(settings.read_rate(info.read_capacity), runtime.now)
        self.writes = Limiter(settings.max_wcu, runtime.now)
        self.fetcher = Fetcher(table, info.key, self.reads, runtime)

    def scan(self, segments: int) -> Scan:
        return Scan(self.table, self.info, segments, self.reads.rate)

    def stream(self, old_images: bool = False) -> Stream:
        fetcher = None if self.info.has_new_images else self.fetcher
        return self.table.stream(self.info.key, fetcher, old_images=old_images)


@dataclass(frozen=True)
class Migration:
    tables: dict[Side, SideTable]
    journal: Journal
    runtime: Runtime
    observe: Observer
    executor: Executor = field(default_factory=Executor)

    @property
    def now(self) -> Callable[[], float]:
        return self.tables[Side.SOURCE].client.now

    def lease(self, job: str) -> Lease:
        return Lease(self.journal, self.runtime, self.now, job)

    def describe(self, side: Side, state: State | None, patience: float | None = None) -> TableInfo:
        """Refuses any table but the one that the journal was begun with."""
        info = self.runtime.persist(self.tables[side].describe, patience)
        known = state.tables.get(side) if state else None
        if known and known.arn != info.arn:
            raise UsageError(
                f"The {side} of the migration in {self.journal} is {known.arn}, not {info.arn}. "
                "Name SOURCE and TARGET as `start` did, also after cutover."
            )
        if known and known != Identity(info.arn, info.id):
            raise ReplacedTableError(side, info.arn)
        return info

    def find(self, side: Side, state: State) -> TableInfo | None:
        """Towards the end the user may well have deleted the table that is no longer needed."""
        try:
            return self.describe(side, state, FIRST_CONTACT_SECONDS)
        except ReplacedTableError:
            return None
        except NoSuchTableError as error:
            if not fnmatchcase(state.tables[side].arn, error.arn_pattern):  # misspelled, not deleted
                raise
            return None

    def end(self, side: Side, state: State) -> End:
        return End(self.tables[side], self.describe(side, state), state.settings, self.runtime)

    def peek(self) -> State:
        """Takes no lease."""
        state = self.journal.read(FIRST_CONTACT_SECONDS).state
        for side in state.tables:
            self.describe(side, state, FIRST_CONTACT_SECONDS)
        return state


def require_copied(state: State) -> None:
    require_not_cleaning(state)
    if state.phase is Phase.COPYING:
        raise TailraceError("The table is still being copied. Let `tailrace migrate start` finish that first.")


def require_both_images(table: TableInfo) -> None:
    if table.stream_arn and not (table.has_new_images and table.has_old_images):
        raise TailraceError(
            f"The stream of {table.arn} lacks new or old images, which --version-attribute needs. "
            "Replace it with one that has both; `tailrace migrate start` then repairs the gap."
        )


def require_no_gap(state: State) -> None:
    if state.repair_at is not None:
        raise TailraceError(f"{state.gap} {remedy_for_gap(state)}")


def remedy_for_gap(state: State) -> str:
    if state.phase is Phase.CUT_OVER:
        return (
            "If the application uses the target, run `tailrace migrate verify --repair`, "
            "which makes the source equal to the target."
        )
    return "Run `tailrace migrate start`, which compares the tables and repairs that."


def require_not_cleaning(state: State) -> None:
    if state.phase is Phase.CLEANING:
        raise TailraceError("This migration is being cleaned up. Run `tailrace migrate cleanup` to finish that.")
