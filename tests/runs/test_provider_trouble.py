"""What a whole run makes of a provider's trouble."""

import pytest

from shoal.journal import events
from tests.support.project import steps, write
from tests.support.server import disconnect, http_error

CHECK = {"command": "test -e a"}


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("shoal.models.pacing.limiter._LONGEST_DELAY", 0.004)


def then_dropping(project, **limits):
    def answer(turn):
        project.server.spell(disconnect(), **limits)
        return write("a", "")

    return answer


def test_a_blip_uses_no_round_and_its_cost_is_shown_as_assumed(project):
    worker = steps(then_dropping(project, requests=8))
    run = project.commit({}).run(worker=worker, check=CHECK, limits={"rounds": 1, "attempts": 1})

    report = run.report
    assert (run.status, report["agents"], report["assumed_calls"]) == ("passed", 1, 8)
    assert report["billed_usd"] == pytest.approx(run.server.dollars(), abs=1e-7)
    assert report["billed_usd"] + report["assumed_usd"] == pytest.approx(report["cost_usd"])
    assert report["cost_by_role"]["probe"] < report["assumed_usd"] / 10
    assert "assumed: the worst case of 8 calls" in project.command("status").stdout


@pytest.mark.slow
def test_an_outage_past_its_limit_names_the_provider_and_is_resumed(project):
    cut = project.commit({}).run(worker=steps(then_dropping(project)), check=CHECK, limits={"outage": 0.1})
    assert (cut.status, cut.report["resumable"]) == ("error", True)
    assert cut.reason.startswith("openai:worker at http") and "judge" not in cut.reason

    run = project.resume(worker=steps(write("a", "")), check=CHECK)
    assert (run.status, run.report["agents"], run.events(events.RoundEnded)) == ("passed", 1, [])


def test_a_run_whose_last_conversation_the_provider_ended_says_so_first(project):
    worker = steps(write("b", ""), http_error(500))
    run = project.commit({}).run(worker=worker, check=CHECK, limits={"rounds": 1})
    assert (run.status, run.report["resumable"]) == ("failed", True)
    assert run.reason.startswith("openai:worker kept failing on one conversation")
