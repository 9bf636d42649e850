"""Per-test results from JUnit reports."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from xml.etree import ElementTree

import junitparser

from shoal.core.text import one_line

EVERYTHING = "(all tests)"
"""The module that is not loaded when a runner cannot start at all."""
SKIPPED_SUBTEST = "[skipped subtest "
WHOLE_FILE = "(as a whole)"
"""The name of a test program's own result, where it has none by test or fails outside its tests."""
_MOST_SKIP_REASONS = 100


@dataclass
class CheckResults:
    """What one run of a check says of each test."""

    passing: set[str] = field(default_factory=set)
    failing: dict[str, str] = field(default_factory=dict)
    skipped: set[str] = field(default_factory=set)
    unloaded: set[str] = field(default_factory=set)
    loaded: set[str] = field(default_factory=set)
    """Modules that compiled and ran, though they may hold no test."""
    stand_ins: set[str] = field(default_factory=set)
    """The names in `failing` that stand for a fault outside any test."""
    movable: set[str] = field(default_factory=set)
    """Passing Rust tests inside the code, whose names change when it moves."""
    skip_reasons: dict[str, str] = field(default_factory=dict)
    """Each reason, with one test that it was given for."""

    def skip(self, test: str, reason: str) -> None:
        self.skipped.add(test)
        if reason.strip() and len(self.skip_reasons) < _MOST_SKIP_REASONS:
            self.skip_reasons.setdefault(one_line(reason, 300), test)

    def not_loaded(self, module: str, reason: str) -> None:
        self.unloaded.add(module)
        self.failing[module] = f"it could not be loaded: {one_line(reason, 300)}"

    def failed_outside_tests(self, name: str, reason: str) -> None:
        """Add a fault outside any test. Once it is mended its name is gone, which is no vanished test."""
        self.stand_ins.add(name)
        self.failing[name] = reason

    def passed_with_skips(self, test: str, subtests: int) -> None:
        """Add a pass. Its skipped subtests get names, so that they are counted and a new one is noticed."""
        self.passing.add(test)
        self.skipped.update(f"{test}{SKIPPED_SUBTEST}{number + 1}]" for number in range(subtests))


def combined(parts: Sequence[CheckResults]) -> CheckResults | None:
    """All results in one. A name that is reported twice has its worse result."""
    whole = CheckResults()
    for part in parts:
        for name, found in vars(part).items():
            getattr(whole, name).update(found)
    whole.skipped -= whole.failing.keys()
    whole.passing -= whole.failing.keys() | whole.skipped
    return whole if parts else None


def read_reports(reports: Sequence[bytes]) -> CheckResults | None:
    """The results in JUnit reports. None if there is no report, or one cannot be read."""
    try:
        # At any depth: Node's runner puts cases outside every suite.
        elements = [case for report in reports for case in ElementTree.fromstring(report).iter("testcase")]
    except (SyntaxError, LookupError, ValueError):
        return None
    results = CheckResults()
    for case in map(junitparser.TestCase.fromelem, elements):
        name = "::".join(part for part in (case.classname, case.name) if part)
        faults = [outcome for outcome in case.result if not isinstance(outcome, junitparser.Skipped)]
        if faults and faults[0].message == "collection failure":
            results.not_loaded(name, _last_line(faults[0].text))
        elif faults:
            results.failing[name] = one_line(faults[0].message or _last_line(faults[0].text), 300)
        elif not name:  # What pytest writes for the test during which it was made to exit.
            results.failing["(unnamed)"] = "the run was cut short"
        elif case.result and all(outcome.type == "subtest" for outcome in case.result):  # See `scripts/python-pytest`.
            results.passed_with_skips(name, len(case.result))
        elif case.result:
            results.skip(name, _skip_reason(case.result[0]))
        else:
            results.passing.add(name)
    return combined([results]) if reports else None


def modules_of(test: str) -> list[str]:
    """Every name under which the module or package of `test` could be reported as not loaded."""
    parts = test.partition("::")[0].split(".")
    return [EVERYTHING, *(".".join(parts[:length]) for length in range(len(parts) + 1))]


def _skip_reason(skip: junitparser.junitparser.Result) -> str:
    if skip.type == "pytest.xfail":
        return ""
    if skip.message == "collection skipped":
        return (skip.text or "").rpartition("Skipped: ")[2].rstrip("'\")")
    return str(skip.message or skip.text or "")


def _last_line(text: str | None) -> str:
    return one_line((text or "failed").strip().rpartition("\n")[2].removeprefix("E "), 300)
