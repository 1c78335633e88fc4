"""Ownership, generations and the saving of state, around each write."""

import logging
import secrets
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar, cast

from msgspec.structs import replace

from tailrace.clients.aws.policy import Statement
from tailrace.decode.batch import Batch
from tailrace.decode.rows import Stamp, StoredRow, stored_rows
from tailrace.destinations.parcel import Parcel, sorted_out
from tailrace.destinations.protocol import Roster, Stager, Stored, Summary, Target, Witness
from tailrace.destinations.sql import erasing, history, reading, rewriting, writing
from tailrace.destinations.sql.finding import find, settle_name, strays
from tailrace.destinations.sql.parcels import ParcelsLostError, Planner, receipt_for, require_valid
from tailrace.destinations.sql.records import Records
from tailrace.destinations.sql.state import CHECKPOINTS, State, StateTables
from tailrace.destinations.sql.tables import Tables, require_intact
from tailrace.destinations.sql.transaction import Transaction
from tailrace.errors import OvertakenError, ReopenError, RewoundError, StoppedError, TailraceError, UsageError
from tailrace.health import Outages
from tailrace.model.changes import version
from tailrace.model.checkpoint import Checkpoint, timestamp
from tailrace.model.erasures import Erasures, check_of_seal
from tailrace.model.inventory import Inventory, MaskRecord
from tailrace.model.keys import Key, part_digests
from tailrace.model.layout import MAX_COLUMNS, Limits, Table
from tailrace.model.names import DEFAULT_PREFIX, candidates
from tailrace.model.rules import REST
from tailrace.model.types import ColumnType
from tailrace.model.values import Value
from tailrace.replica.rewrite import Revision

log = logging.getLogger(__name__)

T = TypeVar("T")
TransactionT = TypeVar("TransactionT", bound=Transaction)


class _RemnantsError(TailraceError):
    """Values have been cleared, but what is left of them could not be removed."""


class SqlDestination(ABC, Generic[TransactionT]):
    limits: Limits
    remaining_copies: str
    default_interval = 0.25
    commit_bytes = 16 * 2**20
    commit_parcels = 64
    smallest_parcel_bytes = 2**17
    """A smaller batch costs less to send to the commit than to stage."""

    def __init__(self, target: Target, default_schema: str) -> None:
        self._schema = target.schema or default_schema
        if len(self._schema.encode()) > self.limits.name_bytes or "\0" in self._schema:
            raise UsageError(f"--schema must be a name of at most {self.limits.name_bytes} bytes.")
        self._target = target
        self.table = ""
        self.witness = Witness()
        self.owner: int | None = None
        self._commits = 0
        self._erasures: tuple[int, Erasures] | None = None
        self._planner = Planner()
        self._warned_of_rescue = False
        self._rescued_rows = 0
        self._erased_rows = 0
        self.misfits: set[str] = set()
        self._new_misfits: set[str] = set()

    @abstractmethod
    def _write(self, work: Callable[[TransactionT], T], *, wait: bool = True) -> T:
        """Run `work` in one transaction. It may be run again."""

    @abstractmethod
    def _query(self, work: Callable[[TransactionT], T]) -> T | None:
        """Run `work` on one consistent view. None if the database does not exist."""

    @abstractmethod
    def _remove_remnants(self) -> None:
        """Remove what can be removed of the values that no row holds any longer."""

    def _create_state_tables(self, sql: TransactionT) -> None:
        sql.create_schema()
        StateTables(sql).create()

    def _unload(self, sql: TransactionT, table: Table, parcels: Sequence[Parcel], synced: datetime) -> None:
        """Like `put`, but a key may come several times. Raises ParcelsLostError unless every row is there."""
        raise ParcelsLostError(table.name)

    @property
    def schema(self) -> str:
        return self._schema

    def iam_statements(self) -> list[Statement]:
        return []

    def rest_left(self) -> float:
        return 0

    def expect_database(self) -> None:
        pass

    def ping(self) -> None:
        self._write(lambda sql: sql.query("SELECT 1"), wait=False)

    def pulse(self, owner: int) -> float | None:
        return None

    def peek(self) -> Stored | None:
        return self._query(lambda sql: self._stored(self._find(sql)))

    def inventory(self, source: str) -> Inventory:
        def work(sql: TransactionT) -> Inventory:
            state, records = self._find(sql) or State(self.table), Records(sql)
            found = records.of(source, self.table)
            siblings = tuple(records.siblings(source, self.table, found))
            seals = erasing.ErasureTable(sql, self.table, source, found).seals()
            return Inventory(
                self.table,
                state.checkpoint,
                state.catalog.tables,
                tuple(found),
                siblings,
                records.secrets(but=self.table),
                frozenset(filter(None, map(check_of_seal, seals))),
            )

        return self._query(work) or Inventory(next(candidates(self._target.name, self.limits.name_bytes)))

    def open(self) -> Stored | None:
        owner = secrets.randbits(63)

        def take_over(sql: TransactionT) -> State:
            sql.lock(CHECKPOINTS)  # or two sources could settle on one name
            sql.lock(settle_name(sql, self._target, self.limits))
            Records(sql).complete()  # before the checkpoint of a dropped table is forgotten
            found = self._find(sql)
            if found and self.owner is not None and found.owner not in (self.owner, owner):
                raise self._overtaken()
            state = replace(found or State(self._target.name), owner=owner, commits=0)
            state = replace(state, catalog=replace(state.catalog, must_reopen=False))
            StateTables(sql).save(self.table, state)
            return state

        self._write(self._create_state_tables)
        state = self._write(take_over)
        self.owner, self._commits, self._erasures = state.owner, 0, None
        self.expect_database()
        self.witness.opened(state.owner)
        self._planner.plan = None
        if state.catalog.has_remnants or self._planner.may_have_erased_items:
            self._planner.may_have_erased_items = False
            try:
                self._purge()
            except _RemnantsError as error:  # it has failed one run, and must not hold up fresh changes for good
                log.warning("%s", error)
        return self._stored(state)

    def note_failure(self, outages: Outages, *, is_retried: bool) -> None:
        def work(sql: TransactionT) -> None:
            sql.lock(self.table)
            states, now = StateTables(sql), time.time()
            if not ((state := states.load(self.table)) and (checkpoint := state.checkpoint)):
                return
            if (is_ours := state.owner == self.owner) or not checkpoint.is_running(now):
                interval = (checkpoint.commit_interval or 0) if is_ours and is_retried else None
                checkpoint = replace(checkpoint, outages=outages, commit_interval=interval, saved_locally_at=now)
                states.save(self.table, replace(state, checkpoint=checkpoint))

        if self.owner is not None or self.peek():
            self._write(work, wait=False)

    def stager(self) -> Stager | None:
        return None

    def commit(self, batches: Sequence[Batch | Parcel], checkpoint: Checkpoint, *, wait: bool = True) -> None:
        unstaged, parcels = sorted_out(batches)
        receipt = receipt_for(parcels) if parcels else ""

        def work(tables: Tables, state: State) -> None:
            if parcels and receipt != state.catalog.receipt:
                self._take_in(tables, state, checkpoint, parcels)
            if unstaged or tables.all:
                self._apply(tables, state, checkpoint, unstaged)
            self._note_rescued(tables.current.get(REST), sum(parcel.rescued for parcel in parcels))

        try:
            self._as_owner(checkpoint, work, rows=sum(map(len, batches)), wait=wait, receipt=receipt)
        except ParcelsLostError as error:
            self._planner.note_loss(error)
            raise
        if parcels:
            self._planner.note_delivery()

    def revise(self, checkpoint: Checkpoint, secret: bytes) -> None:
        scrubs = False

        def work(tables: Tables, state: State) -> bool:
            nonlocal scrubs  # a transaction that is run again may find its work done
            if state.checkpoint and tables.all:
                revision = Revision(state.checkpoint, checkpoint, secret)
                if revision.scrubs:
                    log.info("Scrubbing the stored rows of table %s.", self.table)
                rewriting.revise(tables, revision, _now())
                scrubs |= revision.scrubs
            return scrubs

        leaves_remnants = self._write(partial(self._settle_with_source, checkpoint))
        self._as_owner(checkpoint, work)
        if scrubs or leaves_remnants:
            self._purge()

    def sweep(self, checkpoint: Checkpoint, key_types: Mapping[str, ColumnType]) -> None:
        def work(tables: Tables, state: State) -> None:
            split, synced = checkpoint.rules.split, _now()
            tables.evolve(checkpoint, dict.fromkeys([REST, *(split.prefixes if split else ())], key_types.items()))
            for table in tables.current.values():
                system = table.layout.system
                tables.sql.query(
                    f"UPDATE {tables.sql.qualified(table.name)} SET {system.deleted} = TRUE, "
                    f"{system.synced} = CAST($1 AS TIMESTAMP) "
                    f"WHERE {system.version} < $2 AND NOT {system.deleted} AND NOT {system.expired}",
                    synced,
                    version(checkpoint.generation),
                )
            if baseline := state.checkpoint and state.checkpoint.baseline:
                until = baseline.complete_until or checkpoint.saved_at
                history.close_active(tables, until, synced, of_live_rows_too=False)

        self._as_owner(checkpoint, work)

    def repair(self, batch: Batch, seen: Mapping[bytes, Stamp]) -> int:
        def work(sql: TransactionT) -> int:
            state, checkpoint, tables = self._borrowed(sql)
            if batch.rules != checkpoint.rules:
                raise TailraceError(f"The rules of table {self.table} changed during the repair. Run it again.")
            keys = batch.keys
            stamps = reading.stamps(sql, tables.current.values(), keys)
            unchanged = {key for key in keys if stamps.get(key) == seen.get(key)}
            self._apply(tables, state, checkpoint, [batch], repairing=unchanged)
            tables.note_rows()
            StateTables(sql).save(self.table, replace(state, catalog=replace(state.catalog, tables=tables.all)))
            return len(unchanged)

        return self._write_as_guest(work)

    def remember_erasures(self, digests: Collection[bytes], time: float) -> None:
        def work(sql: TransactionT) -> None:
            sql.lock(CHECKPOINTS)  # or a table could begin without learning of them
            states, records = StateTables(sql), Records(sql)
            records.complete()
            _, checkpoint, _ = self._borrowed(sql)
            table = self._erasure_table(sql, checkpoint.source)
            table.add(((digest, time) for digest in digests), checkpoint)
            erasures = table.read()
            for name in sorted({record.table for record in records.of(checkpoint.source, self.table)}):
                sql.lock(name)
                if (state := states.load(name)) and state.checkpoint:
                    catalog = replace(state.catalog, erasures=state.catalog.erasures + 1, has_remnants=True)
                    states.save(name, replace(state, checkpoint=erasures.cleared(state.checkpoint), catalog=catalog))

        self._write_as_guest(self._create_state_tables)
        self._write(work)

    def erasures(self) -> Erasures:
        def work(sql: TransactionT) -> Erasures | None:
            state = self._find(sql)
            return self._erasure_table(sql, state.checkpoint.source).read() if state and state.checkpoint else None

        return self._query(work) or Erasures()

    def count_rows(self, keys: Collection[bytes]) -> dict[bytes, int]:
        return self._query(lambda sql: erasing.count_rows(sql, _all(self._stored(self._find(sql))), keys)) or {}

    def erase(self, keys: Collection[bytes]) -> dict[bytes, int]:
        return self._erase(keys, lambda table: "TRUE")

    def erase_carried_rows(self) -> int:
        def is_carried(table: Table) -> str:
            return f"{table.layout.system.version} < '{version(1)}'"

        stored, erasures = self.peek(), self.erasures()
        if not (stored and erasures.times):
            return 0
        rows = self._read(lambda _, table: iter([is_carried(table)]))
        items = ((row.key, row._replace(packed=None).item()) for row in rows)
        keys = {key for key, item in items if erasures.covers(0, [key, *part_digests(item, stored.checkpoint.key)])}
        return sum(self._erase(keys, is_carried).values()) if keys else 0

    def versions(self, keys: Collection[bytes]) -> dict[bytes, str]:
        def work(sql: TransactionT) -> dict[bytes, str]:
            return writing.versions(Tables(sql, self.table, self._tables(sql), self.limits), keys)

        return self._write(work)  # a list of many keys takes a temporary table

    def read(self, keys: Collection[bytes] | None = None) -> Generator[StoredRow, None, None]:
        def conditions(sql: TransactionT, table: Table) -> Iterator[str]:
            if not table.layout.history:
                yield "TRUE" if keys is None else sql.among(table, keys)

        return self._read(conditions)

    def read_some(self, count: int) -> Generator[StoredRow, None, None]:
        def conditions(sql: TransactionT, table: Table) -> Iterator[str]:
            if not table.layout.history:
                key = table.layout.system.key
                yield f"{key} IN (SELECT {key} FROM {sql.qualified(table.name)} LIMIT {count})"

        return self._read(conditions)

    def read_where(self, attribute: str, values: Sequence[Value]) -> Generator[StoredRow, None, None]:
        return self._read(lambda sql, table: erasing.narrowed(sql, table, attribute, values))

    def rescued(self) -> dict[str, int]:
        def work(sql: TransactionT) -> dict[str, int]:
            counts: Counter[str] = Counter()
            for table in _current(self._stored(self._find(sql))):
                columns = table.layout.columns
                found = sql.rescued_counts(table).items()
                counts.update({columns[attribute].name: rows for attribute, rows in found if attribute in columns})
            return dict(sorted(counts.items()))

        return self._query(work) or {}

    def strays(self, key: Key) -> dict[str, list[str]]:
        def work(sql: TransactionT) -> dict[str, list[str]]:
            tables = _all(self._stored(self._find(sql)))
            return strays(sql, key, tables[0].layout.system.key if tables else f"{DEFAULT_PREFIX}_key")

        return self._query(work) or {}

    def strays_with(self, keys: Collection[bytes]) -> list[str]:
        def work(sql: TransactionT) -> list[str]:
            if not ((stored := self._stored(self._find(sql))) and stored.tables):
                return []
            own = stored.tables[0]
            column = own.layout.system.key
            return [
                name
                for name in strays(sql, stored.checkpoint.key, column)
                if sql.columns(name)[column] == sql.columns(own.name)[column]
                and erasing.count_rows(sql, [replace(own, name=name)], keys)
            ]

        return self._query(work) or []

    def has_table(self, name: str) -> bool:
        return bool(self._query(lambda sql: sql.columns(name)))

    def summary(self) -> Summary:
        def work(sql: TransactionT) -> Summary | None:
            state = self._find(sql)
            if not (state and (stored := self._stored(state))):
                return None
            counts = [(0, 0, state.catalog.erased_rows.get(stored.checkpoint.generation, 0))]
            for table in _current(stored):
                system = table.layout.system
                counts += sql.query(
                    f"SELECT count(CASE WHEN NOT {system.deleted} THEN 1 END), "
                    f"count(CASE WHEN {system.deleted} THEN 1 END), "
                    f"count(CASE WHEN {system.version} >= $1 THEN 1 END) FROM {sql.qualified(table.name)}",
                    version(stored.checkpoint.generation),
                )
            live, deleted, of_generation = map(sum, zip(*counts, strict=True))
            return Summary(live, deleted, of_generation, StateTables(sql).gaps(self.table))

        return self._query(work) or Summary(0, 0, 0, [])

    def roster(self, connection: str) -> Roster | None:
        return self._query(lambda sql: StateTables(sql).roster(connection))

    def save_roster(self, connection: str, roster: Roster) -> None:
        def work(sql: TransactionT) -> None:
            sql.lock(CHECKPOINTS)
            StateTables(sql).save_roster(connection, roster)

        self._write(self._create_state_tables)
        self._write(work)

    def _settle_with_source(self, checkpoint: Checkpoint, sql: TransactionT) -> bool:
        """What concerns the source's other tables, apart from a scrub, which would hold their lock for long.

        Returns whether it left remnants.
        """
        sql.lock(CHECKPOINTS)  # an erasure either finds the record, or is found by the first commit
        sql.lock(self.table)
        states, records = StateTables(sql), Records(sql)
        state = self._owned(states.load(self.table), checkpoint)
        found = records.of(checkpoint.source, self.table)
        erasures = erasing.ErasureTable(sql, self.table, checkpoint.source, found)
        others = [record for record in found if record.table != self.table or not state.checkpoint]
        leaves_remnants = records.note_drops(others, checkpoint.rules)
        leaves_remnants |= erasures.migrate(state.checkpoint or checkpoint, _current(self._stored(state)))
        leaves_remnants |= erasures.reseal()
        if (record := MaskRecord.of(self.table, checkpoint)) not in found:
            records.save(record)
            records.alert_siblings(record, found)
        if leaves_remnants:
            states.save(self.table, replace(state, catalog=replace(state.catalog, has_remnants=True)))
        return leaves_remnants

    def _erase(self, keys: Collection[bytes], condition: erasing.Condition) -> dict[bytes, int]:
        def work(sql: TransactionT) -> dict[bytes, int]:
            state, checkpoint, tables = self._borrowed(sql)
            rows = erasing.count_rows(sql, tables.all, keys, condition)
            erasing.remove_rows(sql, tables.all, rows, condition)
            tables.note_rows()
            catalog = state.catalog.with_erased_rows(checkpoint.generation, len(rows))
            catalog = replace(catalog, tables=tables.all, has_remnants=True)
            StateTables(sql).save(self.table, replace(state, catalog=catalog))
            return rows

        rows = self._write_as_guest(work)
        self._purge()
        return rows

    def _read(self, conditions: Callable[[TransactionT, Table], Iterator[str]]) -> Generator[StoredRow, None, None]:
        # Copying out is faster than comparing, and frees the table for a running sync.
        with reading.scratch_folder() as folder:

            def copy_out(sql: TransactionT) -> dict[Path, Table]:
                copies: dict[Path, Table] = {}
                for table in _all(self._stored(self._find(sql))):
                    for condition in conditions(sql, table):
                        copies[copy := folder / f"{len(copies)}.parquet"] = table
                        sql.copy_out(table, condition, copy)
                return copies

            for copy, table in (self._query(copy_out) or {}).items():
                for piece in reading.pieces(copy):
                    yield from stored_rows(piece, table)

    def _find(self, sql: TransactionT) -> State | None:
        self.table = settle_name(sql, self._target, self.limits)
        return find(sql, self.table)

    def _tables(self, sql: TransactionT) -> tuple[Table, ...]:
        """Other writers are kept out until the transaction ends."""
        sql.lock(self.table)
        state = find(sql, self.table)
        return state.catalog.tables if state else ()

    def _stored(self, state: State | None) -> Stored | None:
        if not (state and state.checkpoint):
            return None
        return Stored(self.table, state.checkpoint, state.catalog.tables, state.owner)

    def _write_as_guest(self, work: Callable[[TransactionT], T]) -> T:
        """Without taking ownership."""
        if not self.table:  # the write begins by locking it
            self.peek()
        return self._write(work)

    def _borrowed(self, sql: TransactionT) -> tuple[State, Checkpoint, Tables]:
        sql.lock(self.table)
        state = find(sql, self.table)
        if state is None or state.checkpoint is None:
            raise TailraceError(f"Table {self.table} was dropped meanwhile. Run `tailrace sync`.")
        return state, state.checkpoint, Tables(sql, self.table, state.catalog.tables, self.limits)

    def _as_owner(
        self,
        checkpoint: Checkpoint,
        work: Callable[[Tables, State], bool | None],
        *,
        rows: int = 0,
        wait: bool = True,
        receipt: str = "",
    ) -> None:
        """Do `work`, which says whether it left remnants, and save the checkpoint with it."""

        def transaction(sql: TransactionT) -> tuple[State, Erasures]:
            self._rescued_rows = self._erased_rows = 0
            sql.lock(self.table)
            states = StateTables(sql)
            state = self._owned(states.load(self.table), checkpoint)
            record = MaskRecord.of(self.table, checkpoint)
            tables = Tables(sql, self.table, state.catalog.tables, self.limits)
            has_remnants = work(tables, state) or state.catalog.has_remnants
            tables.note_rows(only_added=len(tables.all) == 1 and not has_remnants)
            self._new_misfits = tables.misfits
            if not state.checkpoint or record != MaskRecord.of(self.table, state.checkpoint):
                Records(sql).save(record)
            if checkpoint.gap and checkpoint.gap != state.catalog.recorded_gap:
                states.record(self.table, checkpoint.gap)
            catalog = state.catalog.with_erased_rows(checkpoint.generation, self._erased_rows)
            catalog = replace(catalog, tables=tables.all, has_remnants=has_remnants, recorded_gap=checkpoint.gap)
            catalog = replace(catalog, receipt=receipt or catalog.receipt)
            erasures = self._known_erasures(sql, state, checkpoint)
            state = replace(state, commits=self._commits + 1, checkpoint=erasures.cleared(checkpoint), catalog=catalog)
            states.save(self.table, state)
            return state, erasures

        state, erasures = self._write(transaction, wait=wait)
        self._commits += 1
        self.misfits |= self._new_misfits
        self._planner.update(state, erasures.latest, self.smallest_parcel_bytes)
        stored = Stored(self.table, checkpoint, state.catalog.tables, state.owner)
        self.witness.committed(stored, rows, self._rescued_rows)

    def _owned(self, state: State | None, checkpoint: Checkpoint) -> State:
        if state is None:
            raise OvertakenError(f"Someone has removed table {self.table} from {CHECKPOINTS}, so this sync stops.")
        if state.owner != self.owner:
            raise self._overtaken()
        if state.commits < self._commits:  # the new checkpoint would lie past rows that are no longer there
            raise RewoundError(f"Table {self.table} has lost its last commits, as after a failover or a restore.")
        if state.checkpoint and checkpoint.generation < state.checkpoint.generation:
            raise self._outdated(checkpoint.generation, state.checkpoint)
        if state.catalog.must_reopen:
            raise ReopenError(f"The source of table {self.table} has a new mask.")
        stored = state.checkpoint
        if (
            stored
            and stored.needs_resync
            and not checkpoint.needs_resync
            and checkpoint.generation == stored.generation
        ):
            raise ReopenError(str(stored.gap))  # as a repair or an erasure has found
        return state

    def _overtaken(self) -> OvertakenError:
        return OvertakenError(
            f"Another Tailrace process has taken over table {self.table}, or its database was replaced by a copy. "
            "So this one stops. Nothing is lost: the next goes on from the last commit that is there."
        )

    def _outdated(self, generation: int, current: Checkpoint) -> TailraceError:
        return TailraceError(
            f"Table {self.table} is on generation {current.generation}, and refuses work of generation {generation}. "
            "A new snapshot has begun: run again once it is done."
        )

    def _apply(
        self,
        tables: Tables,
        state: State,
        checkpoint: Checkpoint,
        batches: Sequence[Batch],
        repairing: Collection[bytes] | None = None,
    ) -> None:
        for batch in batches:
            if batch.generation != checkpoint.generation:
                raise self._outdated(batch.generation, checkpoint)
        erasures = self._known_erasures(tables.sql, state, checkpoint)
        rescued, self._erased_rows = writing.write(tables, batches, checkpoint, erasures, _now(), repairing)
        if self._erased_rows:
            log.info("Left out %s change(s) of erased items.", f"{self._erased_rows:,}")
        for table, rows in rescued:
            self._note_rescued(table, rows)

    def _take_in(self, tables: Tables, state: State, checkpoint: Checkpoint, parcels: Sequence[Parcel]) -> None:
        for parcel in parcels:
            if parcel.terms.generation != checkpoint.generation:
                raise self._outdated(parcel.terms.generation, checkpoint)
        if (table := tables.current.get(REST)) is None:
            raise ParcelsLostError(self.table, "no longer fit it")
        require_valid(parcels, table, state, checkpoint, self.limits)
        require_intact(tables.sql, table, tables.sql.columns(table.name))
        tables.require_rows()
        self._unload(cast(TransactionT, tables.sql), table, parcels, _now())

    def _known_erasures(self, sql: Transaction, state: State, checkpoint: Checkpoint) -> Erasures:
        if self._erasures is None or self._erasures[0] != state.catalog.erasures:
            self._erasures = state.catalog.erasures, self._erasure_table(sql, checkpoint.source).read()
        return self._erasures[1]

    def _erasure_table(self, sql: Transaction, source: str) -> erasing.ErasureTable:
        return erasing.ErasureTable(sql, self.table, source, Records(sql).of(source, self.table))

    def _note_rescued(self, table: Table | None, rows: int) -> None:
        self._rescued_rows += rows
        if table and rows and not self._warned_of_rescue:
            self._warned_of_rescue = True
            _warn_of_rescue(table)

    def _purge(self) -> None:
        def note_done(sql: TransactionT) -> None:
            sql.lock(self.table)
            states = StateTables(sql)
            if state := states.load(self.table):
                states.save(self.table, replace(state, catalog=replace(state.catalog, has_remnants=False)))

        try:
            self._remove_remnants()
        except StoppedError:
            raise
        except TailraceError as error:
            raise _RemnantsError(
                f"The values are gone from table {self.table}, but not yet from the files behind it. {error} "
                "Each sync tries again."
            ) from None
        self._write(note_done)


def _current(stored: Stored | None) -> list[Table]:
    return [table for table in _all(stored) if not table.layout.history]


def _all(stored: Stored | None) -> tuple[Table, ...]:
    return stored.tables if stored else ()


def _now() -> datetime:
    return timestamp(time.time())


def _warn_of_rescue(table: Table) -> None:
    rescued = table.layout.system.rescued
    if len(table.layout.columns) < MAX_COLUMNS:
        message = "Some values do not fit the type of their column in table %s. They are in %s."
        log.warning(message, table.name, rescued, extra={"topic": "rescue"})
        return
    log.warning(
        f"Table %s has {MAX_COLUMNS:,} columns, so further attributes are kept as JSON in %s. "
        "Packed mode suits such items better: `tailrace resync --mode packed`.",
        table.name,
        rescued,
        extra={"topic": "rescue"},
    )
