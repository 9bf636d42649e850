"""The field guide, and keeping it and the decisions out of the branch."""

import threading

import pytest

from tests.support.project import FINISH, bash, delegate, steps, write
from tests.support.server import call
from tests.support.swarms import CASES, at_once, each, heard, in_turn, suite, tree

INDEX = "docs/field-guide/index.md"


@pytest.mark.parametrize("enabled", [False, True])
def test_what_one_agent_learnt_reaches_the_next(project, enabled):
    def second(turn):
        return write("result", "right" if "needs --offline" in turn.first else "wrong") + FINISH

    worker = each(first=steps(write(INDEX, "- The build needs --offline.\n")), second=second)
    run = tree(project.commit({}), planner=steps(in_turn("first", "second")), worker=worker, guide={"enabled": enabled})

    assert run.file("result") == ("right" if enabled else "wrong")


@pytest.mark.parametrize("gate", ["before", "after"])
def test_two_additions_that_each_fit_cannot_pass_the_budget_together(project, gate):
    both = threading.Barrier(2)

    def adding(command):
        return steps(lambda turn: [both.wait(60), bash(command) + FINISH][1], bash("git checkout ."))

    run = tree(
        project.commit({INDEX: "1\n2\n3\n4\n"} | suite(a="true")),
        planner=steps(at_once("top", "end")),
        worker=each(top=adding(f"sed -i 1inew {INDEX}"), end=adding(f"echo new >> {INDEX}")),
        guide={"lines": 5},
        gate=gate,
        check=CASES,
    )

    assert run.file(INDEX).count("\n") == 5
    assert "would have 6 lines, and its budget is 5" in heard(run, "worker")


def test_the_budget_cannot_be_met_by_joining_lines_and_any_team_can_have_a_guide(project):
    worker = steps(write(INDEX, "x" * 1001) + FINISH, write(INDEX, "x" * 1000))
    run = project.commit({"sub/a": ""}).run(worker=worker, guide={"enabled": True, "lines": 5}, folder="sub")

    assert (run.report["refused"], len(run.file(f"sub/{INDEX}"))) == (1, 1000)


def test_decisions_and_the_guide_can_be_kept_out_of_the_branch_and_its_history(project):
    start = {"docs/decisions/mine.md": "Mine.\n"} | suite(goal="test -e code", clean="test ! -e docs/field-guide")
    job = {
        "planner": steps(call("decide", id="a", question="A?", answer="Yes.") + delegate("w")),
        "worker": steps(write("code", "") + write(INDEX, "note") + write("docs/decisions/mine.md", "Theirs.\n")),
        "check": CASES,
        "decisions": {"deliver": False},
        "guide": {"deliver": False},
    }
    run = tree(project.commit(start), **job)

    assert (run.status, run.report["tests"]["passed"], run.files()) == ("passed", 2, {*start, "code"})
    assert project.git("log", "--format=", "--name-only", f"main..{run.branch}") == "code"
    assert {INDEX, "docs/decisions/a.md"} <= run.files(run.kept("_trunk"))
    again = project.resume(team="tree", **job)
    assert (again.branch, again.report["commit"]) == (run.branch, run.report["commit"])
    project.git("fsck", "--strict")
