"""The manual's pages, parsed as Markdown."""

import re
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def name_of(page):
    return str(page.relative_to(ROOT))


def tokens(page, *kinds):
    """The page's blocks and inline parts of these kinds, in order."""
    blocks = MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))
    return [token for block in blocks for token in [block, *(block.children or [])] if token.type in kinds]


@dataclass
class Step:
    command: str
    output: str = ""


def steps(transcript):
    """The commands of a `console` block. One goes on after a backslash, and to the end of its here-document."""
    found = []
    lines = iter(transcript.splitlines())
    for line in lines:
        if not line.startswith("$ "):
            found[-1].output += line + "\n"
            continue
        command = line.removeprefix("$ ")
        while command.endswith("\\"):
            command += "\n" + next(lines)
        if marker := re.search(r"<<'(\w+)'", command):
            while not command.endswith("\n" + marker[1]):
                command += "\n" + next(lines)
        found.append(Step(command))
    return found
