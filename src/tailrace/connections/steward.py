"""How a caller that outlasts a sync learns of single tables as it goes, and steers them."""

from tailrace.connections.choosing import Choice
from tailrace.connections.outcome import Outcome
from tailrace.engine.sync import SyncResult
from tailrace.health import Outages
from tailrace.replica.replica import Replica
from tailrace.settings import Options


class Steward:
    """This one does neither. It is called from the threads of all tables."""

    def listed(self, choice: Choice) -> None:
        """A connection's tables have been looked for."""

    def prepare(self, table: str, replica: Replica, options: Options) -> Options:
        """Before each attempt at a table. What it raises is the attempt's failure."""
        return options

    def judged(self, table: str, outages: Outages) -> None:
        """An outage has begun or is over, or an attempt has proved to work."""

    def ended(self, outcome: Outcome[SyncResult]) -> None:
        """After each attempt."""
