"""What a result proves and which tests it changed, as the facts and sentences that every view shows."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import asdict

from shoal.core.proof import ChangedTest, Proof
from shoal.journal.folds.progress import Progress

_KEPT_GREEN = "Nothing went from red to green: the suite was only kept green."
_CHECK_WENT_GREEN = "The check fails on the starting code, and passes now."
_LISTS = {
    "fixed": ("test fixed", "tests fixed"),
    "new_failed_before": (
        "new or changed test fails on the starting code and passes now",
        "new or changed tests fail on the starting code and pass now",
    ),
    "new_passed_before": ("new test passes on the starting code too", "new tests pass on the starting code too"),
    "new_not_compared": (
        "new test passes, and was not run on the starting code",
        "new tests pass, and were not run on the starting code",
    ),
    "removed": ("test removed", "tests removed"),
    "skipped": ("test skipped", "tests skipped"),
}


@dataclass
class Fact:
    """One sentence on what the result proves, with the tests that it counts."""

    kind: str
    """A list of `Proof`, "went_green" or "only_kept_green"."""
    text: str
    names: list[str] = field(default_factory=list)


@dataclass
class SuiteEdit:
    """The changed tests that share one diff and one reason."""

    failures: dict[str, str]
    """By test, what becomes of its original form."""
    files: list[str]
    diff: str
    explanation: str
    """The reason with who gave it, or that none was given."""


def proof_of(progress: Progress) -> Proof | None:
    return progress.ending.proof if progress.ending else None


def changed_tests_of(progress: Progress) -> list[ChangedTest]:
    return progress.ending.changed_tests if progress.ending else []


def is_only_kept_green(progress: Progress) -> bool:
    proof, verdict = proof_of(progress), progress.last_verdict
    is_green = verdict is not None and verdict.passed and verdict.score is None and progress.status != "failed"
    return is_green and proof is not None and not proof.went_green


def proof_facts(progress: Progress) -> list[Fact]:
    """The facts of a run's proof. There are none for a run that goes on, was not checked, or stored no proof."""
    if not (proof := proof_of(progress)):
        return []
    facts = []
    if is_only_kept_green(progress):
        facts.append(Fact("only_kept_green", _KEPT_GREEN))
    elif proof.went_green and not (proof.fixed or proof.new_failed_before):
        facts.append(Fact("went_green", _CHECK_WENT_GREEN))
    for kind, (one, many) in _LISTS.items():
        if names := list(getattr(proof, kind)):
            fact = Fact(kind, f"{len(names):,} {one if len(names) == 1 else many}", names)
            if kind == "skipped" and (newly := set(proof.newly_skipped)):
                fact.text += f" ({len(newly):,} newly)"
                # Views cut the list, and these are the ones to look at.
                fact.names.sort(key=lambda name: name not in newly)
            facts.append(fact)
    return facts


def suite_edits(tests: Iterable[ChangedTest]) -> list[SuiteEdit]:
    """`tests` in groups, in the order of each group's first."""
    edits: dict[tuple[str, str], SuiteEdit] = {}
    for test in tests:
        explanation = _explanation(test)
        edit = edits.setdefault((test.diff, explanation), SuiteEdit({}, [], test.diff, explanation))
        edit.failures[test.test] = test.failure
        edit.files += [path for path in test.files if path not in edit.files]
    return list(edits.values())


def _explanation(test: ChangedTest) -> str:
    if not (reason := test.reason.strip()):
        return "No reason was given."
    return f"Reason, from {test.agent}: {reason}" if test.agent else f"Reason: {reason}"


def changed_tests_heading(count: int) -> str:
    what = "1 changed test, whose original form does" if count == 1 else f"{count:,} changed tests, whose originals do"
    return f"{what} not pass"


def proof_json(progress: Progress) -> dict[str, Any] | None:
    proof = proof_of(progress)
    return proof_fields(proof) | {"only_kept_green": is_only_kept_green(progress)} if proof else None


def changed_tests_json(tests: Iterable[ChangedTest]) -> list[dict[str, Any]]:
    return [proof_fields(test) for test in tests]


def proof_fields(stored: Proof | ChangedTest) -> dict[str, Any]:
    """Every field as JSON. Storage leaves out those that have their defaults, but a script expects each key."""
    return {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(stored).items()}
