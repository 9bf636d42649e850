"""Results from the files that CTest, Maven and Gradle leave, in the record that `scripts/collect` keeps."""

import re
from collections.abc import Iterator
from itertools import islice

from shoal.core.text import one_line
from shoal.judge.runners.junit import WHOLE_FILE, CheckResults, read_reports

_CTEST_START = re.compile(r"^\d+/\d+ Testing: (.*)\n\d+/\d+ Test: \1\n", re.MULTILINE)
_CTEST_OUTPUT = re.compile(r"\nOutput:\n-+\n(.*)<end of output>\n(.*)", re.DOTALL)
_CTEST_FAILURE = re.compile(r"^Test Failed\.$|^Test Fail Reason:\n(.*)", re.MULTILINE)
# What Surefire and Gradle call a failure of a class's own set-up or clean-up.
_NO_TEST = ("classMethod", "initializationError", "executionError")


def read(record: bytes) -> Iterator[CheckResults]:
    """The results of each file that has any."""
    parts = iter(record.split(b"\0"))
    for kind in parts:
        if kind == b"ctest":
            log, failed, not_run = [*(part.decode(errors="replace") for part in islice(parts, 3)), "", "", ""][:3]
            results = _read_ctest(log, _listed(failed), _listed(not_run))
        elif kind == b"junit":
            results = _read_junit(next(parts, b""))
        else:
            continue
        if results.passing or results.failing or results.skipped:
            yield results


def _read_ctest(log: str, failed: set[str], not_run: set[str]) -> CheckResults:
    """CTest's results, named `ctest::name`. The log calls a test passed that was skipped or could not be started."""
    results = CheckResults()
    parts = _CTEST_START.split(log)
    # Of a test that `--repeat` ran several times, the last run decides.
    for name, entry in dict(zip(parts[1::2], parts[2::2], strict=True)).items():
        output, ending = found.groups() if (found := _CTEST_OUTPUT.search(entry)) else ("", "")
        test, failure = f"ctest::{name}", _CTEST_FAILURE.search(ending)
        if failure:
            results.failing[test] = one_line(failure[1] or " ".join(output.strip().split("\n")[-3:]) or "failed", 300)
        elif name in failed:
            results.failing[test] = "it could not be run: its program or a file is missing, or its fixture failed"
        else:
            (results.skipped if name in not_run else results.passing).add(test)
    return results


def _listed(text: str) -> set[str]:
    return {line.partition(":")[2] for line in text.splitlines()}


def _read_junit(report: bytes) -> CheckResults:
    """A report's results. A test is named `package.Class::method`."""
    if not (results := read_reports([report])):
        results = CheckResults()
        results.failed_outside_tests(WHOLE_FILE, "a test report is cut short or damaged")
    for test in results.failing:
        owner, _, method = test.partition("::")
        if method in ("", owner, *_NO_TEST):
            results.stand_ins.add(test)
    return results
