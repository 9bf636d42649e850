"""The events of a small scripted run."""

from shoal.core.conversation import Reply, ToolCall, Usage
from shoal.core.work import Change, Handoff, Landing, Rebased, TaskSpec
from shoal.journal import events as e

HOSTILE = "\x1b[2J\x1b]0;title\x07[red]x[/red] :smile: \udc80"


def opening(run="run-1", repo="/repo", config=None):
    config = {"goal": "Make the tests pass", "team": "lead"} | (config or {})
    models = {"lead": "anthropic:big", "worker": "openai:small", "merger": "openai:small"}
    return [
        e.RunCreated(run, str(repo), "", "a" * 40, "a" * 40),
        e.SessionStarted(config, config.get("budget") or 10.0, 4, models),
        e.HeadJudged("a" * 40, False, 1, 9),
    ]


def task(agent, brief, role="worker", parent="lead"):
    return e.TaskOpened(TaskSpec(role, brief, agent, parent=parent), 1, agent=agent, key=agent)


def work(text="Fix the parser"):
    conflict = Rebased(Change("b" * 40, {}), {"parse.py": "both changed"})
    call = ToolCall("1", "write", '{"path": "parse.py", "content": "one\\ntwo"}')
    return [
        task("lead", "Make the tests pass", "lead", ""),
        e.Reserved(1, "lead", "anthropic:big", 2.0, 9000, agent="lead"),
        e.Settled(1, 1.0, 1100, Usage(1000, 100, 600), agent="lead"),
        task("w1", text),
        task("w2", "Fix the printer"),
        e.Waiting("agents", agent="lead"),
        e.Prompted(text, agent="w1"),
        e.Reserved(2, "worker", "openai:small", 0.5, 9000, agent="w1"),
        e.Settled(2, 0.25, 1200, Usage(1000, 200), agent="w1"),
        e.Replied(Reply(text, (call,)), agent="w1"),
        e.CallStarted("bash", text, agent="w1"),
        e.CallReturned("1", "write", text, "failed", agent="w1"),
        e.Landed("b" * 40, {"parse.py": None}, f"{text}\n\nbody", 0, agent="w1"),
        e.HeadJudged("b" * 40, False, 7, 9),
        e.NotLanded(Landing("conflict", conflict=conflict), agent="w2"),
        e.NotLanded(Landing("refused", detail="tests/a.py is protected"), agent="w2"),
        e.Noted(text, lasting=True),
        e.Waiting("budget", agent="w2"),
    ]


def ending(status="passed", text="All nine pass."):
    return [
        e.TaskClosed(Handoff("w1", "w1", text), agent="w1"),
        e.TaskClosed(Handoff("w2", "w2", "", problem="it ran out of steps"), agent="w2"),
        e.TaskClosed(Handoff("lead", "lead", text), agent="lead"),
        e.SessionEnded(
            status,
            "The check passes." if status == "passed" else "It ended.",
            "shoal/run-1",
            "c" * 40,
            "git merge shoal/run-1",
            changed_files=2,
            tests_passed=9,
            tests_total=9,
            kept={"refs/shoal/run-1/w2": "w2"},
            caveats=["Agents wrote two of the tests."],
        ),
    ]
