"""Draw an SVG chart of each recorded result, beside the file: `python -m benchmarks.charts FILE`."""

import argparse
import re
import sys
import textwrap
from collections.abc import Iterator
from html import escape
from pathlib import Path

from benchmarks.figures import Figure, Result, load
from benchmarks.measuring import BenchmarkError

_WIDTH = 800
_MARGIN = 16
_ROW = 24
_LETTER = 7.4  # a generous width, since the reader's font is not known
_TITLE_LETTERS = 88
_AMOUNT_WIDTH = 290

# It has its own background, because a page's theme need not be the one that the browser prefers.
_STYLE = """
svg { --paper: #fff; --ink: #1f2328; --faint: #59636e; --bar: #2f6fde; --missed: #c2410c; }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #e6edf3; --faint: #9198a1; --bar: #4493f8; --missed: #f0883e; }
}
text { font: 13px system-ui, sans-serif; fill: var(--ink); }
.title { font-size: 14px; font-weight: 600; }
.faint { font-size: 12px; fill: var(--faint); }
.paper { fill: var(--paper); }
.bar { fill: var(--bar); }
.missed { fill: var(--missed); }
.target { stroke: var(--ink); stroke-width: 2; }
"""


def chart(result: Result) -> str:
    """Figures of one unit share a scale, which starts at zero."""
    left = _MARGIN + _LETTER * max(len(figure.name) for figure in result.figures)
    shapes, y = [], 8
    for line in textwrap.wrap(result.title, _TITLE_LETTERS):
        y += 20
        shapes.append(_text(_MARGIN, y, line, "title"))
    for unit in dict.fromkeys(figure.unit for figure in result.figures):
        group = [figure for figure in result.figures if figure.unit == unit]
        longest = max(max(figure.value, *_bounds(figure), 0) for figure in group) or 1
        scale = (_WIDTH - _AMOUNT_WIDTH - left - _MARGIN) / longest
        y += 10
        for figure in group:
            y += _ROW
            shapes += _row(figure, left, y, scale)
    runs = "one run" if result.runs == 1 else f"median of {result.runs} runs"
    shapes.append(_text(_MARGIN, y + 30, f"{result.setting}; {runs}", "faint"))
    height = y + 44
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}" role="img">',
            f"<title>{escape(result.title)}</title>",
            f"<style>{_STYLE}</style>",
            f'<rect class="paper" width="{_WIDTH}" height="{height}" rx="6"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _row(figure: Figure, left: float, y: int, scale: float) -> Iterator[str]:
    yield _text(_MARGIN, y, figure.name)
    start, kind = left + _MARGIN, "missed" if figure.is_missed else "bar"
    yield f'<rect class="{kind}" x="{start:.1f}" y="{y - 12}" width="{figure.value * scale:.1f}" height="15" rx="2"/>'
    for bound in _bounds(figure):
        yield f'<path class="target" d="M{start + bound * scale:.1f} {y - 15}v21"/>'
    label = figure.amount
    if figure.target:
        label += f" ({'missed: ' if figure.is_missed else ''}{figure.target})"
    if figure.total:
        label += f", all: {figure.total:,.0f}"
    yield _text(start + max([figure.value, *_bounds(figure)]) * scale + 8, y, label)


def _bounds(figure: Figure) -> list[float]:
    return [bound for bound in (figure.at_least, figure.at_most) if bound is not None]


def _text(x: float, y: int, words: str, kind: str = "label") -> str:
    return f'<text class="{kind}" x="{x:.1f}" y="{y}">{escape(words)}</text>'


def draw(file: Path) -> Iterator[Path]:
    for name, result in load(file).items():
        if not (re.fullmatch(r"[\w-]+", name) and result.figures):
            raise BenchmarkError(f"{file} has a result {name!r} that no benchmark records. Remove it.")
        picture = file.with_name(f"{name}.svg")
        picture.write_text(chart(result), encoding="utf-8")
        yield picture


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.charts", description=__doc__)
    parser.add_argument("file", type=Path, metavar="FILE", help="what `python -m benchmarks --record FILE` wrote")
    try:
        print(*draw(parser.parse_args().file), sep="\n")
    except (BenchmarkError, OSError) as error:
        sys.exit(f"Error: {error}")
