"""The worker's end of a call, alike in a child process and in a Ray actor."""

import pickle
import threading
import traceback
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

from tailrace.errors import TailraceError
from tailrace.wording import Front, speaking

THREADS = 8
"""Calls that a worker has under way at once. Most of them wait for AWS."""

PULSE = -1
"""In place of a request's number, it only says that the worker lives."""
WORKER_SILENCE_SECONDS = 10

_KEPT_TASKS = 256


class Call(NamedTuple):
    token: bytes
    function: bytes | None
    """Left out unless the worker has asked for it."""
    arguments: tuple[Any, ...] | None
    """None only loads the function, and with it the modules that it needs."""
    fronts: frozenset[Front] = frozenset()


class UnknownTaskError(TailraceError):
    """The worker has not been given the function, or has forgotten it."""


class TaskServer:
    def __init__(self) -> None:
        self._tasks: OrderedDict[bytes, Callable[..., Any]] = OrderedDict()
        self._loading = threading.Lock()

    def serve(self, pickled: bytes) -> bytes:
        """The reply is a result and an error, one of them None."""
        try:
            request: Call = pickle.loads(pickled)
            function = self._function_of(request)
            with speaking(*request.fronts):
                return pickle.dumps((None if request.arguments is None else function(*request.arguments), None))
        except TailraceError as error:
            return pickle.dumps((None, error))
        except Exception as error:
            # Only the place: the message of an unforeseen error may quote an item.
            place = traceback.extract_tb(error.__traceback__)[-1]
            failure = TailraceError(f"{type(error).__name__} at {place.filename}:{place.lineno}.")
            return pickle.dumps((None, failure))

    def _function_of(self, request: Call) -> Callable[..., Any]:
        with self._loading:
            if request.token not in self._tasks:
                if request.function is None:
                    raise UnknownTaskError
                self._tasks[request.token] = pickle.loads(request.function)
                if len(self._tasks) > _KEPT_TASKS:
                    self._tasks.popitem(last=False)
            self._tasks.move_to_end(request.token)
            return self._tasks[request.token]
