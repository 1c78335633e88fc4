import pytest
from hypothesis import given

from tailrace.errors import InputError
from tailrace.model.numbers import canonical
from tests import strategies
from tests.model.oracle import number_text


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [
        ("-0.0", "0"),
        ("0E999", "0"),
        ("+007.50", "7.5"),
        ("100.", "100"),
        ("-.5e1", "-5"),
        ("7E60", "7" + "0" * 60),
        ("9" * 38, "9" * 38),
        ("1E-130", "0." + "0" * 129 + "1"),
        ("1." + "0" * 50, "1"),
    ],
)
def test_a_number_has_one_spelling(spelling, expected):
    assert canonical(spelling) == expected


@given(strategies.numbers)
def test_no_digit_is_lost(number):
    assert canonical(number) == number_text(number)


@pytest.mark.parametrize("text", ["", "-", ".", "1e", " 1", "1\n", "1_000", "0x10", "NaN", "Infinity", "\u0663"])
def test_what_is_not_a_number_is_refused(text):
    with pytest.raises(InputError, match="not a number"):
        canonical(text)


@pytest.mark.parametrize("text", ["1E126", "1E-131", "1E" + "9" * 30, "1" * 39, "0." + "1" * 39])
def test_what_dynamodb_cannot_hold_is_refused(text):
    with pytest.raises(InputError, match="DynamoDB's"):
        canonical(text)
