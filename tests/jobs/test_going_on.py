"""Going on from a run that fell short, or that is still to be reviewed."""

import re

import pytest

from shoal.journal import events
from tests.jobs import test_morning_after
from tests.jobs.test_morning_after import commit, on, take
from tests.support.project import FINISH, PYTEST, bash, delegate, steps, write
from tests.support.server import call, say
from tests.support.swarms import KEEP_BOTH

shoal = test_morning_after.shoal

ONCE = {"rounds": 1, "attempts": 2}
REFUSED = {"check": {"command": "test ! -e broken"}, "limits": ONCE, "code": 1}
HALF_RIGHT = steps(write("feature", "paid for\n") + write("broken", ""))
LIBRARY = {
    "lib.py": "N = 1\n",
    "conftest.py": "",
    "test_lib.py": "from lib import N\n\ndef test_n():\n    assert N == 1\n",
}
CHANGING = steps(bash("sed -i s/1/2/ lib.py test_lib.py"), call("finish", summary="Two.", changed_tests="As asked."))


def created(project):
    return project.outcome().events(events.RunCreated)[0]


@pytest.mark.parametrize("team", ["solo", "best-of"])
def test_refused_work_is_work_in_progress_and_no_part_of_the_start(project, shoal, team):
    first = shoal.first_run({}, worker=HALF_RIGHT, **REFUSED)
    assert first["status"] == "incomplete"

    more = shoal("continue", "Mend it", "--team", team, "--agents", "2", worker=steps(bash("rm broken")))
    assert (more["status"], project.outcome().files()) == ("passed", {"feature"})
    assert created(project).start == project.git("rev-parse", "main")
    assert "in your files, as uncommitted edits" in shoal.server.turns[0].first
    assert "green to red" in shoal.server.turns[0].first


def test_a_planner_passes_refused_work_to_a_worker(project, shoal):
    shoal.first_run({}, worker=HALF_RIGHT, **REFUSED)

    def planner(turn):
        return FINISH if turn.step else delegate(re.search(r"`(git diff .*?)`", turn.first)[1])

    def worker(turn):
        return steps(bash(f"{turn.first.splitlines()[0]} && rm broken"))(turn)

    shoal("continue", "Mend it", "--team", "tree", "--set", "review=false", planner=planner, worker=worker)
    assert project.outcome().files() == {"feature"}


def test_refused_work_can_be_left_behind(project, shoal):
    shoal.first_run({}, worker=HALF_RIGHT, **REFUSED)
    shoal("continue", "Afresh", "--no-unlanded", worker=steps(write("other", "")))
    assert project.outcome().files() == {"other"}


def test_a_refused_change_to_a_test_is_still_a_change_in_the_next_run(project, shoal):
    silent = steps(bash("sed -i s/1/2/ lib.py test_lib.py"))
    shoal.first_run(LIBRARY, worker=silent, check=PYTEST, limits=ONCE, code=1)
    explaining = steps(call("finish", summary="Two.", changed_tests="As asked."))
    assert shoal("continue", "Say why", worker=explaining, code=4)["status"] == "review"


@pytest.mark.slow
def test_a_review_is_owed_until_the_user_has_taken_the_branch(project, shoal):
    first = shoal.first_run(LIBRARY, worker=CHANGING, check=PYTEST, code=4)
    with on(project, first["branch"]):
        shoal("continue", "More", worker=steps(write("a", "")), code=4)
    assert [each.reason for each in created(project).unreviewed] == ["As asked."]
    take(project, shoal("merge", "--onto", "main", code=4))
    assert shoal("continue", "Yet more", worker=steps(write("b", "")))["status"] == "passed"


def test_a_resume_gives_an_unresolved_conflict_a_new_merger(project, shoal):
    shoal.first_run({"list": "top\n"}, worker=steps(bash("echo ours >> list")), check={"command": "true"})
    commit(project, {"list": "top\ntheirs\n"})
    stuck = steps(call("finish", summary="I cannot tell.", outcome="blocked"))
    assert "I cannot tell." in shoal("merge", "--onto", "main", merger=stuck, code=1)["reason"]

    assert shoal("resume", merger=KEEP_BOTH)["status"] == "passed"
    assert sorted(project.outcome().file("list").split()) == ["ours", "theirs", "top"]


def test_a_merge_that_was_cut_short_in_a_blocking_review_resumes(project, shoal):
    shoal.first_run()
    commit(project, {"notes.txt": "two\n"})
    lenses = "{own={blocks=true, share=1}, diff={rate=0}, transcript={rate=0}, codebase={rate=0}}"
    review = "--set", "review.enabled=true", "--set", f"review.lenses={lenses}"
    shoal("merge", "--onto", "main", *review, "--set", "limits.tokens=1", code=3)
    assert project.outcome().events(events.TaskOpened)[0].spec.chore == "review"

    resumed = shoal("resume", "--set", "limits.tokens=1000000", "--time", "30s", merger=lambda turn: say("NONE"))
    assert resumed["status"] == "passed"
