"""Supervises one connection: starts its workers, continuously or on a schedule, and keeps what they report."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import replace

from tailrace.connections.definition import AllowNew, Connection
from tailrace.connections.selection import Selection, is_account
from tailrace.errors import SilenceError, TailraceError
from tailrace.model.consequences import Effect
from tailrace.server import messages, probes, process
from tailrace.server.debts import Debt, Debts
from tailrace.server.events import Journal, Topic
from tailrace.server.messages import Cause, Failure, Holding, Message, Order
from tailrace.server.pacing import Pacing
from tailrace.server.pending_scrubs import PendingScrubs
from tailrace.server.refusals import ConflictError
from tailrace.server.selection import content_of, ends_of, masks_of
from tailrace.server.series import Series
from tailrace.server.table_state import Health, TableState
from tailrace.server.trouble import Trouble
from tailrace.sources.table import TableAddress

log = logging.getLogger(__name__)


class Runner:
    """It lives on the event loop. Every change of course stops the worker and starts another."""

    def __init__(
        self, connection: Connection, journal: Journal, debts: Debts, max_lag: float, after: list[asyncio.Task[None]]
    ) -> None:
        """It starts once those in `after` have stopped, which may have had the same tables."""
        self.connection = connection
        self.journal = journal
        self.trouble = Trouble(journal, None)
        self.series = Series()
        self.listing: list[str] = []
        """The account's tables, as of the last reload."""
        self.idle_patterns: list[str] = []
        self.earlier: tuple[Connection, ...] = ()
        self.later: tuple[Connection, ...] = ()
        self.next_run_at: float | None = None
        self.is_running = False
        self.runs = self.rows = 0
        self._debts = debts
        self._max_lag = max_lag
        self._selection = Selection(connection)
        self._states: dict[str, TableState] = {}
        self._chosen: set[str] = set()
        self._owed: dict[str, Debt] = {}
        self._pacing = Pacing()
        self._interrupted = asyncio.Event()
        self._interrupted.set()  # the first run is due
        self._is_asked_again = self._is_closed = self._has_moved = self._has_looked = self._has_listed = False
        self.scrubs = PendingScrubs(self._states, self._order)
        self._task = asyncio.create_task(self._supervise(after))

    @property
    def period(self) -> float | None:
        return self.connection.sync_frequency and 60 * self.connection.sync_frequency

    @property
    def is_starting(self) -> bool:
        return self.is_due or (self.is_running and not self._has_listed)

    @property
    def is_due(self) -> bool:
        """A run has been called for, and begins as soon as the request is answered."""
        return self._interrupted.is_set() and not (self.is_running or self.connection.paused)

    @property
    def tables(self) -> list[TableState]:
        """Those that are enabled, by name."""
        return [self.state(name) for name in self.known_tables() if self.is_enabled(name)]

    def known_tables(self) -> list[str]:
        source, selection = self.connection.source, self._selection
        if TableAddress.matches(source) and not is_account(source):
            return [TableAddress.parse(source).name]
        return sorted({*self._chosen, *self.listing, *selection.named, *selection.excluded_names, *self._filled()})

    def is_enabled(self, table: str) -> bool:
        if not is_account(self.connection.source):
            return table in self.known_tables()
        is_let_in = self.connection.allow_new is AllowNew.ALL and table in self.listing
        return table in self._selection.named or (
            self._selection.matches(table) and (is_let_in or table in self._chosen)
        )

    def state(self, table: str) -> TableState:
        if table not in self._states:
            self._states[table] = TableState(table, self.journal, time.time())
        return self._states[table]

    def stored_tables(self) -> dict[str, str]:
        """With their names in the destination, enabled or not."""
        order, known = self._order(), set(self.known_tables())
        return {name: held.name for name, held in self._filled().items() if name in known and not order.cedes(name)}

    def awaiting_resync(self) -> set[str]:
        return {table for table, debt in self._debts.of(self.connection.name).items() if debt.is_forced}

    def health_of(self, table: TableState, now: float) -> Health:
        if table.scrub_trouble:
            return Health.STALLED
        if self.connection.paused:
            return Health.PAUSED
        if self.trouble and not table.is_running:
            return Health.STALLED
        return table.health(now, self._max_lag, self.period)

    def health(self, now: float) -> Health:
        if self.scrubs.failed():
            return Health.STALLED
        if self.connection.paused:
            return Health.PAUSED
        found = {self.health_of(table, now) for table in self.tables}
        if self.trouble or Health.STALLED in found:
            return Health.STALLED
        return Health.STALE if Health.STALE in found else Health.OK

    def sample(self, now: float) -> None:
        lags = []
        for table in self.tables:
            table.report_if_stuck(now)
            lags.append(table.lag(now))
            table.series.add(now, lags[-1], table.rows)
        self.series.add(now, max((lag for lag in lags if lag is not None), default=None), self.rows)

    def reconfigure(self, connection: Connection) -> None:
        before = self.connection
        if connection == before:
            return
        self.connection, self._selection = connection, Selection(connection)
        self._has_moved |= ends_of(connection) != ends_of(before)
        self.scrubs.is_remasked |= masks_of(connection) != masks_of(before)
        for state in self.scrubs.failed():
            self.scrubs.settle(state)
        self._has_looked &= (connection.include, connection.exclude) == (before.include, before.exclude)
        if connection.paused != before.paused:
            self.journal.add(Topic.CONTROL, None, "Paused." if connection.paused else "Resumed.")
        if replace(connection, paused=before.paused) != before:
            self.journal.add(Topic.CONTROL, None, "The settings have changed.")
        self._interrupted.set()

    def permit_resyncs(self, connection: Connection) -> None:
        """Of the tables whose rules are about to change, as far as the new rules call for one."""
        tables = [
            name for name in self.known_tables() if content_of(connection, name) != content_of(self.connection, name)
        ]
        self._debts.add(connection.name, tables, is_forced=False)

    def sync_now(self) -> None:
        if self.connection.paused and not self.scrubs.failed():
            raise ConflictError(f"Connection {self.connection.name} is paused. Resume it first.")
        self.journal.add(Topic.CONTROL, None, "A sync was asked for.")
        if not self.is_running or self._causes() - {Cause.TAKEN_OVER}:
            self._interrupted.set()
        elif self.period:
            self._is_asked_again = True  # the run under way may be past the changes that the caller has in mind

    def require_held(self, table: TableState) -> None:
        if table.is_lost:
            raise ConflictError(f"Another process has taken over table {table.name}. Take it back first.")

    def resync(self, table: TableState) -> None:
        self.require_held(table)
        self._debts.add(self.connection.name, [table.name], is_forced=True)
        self.journal.add(Topic.CONTROL, table.name, "A re-sync was asked for.")
        self._interrupted.set()

    def reclaim(self, table: TableState) -> None:
        if not table.is_lost:
            raise ConflictError(f"No other process has taken over table {table.name}.")
        table.reclaim()
        self.journal.add(Topic.CONTROL, table.name, "It is being taken back.")
        self._interrupted.set()

    def close(self) -> asyncio.Task[None]:
        """The task ends once the worker has."""
        self._is_closed = True
        self._interrupted.set()
        return self._task

    async def _supervise(self, after: list[asyncio.Task[None]]) -> None:
        await asyncio.gather(*after)
        while not self._is_closed:
            self._interrupted.clear()
            self.next_run_at, self._has_listed = None, False
            if self._has_moved:  # what is known is of other tables, but a new role or profile must not take one back
                for name in [name for name, state in self._states.items() if not state.is_lost]:
                    del self._states[name]
                self._chosen, self.listing = set(), []
                self._has_moved = self._has_looked = False
            if self.connection.paused:
                await self._look()
            # If the look has failed, a worker finds out what is to be scrubbed, or reports that it cannot.
            is_wanted = not self.connection.paused or self.scrubs.by_table() or self.scrubs.is_remasked
            if is_wanted and not self._interrupted.is_set():
                await self._run()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._interrupted.wait(), self.next_run_at and self.next_run_at - time.time())

    async def _look(self) -> None:
        """A paused table's retention runs out too, so it must be shown."""
        if self._has_looked and not self.scrubs.is_remasked:
            return
        looking = asyncio.create_task(probes.stored_tables(self._order()))
        interruption = asyncio.create_task(self._interrupted.wait())
        await asyncio.wait([looking, interruption], return_when=asyncio.FIRST_COMPLETED)
        interruption.cancel()
        if looking.cancel():
            return
        if error := looking.exception():
            reason = str(error) if isinstance(error, TailraceError | OSError) else f"{type(error).__name__}."
            self.journal.add(Topic.WARNING, None, f"Cannot tell where its tables stand. {reason}")
            return
        self.scrubs.is_remasked &= self._interrupted.is_set()
        for message in looking.result():
            self._hear(message)

    def _order(self) -> Order:
        return Order(
            self.connection,
            resyncs={table: debt.is_forced for table, debt in self._owed.items()},
            owners={name: state.owner for name, state in self._states.items() if state.owner is not None},
            lost=frozenset(name for name, state in self._states.items() if state.is_lost),
            earlier=self.earlier,
            later=self.later,
            tables=frozenset(self._filled()),
        )

    async def _run(self) -> None:
        started, self._owed = time.time(), self._debts.of(self.connection.name)
        order = self._order()
        self.is_running, self._is_asked_again = True, False
        self.runs += 1
        problem = await self._work(order)
        self.is_running = False
        for state in self._states.values():
            state.end_attempt()
        if self._interrupted.is_set():
            return
        now = time.time()
        if problem:
            self.trouble.note(Failure(Cause.FAILED, problem), now)
        elif self.connection.paused:
            self.trouble.clear()
        period = None if self.connection.paused else self.period
        self.next_run_at = now if self._is_asked_again else self._pacing.next_run(started, now, period, self._causes())

    async def _work(self, order: Order) -> str | None:
        """Returns how the worker failed, as opposed to its tables."""
        try:
            status = await process.run_worker(order, self._hear, self._interrupted)
        except SilenceError as error:
            return f"{error} It was ended."
        except OSError as error:
            return f"Cannot start a process for it: {error.strerror}."
        except Exception as error:  # supervision must outlive it
            log.exception("Lost track of a worker.")
            return f"The service failed with an unexpected {type(error).__name__}. This is a bug."
        if status < 0:
            return f"Its process was ended by signal {-status}, as happens when memory runs out."
        return f"Its process ended with status {status}. The log may say why." if status else None

    def _causes(self) -> set[Cause]:
        troubles = [self.trouble, *(state.scrub_trouble for state in self.scrubs.failed())]
        troubles += [] if self.connection.paused else [table.trouble for table in self.tables]
        return {cause for trouble in troubles for cause in trouble.causes}

    def _filled(self) -> dict[str, Holding]:
        return {name: state.holding for name, state in self._states.items() if state.holding}

    def _hear(self, message: Message) -> None:
        now = time.time()
        if isinstance(message, messages.Logged):
            self._hear_log(message)
        elif isinstance(message, messages.Listed):
            self._hear_listing(message, now)
        else:
            state = self.state(message.table)
            state.hear(message, now)
            if isinstance(message, messages.Scrubbed) and message.failure:
                self.scrubs.note_failure(state, message.failure, now)
            self.scrubs.settle(state)
        if isinstance(message, messages.Committed):
            self.rows += message.rows
            if debt := self._owed.pop(message.table, None):
                self._debts.settle(self.connection.name, message.table, debt)

    def _hear_listing(self, message: messages.Listed, now: float) -> None:
        is_first, self._has_listed = not self._has_listed, True
        new = set(message.tables) - self._chosen
        self._has_looked = True
        if message.failure:
            self._chosen.update(message.tables)
            self.trouble.note(message.failure, now)
        else:
            # A table that has left the account is shown, with its failure, until the next run.
            kept = {name for name in self._chosen if not (is_first and self._selection.matches(name))}
            self.listing = [name for name in self.listing if name in message.tables or not self.is_enabled(name)]
            self.idle_patterns = message.idle_patterns
            self._chosen = kept.union(message.tables)
            if self.is_running:
                self.trouble.clear()
        for name in message.tables if self.is_running else ():
            if (is_first or name in new) and not self.state(name).trouble:
                self.state(name).begin_attempt(now)

    def _hear_log(self, message: messages.Logged) -> None:
        if message.level >= logging.ERROR or message.topic == Topic.GAP:  # these become events by other messages
            self.journal.log(message.level, message.table, message.text, trace=message.trace)
        else:
            usual = Topic.WARNING if message.level >= logging.WARNING else Topic.PROGRESS
            topic = next((topic for topic in Topic if topic == message.topic), usual)
            self.journal.add(topic, message.table, message.text)
        if message.topic == Effect.PLAIN_COPY and message.table:
            state = self.state(message.table)
            state.plain_copies = list(dict.fromkeys([*state.plain_copies, message.text]))
