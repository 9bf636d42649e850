import re
import threading

import pytest

from shoal.journal import events
from shoal.mechanisms.decisions.design_docs import Decision, decisions_in, references, with_decision
from tests.support.project import FINISH, bash, delegate, steps, write
from tests.support.server import call
from tests.support.swarms import CASES, OFF, WAIT, after, at_once, each, heard, in_turn, setting, suite, tree

ON = {"enabled": True}


def doc(name, question, answer, fields=""):
    return write(f"docs/decisions/{name}.md", f"# Decision {name}: {question}\n{fields}\n{answer}\n")


def decide(name, question, answer, **more):
    return call("decide", id=name, question=question, answer=answer, **more)


def two_planners(**scripts):
    return each(Do=steps(in_turn("first", "second", role="planner")), **scripts)


@pytest.mark.parametrize("gate", ["before", "after"])
@pytest.mark.parametrize(("decisions", "answers"), [(OFF, 2), (ON, 1)])
def test_two_subtrees_cannot_decide_the_same_question(project, decisions, answers, gate):
    both = threading.Barrier(2)

    def claim(name, question):
        return steps(lambda turn: [both.wait(60), doc(name, question, name) + FINISH][1], bash(f"rm docs/*/{name}.md"))

    planner = each(
        Do=steps(at_once("a", "b", role="planner")),
        a=claim("json", "Which format do we use to store rows?"),
        b=claim("csv", "In what format are rows stored?"),
    )
    run = tree(project.commit(suite(a="true")), planner=planner, decisions=decisions, gate=gate, check=CASES)

    assert sum(path.startswith("docs/") for path in run.files()) == answers
    assert ("is already decided" in heard(run, "planner")) == (answers == 1)


def test_a_planner_sees_related_decisions_with_its_task_and_before_it_makes_one(project):
    index = ("index-format", "In what format is the index of rows stored?", "A B-tree.")
    planner = each(
        Do=steps(in_turn("first", "second part, which stores rows", role="planner")),
        first=steps(decide("row-format", "In what format are rows stored?", "As JSON lines.")),
        second=steps(decide(*index), decide(*index, related=["row-format"])),
    )
    run = tree(project.commit({}), planner=planner)

    brief = next(turn.first for turn in run.server.turns if turn.first.startswith("second"))
    refusal, success = run.results("second")[:2]
    assert "As JSON lines." in brief
    assert ("Before you decide index-format" in refusal, "As JSON lines." in refusal) == (True, True)
    assert success.startswith("Decided.")
    assert "Related: row-format" in run.file("docs/decisions/index-format.md")


def test_only_the_owner_and_those_above_it_change_a_decision(project):
    def answer(text):
        return decide("rows", "How are rows stored?", text)

    def root(turn):
        return (
            answer("root")
            if "second finished" in turn.last
            else FINISH
            if turn.step
            else in_turn("first", "second", role="planner")
        )

    planner = each(Do=root, first=steps(answer("one"), answer("two") + delegate("w")), second=steps(answer("three")))
    worker = steps(bash("rm docs/decisions/rows.md") + FINISH, bash("git checkout ."))
    run = tree(project.commit({}), planner=planner, worker=worker)

    changes = [(event.agent, event.what, event.owner) for event in run.events(events.DecisionChanged)]
    assert changes == [("first", "made", "first"), ("first", "changed", "first"), ("planner", "changed", "first")]
    assert "not your subtree's to change" in run.results("second")[0]
    assert "A worker does not make or change decisions (rows)" in heard(run, "worker")


@pytest.mark.parametrize(("decisions", "landed"), [(OFF, "row-fromat"), (ON, "row-format")])
def test_a_reference_to_a_decision_that_does_not_exist_cannot_land(project, decisions, landed):
    planner = steps(doc("row-format", "How are rows stored?", "JSON.") + delegate("w"))
    worker = steps(write("a.sql", "\n-- [[Decision:row-fromat]]\n") + FINISH, bash("sed -i s/fromat/format/ a.sql"))
    run = tree(project.commit({}), planner=planner, worker=worker, decisions=decisions)

    assert landed in run.file("a.sql")
    assert ("a.sql:2 refers to row-fromat. Did you mean row-format?" in heard(run, "worker")) == (decisions is ON)


@pytest.mark.parametrize("decisions", [OFF, ON])
def test_contradicting_decisions_are_reconciled_and_every_reference_is_followed_up(project, decisions):
    planner = two_planners(
        first=steps(doc("seconds", "What unit do timeouts have?", "Seconds.") + delegate("a")),
        second=steps(doc("millis", "How does the client measure time?", "Milliseconds.") + delegate("b")),
    )
    uses = bash("for f in b.c b.lua b.html; do printf 'x\\nms [[decision: millis]]\\n' > $f; done")
    worker = each(
        a=steps(write("a.py", "s # [[decision: seconds]]\n")),
        b=steps(uses + call("dispute_decision", ids=["seconds", "Millis"], why="They differ.") + FINISH),
        Bring=steps(bash("sed -i 's/ms .*/s [[decision: seconds]]/' b.*")),
    )
    merged = doc("seconds", "What unit do timeouts have?", "Seconds.", "Replaces: millis\n")
    reconciler = steps(bash("sleep 0.5; rm docs/decisions/millis.md") + merged)
    run = tree(project.commit({}), planner=planner, worker=worker, reconciler=reconciler, decisions=decisions)

    units = {run.file(path).splitlines()[-1].split()[0] for path in ("a.py", "b.c", "b.lua", "b.html")}
    assert units == ({"s"} if decisions is ON else {"s", "ms"})
    if decisions is ON:
        (task,) = {turn.first for turn in run.server.turns if turn.first.startswith("Bring")}
        assert all(f"- {path}, line 2: millis" in task for path in ("b.c", "b.lua", "b.html"))
        assert ("a.py" in task, "millis is replaced by" in task) == (False, True)
        assert "They differ." in heard(run, "reconciler")


def test_code_that_was_written_for_an_older_answer_is_followed_up_when_it_lands(project):
    began, changed = threading.Event(), threading.Event()
    planner = steps(
        decide("unit", "What unit?", "Seconds.") + delegate("late"),
        after(began, decide("unit", "What unit?", "Minutes.")),
        setting(changed, WAIT),
    )
    worker = each(late=steps(setting(began, write("a", "[[decision: unit]]")), after(changed, FINISH)))
    run = tree(project.commit({}), planner=planner, worker=worker)

    assert "Minutes." in heard(run, "worker", "Bring") and "- a, line 1: unit" in heard(run, "worker", "Bring")


@pytest.mark.parametrize(("decisions", "flips"), [(OFF, 6), (ON, 3)])
def test_planners_that_keep_undoing_each_other_get_a_reconciler(project, decisions, flips):
    contested, settled = threading.Event(), threading.Event()

    def listener(event):
        if isinstance(event, events.TaskOpened):
            {"contention": contested, "decision": settled}.get(event.spec.chore, threading.Event()).set()

    def root(turn):
        style = ("tabs", "spaces")[turn.step % 2]
        if contested.is_set() and turn.step == 3:
            assert settled.wait(60)
            return delegate("check", agent=style) + FINISH
        return (
            delegate(style, agent=style, role="planner") + FINISH if turn.step < 6 and not settled.is_set() else FINISH
        )

    def side(turn):
        return (
            delegate(f"set {turn.first.split()[0]}") + FINISH
            if re.search("^(tabs|spaces)$", turn.last, re.M)
            else FINISH
        )

    settled_style = "indent = spaces # [[decision: indent]]\n"
    run = tree(
        project.commit({"style.cfg": "indent = spaces\n"}),
        planner=each(Do=root, tabs=side, spaces=side),
        worker=each(
            set=lambda turn: write("style.cfg", f"indent = {turn.first.split()[1]}\n") + FINISH,
            Bring=steps(write("style.cfg", settled_style)),
        ),
        reconciler=steps(doc("indent", "How is code indented?", "With spaces.")),
        decisions=decisions,
        listener=listener,
    )

    assert sum(event.message.startswith("set ") for event in run.events(events.Landed)) == flips
    if decisions is ON:
        assert "-indent = tabs\n+indent = spaces" in heard(run, "reconciler")
        assert "kept undoing each other in style.cfg" in heard(run, "planner", "spaces")
        assert run.file("style.cfg") == settled_style


@pytest.mark.parametrize(
    "text",
    [
        "# Decision rows: How?\n\nRelated: a, b\n\nSo.\n",
        "\ufeff# DECISION Rows : How?\r\n\r\n- **related:** `A`, `b`\r\nSo.\r\n",
        "Title\n=====\n\n```\n# Decision no: Not one\n```\n\n"
        "##   decision `rows`:   How?\nRelated: a b\n\nSo.\n## Notes\nx",
    ],
)
def test_a_decision_reads_the_same_however_it_was_typed(text):
    assert decisions_in(text) == [Decision("rows", "How?", "So.", ("a", "b"))]


def test_changing_one_decision_leaves_the_rest_of_its_doc_and_cannot_make_another():
    text = "# Design\n\n## Decision a: A?\n\nOld.\n\n## Decision b: B?\n\nKept.\n"
    changed = with_decision(text, Decision("a", "A?", "New.\n# Decision c: C?\n```\nunclosed"))

    assert [each.id for each in decisions_in(changed)] == ["a", "b"]
    assert changed.startswith("# Design\n\n## Decision a: A?\n\nNew.") and changed.endswith("Kept.\n")


def test_references_are_found_in_any_kind_of_comment():
    text = "/* [[decision: a]] */\n\n<!-- [[ DECISION : b, a ]] -->\nx[[1]] # decision: c"
    assert references(text) == {"a": [1, 3], "b": [3]}
