"""What the demo prints: the same lines everywhere, in colour on a terminal."""

import shlex
import time
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

_INDENT = "   "
_CELL_WIDTH = 13
_BEAT_SECONDS = 0.8
_UNWATCHED_BEAT_SECONDS = 0.2


class Screen:
    def __init__(self) -> None:
        # Lines are never wrapped, so that a command can be copied.
        self._console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
        self._steps = 0

    def pause(self, lines: int = 1) -> None:
        """Leave time to read, which a file or a pipe does not need."""
        time.sleep(lines * (_BEAT_SECONDS if self._console.is_terminal else _UNWATCHED_BEAT_SECONDS))

    def step(self, title: str) -> None:
        if self._steps:
            self._console.print()
        self._steps += 1
        self._console.print(f"{self._steps}. {title}", style="bold")

    def say(self, text: str, style: str = "") -> None:
        for line in text.splitlines():
            self._console.print(Text(_INDENT + line, style))

    def command(self, *words: str) -> None:
        self.say(f"$ {shlex.join(words)}", "cyan")

    def sql(self, statement: str) -> None:
        self.say("sql> " + statement.replace("\n", "\n     "), "cyan")

    def row(self, cells: Iterable[object], remark: str = "", style: str = "") -> None:
        figures = "".join(f"{cell!s:<{_CELL_WIDTH}}" for cell in cells)
        self._console.print(Text.assemble(_INDENT, figures, (remark, style)))

    def heading(self, names: Iterable[str]) -> None:
        self.say("".join(f"{name:<{_CELL_WIDTH}}" for name in names).rstrip(), "dim")

    def field(self, name: str, column_type: str, value: object) -> None:
        self._console.print(Text.assemble(_INDENT, f"{name:<15}", (f"{column_type:<15}", "dim"), str(value)))
