"""When a connection runs next, once a run has ended by itself."""

from collections.abc import Collection

from tailrace.runtime import Restarts
from tailrace.server.messages import MAY_PASS, Cause


class Pacing:
    def __init__(self) -> None:
        self._restarts = Restarts()

    def next_run(self, started: float, now: float, period: float | None, causes: Collection[Cause]) -> float | None:
        """None if it must wait for a person. A `period` counts from start to start, and runs never overlap."""
        if Cause.LOGIN_REFUSED in causes:
            return None
        times = [] if period is None else [max(now, started + period)]
        if any(cause in MAY_PASS for cause in causes):
            times.append(now + self._restarts.delay_after(now - started))
        else:
            self._restarts = Restarts()
        return min(times, default=None)
