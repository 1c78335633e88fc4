"""A program or script that followed the manual of 0.1.0 finds every name that it used."""

import tomllib
from pathlib import Path

import pytest

from tests.formats import surface

RECORDED = tomllib.loads(Path(__file__).with_name("names_1.toml").read_text())


@pytest.mark.parametrize("kind", ["commands", "python", "api"])
def test_each_name_still_exists(kind):
    today = getattr(surface, kind)()
    assert RECORDED[kind].keys() - today.keys() == set()
    lost = {subject: set(names.split()) - today[subject] for subject, names in RECORDED[kind].items()}
    assert {subject: names for subject, names in lost.items() if names} == {}
