"""What is known of a table's attributes: its stored columns, and the names in a sample of the source."""

import time

from tailrace.errors import TailraceError
from tailrace.server import probes
from tailrace.server.attributes import Attributes
from tailrace.server.runner import Runner
from tailrace.server.selection import rules_of

_FRESH_SECONDS = 300


def attributes_of(runner: Runner, table: str) -> Attributes:
    state = runner.state(table)
    stored = [(column.attribute,) for column in state.columns]
    return Attributes(state.sampled.union(stored), rules_of(runner.connection, table))


async def take_sample(runner: Runner, table: str) -> str | None:
    """Unless there is a recent one. Returns why none could be read."""
    state, rules = runner.state(table), rules_of(runner.connection, table)
    if time.monotonic() - state.sampled_at < _FRESH_SECONDS and set(state.sampled_under) <= set(rules.masked):
        return None
    try:
        paths = await probes.sampled_paths(runner.connection, table)
    except (TailraceError, OSError) as error:
        return runner.journal.redact(str(error))
    state.sampled, state.sampled_at, state.sampled_under = paths, time.monotonic(), rules.masked
    return None
