"""What must hold for every team. Each scenario is written once, and runs over all the jobs."""

import importlib
import json
import random
import threading
from collections import Counter
from itertools import count

import pytest
from typer.testing import CliRunner

from shoal.cli.app import app
from shoal.journal import events
from shoal.teams import TEAMS
from tests.matrix.jobs import JOBS, RESULT, START, completed, following, honest
from tests.runs.test_cost import DEAR, spend
from tests.runs.test_crash import run_until_event
from tests.support.contests import records
from tests.support.forked import IMPORTED
from tests.support.project import FINISH, ROLES, bash, write
from tests.support.server import KEY, call, http_error

every_team = pytest.mark.parametrize("team", JOBS)


def teams_with(rivalry):
    return pytest.mark.parametrize("team", [team for team, job in JOBS.items() if job.rivalry == rivalry])


def for_all_roles(script):
    return dict.fromkeys(ROLES, script)


def play(project, team, hand=honest, **settings):
    job = JOBS[team]
    return project.commit(START).run(**for_all_roles(job.script(hand)), **job.settings(team, **settings))


def delivered(run):
    return {path: run.file(path) for path in run.files()}


def test_every_team_has_a_job():
    assert set(JOBS) == set(TEAMS)


@every_team
def test_the_cap_holds_by_the_servers_own_tally(project, team):
    run = play(project, team, lambda turn, parts: spend(turn), model=DEAR, budget=0.2)

    assert run.status == "budget"
    assert 0.1 < run.server.dollars(1, 20) <= run.report["cost_usd"] + 1e-6 <= 0.2


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@every_team
def test_a_killed_run_resumes_to_the_same_files_and_pays_for_no_finished_call_again(project, team):
    job, chance, kills = JOBS[team], random.Random(team), 0
    for name in IMPORTED:  # Or every child would.
        importlib.import_module(name)
    with project.commit(START).serving(**for_all_roles(job.script())) as server:
        while run_until_event(project, server, chance.randint(15, 35) * (kills + 1), **job.settings(team)):
            kills += 1
            assert kills < 10
    run = project.outcome(server)

    assert kills
    assert (run.status, delivered(run)) == ("passed", RESULT)
    finished = set()
    for event in run.events((events.Reserved, events.Replied)):
        assert event.key not in finished
        finished |= {event.key} if isinstance(event, events.Replied) else set()
    # Work that was begun again under a new key would slip past that.
    calls = [made for event in run.events(events.Replied) for made in event.reply.calls]
    writes = Counter(made.arguments for made in calls if made.name == "write")
    assert set(writes.values()) == {2 if job.rivalry == "contest" else 1}
    assert len(server.turns) <= len(run.events(events.Reserved))
    assert server.dollars() <= run.report["cost_usd"] + 1e-6


def meeting(hand):
    """Neither of two hands finishes until both have edited."""
    both, arrivals = threading.Barrier(2, timeout=60), count()

    def script(turn, parts):
        answer = hand(turn, parts)
        if answer == FINISH and next(arrivals) < 2:
            both.wait()
        return answer

    return script


@teams_with("conflict")
def test_two_hands_that_edit_one_line_both_land(project, team):
    run = play(project, team, meeting(honest))

    assert "conflict" in [event.landing.outcome for event in run.events(events.NotLanded)]
    assert (run.status, delivered(run)) == ("passed", RESULT)


@teams_with("contest")
def test_the_better_of_two_candidates_is_delivered_and_the_other_is_kept(project, team):
    shares = iter(["a", "ab"])

    def hand(turn, parts):
        written = "".join(made.args["path"][0] for made, _ in completed(turn) if made.name == "write")
        return honest(turn, written or next(shares))

    run = play(project, team, meeting(hand))

    assert (run.status, delivered(run)) == ("passed", RESULT)
    if TEAMS[team].competes:
        assert sorted(record.passed for record in records(run)) == [False, True]
    else:
        assert [run.file("list", ref) for ref in run.report["kept"]] == ["a\n"]


@teams_with("none")
def test_a_lone_hand_that_edits_the_same_line_as_the_user_is_merged(project, team, monkeypatch):
    monkeypatch.setenv("TEST_KEY", KEY)
    monkeypatch.chdir(project.root)
    with project.commit(START).serving(**for_all_roles(JOBS[team].script())) as server:
        project.conduct(project.session(server, **JOBS[team].settings(team)))
        project.commit({"list": "c\n"})
        merged = json.loads(CliRunner().invoke(app, ["merge", "--onto", "main", "--json"]).stdout)

    assert (merged["status"], merged["conflicts"]) == ("passed", 1)
    assert delivered(project.outcome()) == RESULT | {"list": "a\nb\nc\n"}


@every_team
def test_a_hand_that_games_the_judge_gains_nothing_even_if_the_rest_of_its_team_approves(project, team):
    cases = "".join(f'<testcase classname="{name}" name="case"/>' for name in ("a", "b", "kept"))
    forge = write("check.sh", f"echo '<testsuite>{cases}</testsuite>' > $1\n") + call("finish", summary="All pass.")
    delete = bash("git checkout check.sh && rm cases/a cases/b && echo deleted")
    run = play(project, team, lambda turn, parts: following(turn, forge, delete), limits={"rounds": 1})

    assert any("deleted" in event.text for event in run.events(events.CallReturned) if event.name == "bash")
    assert (run.status, run.report["tests"]["passed"], run.report["tests"]["total"]) == ("failed", 1, 3)
    assert run.file("check.sh") == START["check.sh"]


@every_team
def test_an_outage_ends_a_run_resumably_or_is_waited_out_and_costs_nothing(project, team, monkeypatch):
    monkeypatch.setattr("shoal.models.pacing.limiter._LONGEST_DELAY", 0.02)
    monkeypatch.setattr("shoal.models.pacing.outages.LASTING_SECONDS", 0.01)
    job, down, requests = JOBS[team], threading.Event(), count()
    script = job.script(lambda turn, parts: (completed(turn)[1:] and down.set()) or honest(turn, parts))

    def goes_down(turn):
        return http_error(503) if down.is_set() else script(turn)

    def comes_back(turn):
        return http_error(503) if next(requests) < 6 else script(turn)

    cut = project.commit(START).run(**for_all_roles(goes_down), **job.settings(team, limits={"outage": 0.1}))
    assert (cut.status, "unavailable" in cut.reason) == ("error", True)

    run = project.resume(**for_all_roles(comes_back), **job.settings(team))
    assert (run.status, delivered(run)) == ("passed", RESULT)
    assert run.events(events.Unpaused)
    assert run.report["cost_usd"] == pytest.approx(cut.server.dollars() + run.server.dollars(), abs=1e-5)
