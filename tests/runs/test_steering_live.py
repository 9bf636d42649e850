"""Adding a task, pausing, stopping an agent and changing the limits, while a run works."""

import asyncio
import threading
import time

import pytest

from shoal.core.errors import UsageError
from shoal.journal import events as e
from shoal.journal.reader import JournalReader
from shoal.journal.writer import Journal
from shoal.judge.judge import Judge
from shoal.mechanisms.claims.leases import Leases
from shoal.run.control.requests import steer
from tests.programs.stand_ins import cast, claude
from tests.runs.test_cost import DEAR, spend
from tests.runs.test_steering import steer as leave
from tests.support.project import FINISH, bash, by_task, delegate, steps, wait_until, write
from tests.support.server import call, say

ONE_PLACE = {"team": "lead", "agents": 1, "teams": {"lead": {"max_workers": 3}}}


@pytest.fixture(autouse=True)
def quick_ticks(monkeypatch):
    monkeypatch.setattr("shoal.run.control.limits._TICK", 0.02)


def ask(project, action, agent="", text=""):
    """From a model's thread, so its call is in flight meanwhile."""
    return steer(project.runs()[-1], action, agent, text)


def seen(project, kind, **fields):
    with JournalReader(project.runs()[-1].journal) as reader:
        return [event for event in reader.events(kind) if all(getattr(event, k) == v for k, v in fields.items())]


def when(project, kind, *requests, **fields):
    """A listener that leaves `requests` at the first such event."""
    left = list(requests)

    def listener(event):
        while left and isinstance(event, kind) and all(getattr(event, k) == v for k, v in fields.items()):
            leave(project, *left.pop(0))

    return listener


def test_a_pause_keeps_the_call_in_flight_starts_no_other_and_uses_no_time(project, monkeypatch):
    ahead = [0]
    clock = type("Clock", (), {"monotonic": lambda: time.monotonic() + ahead[0], "time": time.time})
    monkeypatch.setattr("shoal.run.control.limits.time", clock)
    lift = when(project, e.Waiting, ("unpause",), on="resume")

    def listener(event):
        if isinstance(event, e.Waiting) and event.on == "resume":
            ahead[0] += 7200
        lift(event)

    worker = steps(lambda turn: ask(project, "pause") and write("a", ""))
    run = project.commit({}).run(worker=worker, time=3600, listener=listener)

    order = [type(event) for event in run.events(e.Reserved | e.Paused | e.CallReturned | e.Unpaused)]
    assert order == [e.Reserved, e.Paused, e.CallReturned, e.Unpaused, e.Reserved, e.CallReturned]
    assert (run.status, run.files(), ahead) == ("finished", {"a"}, [7200])


def test_the_commands_steer_a_run_and_a_kill_repeats_none_of_it(project):
    worker = by_task({"Do": steps(lambda turn: ask(project, "pause") and write("a", "")), "Add": steps(write("b", ""))})
    with project.commit({}).serving(worker=worker) as server:
        with project.shoal("run", "--config", project.config_file(server)):
            wait_until(lambda: project.runs() and server.turns and seen(project, e.Waiting, on="resume"))
            assert "added-1 does it" in project.command("add", "Add b.").stdout
            assert "worker-1, added-1" in project.command("say", "--all", "Use tabs.").stdout
            assert "$7.00" in project.command("limit", "--budget", "$7", "--agents", "3").stdout
        wait_until(lambda: not project.runs()[-1].is_running())
        assert project.command("resume").returncode == 0
    run = project.outcome()

    assert [event.action for event in run.events(e.Steered)] == ["pause", "add", "say-all", "budget", "agents"]
    assert (run.files(), len(run.events(e.LetterSent)), len(run.events(e.TaskOpened))) == ({"a", "b"}, 2, 2)
    assert [(event.budget, event.agents) for event in run.events(e.SessionStarted)][-1] == (7, 3)


def test_a_paused_run_can_be_stopped_and_takes_what_is_left_for_it_on_resume(project):
    worker = steps(write("a", ""), lambda turn: ask(project, "pause") and bash("true"))
    run = project.commit({}).run(worker=worker, listener=when(project, e.Waiting, ("stop",), on="resume"))
    assert run.status == "stopped"
    for request, words in [
        (["pause"], "not running"),
        (["agents", "", "2"], "shoal resume"),
        (["agents", "", "0"], "greater than 0"),
        (["budget", "", "nan"], "finite"),
        (["add", "", " "], "empty"),
        (["stop-agent", "nobody"], "worker-1"),
        (["stop-agent"], "No agent is named"),
        (["dance"], "no action"),
    ]:
        with pytest.raises(UsageError, match=words):
            ask(project, *request)
    assert "on resume" in ask(project, "add", text="Add b.") and ask(project, "stop-agent", "worker-1")

    run = project.resume(worker=by_task({"Add": steps(write("b", ""))}))
    assert (run.files(), run.files(run.kept("worker-1"))) == ({"b"}, {"a"})


@pytest.mark.parametrize("team", ["lead", "flat", "best-of"])
def test_a_task_that_is_added_as_the_team_ends_still_lands(project, team):
    def agent(turn):
        return steps(write("b", ""))(turn) if turn.first.startswith("Add") else FINISH

    listener = when(project, e.TaskClosed, ("add", "", "Add b."))
    scripts = dict.fromkeys(("lead", "worker", "peer"), agent)
    run = project.commit({}).run(team=team, agents=1, check={"command": "true"}, listener=listener, **scripts)

    assert (run.status, run.file("b"), bool(run.handoff("added-1").commit)) == ("passed", "", True)
    assert [event.how for event in run.events(e.ClaimEnded)] == ["done"] * (team == "flat")


def test_a_team_whose_candidates_compete_refuses_a_task(project):
    def researcher(turn):
        with pytest.raises(UsageError, match="compete"):
            ask(project, "add", text="Add b.")
        leave(project, "stop")
        return bash("sleep 999")

    run = project.commit({}).run(team="research", agents=1, researcher=researcher, check={"score": "echo 1"})
    assert (run.status, [event.refused for event in run.events(e.Steered)]) == ("stopped", [True, False])


def test_a_stopped_worker_frees_its_place_and_keeps_its_edits(project):
    def slow(turn):
        return write("a", "") + bash("sleep 999") + write("never", "") if turn.step == 0 else FINISH

    stop = when(project, e.CallStarted, ("stop-agent", "worker-1"), name="bash")
    lead = steps(delegate("slow") + delegate("quick") + call("wait_for_updates"))
    worker = by_task({"slow": slow, "quick": steps(write("b", ""))})
    run = project.commit({}).run(**ONE_PLACE, lead=lead, worker=worker, listener=stop)

    assert (run.files(), run.files(run.kept("worker-1"))) == ({"b"}, {"a"})
    assert "worker-1 did not finish: the user stopped it" in run.results("lead")[2]
    assert [event.outcome for event in run.events(e.CallReturned, "worker-1")] == ["ok", "interrupted", "interrupted"]


def test_a_stop_keeps_the_reply_in_flight_and_the_agent_can_work_in_the_next_round(project):
    answers = iter([lambda: ask(project, "stop-agent", "worker-1") and write("a", ""), lambda: write("b", "") + FINISH])
    run = project.commit({}).run(worker=lambda turn: next(answers)(), check={"command": "test -e b"})

    assert [event.handoff.problem for event in run.events(e.TaskClosed)] == ["the user stopped it", ""]
    assert (run.status, run.files(), [bool(each.usage) for each in run.events(e.Settled)]) == (
        "passed",
        {"b"},
        [True] * 2,
    )


def test_a_stop_does_not_tear_a_landing(project):
    stop = when(project, e.Waiting, ("stop-agent", "worker-1"), on="landing")
    run = project.commit({}).run(worker=steps(write("a", "")), check={"command": "sleep 0.3"}, listener=stop)

    assert [type(event) for event in run.events(e.Steered | e.Landed)] == [e.Steered, e.Landed]
    assert (run.status, run.files(), run.handoff("worker-1").problem) == ("passed", {"a"}, "")


def test_a_cap_stays_above_what_is_reserved_and_raising_it_lets_a_parked_call_go_on(project, monkeypatch):
    monkeypatch.setattr("shoal.run.control.limits._QUIET_TICKS", 1000)
    worker = steps(lambda turn: ask(project, "budget", text="0") and spend(turn), spend)
    listener = when(project, e.Waiting, ("budget", "", "2"), on="budget")
    run = project.commit({}).run(worker=worker, model=DEAR, budget=1, listener=listener)

    assert [event.budget for event in run.events(e.LimitsChanged)] == pytest.approx([run.events(e.Reserved)[0].usd, 2])
    assert "spent or reserved" in run.events(e.Steered)[0].answer
    assert (run.status, run.report["budget_usd"], len(run.files())) == ("finished", 2, 2)


def test_more_agents_start_at_once_and_fewer_stops_nobody(project):
    both = threading.Barrier(2, timeout=30)

    def first(turn):
        ask(project, "agents", text="2")
        both.wait()
        ask(project, "agents", text="1")
        both.wait()
        return FINISH

    def second(turn):
        both.wait()
        both.wait()
        return FINISH

    lead = steps(delegate("first") + delegate("second") + delegate("third") + FINISH)
    worker = by_task({"first": first, "second": second, "third": steps()})
    run = project.commit({}).run(**ONE_PLACE, lead=lead, worker=worker)

    order = [event.agent for event in run.events(e.TaskClosed | e.Reserved) if event.agent != "lead"]
    assert order[-2:] == ["worker-3"] * 2 and not any(event.handoff.problem for event in run.events(e.TaskClosed))


def test_a_programs_request_is_held_by_a_pause_and_a_stop_keeps_its_files(project):
    program = claude('begin(); think(); put("a", "1"); think(); time.sleep(999)')
    stop = when(project, e.Waiting, ("stop-agent", "worker-1"), on="resume")
    run = project.commit({}).run(
        **cast(worker=program), worker=lambda turn: ask(project, "pause") and say("Go."), listener=stop
    )

    assert (len(run.server.turns), run.handoff("worker-1").problem) == (1, "the user stopped it")
    assert (run.files(), run.files(run.kept("worker-1"))) == (set(), {"a"})


def test_a_task_that_is_added_while_the_result_is_judged_still_lands(project, monkeypatch):
    shortfall, requests = Judge.why_not_passed, [("add", "", "Add b.")]

    async def judging(self, tree):
        if requests:
            leave(project, *requests.pop())
        return await shortfall(self, tree)

    monkeypatch.setattr(Judge, "why_not_passed", judging)
    worker = by_task({"Do": steps(write("a", "")), "Add": steps(write("b", ""))})
    run = project.commit({}).run(worker=worker, check={"command": "true"})

    assert (run.status, run.files(), len(run.events(e.TaskOpened))) == ("passed", {"a", "b"}, 2)


def test_a_lease_does_not_run_during_a_pause(tmp_path):
    async def play():
        journal, now, lapsed = Journal(tmp_path / "journal"), [0], []
        leases = Leases(journal, 10, lambda: now[0])
        leases.grant(e.Claimed(key="k", agent="a", task="t", name="n", things=("n",)))
        asking = e.Reserved(agent="a", number=1, role="peer", model="m", usd=0, tokens=1)
        for event, seconds in [(asking, 6), (e.Paused("", key="user"), 99), (e.Unpaused(key="user"), 3), (asking, 2)]:
            journal.add(event)
            now[0] += seconds
            lapsed.append(len(leases.expire()))
        await journal.close()
        return lapsed

    assert asyncio.run(play()) == [0, 0, 0, 1]
