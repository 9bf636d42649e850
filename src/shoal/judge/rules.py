"""What counts as passing, and what counts as breaking something."""

from collections import Counter
from collections.abc import Callable, Set

from msgspec.structs import replace

from shoal.core.verdict import Verdict
from shoal.judge.junit import Results, modules_of
from shoal.judge.runners import cargo
from shoal.judge.trial import Trial


def verdict_on(trial: Trial, lost: dict[str, str], needs_report: bool) -> Verdict:
    """A missing report, zero tests, or an original test that vanished or became skipped, has not passed."""
    results = trial.results or Results()
    failing = results.failing | lost
    problem, reported = trial.problem, trial.reported
    if not problem and needs_report and not reported:
        problem = f"the check exits with {trial.code} and writes no test report"
    elif not problem and reported and not reported.passing and not reported.failing and not lost:
        problem = "no test ran"
    elif not problem and trial.code and not (reported and reported.failing):
        problem = f"the check exits with {trial.code}"
    passed = not problem and not failing
    return Verdict(
        green=passed,
        check_passed=passed,
        problem=problem,
        has_report=trial.results is not None,
        passing=frozenset(results.passing),
        failing=failing,
        skipped=frozenset(results.skipped - failing.keys()),
        unloaded=frozenset(results.unloaded),
        output="" if passed else trial.output,
        exit_code=trial.code,
        absent=frozenset(lost),
        stand_ins=frozenset(results.stand_ins),
        only_cases=bool(trial.cases and not reported),
    )


def under_both(committed: Verdict, original: Verdict) -> Verdict:
    """The worse of two verdicts: on a tree as it is, and under the starting commit's runner settings."""
    reason = "under the starting commit's test settings"
    failing = dict.fromkeys(original.passing - committed.passing, "changed test settings keep it from running")
    failing |= {test: f"{reason}: {why}" for test, why in original.failing.items()} | committed.failing
    passed = committed.check_passed and original.check_passed and not failing
    # With no report from the original settings, nothing shows that any test passes under them.
    passing = committed.passing - failing.keys() if original.has_report else frozenset()
    return replace(
        committed,
        green=passed,
        check_passed=passed,
        problem=committed.problem or (original.problem and f"{reason}, {original.problem}"),
        passing=passing,
        failing=failing,
        skipped=committed.skipped - failing.keys(),
        unloaded=committed.unloaded | original.unloaded,
        output=committed.output or original.output,
        log=original.log if committed.check_passed and not original.check_passed else committed.log,
        absent=frozenset(failing.keys() - committed.failed - original.failed),
        stand_ins=committed.stand_ins | original.stand_ins,
    )


def broken_tests(before: Verdict, after: Verdict, is_original: Callable[[str], bool], flaky: Set[str]) -> list[str]:
    """Tests that passed and no longer do. Agents may drop, rename or skip a test of their own.

    A flaky test may fail, but it has to run.
    """
    return sorted(
        test
        for test in before.passing - after.passing - (after.failed & flaky)
        if test in after.failing
        or not after.has_report
        or (after.only_cases and not before.only_cases)
        or not after.unloaded.isdisjoint(modules_of(test))
        or is_original(test)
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


def lost_tests(results: Results, baseline: Verdict, doubt_skips: bool) -> dict[str, str]:
    """The original tests that have not passed although the report does not fail them, and why."""
    lost = {}
    ran = results.passing | results.failing.keys()
    originals = (baseline.passing | baseline.failing.keys()) - baseline.unloaded - baseline.stand_ins
    cases_then, cases_now = (Counter(test.partition("[")[0] for test in tests) for tests in (originals, ran))
    moved = cargo.moved(sorted(originals - ran - results.skipped), (results.movable & results.passing) - originals)
    for test in sorted(originals - ran - set(moved)):
        function = test.partition("[")[0]
        if test in results.skipped:
            lost[test] = "it is now skipped or expected to fail, which does not count as passing"
        elif test in baseline.failing and cases_now[function] >= cases_then[function]:
            continue  # Its parameters came from the code that was broken.
        elif results.unloaded.isdisjoint(modules_of(test)):
            lost[test] = "it no longer runs, which does not count as passing"
        else:
            lost[test] = "its module could not be loaded"
    if baseline.unloaded:
        seen = {module for test in ran | results.skipped | results.loaded for module in modules_of(test)}
        lost |= dict.fromkeys(sorted(baseline.unloaded - seen), "none of its tests ran")
    if doubt_skips:
        reason = "it is skipped, and code outside the tests now uses the test runner"
        lost = dict.fromkeys(sorted(results.skipped - baseline.skipped), reason) | lost
    return lost
