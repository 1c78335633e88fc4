"""Work that needs no thread while it waits, so that a thousand tables can share a few.

Such work is a generator. Its own code may block. For the long stretches in which it only starts reads and takes in
their results, it yields a `Step`, which never blocks. `run_alone` drives one generator, and `project/loop.py` many.
"""

from collections.abc import Callable, Generator
from functools import partial
from typing import TypeVar

from tailrace.runtime import Runtime
from tailrace.sources.scheduler import Wait

T = TypeVar("T")

Step = Callable[[], Wait | None]
"""It is called after each wait, or sooner, until it returns None. What it raises is raised where it was yielded."""

Steps = Generator[Step, None, T]


def run_alone(steps: Steps[T], runtime: Runtime) -> T:
    """On the caller's thread."""
    resume: Callable[[], Step] = steps.__next__
    while True:
        try:
            step = resume()
        except StopIteration as end:
            result: T = end.value
            return result
        try:
            repeat(step, runtime)
            resume = steps.__next__
        except BaseException as error:
            resume = partial(steps.throw, error)


def repeat(step: Step, runtime: Runtime) -> None:
    while wait := step():
        runtime.wait(wait.futures, wait.seconds)
