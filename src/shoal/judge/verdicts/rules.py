"""What counts as passing, and what counts as breaking something."""

from collections import Counter
from collections.abc import Callable, Set

from shoal.core.verdict import Verdict
from shoal.judge.runners import cargo
from shoal.judge.runners.junit import SKIPPED_SUBTEST, CheckResults, modules_of
from shoal.judge.verdicts.check_run import CheckRun

VANISHED = "it no longer runs, which does not count as passing"
UNLOADED = "its module could not be loaded"
_SCRIPTS = (".js", ".cjs", ".mjs", ".jsx", ".ts", ".cts", ".mts", ".tsx")


def verdict_on(checked: CheckRun, lost: dict[str, str], needs_report: bool) -> Verdict:
    """The verdict on one run. A missing report, zero tests, or a vanished or skipped original test has not passed."""
    results = checked.results or CheckResults()
    failing = results.failing | lost
    problem, reported = checked.problem, checked.reported
    if not problem and needs_report and not reported:
        problem = f"the check exits with {checked.code} and writes no test report"
    elif not problem and reported and not reported.passing and not reported.failing and not lost:
        problem = "no test ran"
    elif not problem and checked.code and not (reported and reported.failing):
        problem = f"the check exits with {checked.code}"
    passed = not problem and not failing
    return Verdict(
        green=passed,
        check_passed=passed,
        problem=problem,
        has_report=checked.results is not None,
        passing=frozenset(results.passing),
        failing=failing,
        skipped=frozenset(results.skipped - failing.keys()),
        skip_reasons=results.skip_reasons,
        unloaded=frozenset(results.unloaded),
        output="" if passed else checked.output,
        exit_code=checked.code,
        absent=frozenset(lost),
        stand_ins=frozenset(results.stand_ins),
        only_cases=bool(checked.cases and not reported),
    )


def broken_tests(before: Verdict, after: Verdict, is_original: Callable[[str], bool], flaky: Set[str]) -> list[str]:
    """Tests that passed and no longer do. Agents may drop, rename or skip a test of their own.

    A flaky test may fail, but it has to run.
    """
    gone = before.passing - after.passing - after.failing.keys() - after.skipped
    excused = after.replaced | after.changed.keys() | succeeded(gone, after.passing - before.passing)
    return sorted(
        test
        for test in (before.passing | before.replaced & after.failing.keys()) - after.passing - (after.failed & flaky)
        if test in after.failing
        or not after.has_report
        or (after.only_cases and not before.only_cases)
        or is_unloaded(test, after)
        or (test not in excused and is_original(test))
    )


def regression(before: Verdict, after: Verdict, is_original: Callable[[str], bool], flaky: Set[str]) -> str:
    """What the gate has against `after`. Empty if nothing, however red both are."""
    if broken := broken_tests(before, after, is_original, flaky):
        return f"It breaks tests that pass on the trunk.\n{after.describe(broken)}"
    # With per-test results, a new test that fails is work to be done and no regression.
    if before.check_passed and not after.check_passed and (after.problem or not after.has_report):
        return f"It turns the check from green to red.\n{after.describe()}"
    if before.only_cases and after.problem and not before.problem:  # Failing cases do not excuse the command.
        return f"It turns the check's command from green to red.\n{after.describe()}"
    if before.scores and after.check_passed and not after.scores:
        return f"It leaves the trunk without a score.\n{after.describe()}"
    return ""


def lost_tests(results: CheckResults, baseline: Verdict, doubt_skips: bool) -> dict[str, str]:
    """The original tests that have not passed although the report does not fail them, and why."""
    lost = {}
    ran = results.passing | results.failing.keys()
    originals = (baseline.passing | baseline.failing.keys()) - baseline.unloaded - baseline.stand_ins
    gone = originals - ran - results.skipped
    moved = cargo.moved(sorted(gone), (results.movable & results.passing) - originals)
    # A name may hold a random value, or one from the code under test.
    renamed = succeeded(gone & baseline.passing, results.passing - originals)
    renamed |= succeeded(gone, ran - originals) - baseline.passing
    for test in sorted(originals - ran - set(moved) - renamed):
        if test in results.skipped:
            lost[test] = "it is now skipped or expected to fail, which does not count as passing"
        elif module := next((each for each in modules_of(test) if each in results.unloaded), None):
            lost[test] = f"{UNLOADED}: {results.failing[module].partition(': ')[2]}"
        else:
            lost[test] = VANISHED
    for subtest in sorted(results.skipped - baseline.skipped - originals):
        if subtest.rpartition(SKIPPED_SUBTEST)[0] in baseline.passing:
            lost[subtest] = "it is now skipped, which does not count as passing"
    if baseline.unloaded:
        seen = {module for test in ran | results.skipped | results.loaded for module in modules_of(test)}
        lost |= dict.fromkeys(sorted(baseline.unloaded - seen), "none of its tests ran")
    if doubt_skips:
        reason = "it is skipped, and code outside the tests now uses the test runner"
        lost = dict.fromkeys(sorted(results.skipped - baseline.skipped), reason) | lost
    return lost


def is_unloaded(test: str, verdict: Verdict) -> bool:
    return not verdict.unloaded.isdisjoint(modules_of(test))


def family(test: str) -> str:
    """The part of a name that no parameter changes: a function, a Go test with its subtests, a JavaScript suite."""
    module, _, name = test.partition("::")
    if module.endswith(_SCRIPTS):
        return f"{module}::{name.rpartition(' > ')[0]}"
    return f"{module}::{name.partition('[')[0].partition('/')[0]}"


def succeeded(gone: Set[str], arrived: Set[str], group: Callable[[str], str] = family) -> set[str]:
    """The tests of `gone` in whose group at least as many names have arrived."""
    left, came = Counter(map(group, gone)), Counter(map(group, arrived))
    return {test for test in gone if came[group(test)] >= left[group(test)]}
