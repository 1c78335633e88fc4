"""The jobs, for every table of some connections. One table's failure is its outcome, and never stops another.

`only` narrows a job to the tables that it names. Observers get a table's name, as CONNECTION/TABLE if there are several
connections, and are called from several threads, one at a time.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import TypeVar

from tailrace.clients.aws.policy import listing_statement
from tailrace.connections.choosing import Finder, chosen
from tailrace.connections.definition import Connection
from tailrace.connections.link import Link
from tailrace.connections.outcome import Outcome, attempt
from tailrace.connections.peers import ConnectionPeers
from tailrace.connections.selection import address_of
from tailrace.connections.steward import Steward
from tailrace.connections.supervisor import Supervisor, find_and_remember
from tailrace.connections.table_sync import TableObserver
from tailrace.connections.wording import with_keys
from tailrace.decode.sample import Sample
from tailrace.engine import check as checking
from tailrace.engine import erase as erasing
from tailrace.engine import planning
from tailrace.engine import scrub as scrubbing
from tailrace.engine import status as statuses
from tailrace.engine import verify as verifying
from tailrace.engine.check import CheckResult
from tailrace.engine.erase import EraseResult
from tailrace.engine.origins import Origin
from tailrace.engine.planning import PlanResult
from tailrace.engine.progress import Phase, Progress
from tailrace.engine.ruling import wanted_rules
from tailrace.engine.sampling import sample_source
from tailrace.engine.scrub import ScrubResult
from tailrace.engine.status import Status
from tailrace.engine.sync import SyncResult
from tailrace.engine.verify import VerifyResult
from tailrace.errors import UsageError
from tailrace.model.consequences import Consequence, Effect
from tailrace.replica.replica import Replica
from tailrace.runtime import FIRST_CONTACT_SECONDS, OUTAGE_SECONDS, Runtime

__all__ = ["Outcome", "check", "erase", "plan", "replicas", "sample", "scrub", "status", "sync", "verify"]

T = TypeVar("T")


def sync(
    connections: Sequence[Connection],
    only: Sequence[str],
    *,
    follow: bool,
    resync: bool,
    stop: threading.Event | None,
    observe: TableObserver,
    steward: Steward | None = None,
) -> list[Outcome[SyncResult]]:
    runtime = Runtime(stop, math.inf if follow else OUTAGE_SECONDS)
    with chosen(connections, only, runtime, find_and_remember) as choices:
        return Supervisor(runtime, only, observe, follow=follow, resync=resync, steward=steward).run(choices)


def plan(
    connections: Sequence[Connection],
    only: Sequence[str],
    *,
    resync: bool = False,
    follow: bool = False,
    without_source: bool = False,
    stop: threading.Event | None = None,
) -> list[Outcome[PlanResult]]:
    """`without_source` judges the masks by the stored rows, and asks nothing of DynamoDB."""

    def find(link: Link) -> set[str]:
        return (_remembered(link) if without_source else _find(link)) | (set() if only else _left_behind(link))

    def plan_table(link: Link, table: str) -> PlanResult:
        options, peers = link.options(table, follow=follow, resync=resync), ConnectionPeers(link, table, without_source)
        with closing(link.replica(table)) as replica:
            if link.has_patterns and not link.selection.matches(table):
                replica.peek()
                text = f"Table {replica.table} is no longer selected. Its rows stay, and are not updated."
                return PlanResult(replica.table, [Consequence(Effect.LEFT_BEHIND, replica.table, text)])
            if not without_source:
                return planning.plan(link.origin(table, options), replica, peers)
            result = scrubbing.plan_without_source(replica, partial(link.may_name, table), options, peers)
            return result or PlanResult(replica.table or table, [])

    return _one_by_one(connections, only, Runtime(stop, FIRST_CONTACT_SECONDS), find, plan_table)


def scrub(connections: Sequence[Connection], only: Sequence[str]) -> list[Outcome[ScrubResult]]:
    """It asks nothing of DynamoDB."""

    def scrub_table(link: Link, table: str) -> ScrubResult:
        peers = ConnectionPeers(link, table, without_source=True)
        with closing(link.replica(table)) as replica:
            result = scrubbing.scrub(replica, partial(link.may_name, table), link.options(table), peers)
            return result or ScrubResult(replica.table or table, [], 0, [], [])

    return _one_by_one(connections, only, Runtime(), _remembered, scrub_table)


def sample(connection: Connection, table: str) -> Sample:
    """The attributes of the table's first items."""
    with closing(Runtime(patience=FIRST_CONTACT_SECONDS)) as runtime, closing(Link(connection, runtime)) as link:
        options = link.options(table)
        return sample_source(link.origin(table, options), None, wanted_rules(options, None), ())


def verify(
    connections: Sequence[Connection],
    only: Sequence[str],
    *,
    repair: bool,
    stop: threading.Event | None,
    observe: TableObserver,
) -> list[Outcome[VerifyResult]]:
    def verify_table(link: Link, table: str) -> VerifyResult:
        with _ends(link, table) as (origin, replica):
            result = verifying.verify(origin, replica, partial(observe, link.label(table)), repair)
        observe(link.label(table), Progress(Phase.IDLE, result.items))
        return result

    return _one_by_one(connections, only, Runtime(stop), _find, verify_table)


def status(connections: Sequence[Connection], only: Sequence[str]) -> list[Outcome[Status]]:
    """It asks nothing of DynamoDB."""

    def table_status(link: Link, table: str) -> Status:
        with closing(link.replica(table)) as replica:
            result = statuses.status(replica, time.time())
        met = ConnectionPeers(link, table, without_source=True).met(result.unmet_rules)
        return replace(result, unmet_rules=[rule for rule in result.unmet_rules if rule not in met])

    return _one_by_one(connections, only, Runtime(patience=FIRST_CONTACT_SECONDS), Link.remembered_tables, table_status)


def check(connections: Sequence[Connection], only: Sequence[str], *, follow: bool) -> list[Outcome[CheckResult]]:
    def check_table(link: Link, table: str) -> CheckResult:
        source, options = address_of(link.connection.source, table), link.options(table, follow=follow)
        result = checking.check(
            source,
            options,
            lambda: link.origin(table, options),
            lambda _: link.replica(table),
            ConnectionPeers(link, table),
        )
        result.findings = [replace(finding, detail=with_keys(finding.detail)) for finding in result.findings]
        if result.iam_policy and link.has_patterns:
            result.iam_policy["Statement"].append(listing_statement())
        return result

    return _one_by_one(connections, only, Runtime(patience=FIRST_CONTACT_SECONDS), _find, check_table)


def erase(
    connections: Sequence[Connection],
    only: Sequence[str],
    items: Sequence[str],
    partitions: Sequence[str],
    dry_run: bool,
) -> list[Outcome[EraseResult]]:
    def erase_from_table(link: Link, table: str) -> EraseResult:
        with closing(link.replica(table)) as replica:
            open_origin = partial(link.origin, table, link.options(table))
            return erasing.erase(open_origin, replica, link.replica_named, items, partitions, dry_run)

    if not only:  # the same key may stand for something else in each table
        raise UsageError("Name the table that the items were in, with --table NAME.")
    return _one_by_one(connections, only, Runtime(), Link.remembered_tables, erase_from_table)


def replicas(connections: Sequence[Connection], only: Sequence[str]) -> Iterator[Replica]:
    """Of each table that has been synced. Each is closed when the next is asked for."""
    with chosen(connections, only, Runtime(), Link.remembered_tables) as choices:
        for choice in choices:
            if choice.error:
                raise choice.error
            for table in choice.tables:
                with closing(choice.link.replica(table)) as replica:
                    if replica.peek():
                        yield replica


def _one_by_one(
    connections: Sequence[Connection],
    only: Sequence[str],
    runtime: Runtime,
    find: Finder,
    job: Callable[[Link, str], T],
) -> list[Outcome[T]]:
    def unless_stopped(link: Link, table: str) -> T:
        runtime.raise_if_stopped()
        return job(link, table)

    outcomes: list[Outcome[T]] = []
    with chosen(connections, only, runtime, find) as choices:
        for choice in choices:
            link = choice.link
            if choice.error:
                outcomes.append(Outcome(link.connection.name, None, error=choice.error))
            elif link.idle_patterns and not (choice.tables or only):
                error = UsageError(f"It selects no table: nothing matches {', '.join(link.idle_patterns)}.")
                outcomes.append(Outcome(link.connection.name, None, error=error))
            outcomes += [attempt(link, table, partial(unless_stopped, link, table)) for table in choice.tables]
    return outcomes


@contextmanager
def _ends(link: Link, table: str) -> Iterator[tuple[Origin, Replica]]:
    origin = link.origin(table, link.options(table))
    with closing(link.replica(table)) as replica:
        yield origin, replica


def _find(link: Link) -> set[str]:
    return link.found_tables(remember=False)


def _remembered(link: Link) -> set[str]:
    return link.remembered_tables(if_it_never_ran=set())


def _left_behind(link: Link) -> set[str]:
    return link.dropped_tables() if link.has_patterns else set()
