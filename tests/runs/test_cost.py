"""Runaway cost, and the other limits."""

import dataclasses
import time

import pytest

from shoal.core.errors import UsageError
from shoal.journal import events
from shoal.run.team_api import Role
from shoal.teams.lead import LEAD, Options
from shoal.teams.lead.tools import LeadTools
from tests.support.project import ADD, FINISH, NEG, PYTEST, STUBS, bash, by_task, delegate, steps, together, write
from tests.support.server import call
from tests.support.variants import thorough

# Workers that may delegate, which no built-in team has.
BREEDING = dataclasses.replace(
    LEAD, roles=lambda options: [Role(name, "worker", LeadTools(Options()).tools()) for name in ("lead", "worker")]
)
DEAR = {"price": {"input": 1.0, "output": 20.0}, "max_output": 1000}


def breed(turn):
    return together(delegate("more") for _ in range(3)) if turn.step == 0 else FINISH


def spend(turn):
    return write(f"file-{turn.step}", "x").with_(output_tokens=1000)


@pytest.mark.parametrize(
    ("api", "usage"),
    [
        ("anthropic", True),
        ("chat", False),
        thorough("chat", True),
        thorough("responses", True),
        thorough("anthropic", False),
    ],
)
def test_the_servers_own_tally_stays_under_the_cap(project, api, usage):
    def script(turn):
        time.sleep(0.5)
        return breed(turn).with_(output_tokens=1000, usage=usage)

    settings = {"team": "lead", "team_object": BREEDING, "agents": 20, "limits": {"depth": 10}}
    run = project.commit({}).run(lead=script, worker=script, api=api, model=DEAR, budget=1, **settings)

    assert run.status == "budget"
    assert 0.7 < run.server.dollars(1, 20) <= run.report["cost_usd"] + 1e-6 <= 1
    assert run.server.peak_concurrency > 1


@pytest.mark.parametrize(
    ("limits", "agents", "told"), [({"depth": 3}, 13, "3 deep"), ({"total_agents": 6}, 6, "6 agents")]
)
def test_depth_and_the_number_of_agents_are_bounded(project, limits, agents, told):
    run = project.commit({}).run(lead=breed, worker=breed, team="lead", team_object=BREEDING, limits=limits)

    assert (run.status, run.report["agents"]) == ("incomplete", agents)
    assert any(told in event.text for event in run.events(events.CallReturned))


def test_a_budget_on_an_unpriced_model_is_refused_before_any_call(project):
    with pytest.raises(UsageError, match="No price is known"):
        project.commit({}).run(model={"price": None}, budget=1)
    assert not project.server.turns


def test_an_unpriced_model_without_a_budget_costs_an_unknown_amount(project):
    assert project.commit({}).run(worker=steps(), model={"price": None}).report["cost_usd"] is None


def test_a_paid_model_gets_ten_dollars_by_default(project):
    assert project.commit({}).run(worker=steps()).events(events.SessionStarted)[0].budget == 10


def test_an_agent_is_warned_and_a_larger_budget_resumes_it(project):
    run = project.commit({}).run(worker=spend, model=DEAR, budget=0.3)
    assert run.status == "budget"
    assert 1 <= sum("The money that is left pays for" in turn.last for turn in run.server.turns) <= 2
    written = run.files(run.kept("worker-1"))

    resumed = project.resume(worker=lambda turn: FINISH, model=DEAR, budget=5)
    assert (resumed.status, resumed.files(), len(resumed.server.turns)) == ("finished", written, 1)
    assert "There is room again" in resumed.server.turns[0].last
    assert project.git("for-each-ref", "refs/shoal") == ""


def test_the_token_limit_ends_a_run(project):
    run = project.commit({}).run(worker=spend, model=DEAR, limits={"tokens": 20_000})

    assert (run.status, "token limit" in run.reason) == ("budget", True)
    assert 10_000 < run.server.input_tokens + run.server.output_tokens <= 20_000


def test_the_time_limit_ends_a_command_and_counts_across_sessions(project):
    assert project.commit({}).run(worker=steps(bash("sleep 999")), time=2).status == "time"
    again = project.resume(worker=steps(), time=2)
    assert (again.status, again.server.turns) == ("time", [])
    assert project.resume(worker=lambda turn: write("a", "") + FINISH, time=600).status == "finished"


def test_at_a_limit_unfinished_work_is_delivered_if_the_judge_finds_it_better(project):
    def worker(turn):
        return write("add.py", ADD) if turn.step == 0 else spend(turn)

    run = project.commit(STUBS).run(worker=worker, model=DEAR, budget=0.1, check=PYTEST)
    assert (run.status, run.file("add.py"), run.report["landed"]) == ("budget", ADD, 0)

    resumed = project.resume(worker=lambda turn: write("neg.py", NEG) + FINISH, model=DEAR, budget=1, check=PYTEST)
    assert (resumed.status, resumed.branch) == ("passed", run.branch)


def test_a_paid_for_finish_still_lands_when_another_agent_runs_out_of_money(project):
    worker = by_task({"slow": steps(bash("sleep 3; touch done") + FINISH), "spend": spend})
    lead = steps(delegate("slow") + delegate("spend") + call("wait_for_updates"))
    run = project.commit({}).run(team="lead", lead=lead, worker=worker, model=DEAR, budget=0.12)

    assert (run.status, run.files()) == ("budget", {"done"})
