import asyncio

import pytest

from shoal.core.conversation import Usage
from shoal.core.work import Handoff, Landing, TaskSpec
from shoal.journal import events as e
from shoal.journal.folds.progress import Progress
from shoal.journal.reader import JournalReader
from shoal.journal.writer import Journal


def started(time=0.0):
    return e.SessionStarted({"goal": "g", "team": "lead"}, 5.0, 4, {}, time=time)


def opened(agent, key=None, role="worker", parent="lead"):
    key = key or agent
    return e.TaskOpened(TaskSpec(role, f"do\n{key}", agent, parent=parent), 1, agent=agent, key=key)


def reserved(number, usd, agent="w1", role="worker", model="m"):
    return e.Reserved(number, role, model, usd, 1000, agent=agent)


def fold(*events):
    progress = Progress()
    for event in events:
        progress.apply(event)
    return progress


def test_spend_by_role_model_and_agent():
    spend = fold(
        started(),
        reserved(1, 1.0),
        reserved(2, 2.0, "lead", "lead", "big"),
        reserved(3, 4.0, "w2"),
        reserved(4, 8.0),
        e.Settled(2, 0.5, 320, Usage(300, 20, 100)),
        e.Settled(1, 0.25, 110, Usage(100, 10)),
        e.Settled(4, 0.0, 0),
    ).spend
    assert (spend.total.usd, spend.total.calls, spend.total.tokens, spend.reserved_usd) == (0.75, 2, 430, 4.0)
    assert spend.total.cache_hit_rate == 0.25
    assert {name: tally.usd for name, tally in spend.by_role.items()} == {"lead": 0.5, "worker": 0.25}
    assert (spend.by_model["big"].usd, spend.by_agent["w1"].usd) == (0.5, 0.25)


@pytest.mark.parametrize("after", [started(), e.SessionEnded("stopped", "")])
def test_a_call_that_never_returns_stays_charged(after):
    spend = fold(started(), reserved(1, 2.0), after).spend
    assert (spend.total.usd, spend.total.tokens, spend.reserved_usd, spend.lost_calls) == (2.0, 1000, 0, 1)


def test_an_unknown_cost_is_never_zero():
    progress = fold(started(), reserved(1, None), e.Settled(1, None, 10))
    assert progress.spend.total.usd is None
    progress.apply(reserved(2, 1.0, model="priced"))
    progress.apply(e.Settled(2, 0.5, 10))
    spend = progress.spend
    assert (spend.total.usd, spend.total.unpriced_calls, spend.by_model["m"].usd) == (0.5, 1, None)


def test_elapsed_time_leaves_out_the_gaps_between_sessions():
    crashed = [started(100), e.Noted("", time=110)]
    stopped = [started(500), e.SessionEnded("stopped", "", time=520), e.Noted("", time=700)]
    assert fold(*crashed, *stopped).elapsed_at(2000) == 30
    live = fold(*crashed, *stopped, started(900), e.Noted("", time=905), e.Noted("clock set back", time=800))
    assert (live.elapsed, live.elapsed_at(910)) == (35, 40)


def test_an_agents_activity_follows_its_events():
    progress = fold(started(), opened("w1"), opened("w1", "second"))
    agent, seen = progress.agents["w1"], []
    for event in (
        e.Waiting("budget", agent="w1"),
        e.Waiting("budget", agent="w1"),
        reserved(1, 1.0),
        e.CallStarted("bash", "ls", agent="w1"),
        e.TaskClosed(Handoff("w1", "w1", "ok"), agent="w1"),
        e.Waiting("budget", agent="w1"),
        e.TaskClosed(Handoff("second", "w1", "", problem="looping"), agent="w1"),
    ):
        progress.apply(event)
        seen.append((agent.state, agent.activity, agent.title, progress.waiting["budget"]))
    assert seen == [
        ("waiting", "waiting for budget", "do w1", 1),
        ("waiting", "waiting for budget", "do w1", 1),
        ("working", "thinking", "do w1", 0),
        ("working", "bash ls", "do w1", 0),
        ("waiting", "starting", "do second", 0),
        ("waiting", "waiting for budget", "do second", 1),
        ("unfinished", "looping", "do second", 0),
    ]
    assert not progress.busy


def test_landings_verdicts_and_the_closing_word():
    progress = fold(
        started(),
        e.HeadJudged("a", False, 1, 9),
        opened("lead", role="lead", parent=""),
        opened("merger-1", role="merger", parent=""),
        *(e.NotLanded(Landing(outcome)) for outcome in ("conflict", "refused", "refused", "empty")),
        e.Landed("b", {}, "m", 0),
        e.HeadJudged("b", True, 9, 9),
        e.TaskClosed(Handoff("lead", "lead", "All done")),
        e.TaskClosed(Handoff("merger-1", "merger-1", "Merged")),
    )
    assert (progress.landed, progress.conflicts, progress.refusals) == (1, 1, 2)
    assert (progress.first_verdict.tests_passed, progress.verdict.tests_passed) == (1, 9)
    assert progress.closing.summary == "All done"


def test_a_run_with_no_ending_is_running_or_interrupted(tmp_path):
    async def record():
        journal = Journal(tmp_path / "journal")
        await journal.commit(started(), e.SessionEnded("budget", ""), started(), opened("w1"), reserved(1, 2.0))
        await journal.close()

    asyncio.run(record())
    with JournalReader(tmp_path / "journal") as reader:
        live, dead = Progress.read(reader, running=True), Progress.read(reader)
    assert (live.status, live.resumable, live.spend.total.usd, live.spend.reserved_usd) == ("running", False, 0, 2)
    assert (dead.status, dead.resumable, dead.spend.total.usd, dead.spend.reserved_usd) == ("interrupted", True, 2, 0)
    assert (live.agents["w1"].state, dead.agents["w1"].state) == ("working", "unfinished")
    assert (dead.goal, dead.team, dead.ending) == ("g", "lead", None)
