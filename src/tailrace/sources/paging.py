"""Pages cut from files, which can only be read from front to back."""

from collections.abc import Callable, Generator

from tailrace.model.changes import Change
from tailrace.sources.bulk import START, Page

PAGE_SIZE = 1 << 20

SizedChanges = Generator[tuple[Change, int], None, None]
"""Changes, each with the length of the text that it came from."""


class Pager:
    """Any page can be asked for at any time. A part stays open between pages, so reading them in order is linear."""

    def __init__(self, open_part: Callable[[str, int, int], SizedChanges]) -> None:
        """`open_part` takes a part, how many of its changes to skip, and the generation."""
        self._open_part = open_part
        self._paused: dict[str, tuple[int, int, SizedChanges]] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Pager, (self._open_part,)  # open files stay here

    def read(self, part: str, cursor: str, generation: int) -> Page:
        position = 0 if cursor == START else int(cursor)
        rest = self._resume(part, position, generation)
        changes: list[Change] = []
        room = PAGE_SIZE
        for change, size in rest:
            changes.append(change)
            room -= size
            if room <= 0:
                position += len(changes)
                self._paused[part] = (position, generation, rest)
                return Page(changes, str(position))
        return Page(changes, None)

    def close(self) -> None:
        while self._paused:
            _, (_, _, rest) = self._paused.popitem()
            rest.close()

    def _resume(self, part: str, position: int, generation: int) -> SizedChanges:
        if paused := self._paused.pop(part, None):
            if paused[:2] == (position, generation):
                return paused[2]
            paused[2].close()
        return self._open_part(part, position, generation)
