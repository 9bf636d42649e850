"""Stuck agents, context overflow, provider quirks and rate limits."""

import re
import threading
import time

import pytest

from shoal.core.errors import UsageError
from shoal.journal import events
from tests.support.project import APIS, FINISH, bash, delegate, steps, together, write
from tests.support.server import call, empty, hang, http_error, quota_spent, raw_call, say
from tests.support.variants import mainly

WAIT = call("wait_for_updates")
SMALL = {"window": 8000, "model": {"context": 8000, "max_output": 1000}}


def told_to_lead(project, worker, **more):
    run = project.commit({}).run(team="lead", lead=steps(delegate("work") + WAIT), worker=worker, **more)
    assert run.status == "incomplete" and "worker-1 did not finish" in run.reason
    return run.results("lead")[1]


@pytest.mark.parametrize("api", mainly("anthropic", APIS))
def test_half_a_reply_and_a_held_socket(project, api, monkeypatch):
    monkeypatch.setattr("shoal.models.pacing.limiter._LONGEST_DELAY", 0.004)
    told = told_to_lead(project, lambda turn: hang(), api=api, model={"timeout": 1})
    assert re.search(r"worker-1 did not finish: .*no output for \d+ s.*raise its timeout", told)


@pytest.mark.parametrize(
    ("worker", "reason"),
    [
        (lambda turn: bash(["false", "ls nothing"][turn.step % 2]), "stuck in a loop"),
        (lambda turn: bash(f"echo {turn.step}"), "limit of 20 steps"),
        (lambda turn: say("All done!"), "never called finish"),
        (lambda turn: call("fly"), "no usable call"),
    ],
)
def test_a_worker_that_never_finishes_ends_with_a_reason(project, worker, reason):
    assert reason in told_to_lead(project, worker, limits={"steps": 20})


def test_a_command_gets_no_input_and_only_the_time_it_asked_for(project):
    run = project.commit({}).run(worker=steps(bash("cat"), bash("echo begun; sleep 999", timeout=1)))

    assert run.results("worker-1")[0] == "[no output]"
    assert re.fullmatch(r"begun\s+\[The command was stopped: .*1 s.*", run.results("worker-1")[1])


def test_a_lead_waiting_for_nobody_is_told_and_cannot_wait_for_ever(project):
    run = project.commit({}).run(team="lead", lead=lambda turn: WAIT)

    assert "Nobody is working" in run.results("lead")[0]
    assert "stuck in a loop" in run.handoff("lead").problem


@pytest.mark.parametrize("api", mainly("responses", APIS))
@pytest.mark.parametrize("wait", ["async", "blocking"])
def test_ten_long_handoffs_fit_a_small_window_and_stay_readable(project, api, wait):
    asked = []

    def lead(turn):
        if not asked:
            asked.append("delegated")
            return together(delegate(f"task {n}") for n in range(10))
        if len(asked) == 1 and (path := re.search(r"all of it is in (\S+)", turn.last)):
            asked.append("read")
            return bash(f"grep -o NEEDLE {path[1]}")
        return say("Notes.") if "Your context is nearly full" in turn.last else FINISH

    worker = steps(call("finish", summary="word " * 4000 + "NEEDLE" + " word" * 4000).with_(output_tokens=900))
    settings = {"team": "lead", "agents": 10, "teams": {"lead": {"wait": wait}}, "api": api}
    run = project.commit({}).run(lead=lead, worker=worker, **settings, **SMALL)

    assert run.handoff("lead").problem == ""
    assert "NEEDLE\n" in run.results("lead")
    shown = "".join(event.text for event in run.events((events.Prompted, events.CallReturned), "lead"))
    assert all(f"worker-{n} finished" in shown for n in range(1, 11))


def test_one_line_of_fifty_megabytes_is_cut_and_the_rest_is_in_a_file(project):
    def measure(turn):
        return bash("wc -c < " + re.search(r"all of it is in (\S+)", turn.last)[1])

    run = project.commit({}).run(worker=steps(bash(r"head -c 50000000 /dev/zero | tr '\0' x"), measure), **SMALL)

    assert len(run.results("worker-1")[0]) < 4000
    assert run.results("worker-1")[1] == "50000000\n"


def chatty(count):
    made = iter(range(count))

    def worker(turn):
        if "Your context is nearly full" in turn.last:
            return say("The password is swordfish.")
        number = next(made, None)
        return FINISH if number is None else bash(f"seq {number} {number + 600}")

    return worker


@pytest.mark.parametrize("api", mainly("anthropic", APIS))
def test_compaction_keeps_a_long_task_inside_the_window(project, api):
    run = project.commit({}).run(worker=chatty(25), api=api, **SMALL)

    assert run.handoff("worker-1").problem == ""
    assert sum(event.fresh for event in run.events(events.Prompted)) >= 2
    assert run.server.turns[-1].first.startswith("Do the job.")
    assert "swordfish" in run.server.turns[-1].first
    assert run.report["cost_usd"] == pytest.approx(run.server.dollars(), abs=1e-5)


def test_a_window_smaller_than_configured_is_learnt_from_the_providers_refusal(project):
    run = project.commit({}).run(worker=chatty(25), window=8000, model={"max_output": 1000}, strict=False)

    assert (run.handoff("worker-1").problem, len(run.server.rejections)) == ("", 1)


def test_compaction_that_cannot_help_stops(project):
    run = project.commit({}).run(worker=steps(), window=1100, model={"max_output": 1000}, strict=False)

    assert "does not fit the model's window" in run.handoff("worker-1").problem


def test_a_goal_longer_than_the_window_is_refused(project):
    with pytest.raises(UsageError, match="goal is too long for the context window"):
        project.commit({}).run(goal="word " * 10_000, **SMALL)


@pytest.mark.parametrize("api", APIS)
def test_bad_calls_are_corrected_and_never_poison_later_requests(project, api):
    worker = steps(
        raw_call("write", '{"path": "a", "cont').with_(cut_off=True),
        raw_call("bash", '{"command": "echo 1 >> a"}', id="same") + raw_call("bash", '{"command": "true"}', id="same"),
        raw_call("bash", '{"command": "echo 2 >> a"}', id="same"),
        empty(),
        say('<tool_call>{"name": "bash", "arguments": {"command": "echo 3 >> a"}}</tool_call>'),
        call("no such tool!"),
        call("edit", path="a", old=7),
        call("edit", path="a", old="2", new="two"),
    )
    run = project.commit({}).run(worker=worker, api=api)

    assert run.file("a") == "1\ntwo\n"
    heard = [turn.last for turn in run.server.turns]
    assert "reached the output limit" in heard[1]
    assert ("was empty" in heard[4], "written as text" in heard[5], "new: Field required" in heard[7]) == (True,) * 3


@pytest.mark.parametrize("api", mainly("chat", APIS))
def test_a_rate_limit_slows_everyone_and_a_spent_quota_pauses_the_run(project, api):
    lock, state = threading.Lock(), {"active": 0, "served": 0, "refused": 0}

    def worker(turn):
        with lock:
            if state["active"] >= 2:
                state["refused"] += 1
                return http_error(429, retry_after=0.3)
            if state["served"] >= 24:
                return quota_spent()
            state["active"] += 1
            state["served"] += 1
        time.sleep(0.15)
        with lock:
            state["active"] -= 1
        return write(f"{turn.first[0]}-{turn.step}", "")

    lead = steps(together(delegate(name) for name in "abcdefgh") + WAIT)
    run = project.commit({}).run(team="lead", agents=8, lead=lead, worker=worker, api=api)

    assert (run.status, "quota" in run.reason) == ("error", True)
    assert 0 < state["refused"] < 24
    assert run.report["cost_usd"] == pytest.approx(run.server.dollars(), abs=1e-5)

    resumed = project.resume(team="lead", agents=8, lead=lambda turn: FINISH, worker=lambda turn: FINISH, api=api)
    assert (resumed.status, len(resumed.files())) == ("finished", 24)


def test_compaction_in_a_later_round_keeps_the_goal(project):
    later = chatty(12)

    def worker(turn):
        return FINISH if (turn.step, turn.last.strip()) == (0, "Do the job.") else later(turn)

    run = project.commit({}).run(worker=worker, check={"command": "false"}, limits={"rounds": 2}, **SMALL)

    assert "compacted" in run.server.turns[-1].first
    assert run.server.turns[-1].first.startswith("Do the job.\n\nThe judge checked")
