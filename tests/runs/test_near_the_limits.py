"""The last calls under a cap, and the last seconds under a time limit."""

import asyncio
import time

import pytest

from shoal.journal import events
from shoal.run import session
from tests.support.project import FINISH, bash, delegate, steps, together, write
from tests.support.server import call
from tests.support.variants import slow, thorough

OPUS = {
    "price": {"input": 5.0, "output": 25.0, "cache_read": 0.5, "cache_write": 6.25},
    "context": 200_000,
    "max_output": 32_000,
}
WARNING = "The money that is left pays for"


def busy(tokens):
    return lambda turn: write(f"file-{turn.step}", "x").with_(output_tokens=tokens)


def heeding(script):
    """Once warned, it takes one more step and then finishes."""
    return lambda turn: FINISH if any(WARNING in each.text for each in turn.messages[:-2]) else script(turn)


@pytest.mark.parametrize(
    ("api", "tokens"),
    [("anthropic", 4000), slow("chat", 32_000), slow("responses", 9000), slow("gemini", 9000)],
)
def test_a_run_that_ends_on_budget_was_warned_in_time_and_has_spent_nearly_all(project, api, tokens):
    run = project.commit({}).run(worker=busy(tokens), api=api, model=OPUS, budget=2)

    turns = run.server.turns
    assert run.status == "budget"
    assert 1.8 < run.server.dollars(5, 25) <= 2
    assert any(WARNING in turn.last for turn in turns[:-2])
    assert (turns[0].max_output, turns[-1].max_output < 4000) == (32_000, True)


def test_a_team_that_heeds_the_warning_lands_its_work_under_the_cap(project):
    def worker(turn):
        return write(f"{turn.first[:5]}-{turn.step}", "x").with_(output_tokens=1500)

    lead = steps(together(delegate(f"part{number}") for number in range(3)) + call("wait_for_updates"))
    run = project.commit({}).run(team="lead", lead=lead, worker=heeding(worker), model=OPUS, budget=2)

    assert run.status == "finished"
    assert {f"part{number}-0" for number in range(3)} <= run.files()


def test_a_roomy_budget_brings_no_warning_and_no_shorter_reply(project):
    run = project.commit({}).run(worker=steps(*[busy(1000)] * 5), model=OPUS, budget=10)

    assert {(turn.max_output, WARNING in turn.last) for turn in run.server.turns} == {(32_000, False)}


def test_a_subtrees_ceiling_shortens_replies_too(project):
    planner = steps(delegate("part", role="planner", budget=0.5) + call("wait_for_updates"))
    script = lambda turn: FINISH if turn.first.startswith("part") else planner(turn)  # noqa: E731
    run = project.commit({}).run(team="tree", planner=script, model=OPUS, budget=10, limits={"rounds": 1})

    (below,) = [turn for turn in run.server.turns if turn.first.startswith("part")]
    assert below.max_output < 0.5 / 25e-6


@pytest.mark.slow
@pytest.mark.parametrize("held_out", [False, thorough(True)])
def test_the_last_checks_after_the_cap_end_with_the_time_limit(project, monkeypatch, tmp_path, held_out):
    monkeypatch.setattr(session, "GRACE_SECONDS", 1)
    slow = "if test -e file-0; then sleep 600; fi; false"
    (tmp_path / "hidden").mkdir()
    (tmp_path / "hidden" / "case").write_text("x")
    more = {"held_out": {"path": str(tmp_path / "hidden"), "command": f"ls {{held_out}}; {slow}"}} if held_out else {}
    began = time.monotonic()
    run = project.commit({}).run(worker=busy(32_000), model=OPUS, budget=0.1, time=6, check={"command": slow}, **more)

    assert run.status in ("budget", "time")
    assert time.monotonic() - began < 300


@pytest.mark.parametrize("api", ["anthropic", thorough("chat"), thorough("responses"), thorough("gemini")])
def test_a_resume_with_other_limits_keeps_the_system_prompt_and_says_what_changed(project, api):
    def lead(turn):
        return FINISH if "resumed" in turn.last else bash(f"echo {turn.step} > x").with_(output_tokens=32_000)

    with project.commit({}).serving(lead=lead) as server:
        server.binds = True
        settings = {"team": "lead", "api": api, "model": OPUS}
        project.conduct(project.session(server, budget=0.2, **settings))
        project.conduct(project.session(server, budget=7, agents=9, time=3600, **settings), resume=True)

    assert project.outcome().status == "finished"
    assert len({turn.system for turn in server.turns}) == 1
    assert all(words in server.turns[-1].last for words in ("$7 to spend", "60 minutes", "At most 9"))


def test_signed_thinking_is_not_sent_under_other_tools(project):
    def lead(turn):
        return FINISH if turn.tool("post_note") else bash(f"echo {turn.step} > x").with_(output_tokens=32_000)

    with project.commit({}).serving(lead=lead, strict=False) as server:
        server.binds = True
        settings = {"team": "lead", "api": "anthropic", "model": OPUS}
        project.conduct(project.session(server, budget=0.2, **settings))
        project.conduct(project.session(server, budget=7, board={"enabled": True}, **settings), resume=True)

    assert (project.outcome().status, server.rejections) == ("finished", [])
    assert server.turns[0].tools != server.turns[-1].tools
    assert len([each for each in project.outcome().events(events.Prompted) if each.prefix]) == 2


@pytest.mark.parametrize("seconds", [0.5, slow(600)])
def test_the_wait_for_a_server_to_load_its_model_counts_against_the_time_limit(project, monkeypatch, seconds):
    async def loading(specs, longest_wait, tell):
        await asyncio.sleep(seconds)
        return specs, []

    monkeypatch.setattr("shoal.models.providers.served.as_served", loading)
    monkeypatch.setattr(session, "_DRAIN_SECONDS", 0.2)
    monkeypatch.setattr("shoal.run.control.limits._TICK", 600)  # Only the first look at the clock can end the run.
    run = project.commit({}).run(worker=steps(write("a", "")), time=0.4)

    assert (run.status, run.server.turns) == ("time", [])
