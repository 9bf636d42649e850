"""What a result's tests show, against those of the starting commit."""

from shoal.core.proof import Proof
from shoal.core.verdict import Verdict
from shoal.judge.protection.locator import Locator
from shoal.judge.verdicts import rules
from shoal.judge.verdicts.check_run import ran_a_reporter


def proof_of(verdict: Verdict, baseline: Verdict, on_the_start: Verdict | None, start: Locator) -> Proof:
    """The proof in `verdict`. `on_the_start` is that of the result's tests on the starting code, if they were run."""
    known = baseline.passing | baseline.failing.keys()
    holding = verdict.passing | {test for test in verdict.replaced if not rules.is_unloaded(test, verdict)}

    def was_hidden(test: str) -> bool:
        could_not_run = rules.is_unloaded(test, baseline) or not (ran_a_reporter(baseline) or baseline.check_passed)
        return test not in known and could_not_run and bool(start.declarations(test))

    arrived = verdict.passing - known
    fixed = {test for test in holding if test in baseline.failing or was_hidden(test)}
    # Names that differ from run to run are neither new nor removed.
    gone = set(known - baseline.unloaded - baseline.stand_ins)
    gone -= verdict.passing | verdict.failing.keys() | verdict.skipped
    mended = set(map(rules.family, rules.succeeded(gone & baseline.failing.keys(), arrived - verdict.replaced)))
    fixed |= {test for test in arrived if "[" in test and rules.family(test) in mended}
    gone = {test for test in gone if "[" not in test or rules.family(test) not in mended}
    # A test that has only moved to another file keeps the rest of its name.
    moved = {_own_name(test) for test in gone & verdict.replaced} & set(map(_own_name, arrived - fixed))
    gone = {test for test in gone if _own_name(test) not in moved}
    new = {test for test in arrived - fixed if _own_name(test) not in moved}
    failed_before: set[str] = set()
    passed_before: set[str] = set()
    if on_the_start:
        cannot_run = not on_the_start.has_report and not on_the_start.check_passed
        failed_before = {
            test for test in new if cannot_run or test in on_the_start.failing or rules.is_unloaded(test, on_the_start)
        }
        failed_before |= verdict.passing & baseline.passing & on_the_start.failed
        passed_before = set(new & on_the_start.passing)
    unplaced = new - failed_before - passed_before
    unsteady = rules.succeeded(gone - verdict.changed.keys(), unplaced) if on_the_start else set()
    families = set(map(rules.family, unsteady))
    turned_green = verdict.check_passed and not baseline.check_passed
    was_red_by_exit_code = on_the_start and not on_the_start.has_report and on_the_start.exit_code
    return Proof(
        went_green=bool(fixed or failed_before or turned_green or was_red_by_exit_code),
        fixed=tuple(sorted(fixed)),
        new_failed_before=tuple(sorted(failed_before - verdict.changed.keys())),
        new_passed_before=tuple(sorted(passed_before)),
        new_not_compared=tuple(sorted(test for test in unplaced if rules.family(test) not in families)),
        removed=tuple(sorted(gone - unsteady)) if verdict.has_report else (),
        skipped=tuple(sorted(verdict.skipped)),
        newly_skipped=tuple(sorted(verdict.skipped - baseline.skipped)),
    )


def _own_name(test: str) -> str:
    return test.rpartition("::")[2]
