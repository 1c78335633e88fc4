"""Cutting many things into as many as one request or statement takes."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def batches(things: Iterable[T], size: int) -> Iterator[list[T]]:
    """Like `itertools.batched`, which Python 3.11 lacks."""
    remaining = iter(things)
    while batch := list(islice(remaining, size)):
        yield batch
