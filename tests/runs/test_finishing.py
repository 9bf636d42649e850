"""`finish` beside other calls, and the order in which a lead hears of what was finished."""

import asyncio
import re
import threading

import pytest

from shoal.agents.context.transcript import Transcript
from shoal.agents.working_copy import WorkingCopy
from shoal.journal import events
from tests.support.project import FINISH, bash, by_task, delegate, steps, wait_until, write
from tests.support.server import call, raw_call, say
from tests.support.variants import slow

WAIT = call("wait_for_updates")


def test_finish_does_not_run_after_a_failure_and_says_why(project):
    worker = steps(
        call("edit", path="a", old="absent", new="2") + write("b", "") + FINISH,
        raw_call("write", '{"path": "a"}') + FINISH,
        bash("echo broken; exit 3") + FINISH,
        (write("c", "") + FINISH).with_(cut_off=True),
        call("edit", path="a", old="1", new="2") + FINISH,
    )
    run = project.commit({"a": "1"}).run(worker=worker)

    *held, _ = (event.text for event in run.events(events.CallReturned) if event.name == "finish")
    causes = ("edit did not go well", "content: Field required", "broken [exit code 3]", "reached the output limit")
    assert [cause in text for cause, text in zip(causes, held, strict=True)] == [True] * 4
    assert (run.file("a"), len(run.events(events.Landed))) == ("2", 1)


def test_calls_after_finish_are_made_and_a_doubled_finish_still_ends_the_task(project):
    run = project.commit({}).run(worker=steps(FINISH + write("a", "1"), write("b", "") + FINISH + FINISH))

    assert "other calls follow" in run.results("worker-1")[0]
    assert (run.files(), len(run.server.turns)) == ({"a", "b"}, 2)


@pytest.mark.slow
def test_a_command_that_a_crash_cut_off_holds_finish_up_after_the_resume(project):
    with (
        project.commit({}).serving(worker=steps(bash("sleep 999; echo 1 > a") + FINISH)) as server,
        project.shoal("run", "--config", project.config_file(server)),
    ):
        wait_until(lambda: server.turns and project.outcome().events(events.CallStarted))

    run = project.resume(worker=steps(FINISH, write("a", "1") + FINISH))

    assert "Not finished, because bash did not go well" in run.results("worker-1")[1]
    assert run.file("a") == "1"


def test_a_file_that_could_not_be_written_is_not_reported_as_written(project):
    answers = iter(["a/b.py\n```\nB = 1\n```", "c.py\n```\nC = 1\n```"])
    run = project.commit({"a": ""}).run(worker=lambda turn: say(next(answers)), model={"mode": "files"})

    assert run.handoff("worker-1").summary == "Wrote c.py."


@pytest.mark.parametrize("wait", ["async", slow("blocking")])
def test_a_lead_cannot_finish_past_a_report_of_failure(project, wait):
    worker = steps(call("finish", summary="No.", outcome="blocked"))
    lead = steps((delegate("a") + WAIT if wait == "async" else delegate("a")) + FINISH, write("a", ""))
    run = project.commit({}).run(team="lead", teams={"lead": {"wait": wait}}, lead=lead, worker=worker)

    held = next(event for event in run.events(events.CallReturned, "lead") if event.name == "finish")
    assert "did not go well" in held.text
    assert run.files() == {"a"}


@pytest.mark.parametrize("wait", ["async", slow("blocking")])
def test_reports_come_in_the_order_of_their_landings(project, monkeypatch, wait):
    landed, land = {"worker-1": threading.Event(), "worker-2": threading.Event()}, WorkingCopy.land

    async def slow_to_clear_up(working_copy, key, task, *rest, **more):
        landing = await land(working_copy, key, task, *rest, **more)
        if task.agent in landed:
            landed[task.agent].set()
        if task.agent == "worker-2":
            await asyncio.to_thread(landed["worker-1"].wait, 60)
            await asyncio.sleep(0.2)
        return landing

    monkeypatch.setattr(WorkingCopy, "land", slow_to_clear_up)
    late = steps(lambda turn: landed["worker-2"].wait(60) and write("late", "") + FINISH)
    worker = by_task({"late": late, "early": steps(write("early", "") + FINISH)})
    lead = steps(delegate("late") + delegate("early"), WAIT)
    run = project.commit({}).run(team="lead", teams={"lead": {"wait": wait}}, agents=3, lead=lead, worker=worker)

    resumed = Transcript()
    for event in run.events(events.Event, "lead"):
        resumed.apply(event)
    for messages in (run.server.turns[-1].messages, resumed.messages):
        heard = "".join(message.text for message in messages)
        if wait == "async":
            assert re.findall(r"worker-(\d) finished", heard) == ["2", "1"]
        else:  # Results stand in the order of their calls.
            assert re.findall(r"ended before that of (worker-\d).*\n(worker-\d)", heard) == [("worker-1", "worker-2")]
