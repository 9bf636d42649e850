"""Results from the record that `scripts/cargo` keeps. A test is named `package.target::path`."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from shoal.core.text import one_line
from shoal.judge.runners.junit import EVERYTHING, WHOLE_FILE, CheckResults

_METADATA = '{"packages":'
_NOT_LIBRARIES = ("bin", "test", "example", "bench", "custom-build")
_TARGET = re.compile(r"^ +(?:Running .*\(.*/([^/\n]+)\)|Doc-tests (\S+))$", re.MULTILINE)
_LISTED = re.compile(r"^(.+): (?:test|benchmark)$", re.MULTILINE)
_HAS_HARNESS = re.compile(r"^\d+ tests?, \d+ benchmarks?$", re.MULTILINE)
_SUMMARY = re.compile(r"^test result: \w+\. (\d+) passed; (\d+) failed; (\d+) ignored;", re.MULTILINE)
_IGNORED = re.compile(r"^test (.+?)(?: - should panic| - compile(?: fail)?)? \.\.\. ignored", re.MULTILINE)
_FAILED = re.compile(r"^failures:\n((?:    .+\n)+)\ntest result", re.MULTILINE)
_CAPTURED = re.compile(r"^---- (.+) stdout ----$", re.MULTILINE)
_PANIC = re.compile(r"panicked at (.+):\n((?:(?!note: |stack backtrace:).+\n){0,4})")
_ERROR = re.compile(r"^error(?:\[\w+\])?: .*(?:\n +--> .*)?", re.MULTILINE)
_IN_SOURCE = re.compile(r"[\w-]+\.(?:lib|bin\.[\w-]+|(doc))::(?:.*::)?(.+)")
_DOC_TEST = re.compile(r".*? - (.*?) ?\(line (\d+)\)")


def read(record: str, root: str = "") -> CheckResults:
    results = CheckResults()
    attempts = record.split("\n@shoal list ")[1:]
    scopes = [attempt.partition("\n")[0].split() for attempt in attempts]
    targets: dict[str, dict[str, Any]] = {}
    for attempt, scope, following in zip(attempts, scopes, [*scopes[1:], []], strict=False):
        listing, built, output = attempt.partition("\n@shoal run\n")
        listing, _, metadata = listing.partition(f"\n{_METADATA}")
        targets = targets if scope else _targets(_METADATA + metadata)
        # The library is built first, for its doc tests. Without it nothing of the package can be.
        lacks_library = scope[1:] == ["doc"] and not built
        if not lacks_library and not targets.get(".".join(scope), {}).get("test", True):
            continue  # It ran only because it was named, and would vanish once everything compiles.
        if built:
            modules, outputs = _modules(listing), dict(_by_target(output))
            for target, listed in _by_target(listing):
                _read_target(results, modules.get(target, target), listed, outputs.get(target, ""))
        elif scope or not following:  # Otherwise the attempts that follow say which targets are at fault.
            unbuilt = [scope[0], *_owed(scope[0], targets)] if lacks_library else [".".join(scope) or EVERYTHING]
            for module in unbuilt:
                results.not_loaded(module, first_error(listing) or listing.strip().rpartition("\n")[2])
    mark_movable(results)
    return results


def mark_movable(results: CheckResults) -> None:
    results.movable = set(filter(_IN_SOURCE.fullmatch, results.passing))


def moved(gone: Iterable[str], arrived: Iterable[str]) -> Iterator[str]:
    """The tests of `gone` that went with their code to another module or crate. Each of `arrived` stands for one."""
    places = Counter(found.groups() for test in arrived if (found := _IN_SOURCE.fullmatch(test)))
    for test in gone:
        if (found := _IN_SOURCE.fullmatch(test)) and places[found.groups()]:
            places[found.groups()] -= 1
            yield test


def filters(tests: Iterable[str]) -> set[str]:
    """Filters for the tests. Rustdoc splits one at its spaces, so a doc test cannot be named."""
    parts = (test.partition("::") for test in tests)
    return {name for module, _, name in parts if name not in ("", WHOLE_FILE) and module.partition(".")[2] != "doc"}


def _targets(metadata: str) -> dict[str, dict[str, Any]]:
    """What the manifests say of each module. Its `test` is whether a plain `cargo test` runs it."""
    targets = {}
    with suppress(ValueError, LookupError):
        for package in json.loads(metadata)["packages"]:
            for target in package["targets"]:
                if (kind := target["kind"][0]) in _NOT_LIBRARIES:
                    targets[f"{package['name']}.{kind}.{target['name']}"] = target
                else:
                    targets[f"{package['name']}.lib"] = target
                    targets[f"{package['name']}.doc"] = {"test": target["doctest"]}
    return targets


def _owed(package: str, targets: dict[str, dict[str, Any]]) -> Iterator[str]:
    """The files in `tests/` that wait for the library. They are named so that none can be switched off unseen."""
    for module, target in targets.items():
        if module.startswith(f"{package}.test.") and target["test"] and not target.get("required-features"):
            yield module


def _by_target(text: str) -> Iterator[tuple[str, str]]:
    parts = _TARGET.split(text)
    for program, library, body in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        yield program or f"doc {library}", body


def _modules(listing: str) -> dict[str, str]:
    """Names for the test programs, whose own hold a hash and no package."""
    modules = {}
    for line in listing.split("\n"):
        if line.startswith('{"reason":"compiler-artifact"'):
            with suppress(ValueError, LookupError):
                built = json.loads(line)
                package, kind, name = _package(built["package_id"]), built["target"]["kind"][0], built["target"]["name"]
                is_library = kind not in _NOT_LIBRARIES
                if is_library and "path+file" in built["package_id"]:
                    modules[f"doc {name.replace('-', '_')}"] = f"{package}.doc"
                if program := built["executable"]:
                    modules[program.rpartition("/")[2]] = f"{package}.lib" if is_library else f"{package}.{kind}.{name}"
    return modules


def _package(identifier: str) -> str:
    """The name in `url#name@version`, `url/name#version`, or the `name version (url)` of older releases."""
    if " " in identifier:
        return identifier.partition(" ")[0]
    url, _, fragment = identifier.rpartition("#")
    return fragment.partition("@")[0] if "@" in fragment else url.rpartition("/")[2]


def _read_target(results: CheckResults, module: str, listing: str, output: str) -> None:
    """Add a target's listed tests, if the totals add up. What a test prints as a result is not believed."""
    is_doc = module.partition(".")[2] == "doc"
    if not _HAS_HARNESS.search(listing) and not is_doc:
        if not output or "\nerror: test failed" in output:
            results.failing[f"{module}::{WHOLE_FILE}"] = reason(output)
        else:
            results.passing.add(f"{module}::{WHOLE_FILE}")
        return
    listed = _LISTED.findall(listing)
    names = _doc_names(listed) if is_doc else {name: name for name in listed}
    # Doc tests may run in two batches.
    batches = slice(None) if is_doc else slice(-1, None)
    summaries = _SUMMARY.findall(output)[batches]
    totals = [sum(int(summary[column]) for summary in summaries) for column in range(3)]
    failed = {line[4:] for lines in _FAILED.findall(output)[batches] for line in lines.split("\n")} & names.keys()
    ignored = (set(_IGNORED.findall(output)) & names.keys()) - failed
    adds_up = totals == [len(names) - len(failed) - len(ignored), len(failed), len(ignored)]
    parts = _CAPTURED.split(output)
    captured = dict(zip(parts[1::2], parts[2::2], strict=True))
    # Which tests finish before a crash depends on timing, so none of them counts.
    fault = "" if adds_up else _crash(output, bool(summaries))
    results.loaded.add(module)
    for name, stable in names.items():
        test = f"{module}::{stable}"
        if fault or name in failed:
            results.failing[test] = fault or reason(captured.get(name, "").partition("\nfailures:\n")[0])
        else:
            (results.skipped if name in ignored else results.passing).add(test)


def _doc_names(listed: list[str]) -> dict[str, str]:
    """Names for doc tests without the file and line, which change as code moves."""
    found = [(match[1] or "(crate)", int(match[2]), name) for name in listed if (match := _DOC_TEST.match(name))]
    names, seen = {name: name for name in listed}, Counter[str]()
    for item, _, name in sorted(found):
        seen[item] += 1
        names[name] = item if seen[item] == 1 else f"{item}[{seen[item]}]"
    return names


def _crash(output: str, has_summary: bool) -> str:
    if has_summary:
        return "its test program's results do not add up to its list of tests"
    cause = re.search(r"^thread .* has overflowed its stack|\((?:signal|exit status): .*\)$", output, re.MULTILINE)
    detail = re.sub(r" \(\d+\)", "", cause[0]) if cause else "something in it exited"
    return one_line(f"its test program ended early: {detail}", 300)


def reason(output: str) -> str:
    if panic := _PANIC.search(output):
        return one_line(f"{panic[2]} (at {panic[1]})", 300)
    return one_line(first_error(output) or output.strip().rpartition("\n")[2] or "failed", 300)


def first_error(output: str) -> str:
    return found[0] if (found := _ERROR.search(output)) else ""
