"""Results from the record that `scripts/node` keeps. A test is named `file::suite > test`."""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from shoal.core.text import one_line
from shoal.judge.runners.junit import EVERYTHING, WHOLE_FILE, CheckResults

_RUN = re.compile(r"\n@shoal \d+\n")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_ERROR = re.compile(r"^[ \t]*(?:\w*Error\b.*: |Cannot find ).*", re.MULTILINE)
_REPEAT = re.compile(r"\[\d+\]$")


def read(record: str, root: str) -> CheckResults:
    results = CheckResults()
    for run in _RUN.split(record)[1:]:
        text, _, errors = run.partition("\n@shoal errors\n")
        try:
            report = json.loads(text)
            for file in report["testResults"] if "testResults" in report else _from_mocha(report):
                _read_file(results, posixpath.relpath(file["name"], root), file)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            results.not_loaded(EVERYTHING, _load_error(errors) or "the test runner ended without a report")
    return results


def filters(tests: Iterable[str]) -> set[str]:
    """Patterns for the tests' own titles. A subtest is run with the test that starts it."""
    known = set(tests)
    titles = (test.partition("::")[2] for test in known if test.rpartition(" > ")[0] not in known)
    leaves = {_REPEAT.sub("", title.rpartition(" > ")[2]) for title in titles} - {"", WHOLE_FILE}
    return {re.sub(r"[\\^$.*+?()[\]{}|/]", r"\\\g<0>", leaf) for leaf in leaves if leaf.isprintable()}


def _read_file(results: CheckResults, path: str, file: dict[str, Any]) -> None:
    seen, known_faults = Counter[str](), len(results.failing)
    for case in file["assertionResults"]:
        name = f"{path}::{' > '.join([*filter(None, case['ancestorTitles']), case['title']])}"
        seen[name] += 1
        name += f"[{seen[name]}]" if seen[name] > 1 else ""
        if case.get("isSuite"):  # Its own code or a hook threw.
            results.failed_outside_tests(name, _reason("\n".join(case["failureMessages"])))
        elif case["status"] == "failed":
            results.failing[name] = _reason("\n".join(case["failureMessages"]))
        else:
            (results.passing if case["status"] == "passed" else results.skipped).add(name)
    reason = _load_error(file.get("message", "")) or "its process failed"
    if file["status"] == "failed" and not seen:
        results.not_loaded(path, reason)
    elif file["status"] == "failed" and len(results.failing) == known_faults:
        results.failed_outside_tests(f"{path}::{WHOLE_FILE}", reason)
    elif file["status"] == "script" and not seen:
        results.passing.add(f"{path}::{WHOLE_FILE}")


def _from_mocha(report: dict[str, Any]) -> list[dict[str, Any]]:
    files: dict[str, list[dict[str, Any]]] = {}
    for key, status in (("passes", "passed"), ("failures", "failed"), ("pending", "pending")):
        for test in report[key]:
            case = {
                "ancestorTitles": [test["fullTitle"].removesuffix(test["title"]).strip()],
                "title": test["title"],
                "status": status,
                "failureMessages": [str(test["err"].get("message"))],
                "isSuite": re.match(r'"(before|after) (all|each)" hook', test["title"]),
            }
            files.setdefault(test.get("file") or ".", []).append(case)
    return [{"name": name, "status": "passed", "assertionResults": cases} for name, cases in files.items()]


def _reason(message: str) -> str:
    return one_line(re.split(r"\n +at ", _COLOUR.sub("", message), maxsplit=1)[0], 300) or "failed"


def _load_error(output: str) -> str:
    output = _COLOUR.sub("", output)
    return one_line(found[0] if (found := _ERROR.search(output)) else output, 300)
