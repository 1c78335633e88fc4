"""Which repeats of a masked value count as copies."""

import pytest

from tailrace.decode.sample import sample_of
from tailrace.model.rules import Rules
from tests.model.oracle import item_of


def sampled(items, rule="secret", **rules):
    numbered = [item_of({"pk": f"p{number}", **item}) for number, item in enumerate(items)]
    return sample_of(numbered, Rules(block=(rule,), **rules), ("pk",), [rule])


def copies(items, rule="secret", **rules):
    return [".".join(path) for path in sampled(items, rule, **rules).copies.get(rule, [])]


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ([{"secret": "ann@example.com", "GSI1PK": "EMAIL#ann@example.com"}], ["GSI1PK"]),
        ([{"secret": "Ann@Example.com"}, {"shipping": {"email": "ann@example.com"}}], ["shipping.email"]),
        ([{"secret": "ann@example.com", "log": [{"to": {"ann@example.com", "x"}}]}], ["log.to"]),
        ([{"secret": "Henderson", "SK": "NAME_HENDERSON_1"}], ["SK"]),
        ([{"secret": 123456789, "note": "ssn 123456789."}], ["note"]),
        ([{"secret": {"number": "4111-1111-2222-3456"}, "receipt": "paid by 4111-1111-2222-3456"}], ["receipt"]),
        ([{"secret": f"user{n % 3}@example.com", "by": f"user{n % 3}@example.com"} for n in range(300)], ["by"]),
        ([{"secret": "ann@example.com", "seen": {f"id{n}": "ann@example.com" for n in range(30)}}], ["seen"]),
    ],
)
def test_a_copy_is_found(items, expected):
    assert copies(items) == expected


@pytest.mark.parametrize(
    "items",
    [
        [{"secret": "123", "order": "ORDER#123"}],
        [{"secret": "0000000000", "other": "0000000000"}],
        [{"secret": "ann@example.com", "other": "joann@example.com"}],
        [{"secret": country, "origin": country} for country in ["Germany", "United States"] * 10],
        [{"secret": "noreply@example.com", "sender": "noreply@example.com"}] * 50,
        [{"secret": "1990-04-23"}, {"joined": "1990-04-23"}],
        [{"secret": 1700000001}, {"at": 1700000001}],
        [{"secret": "Henderson"}, {"city": "Henderson"}],
    ],
    ids=["short", "dull", "part of a word", "common", "placeholder", "date", "time", "word"],
)
def test_chance_raises_no_alarm(items):
    assert copies(items) == []


def test_what_is_masked_or_kept_is_no_copy():
    items = [{"secret": "ann@example.com", "a": "ann@example.com", "b": {"c": "ann@example.com"}}]
    assert copies(items, hash=("a",), reveal=("b",)) == []


def test_a_value_that_is_a_members_name_is_found_and_never_shown():
    sample = sampled([{"secret": "ann@example.com", "roles": {"ann@example.com": {"since": 1}}}])
    assert sample.copies == {"secret": [("roles",)]}
    assert "ann" not in repr(sample)
