"""Results from the record that `scripts/nextest` keeps. A test has the name that it has under `cargo test`."""

import re

from shoal.judge.runners import cargo
from shoal.judge.runners.junit import EVERYTHING, WHOLE_FILE, CheckResults

_SUMMARY = re.compile(r"^ +Summary \[.*?\] (\d+)(?:/\d+)? tests? run: (\d+) passed.*\n", re.MULTILINE)
# A status, a duration, perhaps counters, the test program and the test.
_STATUS = re.compile(r"^ *([A-Z][A-Z\d /+-]*) \[[ \d.s>]*\] (?:\[[ \d/]*\] |\([ \d/─-]*\) )*(\S+) +(.+)$", re.MULTILINE)
_PASSED = re.compile(
    r"PASS|LEAK|SLOW|SLOW ?\+ ?LEAK|TIMEOUT-PASS|(SLOW ?\+ ?)?TMPASS|FLAKY .*|TRY \d+ (PASS|LEAK|SLOW)"
)


def read(record: str, root: str = "") -> CheckResults:
    results = CheckResults()
    for run in record.split("@shoal run\n")[1:]:
        _read_run(results, run)
    results.skipped -= results.passing  # Nextest also calls skipped what a filter leaves to another run.
    cargo.mark_movable(results)
    return results


def _read_run(results: CheckResults, run: str) -> None:
    if not (summaries := list(_SUMMARY.finditer(run))):
        results.not_loaded(EVERYTHING, cargo.first_error(run) or "nextest ended without a summary")
        return
    summary = summaries[-1]
    parts = _STATUS.split(run[: summary.start()])
    printed = dict(zip(map(_name, parts[2::4], parts[3::4]), parts[4::4], strict=True))
    final = {_name(program, test): status for status, program, test in _STATUS.findall(run, summary.end())}
    passing = {test for test, status in final.items() if _PASSED.fullmatch(status)}
    skipped = {test for test, status in final.items() if status == "SKIP"}
    for test in final.keys() - passing - skipped:
        results.failing[test] = cargo.reason(re.sub(r"(?m)^ +", "", printed.get(test, "")).strip() or final[test])
    if (len(final) - len(skipped), len(passing)) != (int(summary[1]), int(summary[2])):
        results.failed_outside_tests(WHOLE_FILE, "nextest's results do not add up to its summary")
    results.passing |= passing
    results.skipped |= skipped


def _name(program: str, test: str) -> str:
    """The test's name. `program` is `package` for a library, `package::name` in tests/, else `package::kind/name`."""
    package, _, target = program.partition("::")
    kind, _, name = target.rpartition("/")
    module = "lib" if not target or kind == "proc-macro" else f"{kind or 'test'}.{name}"
    return f"{package}.{module}::{test}"
