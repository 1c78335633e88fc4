"""How `status` knows that a sync still gets through, between commits that are a minute apart.

Each commit waits in the warehouse's one queue, so one write speaks for all tables that a job has in a schema.
"""

import math
import threading

from tailrace.destinations.redshift.statements import Statements
from tailrace.destinations.sql.state import PULSES
from tailrace.runtime import Runtime

_SECONDS = 10  # with the 20 between a table's pings, well within the silence that `status` allows


class Pulse:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._lock = threading.Lock()
        self._owners: dict[str, int] = {}
        self._written: dict[str, int] = {}
        self._written_at = -math.inf

    def join(self, table: str, owner: int) -> None:
        with self._lock:
            self._owners[table] = owner

    def leave(self, table: str, owner: int | None) -> None:
        with self._lock:
            if owner is not None and self._owners.get(table) == owner:
                del self._owners[table]

    def due(self) -> dict[str, int]:
        """The owner of each table, unless all have been written lately."""
        with self._lock:
            is_fresh = self._runtime.now() - self._written_at < _SECONDS
            return {} if is_fresh and self._owners.items() <= self._written.items() else dict(self._owners)

    def write(self, sql: Statements, owners: dict[str, int]) -> None:
        table, now = sql.qualified(PULSES), int(self._runtime.wall_time())
        if not sql.columns(PULSES):
            sql.query(f"CREATE TABLE {table} (owner BIGINT NOT NULL, pulsed_at BIGINT NOT NULL)")
        ours = ", ".join(map(str, owners.values()))
        sql.query(f"DELETE FROM {table} WHERE owner IN ({ours}) OR pulsed_at < {now - 24 * 3600}")
        sql.query(f"INSERT INTO {table} VALUES {', '.join(f'({owner}, {now})' for owner in owners.values())}")

    def note_commit(self, owners: dict[str, int]) -> None:
        with self._lock:
            self._written, self._written_at = owners, self._runtime.now()


def last_pulse(sql: Statements, owner: int) -> float | None:
    if PULSES not in sql.tables_with("pulsed_at"):  # or this user may not read it
        return None
    ((time,),) = sql.query(f"SELECT MAX(pulsed_at) FROM {sql.qualified(PULSES)} WHERE owner = {owner}")
    return None if time is None else float(time)
