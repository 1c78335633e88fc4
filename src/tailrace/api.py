"""The jobs as functions. Arguments are those of the command line, described in docs/commands.md."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Literal, TypedDict, Unpack, cast

from tailrace.dbt.package import DbtResult, write_package
from tailrace.destinations.protocol import Target
from tailrace.engine import check as checking
from tailrace.engine import erase as erasing
from tailrace.engine import preview as planning
from tailrace.engine import scrub as scrubbing
from tailrace.engine import status as statuses
from tailrace.engine import verify as verifying
from tailrace.engine.check import CheckResult
from tailrace.engine.erase import EraseResult
from tailrace.engine.preview import PlanResult
from tailrace.engine.progress import Observer, Progress
from tailrace.engine.scrub import ScrubResult
from tailrace.engine.status import Status
from tailrace.engine.sync import Sync, SyncResult
from tailrace.engine.verify import VerifyResult
from tailrace.errors import End, StoppedError, TailraceError, UsageError
from tailrace.health import Outage, diagnosis
from tailrace.model.checkpoint import Mode
from tailrace.model.rules import Amendments
from tailrace.project import jobs
from tailrace.project.active_connection import Outcome
from tailrace.project.config import read_config
from tailrace.replica.replica import Replica, replica_at
from tailrace.runtime import FIRST_CONTACT_SECONDS, OUTAGE_SECONDS, Runtime
from tailrace.settings import OnGap, Options, key_of
from tailrace.sources.registry import has_stream, may_name, name_of, source_at
from tailrace.sources.source import Source
from tailrace.transfer.backup import backup as backup
from tailrace.transfer.restore import restore as restore
from tailrace.workers import Execution, ExecutorName

Location = str | PathLike[str]
Names = str | Sequence[str]
TableObserver = Callable[[str, Progress], None]


class TableSettings(TypedDict, total=False):
    schema: str | None
    dest_table: str | None
    lock_timeout: float | None
    staging: str | None


class ReadSettings(TableSettings, total=False):
    key: Names | None
    max_rcu: float | None
    workers: int | None
    executor: ExecutorName
    ray_address: str | None
    stop: threading.Event | None
    """Set it from another thread or a signal handler to end the job in good order."""
    on_progress: Observer | None


class MaskSettings(TableSettings, total=False):
    block: Names
    hash: Names
    reveal: Names
    optional: Names


class SyncSettings(ReadSettings, MaskSettings, total=False):
    follow: bool
    interval: float | None
    mode: Literal["unpacked", "packed"] | None
    from_export: Location | None
    export_to: str | None
    on_gap: Literal["resync", "fail"]
    enable_stream: bool
    history: bool | None


def sync(source: Location, dest: Location, **settings: Unpack[SyncSettings]) -> SyncResult:
    """Bring the table in `dest` up to date with `source`, and with `follow` keep it so until `stop` is set."""
    return _sync(source, dest, settings, resync=False)


def resync(source: Location, dest: Location, **settings: Unpack[SyncSettings]) -> SyncResult:
    """Like `sync`, but take a new snapshot first. The table stays readable."""
    return _sync(source, dest, settings, resync=True)


def plan(source: Location, dest: Location, *, resync: bool = False, **settings: Unpack[SyncSettings]) -> PlanResult:
    """What `sync` or `resync` would reveal, scrub, drop, leave behind or read with these settings. Changes nothing."""
    _refuse_unknown(settings, SyncSettings)
    with _both_ends(source, dest, settings, _options(settings, resync), FIRST_CONTACT_SECONDS) as ends:
        return planning.plan(*ends)


def scrub(source: Location, dest: Location, **settings: Unpack[MaskSettings]) -> ScrubResult:
    """Apply new masks to the stored rows. It asks nothing of DynamoDB."""
    _refuse_unknown(settings, MaskSettings)
    options = _options(cast(SyncSettings, settings))
    with _far_end(source, dest, settings) as replica:
        if result := scrubbing.scrub(replica, partial(may_name, fspath(source)), options):
            return result
    raise TailraceError("The destination holds no table from this source, so there is nothing to scrub.")


def verify(source: Location, dest: Location, *, repair: bool = False, **settings: Unpack[ReadSettings]) -> VerifyResult:
    """Compare every key and value, and with `repair` mend the rows that differ."""
    _refuse_unknown(settings, ReadSettings)
    reading = cast(SyncSettings, settings)
    with _both_ends(source, dest, reading, _options(reading)) as (origin, replica):
        return verifying.verify(origin, replica, settings.get("on_progress") or _ignore, repair)


def status(source: Location, dest: Location, **settings: Unpack[TableSettings]) -> Status:
    """Where the table stands. It asks nothing of DynamoDB."""
    _refuse_unknown(settings, TableSettings)
    with _far_end(source, dest, settings, FIRST_CONTACT_SECONDS) as replica:
        return statuses.status(replica, time.time())


def check(source: Location, dest: Location, **settings: Unpack[SyncSettings]) -> CheckResult:
    """Try what `sync` would need with these settings, changing nothing."""
    _refuse_unknown(settings, SyncSettings)
    options = _options(settings)
    with closing(Runtime(settings.get("stop"), FIRST_CONTACT_SECONDS)) as runtime:
        return checking.check(
            fspath(source),
            options,
            lambda: source_at(fspath(source), settings.get("dest_table"), options, runtime),
            lambda origin: _replica(dest, origin.name if origin else "unknown", settings, runtime),
        )


def erase(
    source: Location,
    dest: Location,
    *,
    item: Names = (),
    partition: Names = (),
    dry_run: bool = False,
    **settings: Unpack[TableSettings],
) -> EraseResult:
    """Clear every stored value of items, or of whole partitions, that are gone from the source, for good."""
    _refuse_unknown(settings, TableSettings)
    with closing(Runtime()) as runtime:
        name = settings.get("dest_table") or name_of(fspath(source), runtime)
        open_origin = partial(source_at, fspath(source), settings.get("dest_table"), Options(), runtime)

        def beside(table: str) -> Replica:
            return _replica(dest, table, settings | {"dest_table": table}, runtime)

        with closing(_replica(dest, name, settings, runtime)) as replica:
            return erasing.erase(open_origin, replica, beside, _names(item), _names(partition), dry_run)


def write_dbt(source: Location, dest: Location, *, out: Location, **settings: Unpack[TableSettings]) -> DbtResult:
    """Write a dbt package for the synced table into the folder `out`. It asks nothing of DynamoDB."""
    _refuse_unknown(settings, TableSettings)
    with _far_end(source, dest, settings) as replica:
        return write_package([replica], Path(out).expanduser())


class Config:
    """The tables of a configuration file, or only those of the named `connections` and `tables`.

    Each job returns an outcome for every table, since one that fails does not stop the others.
    """

    def __init__(self, path: Location, *, connections: Names = (), tables: Names = ()) -> None:
        known = {connection.name: connection for connection in read_config(Path(path).expanduser())}
        for name in _names(connections):
            if name not in known:
                raise UsageError(f"{fspath(path)} has no connection {name}. It has {', '.join(known)}.")
        self._connections = [known[name] for name in _names(connections) or known]
        self._tables = _names(tables)

    def sync(
        self, *, follow: bool = False, stop: threading.Event | None = None, on_progress: TableObserver | None = None
    ) -> list[Outcome[SyncResult]]:
        observe = on_progress or _ignore
        return jobs.sync(self._connections, self._tables, follow=follow, resync=False, stop=stop, observe=observe)

    def resync(
        self, *, follow: bool = False, stop: threading.Event | None = None, on_progress: TableObserver | None = None
    ) -> list[Outcome[SyncResult]]:
        observe = on_progress or _ignore
        return jobs.sync(self._connections, self._tables, follow=follow, resync=True, stop=stop, observe=observe)

    def plan(self, *, resync: bool = False, follow: bool = False) -> list[Outcome[PlanResult]]:
        return jobs.plan(self._connections, self._tables, resync=resync, follow=follow)

    def scrub(self) -> list[Outcome[ScrubResult]]:
        return jobs.scrub(self._connections, self._tables)

    def verify(
        self, *, repair: bool = False, stop: threading.Event | None = None, on_progress: TableObserver | None = None
    ) -> list[Outcome[VerifyResult]]:
        return jobs.verify(self._connections, self._tables, repair=repair, stop=stop, observe=on_progress or _ignore)

    def status(self) -> list[Outcome[Status]]:
        return jobs.status(self._connections, self._tables)

    def check(self, *, follow: bool = False) -> list[Outcome[CheckResult]]:
        return jobs.check(self._connections, self._tables, follow=follow)

    def erase(self, *, item: Names = (), partition: Names = (), dry_run: bool = False) -> list[Outcome[EraseResult]]:
        return jobs.erase(self._connections, self._tables, _names(item), _names(partition), dry_run)

    def write_dbt(self, *, out: Location) -> DbtResult:
        """One package for all tables, so an error of any is raised."""
        if len({connection.destination for connection in self._connections}) > 1:
            raise UsageError("A dbt package is for one destination. Choose its connections with --connection NAME.")
        return write_package(jobs.replicas(self._connections, self._tables), Path(out).expanduser())


def _sync(source: Location, dest: Location, settings: SyncSettings, resync: bool) -> SyncResult:
    _refuse_unknown(settings, SyncSettings)
    with ExitStack() as stack:
        try:
            origin, replica = stack.enter_context(_both_ends(source, dest, settings, _options(settings, resync)))
        except TailraceError as error:
            if error.end is End.SOURCE and not isinstance(error, StoppedError) and has_stream(fspath(source)):
                _note_unreached(source, dest, settings, error)
            raise
        return Sync(origin, replica, settings.get("on_progress") or _ignore).run_with_restarts()


def _note_unreached(source: Location, dest: Location, settings: TableSettings, error: TailraceError) -> None:
    """For `status`, although no sync could begin. It waits for nothing."""
    settings = settings | {"lock_timeout": 0}
    with suppress(TailraceError, OSError), _far_end(source, dest, settings, FIRST_CONTACT_SECONDS) as replica:
        if (stored := replica.peek()) and may_name(fspath(source), stored.checkpoint.source):
            replica.note_failure((Outage(End.SOURCE, *diagnosis(error), time.time()),), is_retried=False)


@contextmanager
def _both_ends(
    source: Location, dest: Location, settings: SyncSettings, options: Options, patience: float | None = None
) -> Iterator[tuple[Source, Replica]]:
    with closing(
        Runtime(settings.get("stop"), patience or (math.inf if options.follow else OUTAGE_SECONDS))
    ) as runtime:
        origin = source_at(fspath(source), settings.get("dest_table"), options, runtime)
        with closing(_replica(dest, origin.name, settings, runtime)) as replica:
            yield origin, replica


@contextmanager
def _far_end(
    source: Location, dest: Location, settings: TableSettings, patience: float = OUTAGE_SECONDS
) -> Iterator[Replica]:
    with closing(Runtime(patience=patience)) as runtime:
        name = settings.get("dest_table") or name_of(fspath(source), runtime)
        with closing(_replica(dest, name, settings, runtime)) as replica:
            yield replica


def _replica(dest: Location, source_name: str | None, settings: TableSettings, runtime: Runtime) -> Replica:
    chosen, lock_timeout = settings.get("dest_table"), settings.get("lock_timeout")
    if chosen == "" or settings.get("schema") == "":
        raise UsageError("--dest-table and --schema cannot be empty.")
    if lock_timeout is not None and not lock_timeout >= 0:
        raise UsageError(f"--lock-timeout is {lock_timeout:g}, but must be 0 or more seconds.")
    name = chosen or source_name
    if name is None:
        raise UsageError("The source does not say what its table is called. Add --dest-table NAME.")
    target = Target(name, chosen_by_user=bool(chosen), schema=settings.get("schema"), staging=settings.get("staging"))
    return replica_at(fspath(dest), target, runtime, lock_timeout)


def _options(settings: SyncSettings, resync: bool = False) -> Options:
    mode, on_gap, key = settings.get("mode"), settings.get("on_gap", "resync"), settings.get("key")
    from_export = settings.get("from_export")
    if mode not in (None, *Mode):
        raise UsageError(f"The mode is {mode!r}, but must be unpacked or packed.")
    if on_gap not in tuple(OnGap):
        raise UsageError(f"on_gap is {on_gap!r}, but must be resync or fail.")
    return Options(
        follow=settings.get("follow", False),
        interval=settings.get("interval"),
        mode=Mode(mode) if mode else None,
        key=None if key is None else key_of(key),
        from_export=fspath(from_export) if from_export else None,
        export_to=settings.get("export_to"),
        max_rcu=settings.get("max_rcu"),
        workers=settings.get("workers"),
        execution=Execution.of(settings.get("executor"), settings.get("ray_address")),
        fail_on_gap=OnGap(on_gap) is OnGap.FAIL,
        enable_stream=settings.get("enable_stream", False),
        resync=resync,
        rules=Amendments(
            history=settings.get("history"),
            block=_names(settings.get("block")),
            hash=_names(settings.get("hash")),
            reveal=_names(settings.get("reveal")),
            optional=_names(settings.get("optional")),
        ),
    )


def _names(given: Names | None) -> tuple[str, ...]:
    """A string is one name, not its letters."""
    return (given,) if isinstance(given, str) else tuple(dict.fromkeys(given or ()))


def _refuse_unknown(settings: TableSettings, known: type[TableSettings]) -> None:
    if unknown := settings.keys() - known.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")


def _ignore(*_: object) -> None:
    pass
