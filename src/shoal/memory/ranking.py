"""What later records make of an earlier one. Nothing here depends on the order in which they arrived."""

from collections.abc import Collection
from statistics import fmean

from shoal.core.record import REPORT, RESULT, SETUP, Record, Status

UNSCORED = -1e300
"""The merit of a record that passed with no score: below every score, whatever the direction."""
_BUILDING_KINDS = (SETUP, RESULT, "insight", "hypothesis", REPORT)
_BUILDING_WEIGHT = 5


def is_independent(child: Record, parent: Record) -> bool:
    """Whether they have different authors. Agents' names repeat from run to run, so an author is a name in a run."""
    return (child.run, child.author) != (parent.run, parent.author)


def is_comparable(one: Record, other: Record) -> bool:
    return (one.evaluator, one.minimize) == (other.evaluator, other.minimize)


def support(child: Record, parent: Record) -> int:
    """The evidence that building on `parent` gives it."""
    return _BUILDING_WEIGHT if child.kind in _BUILDING_KINDS and is_independent(child, parent) else 0


def weight(verifications: Collection[Record]) -> int:
    """The evidence of `verifications`. Here and below, those are the newest of each independent verifier."""
    return sum({"confirmed": 20, "partial": 10, "failed": -20, None: 0}[each.finding] for each in verifications)


def status(verifications: Collection[Record]) -> Status:
    findings = {each.finding for each in verifications}
    if not findings:
        return "unverified"
    return "confirmed" if findings == {"confirmed"} else "failed" if findings == {"failed"} else "contested"


def merit(record: Record, verifications: Collection[Record] = ()) -> float | None:
    """What the record ranks by: more is better. None if it does not rank.

    Reruns that confirm a claim are pooled with it. Otherwise they replace it, or a wild claim would outweigh them.
    """
    found = status(verifications)
    if record.kind not in (SETUP, RESULT) or not (record.evaluator and record.passed) or found == "failed":
        return None
    reruns = [score for each in verifications for score in each.scores]
    scores = reruns if reruns and found == "contested" else [*record.scores, *reruns]
    return fmean(scores) * (-1 if record.minimize else 1) if scores else UNSCORED


def is_setback(record: Record, parent: Record | None) -> bool:
    """Whether a result did not pass, or claims less than its first parent did."""
    if record.kind != RESULT:
        return False
    mine, theirs = merit(record), merit(parent) if parent and is_comparable(record, parent) else None
    return mine is None or (theirs is not None and mine < theirs)
