"""Results from the record that `scripts/go` keeps. A test is named `package::Test/subtest`."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from shoal.core.text import one_line
from shoal.judge.runners.junit import EVERYTHING, WHOLE_FILE, CheckResults

_CUT_SHORT = "@shoal cut short"
_RAN_NO_TEST = "@shoal ran no test\n"
_FRAMING = re.compile(r"\s*(=== |--- |# |@shoal |(PASS|FAIL|ok)\b|exit status |$)")


def read(record: str, root: str = "") -> CheckResults:
    results = CheckResults()
    for run in record.split("@shoal run\n")[1:]:
        _read_run(results, run)
    return results


def filters(tests: Iterable[str]) -> set[str]:
    """Filters for the tests. A subtest is run with the rest of its function."""
    return {test.partition("::")[2].partition("/")[0] for test in tests} - {"", WHOLE_FILE}


def _read_run(results: CheckResults, run: str) -> None:
    printed: dict[tuple[str, str], list[str]] = defaultdict(list)
    outcomes: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    build_errors: dict[str, list[str]] = defaultdict(list)
    failed_builds, building, cut_short = {}, "", set()
    for line in run.split("\n"):
        if not (event := _event(line)):
            # Before Go 1.24 the compiler's errors are plain text.
            building = line[2:].partition(" ")[0] if line.startswith("# ") else building
            build_errors[building].append(line)
            if unbuilt := re.fullmatch(r"FAIL\t(\S+) \[\w+ failed\]", line):
                outcomes[unbuilt[1]][""].add("fail")
            continue
        action, package, test, output = (str(event.get(key, "")) for key in ("Action", "Package", "Test", "Output"))
        if action == "build-output":
            build_errors[str(event.get("ImportPath"))].append(output)
        elif action == "output":
            printed[package, test].append(output)
            if output.startswith(_CUT_SHORT):
                cut_short.add(package)
        elif package:
            outcomes[package][test].add(action)
            failed_builds[package] = str(event.get("FailedBuild", package))
    for package, tests in outcomes.items():
        whole, known_faults = tests.pop("", set()), len(results.failing)
        for test, actions in tests.items():
            name, reason = f"{package}::{test}", _reason(printed[package, test])
            if "fail" in actions:
                results.failing[name] = reason or "one of its subtests fails, or it gave no reason"
            elif test.startswith("Benchmark"):  # One that ends well gives no result.
                continue
            elif actions.isdisjoint(("pass", "skip")):
                results.failing[name] = one_line(f"its test program ended while it ran. {reason}", 300)
            elif "skip" in actions:
                results.skip(name, reason)
            else:
                results.passing.add(name)
        if not whole.isdisjoint(("pass", "skip")) and package not in cut_short:
            if _RAN_NO_TEST not in printed[package, ""]:  # Otherwise code that exits at once would mend a package.
                results.loaded.add(package)
        elif len(results.failing) == known_faults:
            errors = build_errors[failed_builds.get(package, package)]
            reason = _reason(errors) or _reason(printed[package, ""]) or "its test program ended early"
            if tests:
                results.failed_outside_tests(f"{package}::{WHOLE_FILE}", reason)
            else:
                results.not_loaded(package if package.strip("./") else EVERYTHING, reason)
    if not outcomes and "\n@shoal exit 0\n" not in run:
        results.not_loaded(EVERYTHING, _reason(run.split("\n")) or "go test printed nothing")


def _event(line: str) -> dict[str, Any] | None:
    try:
        return dict(json.loads(line)) if line.startswith("{") else None
    except (ValueError, RecursionError):
        return None


def _reason(lines: list[str]) -> str:
    said = [line for line in lines if not _FRAMING.match(line)]
    panic = next((line for line in said if line.startswith(("panic: ", "fatal error: "))), "")
    return one_line(panic.partition(" [recovered")[0] or " ".join(said[:8]), 300)
