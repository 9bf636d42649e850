"""Results from the record that `scripts/python-unittest` keeps. A test is named `package.module.Class::test`."""

import ast
from collections import Counter
from collections.abc import Iterable, Sequence

from shoal.core.text import one_line
from shoal.judge.runners.junit import EVERYTHING, CheckResults


def read(record: str, root: str = "") -> CheckResults:
    results = CheckResults()
    unfinished: dict[str, list[str]] = {}
    try:
        for line in record.splitlines():
            entry = ast.literal_eval(line)
            if "unloadable" in entry:
                results.not_loaded(EVERYTHING, entry["unloadable"])
            elif "tests" in entry:
                unfinished[entry["run"]] = entry["tests"]
            else:
                del unfinished[entry["run"]]
                _read_events(results, entry["events"])
        for tests in unfinished.values():
            for test in tests:
                if "::" in test:
                    results.failing[test] = "its process ended before the last test had"
                else:
                    results.not_loaded(test, "the process ended before the last test had")
    except (SyntaxError, ValueError, LookupError, TypeError, RecursionError):
        results.not_loaded(EVERYTHING, "the record of unittest's results is damaged")
    return results


def _read_events(results: CheckResults, events: Iterable[Sequence[str]]) -> None:
    skipped_subtests, has_passing_subtest = Counter[str](), set()
    for event, test, reason in events:
        match event:
            case "Success":
                results.passing.add(test)
            case "Skip":
                results.skip(test, reason)
            case "ExpectedFailure":
                results.skipped.add(test)
            case "SubTest":
                has_passing_subtest.add(test)
            case "SubTestSkip":
                skipped_subtests[test] += 1
            case "NotLoaded":
                results.not_loaded(test, reason)
            case "FixtureError":
                results.failed_outside_tests(test, one_line(reason, 300))
            case "UnexpectedSuccess":
                results.failing[test] = "it passes, but is marked as an expected failure"
            case _:
                results.failing.setdefault(test, one_line(reason, 300) or "failed")
    # Unittest reports no success for a test that skipped a subtest.
    for test, count in skipped_subtests.items():
        if test in has_passing_subtest:
            results.passed_with_skips(test, count)
        else:
            results.skipped.add(test)
