"""Late writes to the table that the application has left, which no command has read from its stream yet."""

import sqlite3
from collections.abc import Callable

from msgspec.structs import replace

from tailrace.engine.ledger import temporary_database
from tailrace.engine.scheduler import Scheduler
from tailrace.migrate.captures import Captures, Record
from tailrace.migrate.lines import Entry
from tailrace.migrate.migration import End, Migration
from tailrace.migrate.state import State
from tailrace.model.checkpoint import GapError
from tailrace.model.consequences import Consequence, Effect
from tailrace.model.keys import key_digest
from tailrace.runtime import FIRST_CONTACT_SECONDS
from tailrace.transfer.fingerprints import fingerprint

_STEP_SECONDS = 0.1


def unread_stragglers(migration: Migration, state: State, keep_lease: Callable[[], None]) -> list[Consequence]:
    """Only reads, since to carry changes meanwhile might empty a source that the user means to go back to."""
    side = state.phase.leader.other
    gap, end = state.gap if state.repair_at is not None else None, migration.end(side, state)
    with temporary_database() as scratch:
        scratch.execute("CREATE TABLE written (digest, fingerprint, PRIMARY KEY (digest, fingerprint)) WITHOUT ROWID")
        try:
            _read_stream(migration, state, end, keep_lease, scratch)
        except GapError as error:
            gap = error.gap
        # Read again, since in a dry run a follower may have written more.
        pages = migration.journal.read(FIRST_CONTACT_SECONDS).state.pages
        for number in range(state.echoed, pages.end):
            keep_lease()
            entries = (line for line in migration.journal.pages.read(pages, number) if isinstance(line, Entry))
            ours = ((key_digest(each.key, end.info.key), fingerprint(each.item) or b"") for each in entries)
            scratch.executemany("DELETE FROM written WHERE digest = ? AND fingerprint = ?", ours)
        [count] = scratch.execute("SELECT count(DISTINCT digest) FROM written").fetchone()
    found = []
    if count:
        text = f"{count:,} straggler(s) were written to the {side}, and the {side.other} has not got them."
        remedy = (
            "Run `tailrace migrate start`, which sets them aside, and `status`, which lists them. "
            f"If the application is meant to use the {side}, give --allow-stragglers."
        )
        found.append(Consequence(Effect.SET_ASIDE, side, text, remedy, stops=True))
    if gap:
        text = f"Late writes to the {side} cannot be ruled out, since {gap.cause}."
        found.append(Consequence(Effect.NOT_CURRENT, side, text, "`tailrace migrate verify` compares the tables."))
    return found


def _read_stream(
    migration: Migration, state: State, end: End, keep_lease: Callable[[], None], scratch: sqlite3.Connection
) -> None:
    def take(record: Record) -> None:
        if not record.may_be_ttl:
            scratch.execute("INSERT OR IGNORE INTO written VALUES (?, ?)", (record.digest, record.fingerprint or b""))

    side, runtime = state.phase.leader.other, migration.runtime
    if side not in state.captures:  # after a gap
        return
    scheduler, began = Scheduler(runtime), runtime.now()
    try:
        state = replace(state, captures={side: state.captures[side]})
        captures = Captures(migration, state, {side: end}, scheduler, take)
        while not captures.have_read(began):
            runtime.raise_if_stopped()
            keep_lease()
            captures.tend()
            scheduler.step(seconds=_STEP_SECONDS)
    finally:
        runtime.wait_for_all(scheduler.running)
