"""The one way in which a wait ends: whoever is waited for must keep showing signs of life."""

import time
from collections.abc import Callable

from tailrace.errors import SilenceError

SILENCE_SECONDS = 25
SIGN_OF_LIFE_BYTES = 8192
"""Of a reply, within those seconds, which the slowest line manages."""


class Deadline:
    """Work may take as long as it needs, since only silence counts. So no large commit is ever cut short."""

    def __init__(
        self, subject: str, seconds: float | None = None, is_alive: Callable[[], bool] = lambda: False
    ) -> None:
        """`is_alive` is asked when the time is up. It looks for a sign of life by another way, and must not hang."""
        self._subject = subject
        self._seconds = seconds or SILENCE_SECONDS
        self._is_alive = is_alive
        self._end = time.monotonic() + self._seconds

    def renew(self) -> None:
        """There was a sign of life."""
        self._end = time.monotonic() + self._seconds

    def remaining(self) -> float:
        """The seconds to wait before asking again. Raises once there are none."""
        if (left := self._end - time.monotonic()) > 0:
            return left
        if not self._is_alive():
            raise SilenceError(f"{self._subject} has shown no progress for {self._seconds:g} seconds.")
        self.renew()
        return self._seconds
