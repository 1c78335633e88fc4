import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace.model.names import snake_case
from tailrace.model.paths import covers, is_named_by, is_within, spelled, widened

NAMES = [
    "email",
    "Email",
    "💳",
    "📞",
    "%",
    "#",
    "price",
    "price$",
    "price€",
    "No.",
    "No",
    "a.b",
    "a_b",
    'say "hi"',
    "a,b",
]
names = st.text('aA1_ .-$€💳",[]', min_size=1, max_size=5)


@pytest.mark.parametrize(
    ("rule", "covered"),
    [
        ("email", ["email", "Email"]),
        ('"email"', ["email"]),
        ("💳", ["💳"]),
        ("price$", ["price$"]),
        ("price", ["price", "price$", "price€"]),
        ("No.", ["No."]),
        ('"No."', ["No."]),
        ("a.b", ["a.b"]),
        ('"a,b"', ["a,b"]),
        ('"say ""hi"""', ['say "hi"']),
    ],
)
def test_what_a_rule_covers(rule, covered):
    assert [name for name in NAMES if covers(rule, [name])] == covered


@given(st.lists(names, min_size=1, max_size=3), st.lists(names, min_size=1, max_size=3))
def test_any_attribute_can_be_named_exactly(path, other):
    assert covers(spelled(path), path)
    assert covers(spelled(path, exact=True), other) == (other[: len(path)] == path)


@given(names, names)
def test_a_widened_rule_covers_what_it_did_in_format_1(rule, name):
    is_plain = not any(sign in rule + name for sign in ".[") and rule.strip()
    if is_plain and snake_case(rule) == snake_case(name):
        assert covers(widened(rule), [name])


def test_a_loose_rule_holds_an_exact_one_and_not_the_other_way():
    assert is_named_by('"Email"', "email")
    assert not is_within("email", '"Email"')
    assert is_within('Card."No."', "card")
    assert not is_named_by('Card."No."', "card")
