import pytest

import tailrace
from tailrace.errors import TailraceError
from tailrace.model.rules import Amendments


@pytest.fixture
def rules(monkeypatch):
    """Those that reach the engine."""
    seen = []

    def source_at(source, dest_table, options, runtime):
        seen.append(options.rules)
        raise TailraceError("Far enough.")

    monkeypatch.setattr("tailrace.api.source_at", source_at)
    return seen


@pytest.mark.parametrize("command", [["sync"], ["resync", "--yes"], ["check"]])
def test_flags_amend_only_what_they_name(run, rules, command):
    table = ("dynamodb://orders", "shop.duckdb")
    run(*command, *table)
    run(*command, *table, "--no-history", "--block", "a", "--block", "b.c", "--hash", "d", "--reveal", "e")
    assert rules == [Amendments(), Amendments(history=False, block=("a", "b.c"), hash=("d",), reveal=("e",))]


def test_a_string_is_one_attribute_and_not_its_letters(rules):
    with pytest.raises(TailraceError):
        tailrace.sync("dynamodb://orders", "shop.duckdb", history=True, hash="email")
    assert rules == [Amendments(history=True, hash=("email",))]
