"""The trunk's standing over time and spend, thinned so that it stays small."""

from dataclasses import dataclass
from math import ceil, log2

_MOST_MARKS = 400


@dataclass
class Mark:
    """The trunk's tests and score, with the time and money spent until then."""

    seconds: float
    usd: float
    tokens: int
    tests_passed: int | None
    tests_total: int | None
    score: float | None
    tests_skipped: int = 0


def extended(marks: list[Mark], mark: Mark) -> list[Mark]:
    """`marks` and one more. When there are too many, the first stays, and one for each stretch of time."""
    if len(marks) >= _MOST_MARKS:
        # A power of two, so that the stretches of one thinning lie whole within those of the next.
        stretch = 2.0 ** ceil(log2(max(mark.seconds, 1e-9) / (_MOST_MARKS * 3 // 4)))
        marks = [marks[0], *{each.seconds // stretch: each for each in marks[1:]}.values()]
    marks.append(mark)
    return marks
