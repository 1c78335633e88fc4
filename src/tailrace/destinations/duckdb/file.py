"""Holding a DuckDB file briefly and in bounded memory. It admits one writer or any number of readers, never both."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import duckdb
from duckdb import DuckDBPyConnection as Connection

from tailrace.clients.sql import quoted
from tailrace.destinations.duckdb.compression import EVERY_METHOD
from tailrace.destinations.duckdb.copy import literal, write_copy
from tailrace.destinations.duckdb.failures import (
    ANYONE,
    FOREIGN,
    HELD,
    OUT_OF_MEMORY,
    busy_error,
    explained,
    gone_error,
    holder_in,
    mentions,
)
from tailrace.destinations.duckdb.key_index import KeyIndexes
from tailrace.destinations.duckdb.lock import FirmLock
from tailrace.destinations.duckdb.log import WriteAheadLog
from tailrace.destinations.duckdb.memory import SchemaMemory
from tailrace.destinations.duckdb.replacement import draft_beside, finish_interrupted, remove_abandoned_drafts, replaced
from tailrace.destinations.duckdb.row_groups import RowGroups
from tailrace.destinations.duckdb.wide_rows import Piece, has_wide_rows, move_to_end, packed_pieces
from tailrace.destinations.protocol import CHECKPOINTS
from tailrace.errors import BusyError, End, HeldError, StoppedError, TailraceError
from tailrace.health import FAILING_SECONDS, Effort
from tailrace.runtime import FEW_TABLES, FIRST_CONTACT_SECONDS, Gate, Runtime

log = logging.getLogger(__name__)

T = TypeVar("T")

_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    # Replaying a widening after a crash needs built-in extensions before DuckDB has loaded them. No others are found.
    "autoload_known_extensions": True,
    "extension_directories": [os.devnull],
    "threads": 1,  # each thread would hold its own copy of 2,048 rows, and the other cores are shaping
    "preserve_insertion_order": False,
    "disabled_optimizers": "join_order,build_side_probe_side",  # always hash the small side, written on the right
    "max_vacuum_tasks": 0,
    "storage_compatibility_version": "v1.0.0",  # of a new file, so that every client since then opens it
    "checkpoint_threshold": "1MB",  # a larger commit goes straight into the file, and not through the log first
}
_MEMORY_MB = 128
_MAX_MEMORY_MB = 16_384

_USUAL_LOCK_TIMEOUT = 300
_USUAL_TIMEOUTS = {math.inf: math.inf, FIRST_CONTACT_SECONDS: FAILING_SECONDS}  # of a follower, and of a quick look
_LONGEST_HOLD_SECONDS = 0.5
# Opening a file takes longer with every table in it. So many tables hold it for longer, and wait for each other.
_HOLD_SECONDS_PER_TABLE = 0.005
_LINGER_SHARE = 0.025  # of the longest hold, which is about what opening takes
_LONGEST_SHARED_HOLD_SECONDS = 5
_SHORTEST_LINGER_SECONDS = 0.05
_REST_FOR_EACH_HOLD = 20
_LONGEST_DELAY_SECONDS = 0.25  # for a hold, a rest and a change's own hold. Its poll may take as long again
_POLL_SECONDS = 0.02
_READERS_TURN_SECONDS = 0.05
_SILENT_WAIT_SECONDS = 1
_LAST_CHANCE_SECONDS = 2

_RESERVED_CATALOGS = ("", "main", "memory", "system", "temp")

# The file's lock admits every job of the process that holds it, and their transactions would conflict.
_writers_turns: dict[Path, threading.Lock] = {}


class _HungryError(Exception):
    """The work needs more memory than it was allowed, and has been rolled back."""


@dataclass
class _Handle:
    is_read_only: bool
    lock: FirmLock
    since: float
    kept_until: float
    linger_seconds: float = 0
    """For which it waits for the next table."""
    used_at: float = 0
    connection: Connection | None = None
    """Its temporary tables end with it."""


class DatabaseFile:
    """All tables of a job share it, one at a time.

    Starting DuckDB costs more than a small commit, so one instance stays, and the file is attached to it while it is
    held. Tables that are already queued use the same hold.
    """

    def __init__(self, path: Path, runtime: Runtime, lock_timeout: float | None) -> None:
        # Absolute, so that DuckDB cannot take a name such as md:x.duckdb for something other than a file.
        self._path = path.absolute()
        self._name = str(path)
        stem = path.name.lstrip(".").partition(".")[0]  # as DuckDB names the file, and so as a user's views may
        self._catalog = quoted(f"{stem}_db" if stem.lower() in _RESERVED_CATALOGS else stem)
        self._spill_folder = Path(f"{self._path}.tmp")
        self._instance: Connection | None = None
        self._writers_turn = _writers_turns.setdefault(Path(os.path.realpath(path)), threading.Lock())
        self._runtime = runtime
        usual_timeout = _USUAL_TIMEOUTS.get(runtime.patience, _USUAL_LOCK_TIMEOUT)
        self._lock_timeout = usual_timeout if lock_timeout is None else lock_timeout
        self._waiting: set[Effort] = set()
        self._rests_until = -math.inf
        self._known_inode: int | None = None
        self._seen_inode: int | None = None
        self.must_exist = False
        """A sync has opened a table in it, so making it anew would leave two files that each seem to be the one."""
        self._memory_mb = _MEMORY_MB
        self._gate = Gate()
        self._tables: set[object] = set()
        self._is_crowded = False
        self._memories: dict[str, SchemaMemory] = {}
        self._handle: _Handle | None = None
        self._held_since: float | None = None
        self._has_announced_wait = False
        self.row_groups = RowGroups()
        self.key_indexes = KeyIndexes(self._path.parent)
        self._left_as: object = None
        self._log = WriteAheadLog(self._path)
        self._keeps_log = False
        self._is_spoiled = False
        self._copies = 0
        self._unpacking = threading.Lock()
        self._is_merge_due = False
        self._is_measured = False
        self._released_at = runtime.now() - _READERS_TURN_SECONDS

    def join(self, table: object) -> None:
        self._tables.add(table)
        if len(self._tables) > FEW_TABLES and not self._is_crowded:
            self._is_crowded = True
            self._runtime.on_close(self._close_for_all)

    def memory(self, schema: str) -> SchemaMemory | None:
        """For the work that holds the file, if that is one of many tables."""
        return self._memories.setdefault(schema.lower(), SchemaMemory()) if self._is_crowded else None

    def rest_left(self) -> float:
        """Readers do not queue, so they get in only as often as the file is free."""
        return 0 if self._handle else self._rests_until - self._runtime.now()

    def check(self) -> None:
        folder = self._path.parent
        if not folder.is_dir():
            raise TailraceError(f"The folder of {self._name} does not exist.", "Create it, or choose another path.")
        if "?" in str(folder):  # DuckDB takes the rest for a URL's query, and misplaces its write-ahead log
            raise TailraceError(f"DuckDB cannot write in {folder}, since that path has a ? in it.", "Choose another.")
        if os.sep == "/" and "\\" in str(self._path):
            raise TailraceError(f"DuckDB would take the \\ in {self._path} for a /.", "Choose another path.")
        for path in (folder, self._path):
            if path.exists() and not os.access(path, os.W_OK):
                raise TailraceError(f"{path} is not writable.", "Change its permissions, or choose another path.")

    def query(self, work: Callable[[Connection], T]) -> T | None:
        return self._hold(work, read_only=True, wait=True) if self._exists() else None

    def write(self, work: Callable[[Connection], T], *, wait: bool) -> T:
        """Run `work` in one transaction."""
        if not self._exists():
            self.check()
            self._create()
        transact = partial(self._hold, partial(self._transact, work), read_only=False, wait=wait)
        with suppress(_HungryError):
            return transact(retries=False)
        self._unpack_wide_rows(wait)  # before a try with more, since packed rows take much beyond DuckDB's limit
        return transact()

    def replace_with_copy(self) -> None:
        """DuckDB leaves deleted values in the file until it needs their room. A copy has only what is live."""
        path, copies = self._path.resolve(), self._copies

        def copy(connection: Connection) -> None:
            if self._copies > copies:  # one copy serves every table that was waiting for one
                return
            remove_abandoned_drafts(path.parent)
            with self._writers_turn, draft_beside(path) as draft:
                write_copy(connection, self._catalog, draft, self._name)
                with replaced(path, draft):
                    # What DuckDB remembers is of the old file, so it must write no more.
                    connection.close()
                    self._is_spoiled = True
                    self._forget()
                    self._let_go()
            self._copies += 1

        try:
            self._hold(copy, read_only=False, wait=True)
        except OSError as error:
            raise TailraceError(
                f"{self._name} could not be rewritten, so the old values remain in its unused space: {error}.",
                "That takes the right to write in its folder, and room for two copies.",
            ) from None

    def close(self) -> None:
        if not self._is_crowded:
            self._empty_log()

    def _unpack_wide_rows(self, wait: bool) -> None:
        """Each move is a commit of its own, so the work may stop anywhere and readers get their turns."""

        def plan(connection: Connection) -> list[tuple[str, Piece]]:
            if pieces := packed_pieces(connection, self._catalog):
                log.warning("Moving wide rows within %s, since they are packed too tightly for a commit.", self._name)
                self.row_groups.cannot_merge = True  # or a merge would pack them again
                self._end_hold()
            return pieces

        def move(table: str, piece: Piece, connection: Connection) -> None:
            self.key_indexes.clear()
            self._end_hold()  # closing the file ends a row group
            self._transact(partial(move_to_end, catalog=self._catalog, name=table, piece=piece), connection)
            with self._writers_turn:
                connection.execute("CHECKPOINT")  # which drops an empty group

        with self._unpacking:  # a second plan would be of rows that the first renumbers
            for table, piece in self._hold(plan, read_only=False, wait=wait):
                self._hold(partial(move, table, piece), read_only=False, wait=wait)

    def _end_hold(self) -> None:
        """Let go of the file after the work at hand, even if other tables are waiting."""
        if self._handle:
            self._handle.kept_until = -math.inf

    def _close_for_all(self) -> None:
        try:
            self._empty_log()
        except TailraceError as error:  # every commit is durable, and no table is left to fail
            log.warning("%s", error)
        with self._gate:
            self._let_go()

    def _empty_log(self) -> None:
        """A run is done only once the file alone holds its commits, since a copy of it may be the next step."""
        if not (self._keeps_log and self._log.size()):
            return
        has_given_up = self._held_since is not None  # a commit has waited in vain, and has failed the run
        try:
            self._hold(
                lambda connection: connection.execute("CHECKPOINT").fetchall(), read_only=False, wait=not has_given_up
            )
        except (BusyError, StoppedError) as error:
            log.warning("The last commits stay in %s.wal, which belongs with the file.", self._name)
            if isinstance(error, BusyError) and not has_given_up:
                raise

    def _exists(self) -> bool:
        with suppress(FileNotFoundError, NotADirectoryError):
            self._seen_inode = self._path.stat().st_ino
            return True
        if self.must_exist:
            raise gone_error(self._name)
        return False

    def _require_same(self, connection: Connection) -> None:
        """Whoever opens the path of a file that is away leaves an empty database there."""
        if self.must_exist and (inode := self._path.stat().st_ino) != self._known_inode:
            if (CHECKPOINTS,) not in (
                tables := connection.execute("SELECT table_name FROM duckdb_tables()").fetchall()
            ):
                if not tables and inode != self._seen_inode:  # it went just as it was attached, which made this one
                    self._path.resolve().unlink()
                raise gone_error(self._name)
            self._known_inode = inode

    def _create(self) -> None:
        # A crash or a full disk while DuckDB writes the header would leave a file that it never opens again.
        try:
            with draft_beside(self._path) as draft:
                duckdb.connect(draft, config=_SETTINGS).close()
                if self._log.size() and not self._path.exists():  # it has outlived its file
                    self._log.path.unlink()
                try:
                    self._path.hardlink_to(draft)  # unlike a rename, it cannot replace what another process just made
                except OSError:
                    log.debug("DuckDB will create %s in place, unless it exists by now.", self._name)
        except (OSError, duckdb.Error) as error:
            raise explained(error, self._name) from None

    def _transact(self, work: Callable[[Connection], T], connection: Connection) -> T:
        with self._writers_turn:
            if not self._is_measured:  # a short run writes too few rows to learn their width
                self.row_groups.cannot_merge |= has_wide_rows(connection, self._catalog)
                self._is_measured = True
            connection.begin()
            is_log_tied = self._keeps_log and self._log.tie_to_file(connection)
            result = work(connection)
            connection.commit()
            if self._keeps_log and self._log.size() and not (is_log_tied and self._log.share_like_file()):
                connection.execute("PRAGMA enable_checkpoint_on_shutdown")
            if self._is_merge_due and not self.row_groups.cannot_merge:
                self._is_merge_due = False
                self._end_hold()  # a merge that fails spoils it
                self._merge_row_groups(connection)
        return result

    def _merge_row_groups(self, connection: Connection) -> None:
        try:
            connection.execute(f"{EVERY_METHOD}; SET max_vacuum_tasks = 1; CHECKPOINT; SET max_vacuum_tasks = 0")
        except duckdb.Error as error:
            if not mentions(error, OUT_OF_MEMORY):
                raise
            # The stored rows are wider than this run's. The commit itself is already durable.
            self.row_groups.cannot_merge = True
            self._is_spoiled = True

    def _hold(self, work: Callable[[Connection], T], *, read_only: bool, wait: bool, retries: bool = True) -> T:
        attach = partial(self._attach_when_free, read_only, self._lock_timeout if wait else 0, time.monotonic())
        with Effort(End.DESTINATION) as effort, self._turn(effort):
            while True:
                try:
                    return self._use(work, attach, read_only)
                except duckdb.Error as error:
                    if not mentions(error, OUT_OF_MEMORY) or self._memory_mb >= _MAX_MEMORY_MB:
                        raise explained(error, self._name) from None
                    self._memory_mb = self._memory_mb * 3 // 2
                    log.debug("Trying again with %d MB for DuckDB.", self._memory_mb)
                    if not retries:
                        raise _HungryError from None

    @contextmanager
    def _turn(self, effort: Effort) -> Iterator[None]:
        self._waiting.add(effort)
        try:
            with self._gate:
                yield
        finally:
            self._waiting.discard(effort)

    def _use(self, work: Callable[[Connection], T], attach: Callable[[], FirmLock], read_only: bool) -> T:
        if self._handle and self._handle.is_read_only and not read_only:
            self._let_go()
        if not self._handle:
            self._handle = self._open(attach, read_only)
            if self._left_as != self._state(self._handle.lock):  # someone else has written
                self._forget()
        handle, keep = self._handle, False
        try:
            if not handle.connection:
                handle.connection = self._started().cursor()
                # Alone, the name could be taken for a schema in memory. The progress bar would print to stdout.
                handle.connection.execute(f"USE {self._catalog}.main; SET enable_progress_bar = false").fetchall()
            self._require_same(handle.connection)
            result = work(handle.connection)
            handle.used_at = self._runtime.now()
            keep = bool(self._gate.has_queue or handle.linger_seconds) and handle.used_at < handle.kept_until
            return result
        except BaseException:
            self._is_spoiled, self._known_inode = True, None
            self._forget()
            raise
        finally:
            if not keep:
                self._let_go()

    def _open(self, attach: Callable[[], FirmLock], read_only: bool) -> _Handle:
        lock, now = attach(), self._runtime.now()
        handle = _Handle(read_only, lock, now, now + _LONGEST_HOLD_SECONDS, used_at=now)
        if self._is_crowded:
            stored = sum(len(memory.source_names or ()) for memory in self._memories.values())
            longest = min(_HOLD_SECONDS_PER_TABLE * max(stored, len(self._tables)), _LONGEST_SHARED_HOLD_SECONDS)
            handle.kept_until = max(handle.kept_until, now + longest)
            handle.linger_seconds = max(longest * _LINGER_SHARE, _SHORTEST_LINGER_SECONDS)
            self._runtime.start(partial(self._let_go_when_unused, handle))
        return handle

    def _let_go_when_unused(self, handle: _Handle) -> None:
        while True:
            with self._gate:
                if self._handle is not handle:
                    return
                if (left := handle.used_at + handle.linger_seconds - self._runtime.now()) <= 0:
                    self._let_go()
                    return
            time.sleep(left)

    def _let_go(self) -> None:
        handle, self._handle = self._handle, None
        if not handle:
            return
        if handle.connection:
            handle.connection.close()
        # An instance clears the folder as it ends, which it must not do once another has the file.
        if self._is_spoiled or self._spill_folder.exists():
            self._end_instance()
        else:
            try:
                self._started().execute(f"DETACH {self._catalog}").fetchall()
            except duckdb.Error:  # its checkpoint failed, so the commit stays in the write-ahead log
                self._end_instance()
        try:
            self._left_as = self._state(handle.lock)
        finally:
            handle.lock.release()
        if not handle.is_read_only:
            self._released_at = now = self._runtime.now()
            held = now - handle.since
            self._rests_until = now + min(_REST_FOR_EACH_HOLD * held, _LONGEST_DELAY_SECONDS - 2 * held)

    def _forget(self) -> None:
        """What this job knows of the file may no longer be true."""
        self.key_indexes.clear()
        self._memories.clear()
        self._log.forget_tie()

    def _state(self, lock: FirmLock) -> object:
        return lock.file_state(), self._log.size()

    def _started(self) -> Connection:
        if not self._instance:
            settings = _SETTINGS | {"memory_limit": f"{self._memory_mb}MiB", "temp_directory": str(self._spill_folder)}
            self._instance = duckdb.connect(config=settings)
        return self._instance

    def _end_instance(self) -> None:
        instance, self._instance, self._is_spoiled = self._instance, None, False
        if instance:
            instance.close()

    def _attach_when_free(self, read_only: bool, timeout: float, asked_at: float) -> FirmLock:
        if not read_only:  # back-to-back commits would otherwise never let a reader in
            turn = _READERS_TURN_SECONDS * (2 if self._is_crowded else 1)  # a turn that is missed then costs more
            self._runtime.wait((), self._released_at + turn - self._runtime.now())
        merged_rows = None if read_only else self.row_groups.on_opening()
        self._is_merge_due = merged_rows is not None
        while True:
            self._exists()  # it may be moved meanwhile, and attaching would make another
            try:
                lock = self._attach(read_only, merged_rows)
            except BlockingIOError:
                holder = ANYONE
            except duckdb.Error as error:
                if not (mentions(error, HELD) or (mentions(error, FOREIGN) and self._finish_rewrite())):
                    self._end_instance()
                    raise
                holder = holder_in(error)
            else:
                self._held_since, self._has_announced_wait = None, False
                return lock
            # Time in the queue counts while the file is held, or every table would wait the whole timeout in turn.
            self._held_since = self._held_since or time.monotonic()
            waited = time.monotonic() - max(asked_at, self._held_since)
            if waited >= timeout:
                raise busy_error(self._name, holder, timeout)
            if waited > _LAST_CHANCE_SECONDS and self._runtime.stop.is_set():
                raise StoppedError(
                    f"Stopped while {self._name} was held by {holder}. The next run reads the rest again."
                )
            if waited > _SILENT_WAIT_SECONDS:
                self._report_wait(holder, timeout)
            time.sleep(_POLL_SECONDS)

    def _report_wait(self, holder: str, timeout: float) -> None:
        held = HeldError(f"{self._name} is held by {holder}.")
        for effort in self._waiting.copy():  # the tables in the queue wait for the same
            effort.note(held)
        if not self._has_announced_wait:
            self._has_announced_wait = True
            log.warning("%s Waiting%s for it.", held, "" if timeout == math.inf else f" up to {timeout:g} seconds")

    def _finish_rewrite(self) -> bool:
        try:
            with self._writers_turn:
                return finish_interrupted(self._path)
        except OSError as error:
            raise TailraceError(
                f"A rewrite of {self._name} was interrupted, and cannot be finished: {error}.",
                "Keep the file, and run again as a user who may write it.",
            ) from None

    def _attach(self, read_only: bool, group_rows: int | None) -> FirmLock:
        # The type keeps DuckDB from guessing that of a file that is something else.
        options = f"TYPE duckdb, READ_ONLY {read_only}" + (f", ROW_GROUP_SIZE {group_rows}" if group_rows else "")
        instance = self._started()
        instance.execute(f"ATTACH {literal(self._path)} AS {self._catalog} ({options})").fetchall()
        try:
            lock = FirmLock(self._path, read_only)
        except OSError:
            instance.execute("PRAGMA disable_checkpoint_on_shutdown")  # the file is no longer ours to write
            self._end_instance()
            raise
        self._keeps_log |= not read_only and self.row_groups.cannot_merge
        if self._keeps_log and not read_only:  # commits gather there, and leave it as one row group
            instance.execute("PRAGMA disable_checkpoint_on_shutdown")
            instance.execute("SET checkpoint_threshold = '4MB'; SET wal_autocheckpoint_entries = 2000")
        return lock
