"""What survives a compaction: the notes, and the knowledge that an agent goes round in circles."""

import itertools

import pytest

from shoal.agents.context.transcript import REPEATS_TO_WARN, Transcript
from shoal.core.conversation import Reply, ToolCall
from shoal.journal import events
from tests.support.project import FINISH, bash, steps, together
from tests.support.server import call, empty, say

NOTES = "The password is swordfish. " * 10
SOON = {"limits": {"compact_at": 6000}}


def contexts(run, agent="worker-1"):
    return [event.text for event in run.events(events.Prompted, agent) if event.fresh]


def with_notes(project, answers, compactions):
    answers, numbers = iter(answers), itertools.count()

    def worker(turn):
        if "Your context is nearly full" in turn.last:
            return next(answers)
        return bash(f"seq {number} 5000") if (number := next(numbers)) < compactions else FINISH

    run = project.commit({}).run(worker=worker, **SOON)
    assert not list(answers)
    return contexts(run)


def test_empty_notes_are_asked_for_again_and_may_come_in_a_call(project):
    (context,) = with_notes(project, [say("ok") + bash("true"), call("finish", summary=NOTES)], 1)

    assert f"Your notes:\n{NOTES.strip()}" in context and "no full notes" not in context


def test_empty_notes_never_replace_earlier_ones(project):
    _, context = with_notes(project, [say(NOTES), say("ok"), empty()], 2)

    assert f"Your notes:\n{NOTES.strip()}\n\n" in context and "\nok" not in context
    assert "You left no full notes" in context


def test_a_lead_that_starts_each_context_with_the_same_calls_is_warned_and_ended(project):
    # The results never repeat, and each reply fills the context.
    batch = steps(together(bash(f"seq {n} 1000; echo $RANDOM") for n in range(7)))
    lead = lambda turn: say(NOTES) if "Your context is nearly full" in turn.last else batch(turn)  # noqa: E731
    run = project.commit({}).run(team="lead", lead=lead, limits={"compact_at": 6000, "rounds": 1, "steps": 12})

    assert "stuck in a loop" in run.handoff("lead").problem
    assert contexts(run, "lead")[-1].endswith("report what blocks you.")


@pytest.mark.parametrize(
    ("calls", "result", "compacts", "is_loop"),
    [
        (lambda step: [("bash", str(n)) for n in range(100)], lambda step: "same", False, True),
        (lambda step: [("bash", f"{step % 3} {n}") for n in range(9)], lambda step: "same", False, True),
        (lambda step: [("bash", "tail log")], lambda step: f"epoch {step}", False, False),
        (lambda step: [("bash", "test"), ("edit", str(step))], lambda step: "same", True, False),
        (lambda step: [("wait_for_updates", "{}"), ("finish", "Done.")], lambda step: f"report {step}", True, False),
    ],
)
def test_a_loop_is_told_from_work_that_gets_on(calls, result, compacts, is_loop):
    transcript = Transcript()
    for step in range(12):
        made = tuple(ToolCall("id", *each) for each in calls(step))
        transcript.apply(events.Replied(reply=Reply(calls=made)))
        for key in list(transcript.task.open_calls):
            transcript.apply(events.CallReturned(key=key, call_id="id", name="", text=result(step)))
        transcript.apply(events.Prompted(text="", fresh=compacts))

    assert (transcript.task.repetitions() >= REPEATS_TO_WARN) == is_loop
