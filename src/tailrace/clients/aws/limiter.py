"""A budget of capacity units per second."""

import threading
from collections.abc import Callable

from tailrace.runtime import Runtime


class Limiter:
    """A read's cost is known only afterwards. So it goes ahead on an estimate, and any debt delays the next."""

    def __init__(self, units_per_second: float, clock: Callable[[], float]) -> None:
        """A rate of 0 sets no limit."""
        self.rate = units_per_second
        self._clock = clock
        self._paid_until = clock()
        self._lock = threading.Lock()

    def delay(self) -> float:
        """Seconds until the next read may start."""
        return max(0, self._paid_until - self._clock())

    def wait(self, runtime: Runtime) -> None:
        while delay := self.delay():
            runtime.sleep(delay)

    def charge(self, units: float) -> None:
        """Negative units refund an estimate that was too high."""
        if self.rate:
            with self._lock:
                # Idle time earns at most a second's worth, so a pause is not followed by a burst.
                self._paid_until = max(self._paid_until, self._clock() - 1) + units / self.rate
