"""Hypothesis strategies for whatever DynamoDB would store."""

from decimal import Decimal

from hypothesis import strategies as st

from tailrace.model.values import Value


@st.composite
def _numbers(draw, exponents):
    """Up to 38 digits in any spelling. `exponents` place the first digit."""
    length = draw(st.sampled_from([1, 2, 3, 17, 18, 19, 20, 37, 38]))
    digits = draw(st.integers(10 ** (length - 1), 10**length - 1) | st.just(10**length - 1))
    number = Decimal(f"{draw(st.sampled_from('+-'))}{digits}E{draw(exponents) - length + 1}")
    return format(number, draw(st.sampled_from(["f", "E", "+e"])))


integers = st.integers(-(10**19), 10**19).map(str)
numbers = st.one_of(
    integers,
    st.sampled_from(["0", "-0", "0.00", "0E5", "1.0", "100", "1.50", ".5", "5.", "007"]),
    _numbers(st.integers(-3, 38)),
    _numbers(st.integers(-130, 125)),
)
_characters = st.characters(exclude_categories=["Cs"])  # those of UTF-8, which codec= takes seconds to list
texts = st.text(_characters | st.sampled_from("\0\b\n\x1f\"'\\/\x7f\u2028 😀␀01"), max_size=8)
binaries = st.binary(max_size=8)
names = texts.filter(bool) | st.sampled_from(["a", "A", "a_2", "data", "rowid", "select", "_tailrace_key"])


def _tagged(tag, contents):
    return contents.map(lambda content: Value(**{tag: content}))


def _set_of(members, identity=lambda member: member):
    return st.lists(members, min_size=1, max_size=4, unique_by=identity)


_scalar_kinds = [_tagged("N", numbers), _tagged("S", texts), _tagged("B", binaries), _tagged("BOOL", st.booleans())]
_nulls = st.just(Value(NULL=True))
_sets = _tagged("SS", _set_of(texts)) | _tagged("NS", _set_of(numbers, Decimal)) | _tagged("BS", _set_of(binaries))

values = st.recursive(
    st.one_of(*_scalar_kinds, _nulls, _sets),
    lambda inner: _tagged("L", st.lists(inner, max_size=3)) | _tagged("M", st.dictionaries(texts, inner, max_size=3)),
    max_leaves=5,
)
items = st.dictionaries(names, values, max_size=6)

_key_kinds = [
    (_tagged("S", texts.filter(bool)), lambda value: value.S),
    (_tagged("N", numbers), lambda value: Decimal(value.N)),
    (_tagged("B", binaries.filter(bool)), lambda value: value.B),
]


@st.composite
def tables(draw, key="id"):
    """Items with distinct keys. Most attributes keep to one type, or nearly every column would be JSON."""
    keys, identity = draw(st.sampled_from(_key_kinds))
    kinds = st.sampled_from([*_scalar_kinds, _tagged("N", integers), values])
    attributes = draw(st.dictionaries(names.filter(lambda name: name != key), kinds, min_size=3, max_size=10))
    bodies = st.fixed_dictionaries({}, optional={name: st.one_of(kind, _nulls) for name, kind in attributes.items()})
    return [{key: value, **draw(bodies)} for value in draw(st.lists(keys, min_size=3, max_size=8, unique_by=identity))]
