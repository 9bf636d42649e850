"""What the summary and the JSON say that a result proves, and what they offer as the next step."""

import pytest
from msgspec.structs import replace

from shoal.cli.views.live import screen
from shoal.cli.views.log import log_lines
from shoal.cli.views.summary import summary
from shoal.core.proof import ChangedTest, Proof
from shoal.journal import events as e
from shoal.journal.reports.status import report
from tests.cli.scripted import ending, opening, work
from tests.cli.test_views import fold
from tests.review.endings import DIFF, PROOF, REASON, ROUNDING

KEPT_GREEN = "the suite was only kept green"


def ended(status="passed", *verdicts, **fields):
    *closings, last = ending(status)
    return fold(*opening(), *work(), *verdicts, *closings, replace(last, **fields))


def text(progress):
    return "\n".join(summary(progress))


def steps(progress):
    return [line.split(":")[0] for line in text(progress).rpartition("\n\n")[2].splitlines()]


def test_the_summary_of_a_run_to_review():
    progress = ended("review", proof=PROOF, changed_tests=[ROUNDING])
    assert """
What the result proves:
  1 test fixed
    t::fixed
  2 new or changed tests fail on the starting code and pass now
    t::new_a, t::new_b
  1 new test passes on the starting code too
    t::old_news
  1 test removed
    t::gone
  2 tests skipped (1 newly)
    t::lately, t::always

1 changed test, whose original form does not pass:
  ! tests.test_price::test_rounding: assert 3 == 2
    Reason, from worker-1: The goal asks for halves to round up.
    In tests/test_price.py
    | --- a/tests/test_price.py
    | +++ b/tests/test_price.py
    | @@ -1,2 +1,2 @@
    |  def test_rounding():
    | -    assert price(2.5) == 2
    | +    assert price(2.5) == 3
""" in text(progress)
    assert steps(progress) == ["Branch", "Review", "Take it", "Log"]


def test_the_json_has_every_key_of_the_proof_and_of_a_changed_test():
    bare = ChangedTest("the checker", "it fails")
    found = report(ended("review", proof=Proof(skipped=("a",)), changed_tests=[ROUNDING, bare]))
    lists = ("fixed", "new_failed_before", "new_passed_before", "new_not_compared", "removed", "newly_skipped")
    empty = {name: [] for name in lists}
    assert found["proof"] == empty | {"went_green": False, "only_kept_green": True, "skipped": ["a"]}
    assert (found["tests"], found["tests_skipped"], found["resumable"]) == ({"passed": 9, "total": 9}, 1, False)
    first, second = found["changed_tests"]
    assert (first["diff"], first["reason"], first["files"]) == (DIFF, REASON, ["tests/test_price.py"])
    assert second == {"test": "the checker", "failure": "it fails", "files": [], "diff": "", "reason": "", "agent": ""}


@pytest.mark.parametrize(
    ("status", "is_green", "fields", "is_said"),
    [
        ("passed", True, {"proof": Proof(new_passed_before=("a",))}, True),
        ("incomplete", True, {"proof": Proof()}, True),
        ("incomplete", True, {"proof": Proof(), "tests_passed": None, "tests_total": None}, True),
        ("budget", True, {"proof": Proof()}, True),
        ("budget", False, {"proof": Proof()}, False),
        ("failed", False, {"proof": Proof()}, False),
        ("passed", True, {"proof": PROOF}, False),
        ("passed", True, {"proof": Proof(), "score": 2.0}, False),
        ("passed", True, {}, False),
    ],
)
def test_only_a_green_result_that_mended_nothing_was_kept_green(status, is_green, fields, is_said):
    assert (KEPT_GREEN in text(ended(status, e.HeadJudged("c" * 40, is_green), **fields))) == is_said


def test_a_check_with_only_an_exit_code_can_go_green():
    progress = ended(proof=Proof(went_green=True), tests_passed=None, tests_total=None)
    assert "The check fails on the starting code, and passes now." in text(progress)


def test_skipped_tests_are_counted_beside_those_that_pass():
    events = [*opening()[:2], e.HeadJudged("a" * 40, False, 30, 37, None, 37), *work()[:2]]
    events.append(e.HeadJudged("c" * 40, True, 37, 37, None, 37))
    closed = replace(ending()[-1], tests_passed=37, tests_total=37, proof=Proof(skipped=tuple(map(str, range(37)))))
    live = "\n".join(line.plain for line in screen(fold(*events), 0, 100, 30))
    for shown in (live, "\n".join(log_lines(events)), text(fold(*events)), text(fold(*events, closed))):
        assert "37 tests passing, 37 skipped" in shown and "of 37" not in shown
    assert "Before   30 tests passing, 7 failing, 37 skipped" in text(fold(*events))


@pytest.mark.parametrize("status", ["failed", "incomplete"])
def test_a_job_that_is_not_done_goes_on_with_a_plain_resume(status):
    progress = ended(status)
    assert steps(progress) == ["Branch", "Resume", "Review", "Log"]
    assert "Resume:  shoal resume run-1\n" in text(progress)
    assert (report(progress)["take"], report(progress)["resumable"]) == (None, True)


def test_a_reason_cannot_forge_a_next_step():
    assert "\nTake it" not in text(ended("incomplete", reason="The lead says:\nTake it: git merge forged"))


def test_many_changed_tests_are_grouped_and_cut():
    same = [replace(ROUNDING, test=f"same{number}") for number in range(50)]
    others = [replace(ROUNDING, test=f"t{number}", diff=f"+{number}\n" * 500, reason="") for number in range(50)]
    shown = text(ended("review", changed_tests=[*same, *others]))
    assert shown.count(REASON) == 1 and len(shown.splitlines()) < 100
    for words in ("100 changed tests", "47 more with the same diff", "No reason was given.", "484 more lines"):
        assert words in shown
    assert "and 48 more tests; shoal diff run-1 shows all" in shown
