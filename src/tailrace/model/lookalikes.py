"""Names that differ by a slip of the hand. Rules written for one of them would miss the other without a word."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

_GLOB_SIGN = re.compile(r"\[!?[^]]+\]|.")
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")


def lookalikes(name: str, others: Iterable[str]) -> list[str]:
    return sorted(other for other in others if other != name and are_alike(folded(other), folded(name)))


def nearly_matches(name: str, pattern: str) -> bool:
    """Whether it would match but for case, punctuation or one slip in the pattern."""
    if not re.search(r"[*?\[]", pattern):
        return bool(lookalikes(name, [pattern]))
    signs = [sign if len(sign) > 1 else _dashed(sign) for sign in _GLOB_SIGN.findall(pattern.lower())]
    spellings = {_dashed(name.lower()), "-".join(_words(name))}
    return any(fnmatchcase(spelling, "".join(variant)) for variant in _slips(signs) for spelling in spellings)


def shares_name(one: str, other: str) -> bool:
    """Whether one is the other with words before or after it, as a stage's prefix makes it."""
    shorter, longer = sorted((_words(one), _words(other)), key=len)
    runs = (longer[start : start + len(shorter)] for start in range(len(longer) - len(shorter) + 1))
    return len(shorter) < len(longer) and any(are_alike("".join(run), "".join(shorter)) for run in runs)


def folded(name: str) -> str:
    """Without case and punctuation, unless that is all there is."""
    return re.sub(r"[\W_]", "", name.lower()) or name


def are_alike(one: str, other: str) -> bool:
    """Equal, or apart by one sign that is added, replaced, or swapped with its neighbour."""
    if one != other and re.split(r"\d+", one) == re.split(r"\d+", other):
        return False  # a series, such as a table for each year
    while one and other and one[0] == other[0]:
        one, other = one[1:], other[1:]
    while one and other and one[-1] == other[-1]:
        one, other = one[:-1], other[:-1]
    return max(len(one), len(other)) <= 1 or (len(one) == 2 and one == other[::-1])


def _slips(signs: list[str]) -> Iterator[list[str]]:
    """Only in letters: another number is another table, and `*-test` is no slip for `*test`."""
    yield signs
    for place, sign in enumerate(signs):
        if sign.isalpha():
            before, after = signs[:place], signs[place + 1 :]
            for instead in ([], ["[a-z]"], ["[a-z]", sign], [sign, "[a-z]"]):
                yield [*before, *instead, *after]
            if after[:1] and after[0].isalpha():
                yield [*before, after[0], sign, *after[1:]]


def _dashed(text: str) -> str:
    return re.sub(r"[_.]", "-", text)


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORDS.findall(name)]
