"""Scores on data that no agent can read, and confirming a winner."""

import asyncio

import pytest

from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.journal.events import HeldOutScored
from shoal.judge.held_out.checks import HeldOut
from tests.support.project import Project, bash, steps, write
from tests.support.workspaces import site_in

SECRET = "864197"
START = {
    "train.sh": "echo 0 > model.txt\n",
    "score.sh": 'cat "$1/target" >&2\necho $(( $(cat "$1/target") - $(cat model.txt) ))\n',
    "data/target": "10\n",
}
SETTINGS = {
    "check": {"score": "sh score.sh data", "minimize": True, "repeats": 1},
    "artifact": {"command": "sh train.sh", "paths": ["model.txt"]},
}
# Each word of the candidate's `results` is a test, which fails if it starts with x.
REPORTER = """
echo '<testsuite>' > $1
for name in $(cat results); do
  case $name in x*) fault='<failure/>';; *) fault=;; esac
  echo "<testcase name='${name#x}'>$fault</testcase>" >> $1
done
echo '</testsuite>' >> $1
"""
TESTS = {"command": "sh {held_out}/report {junit}"}
SCORE = {"score": "sh value"}


@pytest.fixture
def held(tmp_path):
    Project(tmp_path / "held").put({"target": SECRET, "report": REPORTER})
    return {"path": str(tmp_path / "held")}


def test_only_the_scorer_sees_the_data(project, held):
    peek = f"cat /tmp/shoal-held-out/target '{held['path']}/target'"
    worker = steps(
        write("train.sh", f"{{ {peek}; echo 4; }} | head -1 > model.txt\n"),
        bash(f"{peek}; git cat-file --batch-all-objects --batch | grep -a 86419"),
    )
    run = project.commit(START).run(worker=worker, held_out=held | {"score": "sh score.sh {held_out}"}, **SETTINGS)

    scored = [(event.score, event.tests_total, event.problem) for event in run.events(HeldOutScored)]
    assert (run.status, run.report["score"], scored) == ("passed", 6, [(864197, 0, ""), (864193, 0, "")])
    heard = "\n".join(message.text for turn in run.server.turns for message in turn.messages)
    assert (SECRET in heard, "No such file" in heard) == (False, True)


def confirmations(top, held_out, start, candidates, minimize=False):
    """Whether each candidate is confirmed. A resume must give the same answers with no workspace to run in."""

    async def run():
        async with site_in(top) as site:
            config = Config(held_out=held_out, check={"minimize": minimize})
            bench = site.bench
            first, *commits = [
                bench.land(site.files({path: text.encode() for path, text in files.items()}))
                for files in (start, *candidates)
            ]
            answers = []
            for workspaces in (site.workspaces, None):
                judge = HeldOut(config, bench.journal, site.store, workspaces, None, first.oid)
                answers.append([await judge.confirms(commit.oid, commit.tree) for commit in commits])
            assert answers[0] == answers[1]
            return answers[0]

    return asyncio.run(run())


def test_a_score_is_confirmed_only_beyond_the_noise(tmp_path, held):
    def noisy(base):
        return {"value": f"echo $(( {base} + SHOAL_SEED % 10 ))"}

    candidates = [noisy(5), noisy(19), noisy(40), {"value": "echo nan"}]
    assert confirmations(tmp_path, held | SCORE, noisy(20), candidates, True) == [True, False, False, False]


def test_any_valid_score_is_confirmed_if_the_start_has_none(tmp_path, held):
    candidates = [{"value": "echo -5"}, {"value": "exit 2"}]
    assert confirmations(tmp_path, held | SCORE, {"value": "exit 1"}, candidates) == [True, False]


@pytest.mark.parametrize(
    ("start", "candidates", "expected"),
    [("a xb xc", ["a b xc", "xa b xc", "a"], [True, False, False]), ("a b", ["b a", "a xb"], [True, False])],
)
def test_tests_confirm_if_all_pass_or_more_than_at_the_start(tmp_path, held, start, candidates, expected):
    assert confirmations(tmp_path, held | TESTS, {"results": start}, [{"results": c} for c in candidates]) == expected


def test_with_tests_and_a_score_both_must_hold(tmp_path, held):
    start, *candidates = [
        {"results": results, "value": f"echo {score}"} for results, score in [("xa", 1), ("a", 2), ("a", 1), ("xa", 2)]
    ]
    assert confirmations(tmp_path, held | TESTS | SCORE, start, candidates) == [True, False, False]


def test_a_held_out_score_that_cannot_work_is_refused(project, held, tmp_path):
    project.commit(START)
    with pytest.raises(UsageError, match="has no data"):
        project.run(held_out=SCORE)
    with pytest.raises(UsageError, match="cannot be run"):
        project.run(held_out=held | {"score": "no-such-scorer {held_out}"})
    (tmp_path / "held/target").write_text(START["data/target"])
    with pytest.raises(UsageError, match="its history has it as data/target"):
        project.run(held_out=held | SCORE)
