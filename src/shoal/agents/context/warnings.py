import math
from collections.abc import Iterator, Mapping

from shoal.agents.context.templates import Templates

_SHARES = (0.9, 0.75, 0)
_CALLS = ((4, 0.9), (15, 0.75), (math.inf, 0))
"""The level of warning by the calls that the money still pays for, since a call needs room for its worst case."""


def due_warnings(
    used: Mapping[str, float], calls: float, warned: Mapping[str, float], templates: Templates
) -> Iterator[tuple[str, float, str]]:
    """The warnings due on money, time or steps: what is short, the level and the text, where `warned` differs."""
    for what, share in used.items():
        before = warned.get(what, 0)
        level = _money_level(calls, before) if what == "money" else next(each for each in _SHARES if share >= each)
        if level != before:
            left, count = max(0, round(100 - share * 100)), max(1, int(min(calls, 1000)))
            yield what, level, templates.render("warning", what=what, left=left, calls=count, short=bool(level))


def _money_level(calls: float, before: float) -> float:
    """The level of the warning on money. The count moves both ways, so only a clear rise withdraws a warning."""
    if calls > 2 * _CALLS[1][0]:
        return 0
    return max(before, next(level for most, level in _CALLS if calls <= most))
