import json
import re

import pytest

from shoal import UsageError
from shoal.agents.context.briefing import split_background
from shoal.journal import events
from tests.support.project import FINISH, bash, write
from tests.support.server import call, say

FILES = {"greet.sh": "exit 1\n"}
CHECK = {"command": "sh greet.sh"}
FINDING = {"state": "Unexplored", "text": "The greeting.", "cites": ["r0"]}
BUILD = {"kind": "build", "task": "Greet", "given": ["R0"]}
VERIFY = {"kind": "check", "task": "Check the greeting", "given": ["R1"]}


def directing(*cycles):
    """A controller that proposes and runs each list of actions in turn. It asks to stop at an empty one, and after."""

    def script(turn):
        if turn.first.startswith("Assess"):
            return say(f"Here it is:\n```json\n{json.dumps({'findings': [FINDING]})}\n```")
        # Each action leaves one result, and so does a refused stop.
        results, actions = len(re.findall(r"^### R\d+", turn.first, re.MULTILINE)) - 1, []
        for cycle in cycles:
            actions = cycle if results == 0 else actions
            results -= len(cycle) or 1
        if turn.first.startswith("Propose"):
            return say(json.dumps({"actions": actions}))
        return say(json.dumps({"run": list(range(1, len(actions) + 1))} if actions else {"stop": True}))

    return script


def working(holds=True):
    def script(turn):
        last = split_background(turn.messages[-1].text)[1]
        if last.startswith("Greet"):
            return write("greet.sh", "echo hello\n")
        if last.startswith("Check"):
            return bash("sh greet.sh") + call("give_verdict", claim="R1", holds=holds, evidence="I ran it.")
        return FINISH

    return script


def scripts():
    """The happy path."""
    return {"controller": directing([BUILD], [VERIFY]), "worker": working()}


def control(project, **settings):
    return project.commit(FILES).run(**{"team": "controller", "check": CHECK} | scripts() | settings)


def briefs(run, label):
    return [event.spec.brief for event in run.events(events.TaskOpened) if event.spec.label == label]


def test_only_the_evaluation_depends_on_the_budget(project):
    def requests(budget, time):
        turns, script = [], scripts()["controller"]
        run = control(project, controller=lambda turn: turns.append(turn) or script(turn), budget=budget, time=time)
        assert run.status == "passed"
        assert "stopped in cycle 3. Confirmed by another worker: R1 (worker-1)." in run.notes()
        assert "### R1: build by worker-1" in briefs(run, "check")[0]
        assert "### R0" not in briefs(run, "check")[0], "a worker reads only the results that were chosen for it"
        project.forget_runs()
        texts = [re.sub(r"\b[0-9a-f]{7,40}\b", "COMMIT", json.dumps(turn.body)) for turn in turns]
        return texts[0::3] + texts[1::3], texts[2::3]

    (blind, seeing), (blind_too, seeing_too) = requests(731.5, "1h"), requests(86.5, "9h")
    assert (len(blind), blind) == (6, blind_too)
    assert not re.search("731|Dollars|Seconds|Cycles", "".join(blind))
    assert all(re.search(r"Dollars: 731\.\d\d", text) for text in seeing)
    assert all(re.search(r"Dollars: 86\.\d\d", text) for text in seeing_too)


def test_a_stop_is_refused_while_a_claim_is_unchecked_or_checked_by_its_own_worker(project):
    controller = directing([BUILD], [], [VERIFY | {"agent": "worker-1"}], [], [VERIFY])
    run = control(project, controller=controller, worker=working(holds=False), limits={"rounds": 1})
    last = briefs(run, "assess")[-1]
    assert last.count("asked to stop and was refused: no other worker has checked R1.") == 2
    assert "Its verdict on R1 does not count: the claim is its own." in last
    assert "(a claim, refuted)" in last
    assert run.status == "incomplete" and "stopped in cycle 6. Refuted: R1 (worker-1)." in run.reason


def test_the_cycles_are_bounded_and_the_user_hears_what_was_not_checked(project):
    run = control(project, controller=directing([BUILD]), teams={"controller": {"cycles": 3}}, limits={"rounds": 1})
    assert len(briefs(run, "assess")) == 3
    assert run.status == "incomplete"
    assert "limit on cycles (3). Never checked by another worker: R1 (worker-1)." in run.reason


def test_each_malformed_reply_gets_its_correction(project):
    bad = {
        "Assess": ["No JSON.", json.dumps({"findings": [FINDING | {"cites": ["R7"]}]})],
        "Propos": [
            json.dumps({"actions": [BUILD | {"kind": "ship"}]}),
            json.dumps({"actions": [VERIFY | {"given": []}]}),
        ],
        "Evalua": ['{"run": [2]}', "{}"],
    }
    good = scripts()["controller"]
    run = control(project, controller=lambda turn: say(left.pop(0)) if (left := bad[turn.first[:6]]) else good(turn))
    assert run.status == "passed"
    asked = "\n".join(event.spec.brief for event in run.events(events.TaskOpened))
    told = re.findall(r"could not be used: (.{18})", asked)
    assert told == [
        "the reply holds no",
        "there is no result",
        "actions.0.kind: In",
        "a check must be gi",
        "there is no action",
        "either run some ac",
    ]


def test_a_controller_that_never_answers_in_shape_ends_with_the_cause(project):
    run = control(project, controller=lambda turn: say("[1, 2]"), limits={"rounds": 1})
    assert (run.status, len(briefs(run, "assess"))) == ("failed", 3)
    assert "could not go on: the controller gave nothing usable in 3 tries" in run.notes()


def test_workers_without_tools_are_refused_before_any_call(project):
    asked = []
    with pytest.raises(UsageError, match="worker needs a model that calls tools"):
        control(project, controller=lambda turn: asked.append(turn) or say(""), model={"mode": "commands"})
    assert not asked


def test_a_verdict_counts_only_for_a_claim_that_its_worker_was_given(project):
    def worker(turn):
        if turn.first.startswith("Check") and not turn.step:
            return call("give_verdict", claim="R2", holds=True, evidence="It is being built beside me.")
        return FINISH

    controller = directing([BUILD], [BUILD, VERIFY])
    run = control(project, controller=controller, worker=worker, check={}, teams={"controller": {"cycles": 2}})
    assert "Never checked by another worker: R1 (worker-1), R2 (worker-2)." in run.notes()
