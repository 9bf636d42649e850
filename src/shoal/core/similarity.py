"""How alike two short texts are, by the words that they share."""

import re
from functools import lru_cache

_COMMON = frozenset(
    """a about an and any are as at be been by can choose did do does each every for from get has have how if in into
    is it its may must of on or our pick shall should so than that the their them then there these they this to us use
    used uses using was we what when where whether which who why will with would""".split()  # noqa: SIM905
)
_ENDING = re.compile(r"(?<=\w{3})(?:ies|ied|ing|age|es|ed|(?<!s)s|e|y)$")


@lru_cache(maxsize=8192)
def terms(text: str) -> frozenset[str]:
    """The words that carry meaning, without their commonest endings."""
    words = (word for word in re.findall(r"[^\W_]+", text.casefold()) if word not in _COMMON)
    return frozenset(_ENDING.sub("", word) for word in words)


def likeness(one: str, other: str) -> float:
    """The share, from 0 to 1, of two texts' terms that both have."""
    first, second = terms(one), terms(other)
    return len(first & second) / len(first | second) if first or second else float(one == other)


def coverage(part: str, whole: str) -> float:
    """The share, from 0 to 1, of the terms of `part` that `whole` has."""
    return len(terms(part) & terms(whole)) / max(1, len(terms(part)))
