"""Every `tailrace …` line in the manual names a command and flags that exist."""

import re
import shlex

import pytest
from typer.main import get_command

from tailrace.cli.commands import app
from tests.docs.pages import PAGES, name_of, steps, tokens

TAILRACE = get_command(app)
# The runbook of docs/migrate.md defines `move` as short for this.
SHORTHAND = {"move": "tailrace migrate"}


def command_lines(page):
    """The words after `tailrace`, in shell blocks and in inline code."""
    for token in tokens(page, "fence", "code_inline"):
        if token.info == "console":
            text = "\n".join(step.command for step in steps(token.content))
        elif token.info in ("sh", ""):
            text = token.content
        else:
            continue
        for line in text.replace("\\\n", " ").splitlines():
            line = re.sub(r"^\w+(?= )", lambda word: SHORTHAND.get(word[0], word[0]), line)
            if found := re.match(r"\s*(?:\w+=\S+ )*(?:\S*/)?tailrace ([^|]*)", line):
                yield shlex.split(found[1], comments=True)


def unknown_words(words):
    command, rest = TAILRACE, list(words)
    while rest and hasattr(command, "commands") and not rest[0].startswith("-"):
        name = rest.pop(0)
        if re.fullmatch(r"\[?[A-Z]+\]?|…|\$@", name):  # stands for any command
            return []
        if name not in command.commands:
            return [name]
        command = command.commands[name]
    known = {"--help", *(flag for parameter in command.params for flag in parameter.opts + parameter.secondary_opts)}
    flags = [found[1] for word in rest if (found := re.match(r"\[?(--?[a-z][\w-]*)", word))]
    return [flag for flag in flags if flag not in known]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_commands_and_flags_exist(page):
    assert {shlex.join(words): unknown for words in command_lines(page) if (unknown := unknown_words(words))} == {}


def test_mistakes_are_found_wherever_a_page_has_them(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "Run `tailrace snyc` or `move start --fast`.\n"
        "```sh\nA=1 tailrace sync a b --follow \\\n  --hsah x  # --not-a-flag\n```\n"
        "```console\n$ tailrace backfill log a --follow\ntailrace prints this\n```\n"
    )
    assert [unknown_words(words) for words in command_lines(page)] == [["snyc"], ["--fast"], ["--hsah"], ["--follow"]]
