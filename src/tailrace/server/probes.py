"""Short jobs that change nothing. They mostly wait, so they run on the service's own threads."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from typing import TypeVar

from tailrace.connections import jobs
from tailrace.connections.definition import Connection
from tailrace.connections.link import Link
from tailrace.connections.outcome import Outcome
from tailrace.connections.selection import is_account, list_tables
from tailrace.engine.check import CheckResult
from tailrace.errors import BusyError
from tailrace.model.paths import Names
from tailrace.runtime import FIRST_CONTACT_SECONDS, Runtime
from tailrace.server.attributes import offered
from tailrace.server.dry_run import DryRun, Proposal, dry_run_of
from tailrace.server.messages import Found, Listed, Message, Order
from tailrace.server.selection import selects, stored_by, tables_of, with_table

T = TypeVar("T")

_LOCK_SECONDS = 10
_places = threading.BoundedSemaphore(4)


async def test(connection: Connection) -> list[Outcome[CheckResult]]:
    follow = connection.sync_frequency is None
    return await _in_background(lambda: jobs.check([_impatient(connection)], (), follow=follow))


async def account_tables(connection: Connection) -> list[str]:
    def work() -> list[str]:
        with closing(Runtime(patience=FIRST_CONTACT_SECONDS)) as runtime:
            return list_tables(connection.source, runtime)

    return await _in_background(work) if is_account(connection.source) else []


async def stored_tables(order: Order) -> list[Message]:
    """What a worker would begin by saying. It asks nothing of DynamoDB."""

    def work() -> list[Message]:
        runtime = Runtime(patience=FIRST_CONTACT_SECONDS)
        with closing(runtime), closing(Link(_impatient(order.connection), runtime)) as link:
            return _look(link, order)

    return await _in_background(work, wait=True)


async def dry_run(proposal: Proposal) -> DryRun:
    before, after = (each and _impatient(each) for each in (proposal.before, proposal.after))
    try:
        return await _in_background(lambda: dry_run_of(replace(proposal, before=before, after=after)), wait=True)
    finally:
        proposal.stop.set()


async def sampled_paths(connection: Connection, table: str) -> frozenset[Names]:
    return await _in_background(
        lambda: offered(jobs.sample(with_table(connection, table), table).named_paths), wait=True
    )


def _look(link: Link, order: Order) -> list[Message]:
    tables = link.named_tables() | tables_of(link)
    enabled = [table for table in sorted(tables) if selects(link.connection, table)]
    messages: list[Message] = [Listed(enabled, None, link.idle_patterns)]
    for table in tables | order.tables:
        if not order.cedes(table):
            with closing(link.replica(table)) as replica:
                messages.append(Found.of(table, replica, stored_by(link, table, replica)))
    return messages


def _impatient(connection: Connection) -> Connection:
    return replace(connection, lock_timeout=_LOCK_SECONDS)


async def _in_background(work: Callable[[], T], wait: bool = False) -> T:
    """On a daemon thread, so that a host that does not answer cannot hold up the service's exit."""
    while not _places.acquire(blocking=False):
        if not wait:
            raise BusyError("Several tests or listings are under way. Try again once they have ended.")
        await asyncio.sleep(0.1)
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)
        finally:
            _places.release()

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(result)
