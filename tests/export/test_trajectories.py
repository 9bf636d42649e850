import pytest

from shoal.agents.context.briefing import split_background
from shoal.core.conversation import Reply, ToolCall, Usage
from shoal.journal import events as e
from tests.export.exports import journalled, opened, paid, references, reserved, results, session, trajectories, turns
from tests.journal.test_stored_formats import restore
from tests.runs.test_stuck_agents import SMALL, chatty
from tests.support.project import FINISH, bash, delegate, steps
from tests.support.server import call, say


def links(trajectory):
    return [
        (step.tool_calls[index].function_name, ref.trajectory_path)
        for step in turns(trajectory)
        for index, result in enumerate(results(step))
        for ref in result.subagent_trajectory_ref or ()
    ]


def test_the_stored_run_links_workers_and_its_merger_and_costs_what_the_ledger_says(project):
    restore(project, 1)
    found, report = trajectories(project), project.outcome().report

    assert links(found["lead"]) == [("delegate_agent", f"trajectory.worker-{n}.json") for n in (1, 2, 3)]
    assert links(found["worker-1"]) + links(found["worker-2"]) == [("finish", "trajectory.merger-1.json")]
    assert [ref.trajectory_id for step in found[""].steps for ref in references(step)] == [
        found["lead"].trajectory_id
    ] * 2
    assert found[""].extra["status"] == "stopped"
    assert found.pop("").final_metrics.total_cost_usd == pytest.approx(report["cost_usd"])
    costs = {agent: one.final_metrics.total_cost_usd for agent, one in found.items()}
    assert costs == pytest.approx(report["cost_by_agent"])
    assert results(turns(found["worker-3"])[-1])[0].extra == {"outcome": "unanswered"}


def test_a_worker_that_is_given_a_second_task_goes_on_in_its_own_file(project):
    wait = call("wait_for_updates")
    lead = steps(delegate("one", agent="w") + wait, delegate("two", agent="w") + wait)
    worker = steps(bash("echo hello").with_(cache_read=100), FINISH)
    run = project.commit({}).run(team="lead", lead=lead, worker=worker)
    found = trajectories(project)

    assert links(found["lead"]) == [("delegate_agent", "trajectory.w.json")] * 2
    assert [split_background(step.message)[1].split()[0] for step in found["w"].steps if step.source == "user"] == [
        "one",
        "two",
    ]
    first = turns(found["w"])[0]
    assert (first.tool_calls[0].arguments, first.metrics.cached_tokens) == ({"command": "echo hello"}, 100)
    assert "hello" in results(first)[0].content
    assert found[""].final_metrics.total_cost_usd == pytest.approx(run.server.dollars())
    assert found[""].final_metrics.total_prompt_tokens == sum(turn.input_tokens for turn in run.server.turns)


def test_compaction_is_a_boundary_and_its_summary_is_paid_for(project):
    run = project.commit({}).run(worker=chatty(12), **SMALL)
    worker = trajectories(project)["worker-1"]

    boundaries = [step for step in worker.steps if "context_management" in (step.extra or {})]
    assert boundaries[-1].extra["context_management"] == {"type": "compaction", "boundary": "replace"}
    assert results(boundaries[-1])[0].content == run.server.turns[-1].first
    assert worker.steps[boundaries[-1].step_id - 2].extra["summary_for_compaction"]
    assert len(turns(worker)) == len(run.server.turns)
    assert worker.final_metrics.total_cost_usd == pytest.approx(run.server.dollars())


@pytest.mark.parametrize(
    ("mode", "script", "made"),
    [
        ("commands", steps(say("```bash\necho 2 > a.txt\n```"), say("DONE")), ["bash", "finish"]),
        ("files", steps(say("a.txt\n```\n2\n```")), ["write"]),
    ],
)
def test_calls_read_from_text_belong_to_their_reply(project, mode, script, made):
    project.commit({"a.txt": "1\n"}).run(worker=script, model={"mode": mode}, strict=False)
    replies = turns(trajectories(project)["worker-1"])

    assert [step.tool_calls[0].function_name for step in replies] == made
    assert all(step.extra["calls_read_from_text"] and results(step)[0].extra == {"outcome": "ok"} for step in replies)


def test_a_crash_leaves_lost_calls_charged_and_one_result_for_a_repeated_call(project):
    started = e.CallStarted(agent="w", key="t/1.0", name="bash", detail="")
    run = journalled(
        project,
        *paid(1, "t/1", 0.25, Usage(10, 2)),
        e.Replied(agent="w", key="t/1", reply=Reply("", (ToolCall("c", "bash", "{}"),))),
        *(started, session(), started),
        e.CallReturned(agent="w", key="t/1.0", call_id="c", name="bash", text="Cut.", outcome="interrupted"),
        *(reserved(2, "t/2"), e.Settled(agent="w", number=2, usd=0.0, tokens=0)),
        *(reserved(3, "t/2"), session(), reserved(4, "t/2")),
    )
    found = trajectories(project)

    first, *lost = turns(found["w"])
    assert [(result.content, result.extra["outcome"]) for result in results(first)] == [("Cut.", "interrupted")]
    assert [(step.extra["lost"], step.metrics.cost_usd, step.metrics.prompt_tokens) for step in lost] == [
        (True, 0.5, None)
    ] * 2
    assert (found[""].final_metrics.total_cost_usd, found[""].extra["status"]) == (1.25, "interrupted")
    with run.owned():
        top = trajectories(project)[""]
    assert (top.final_metrics.total_cost_usd, top.extra["status"]) == (0.75, "running")


def test_what_is_unknown_is_left_out(project):
    journalled(project, *paid(1, "t/1", None, None), e.Replied(agent="w", key="t/1", reply=Reply("Hi.")))

    for one in trajectories(project).values():
        assert one.final_metrics.model_dump(exclude_none=True).keys() == {"total_steps", "extra"}


@pytest.mark.parametrize("arguments", ['{"a": ', "[1]", '{"a": NaN}', '{"a":' + "[" * 300 + "]" * 300 + "}"])
def test_arguments_that_are_no_usable_object_are_kept_as_text(project, arguments):
    journalled(project, e.Replied(agent="w", key="t/1", reply=Reply("\udc80", (ToolCall("c", "bash", arguments),))))

    (made,) = turns(trajectories(project)["w"])[0].tool_calls
    assert (made.arguments, made.extra) == ({}, {"raw_arguments": arguments})


def test_a_program_has_a_step_for_each_request_and_its_subagents_are_linked(project):
    journalled(
        project,
        e.Prompted(agent="w", text="Go."),
        e.ProgramStarted(agent="w", program="claude"),
        e.CallStarted(agent="w", key="t/launch1", name="claude", detail="Only for the live view."),
        *paid(1, "t/launch1.1", 0.25, Usage(10, 2)),
        e.ProgramSaid(agent="w", text="Looking."),
        e.ProgramCalled(agent="w", call=ToolCall("1", "Bash", '{"command": "ls"}')),
        e.ProgramAnswered(agent="w", call_id="1", text="No.", failed=True),
        e.ProgramCalled(agent="w", key="t/p1", call=ToolCall("t/p1", "delegate_agent", "{}")),
        opened("t/p1", "helper", parent="t"),
        *paid(2, "t/launch1.2", 0.5, Usage(20, 2)),
        e.CallReturned(agent="w", key="t/p1", call_id="t/p1", name="delegate_agent", text="Late."),
        e.ProgramSaid(agent="w", text="Done."),
        e.ProgramExited(agent="w", code=0),
        e.CallStarted(agent="w", key="t/launch1/finish", name="finish", detail=""),
        opened("t/launch1/finish/merge", "merger-1", parent="t"),
        e.CallReturned(agent="w", key="t/launch1/finish", call_id="", name="finish", text="Landed."),
        opened("review", "reviewer-1", parent="t", chore="review"),
    )
    played = trajectories(project)["w"]

    assert played.agent.name == "claude"
    assert [step.source for step in played.steps[:4]] == ["system", "user", "agent", "agent"]
    assert [(step.message, step.metrics.cost_usd) for step in turns(played)] == [("Looking.", 0.25), ("Done.", 0.5)]
    assert [result.content for result in results(turns(played)[0])] == ["No.", "Late."]
    assert links(played) == [("delegate_agent", "trajectory.helper.json")]
    handed_in = played.steps[-2]
    assert (results(handed_in)[0].content, references(handed_in)[0].extra["task"]) == (
        "Landed.",
        "t/launch1/finish/merge",
    )


def test_what_a_program_reports_under_a_login_is_not_put_on_its_next_words(project):
    journalled(
        project,
        e.ProgramStarted(agent="w", program="codex"),
        *paid(1, "t/launch1.1", None, Usage(10, 2)),
        e.ProgramSaid(agent="w", text="Next."),
        programs={"codex": {"login": True}},
    )

    report, words = turns(trajectories(project)["w"])
    assert (report.metrics.prompt_tokens, report.metrics.cost_usd, report.llm_call_count) == (10, None, None)
    assert (words.message, words.metrics) == ("Next.", None)


def test_a_result_that_comes_very_late_is_still_there(project):
    journalled(
        project,
        e.ProgramCalled(agent="w", call=ToolCall("1", "Bash", "{}")),
        *(e.Prompted(agent="w", text="Wait.") for _ in range(1100)),
        e.ProgramAnswered(agent="w", call_id="1", text="At last."),
    )

    assert results(trajectories(project)["w"].steps[-1])[0].content == "At last."
