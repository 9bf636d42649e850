"""A verdict in a few lines, for a model that has asked for it."""

from collections.abc import Collection, Iterator, Mapping

from shoal.core.text import counted, excerpt, listed, one_line
from shoal.core.verdict import Verdict
from shoal.judge.verdicts.causes import by_cause, by_error

_MOST_CAUSES, _MOST_ALIKE, _NAMES_SHOWN = 12, 4, 3


def error_lines(failing: Mapping[str, str], most: int = _MOST_CAUSES) -> Iterator[str]:
    """Lines that name each test beside its own error. Errors that differ in their values alone share a few lines."""
    causes = by_cause(failing)
    each = min(_MOST_ALIKE, max(1, most // max(1, len(causes))))
    for cause in causes[:most]:
        errors = by_error(cause, failing)
        for tests in errors[:each]:
            yield f"ERROR {one_line(failing[tests[0]], 240)} [{counted(len(tests), 'test')}: {_names(tests)}]"
        if others := sum(map(len, errors[each:])):
            yield f"... and {counted(others, 'test')} with a similar error"
    if rest := causes[most:]:
        yield f"... and {counted(sum(map(len, rest)), 'test')} with {counted(len(rest), 'other cause')}"


def report(verdict: Verdict, earlier: Verdict | None, since: str, flaky: Collection[str]) -> Iterator[str]:
    """The lines of a report. `since` says what `earlier` is."""
    sample = f", on your {verdict.share:.0%} sample" if verdict.share < 1 else ""
    yield f"{'PASSED' if verdict.green else 'FAILED'}{sample}: {verdict.headline()}."
    if earlier:
        yield f"Since {since}: {'; '.join(_changes(verdict, earlier)) or 'no change'}."
    if verdict.problem:
        yield f"ERROR {one_line(verdict.problem, 240)}"
    yield from error_lines(verdict.failing)
    if unsteady := [test for test in verdict.failing if test in flaky]:
        yield f"Known to be flaky: {_names(unsteady)}"
    if not verdict.green and not verdict.failing and verdict.output.strip():
        yield excerpt("\n".join(verdict.output.strip().splitlines()[-15:]), 1500)


def full_log(verdict: Verdict, output: str) -> str:
    failures = (f"ERROR {test}: {one_line(reason, 1000)}" for test, reason in sorted(verdict.failing.items()))
    return "\n".join([*failures, output])


def _changes(verdict: Verdict, earlier: Verdict) -> Iterator[str]:
    if fixed := sorted(verdict.passing - earlier.passing):
        yield f"{len(fixed):,} newly passing ({_names(fixed)})"
    if broken := sorted(verdict.failing.keys() & earlier.passing):
        yield f"{len(broken):,} BROKEN ({_names(broken)})"
    if new := sorted(verdict.failing.keys() - earlier.passing - earlier.failing.keys()):
        yield f"{len(new):,} new and failing ({_names(new)})"
    if not verdict.has_report and verdict.check_passed != earlier.check_passed:
        yield "the check passes again" if verdict.check_passed else "the check is BROKEN"
    if verdict.score is not None and earlier.score is not None and verdict.score != earlier.score:
        yield f"the score was {earlier.score:.10g}"


def _names(tests: list[str]) -> str:
    return listed([*(one_line(test, 120) for test in tests[:_NAMES_SHOWN]), *tests[_NAMES_SHOWN:]], _NAMES_SHOWN)
