import threading

import pytest

from shoal.journal import events
from shoal.mechanisms.edits import Edit, as_diff
from shoal.mechanisms.review.findings import Finding, read_findings
from tests.runs.test_cost import DEAR, spend
from tests.support.project import FINISH, bash, delegate, steps, write
from tests.support.server import call, say
from tests.support.swarms import CASES, NO_FINDINGS, after, at_once, each, heard, in_turn, suite, tree

BUGGY = steps(bash("echo I-SKIPPED-A-CASE") + write("div.py", "def div(a, b):\n    return a / b\n"))
FIXED = "def div(a, b):\n    return a / b if b else 0\n"


def lenses(**rates):
    usual = {name: {"rate": 0} for name in ("transcript", "diff", "codebase")}
    return {"enabled": True, "lenses": usual | {name: {"rate": 1} | lens for name, lens in rates.items()}}


def reviewer(turn):
    if turn.tools:
        report = "FINDING div.py:1: dividing by zero raises\nFINDING old.py:1: this repeats div"
        return call("finish", summary=report) if turn.step else bash("cat *.py")
    if "I-SKIPPED-A-CASE" in turn.first:
        return say("1. **FINDING** `div.py:1`: the agent said that it skipped a case")
    return NO_FINDINGS if "if b else" in turn.first else say("FINDING div.py:2: raises when dividing by zero")


@pytest.mark.parametrize("enabled", [False, True])
def test_findings_of_all_lenses_are_merged_into_one_task(project, enabled):
    run = tree(
        project.commit({"old.py": "UNTOUCHED"}),
        planner=steps(delegate("write")),
        worker=each(write=BUGGY, Fix=steps(write("div.py", FIXED))),
        reviewer=reviewer,
        review=lenses(transcript={}, diff={}, codebase={}) | {"enabled": enabled},
    )

    assert (run.file("div.py") == FIXED) == enabled
    if enabled:
        (task,) = {turn.first for turn in run.server.turns if turn.first.startswith("Fix")}
        assert task.count("\n- ") == 3 and "(seen by: codebase, diff)" in task
        assert run.report["health"]["lenses"] == {
            "transcript": {"reviews": 1, "failed": 0, "findings": 1, "alone": 1},
            "diff": {"reviews": 1, "failed": 0, "findings": 1, "alone": 0},
            "codebase": {"reviews": 1, "failed": 0, "findings": 2, "alone": 1},
        }
        views = {
            start: heard(run, "reviewer", start) for start in ("Review a coding", "Review a change", "Review these")
        }
        seen = [("I-SKIPPED" in view, "+    return a / b" in view, "UNTOUCHED" in view) for view in views.values()]
        assert seen == [(True, False, False), (False, True, False), (False, False, True)]
        assert run.report["kept"] == {}


def test_a_lens_of_the_user_s_own_has_its_model_and_can_block_a_landing(project):
    worker = steps(write("div.py", "def div(a, b):\n    return a / b\n") + FINISH, write("div.py", FIXED))
    run = project.commit({}).run(
        worker=worker,
        lead=reviewer,
        agents=1,
        review=lenses(Safety={"model": "lead", "blocks": True, "focus": "Errors that users can cause."}),
    )

    assert [run.file("div.py"), run.report["landed"], run.report["refused"]] == [FIXED, 1, 1]
    assert "div.py:2: raises when dividing by zero (seen by: safety)" in heard(run, "worker")
    assert "Errors that users can cause." in heard(run, "lead")
    assert set(run.report["cost_by_role"]) == {"worker", "reviewer-safety"}


def test_a_finding_that_is_in_hand_gets_no_second_task(project):
    def fixer(turn):
        reviewed = sum(each.model == "reviewer" for each in list(project.server.turns))
        return FINISH if reviewed == 2 and "waited" in turn.last else bash(f"sleep 0.3; echo waited {turn.step}")

    run = tree(
        project.commit({}),
        planner=steps(in_turn("a", "b")),
        worker=each(a=steps(write("a.py", "1")), b=steps(write("b.py", "1")), Fix=fixer),
        reviewer=lambda turn: say("FINDING util.py: the cache is never cleared"),
        review=lenses(diff={}),
    )
    assert run.report["health"]["engine_tasks"] == {"finding": 1}


def test_a_lens_keeps_to_its_rate_and_to_its_share_of_the_budget(project):
    run = tree(
        project.commit({}),
        planner=steps(at_once(*(f"w{n}" for n in range(40)))),
        worker=lambda turn: write(f"{turn.first}.py", "1") + FINISH,
        reviewer=lambda turn: NO_FINDINGS.with_(output_tokens=1000),
        review=lenses(diff={"rate": "25%", "share": 0.5}, dear={"model": "lead", "share": 0.01}),
        lead=lambda turn: NO_FINDINGS.with_(output_tokens=1000),
        model=DEAR,
        budget=10,
    )

    assert 4 <= run.report["health"]["lenses"]["diff"]["reviews"] <= 16
    assert 0.05 < run.report["cost_by_role"]["reviewer-dear"] <= 0.1
    assert "The dear lens passed over some work" in run.notes()
    assert (run.status, len(run.events(events.Landed))) == ("finished", 40)


@pytest.mark.parametrize(
    "reply",
    [
        "FINDING a/b.py:7: wrong",
        "1. FINDING: Line 7, a/b.py: wrong",
        "FINDING a/b.py, line 7: wrong",
        "- Finding 1: `./a/b.py:7-9` \u2014 wrong\r\n",
        "Intro.\n\n2. **FINDING:** a/b.py:7 wrong",
    ],
)
def test_a_finding_reads_the_same_however_it_is_dressed(reply):
    assert read_findings("diff", reply) == [Finding("diff", "a/b.py", 7, "wrong")]


@pytest.mark.parametrize("reply", ["NONE", "Findings: none.", "FINDING: none at all.", "No FINDING a.py:1: here", ""])
def test_no_finding_is_read_into_a_clean_review(reply):
    assert read_findings("diff", reply) == []


def test_a_reply_with_no_verdict_is_no_clean_review(project):
    review = lenses(diff={"blocks": True})
    run = project.commit({}).run(worker=steps(write("a.py", "1")), reviewer=lambda turn: say("Hm."), review=review)

    assert run.report["health"]["lenses"]["diff"] == {"reviews": 0, "failed": 1, "findings": 0, "alone": 0}
    assert "Some work went unreviewed by the diff lens" in " ".join(run.report["caveats"])


def test_an_author_can_answer_a_blocking_finding_and_cannot_slip_past_with_a_notice(project):
    worker = steps(write("a.py", "# @generated\n") + FINISH, call("finish", summary="It is never zero."))
    reviewer = lambda turn: NO_FINDINGS if "never zero" in turn.first else say("FINDING: it may be zero")  # noqa: E731
    run = project.commit({}).run(worker=worker, reviewer=reviewer, review=lenses(diff={"blocks": True}))

    assert (run.report["refused"], run.report["landed"]) == (1, 1)


def test_work_that_a_blocking_lens_has_not_passed_is_not_delivered_at_a_limit(project):
    run = project.commit(suite(goal="test -e a.py")).run(
        worker=lambda turn: spend(turn) if turn.step else write("a.py", "1") + FINISH,
        reviewer=lambda turn: say("FINDING a.py:1: a shell injection"),
        review=lenses(diff={"blocks": True, "share": 1}),
        check=CASES,
        model=DEAR,
        budget=0.15,
    )
    assert (run.status, "a.py" in run.files(), "a.py" in run.files(run.kept("worker-1"))) == ("budget", False, True)


def test_the_budget_ends_a_run_whose_agents_share_a_copy_that_is_under_review(project):
    reviewing = threading.Event()
    worker = each(a=steps(write("a.py", "1").with_(output_tokens=1000)), b=steps(after(reviewing, FINISH)))
    with project.commit({}).serving(lead=steps(delegate("a") + delegate("b")), worker=worker) as server:
        dearest = server.model_table("chat", "reviewer", price={"input": 1, "output": 985}, max_output=1000)
        session = project.session(
            server,
            team="lead",
            teams={"lead": {"workspace": "shared"}},
            models=project.settings(server, model=DEAR)["models"] | {"reviewer": dearest},
            budget=1,
            review=lenses(diff={"blocks": True, "share": 1}),
            listener=lambda event: isinstance(event, events.Waiting) and event.on == "review" and reviewing.set(),
        )
        project.conduct(session)
    assert project.outcome().status == "budget"


def test_a_lens_reviews_under_the_default_cap_although_its_models_longest_reply_would_pass_its_share(project):
    opus = {"price": {"input": 5, "output": 25}, "context": 200_000, "max_output": 32_000}
    worker, reviewer = steps(write("a.py", "1")), lambda turn: say("No faults.")
    run = project.commit({}).run(worker=worker, reviewer=reviewer, model=opus, review=lenses(diff={"share": 0.04}))

    (asked,) = [turn for turn in run.server.turns if turn.model == "reviewer"]
    assert 4000 < asked.max_output < 0.4 / 25e-6


def test_changes_that_lie_close_together_make_one_hunk():
    edit = Edit("def add():\n    pass\n" + "x\n" * 9, "# Adds.\ndef add():\n    return 1\n" + "x\n" * 9 + "end\n")
    assert as_diff("a", edit).split("\n") == [
        *("--- a", "@@ line 1", "+# Adds.", " def add():", "-    pass", "+    return 1", " x", " x", " x"),
        *("@@ line 10", " x", " x", " x", "+end"),
    ]
