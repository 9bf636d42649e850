"""Planners and workers."""

import json
import random
import re
import threading
from collections import Counter

import pytest

from shoal.journal import events
from tests.runs.test_cost import DEAR, spend
from tests.runs.test_crash import run_until_event
from tests.support.project import ADD, FINISH, NEG, STUBS, bash, by_task, delegate, steps, together, write
from tests.support.server import call, say
from tests.support.swarms import CASES, NO_FINDINGS, OFF, after, at_once, each, heard, in_turn, setting, suite, tree


def test_a_planner_lands_design_docs_and_never_code_and_a_worker_cannot_delegate(project):
    planner = steps(
        write("app.py", "x") + write("docs/decisions/plan.md", "The plan.") + FINISH,
        bash("rm app.py") + delegate("build"),
    )
    run = tree(project.commit({}), planner=planner, worker=steps(delegate("more") + write("built", "")))

    assert "lands only Markdown files in docs/decisions/, and these are not: app.py" in heard(run, "planner")
    assert "There is no tool 'delegate_agent'" in heard(run, "worker")
    assert run.files() == {"docs/decisions/plan.md", "built"}


def test_a_planner_s_code_is_not_delivered_at_a_limit_either(project):
    planner = lambda turn: spend(turn) if turn.step else write("fixed", "")  # noqa: E731
    run = tree(project.commit(suite(a="test -e fixed")), planner=planner, check=CASES, model=DEAR, budget=0.2)

    assert (run.status, "fixed" in run.files()) == ("budget", False)
    assert "fixed" in run.files(run.kept("planner"))


def test_each_handoff_wakes_a_planner_that_had_finished_and_is_bounded(project):
    woken = threading.Event()
    report = call("finish", summary="start " + "x" * 50_000 + " end").with_(output_tokens=900)
    worker = each(quick=steps(bash("echo SECRET-OF-THE-TRANSCRIPT"), report), slow=steps(after(woken, FINISH)))
    planner = steps(at_once("quick", "slow") + FINISH, setting(woken, FINISH))
    run = tree(project.commit({}), planner=planner, worker=worker, limits={"rounds": 1})

    first, second = (turn.last for turn in run.server.turns if turn.model == "planner" and turn.step)
    assert ("woke you" in first, "quick finished" in first, "slow finished" in first) == (True, True, False)
    assert len(first) < 4400 and "all of it is in /shoal/output/" in first
    assert "slow finished" in second
    assert "SECRET" not in heard(run, "planner")


def test_a_task_starts_after_those_it_depends_on_with_their_work_and_reports(project):
    worker = each(
        base=steps(bash("sleep 0.3; echo 1 > base"), call("finish", summary="Use base.")),
        top=steps(bash("cp base top")),
    )
    ordered = tree(project.commit({}), planner=steps(in_turn("base", "top")), worker=worker)
    unordered = tree(project, planner=steps(at_once("base", "top")), worker=worker)

    assert (ordered.files(), unordered.files()) == ({"base", "top"}, {"base"})
    assert "Use base." in heard(ordered, "worker", "top")


def test_a_task_whose_dependency_fails_never_starts_and_says_why(project):
    planner = steps(in_turn("base", "middle", "top") + delegate("lost", after=["nobody"]))
    run = tree(project.commit({}), planner=planner, worker=lambda turn: say("Hm."))

    assert {turn.first for turn in run.server.turns if turn.model == "worker"} == {"base"}
    assert "top did not finish: it never started, because it depends on middle" in heard(run, "planner")
    assert "you have not given a task: nobody" in heard(run, "planner")


def test_a_task_lands_only_its_files_and_so_do_the_tasks_below_it(project):
    planner = each(Do=steps(delegate("part", role="planner", files="src/")), part=steps(delegate("w", files="*.py")))
    worker = steps(
        together(write(path, "") for path in ("src/a.py", "src/a.txt", "b.py")) + FINISH,
        bash("rm src/a.txt") + FINISH,
        bash("rm b.py"),
    )
    run = tree(project.commit({}), planner=planner, worker=worker)

    assert "covers *.py, and not src/a.txt" in heard(run, "worker")
    assert "covers src/, and not b.py" in heard(run, "worker")
    assert run.files() == {"src/a.py"}


def test_a_planner_cannot_take_another_s_worker_or_nest_without_end(project):
    def planner(turn):
        return FINISH if turn.step else delegate("w", agent="w") + delegate("deeper", role="planner")

    run = tree(project.commit({}), planner=planner, worker=steps(), limits={"depth": 4, "rounds": 1})

    assert Counter(event.spec.role for event in run.events(events.TaskOpened)) == {"planner": 3, "worker": 1}
    assert "w works for someone else" in heard(run, "planner")
    assert "nest only 4 deep" in heard(run, "planner")


@pytest.mark.parametrize(("share", "status"), [(1, "budget"), (0.3, "finished")])
def test_a_ceiling_keeps_a_runaway_subtree_from_spending_the_run_s_money(project, share, status):
    def root(turn):
        if not turn.step:
            return delegate("runaway", role="planner") + FINISH
        return delegate("honest") if "planner-2 did not finish" in turn.last else FINISH

    planner = each(Do=root, runaway=steps(together(delegate(f"burn {n}") for n in range(8))))
    worker = each(burn=spend, honest=steps(write("done", "")))
    run = tree(
        project.commit({}),
        planner=planner,
        worker=worker,
        model=DEAR,
        budget=1,
        teams={"tree": {"subtree_share": share}},
    )

    assert (run.status, run.files()) == (status, {"done"} if status == "finished" else set())
    if status == "finished":
        below = sum(usd for agent, usd in run.report["cost_by_agent"].items() if agent not in ("planner", "worker-9"))
        assert 0.2 < below <= 0.3
        assert "a spending ceiling of $0.3" in heard(run, "planner", "Do")


def test_a_ceiling_holds_across_a_resume_and_sets_nothing_aside(project):
    planner = steps(delegate("burn", budget=0.3) + delegate("idle", budget=100))
    job = {"planner": planner, "worker": each(burn=spend), "team": "tree", "review": OFF, "model": DEAR}
    assert project.commit({}).run(**job, budget=0.2).status == "budget"
    run = project.resume(**job, budget=5)

    assert run.status == "incomplete" and "ceiling" in run.reason
    assert 0.25 < run.report["cost_by_agent"]["worker-1"] <= 0.3


def test_a_planner_that_cannot_call_tools_gives_a_list(project):
    code = by_task({"": lambda turn: say(f"```\n{ADD if 'Here is add.py' in turn.first else NEG}```")})
    run = tree(
        project.commit(STUBS),
        planner=lambda turn: say("1. Write add.py\n2. Write neg.py"),
        worker=code,
        model={"mode": "files"},
    )

    assert (run.status, run.file("add.py"), run.file("neg.py")) == ("finished", ADD, NEG)


def _planner(turn):
    """The root has five planners, each of those two more, and each of those ten workers."""
    name = turn.first.split()[0]
    if turn.step:
        return FINISH
    if name == "Do":
        return call("decide", id="content", question="What does a part hold?", answer="Its name.") + at_once(
            *(f"p{n}" for n in range(5)), role="planner"
        )
    if len(name) == 2:
        return at_once(f"{name}0", f"{name}1", role="planner")
    return in_turn(f"w{name[1:]}0", f"w{name[1:]}1") + at_once(*(f"w{name[1:]}{n}" for n in range(2, 10)))


def _worker(turn):
    name = turn.first.split()[0]
    return write(f"parts/{name}", f"{name} # [[decision: content]]\n") + FINISH


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.slow
def test_three_levels_and_100_workers_killed_and_resumed_end_on_a_passing_branch(project):
    names = [f"w{a}{b}{c}" for a in range(5) for b in range(2) for c in range(10)]
    project.commit(suite(**{name: f"test -s parts/{name}" for name in names})).run(worker=steps())  # Imports.
    project.forget_runs()
    chance, kills = random.Random(4), 0
    reviewer = lambda turn: call("finish", summary="NONE") if turn.tools else NO_FINDINGS  # noqa: E731
    with project.serving(planner=_planner, worker=_worker, reviewer=reviewer) as server:
        while run_until_event(project, server, chance.randint(400, 900), team="tree", check=CASES):
            kills += 1
            assert kills < 50
    run = project.outcome(server)

    assert kills >= 2
    assert (run.status, run.report["tests"], run.report["kept"]) == ("passed", {"passed": 100, "total": 100}, {})
    assert Counter(event.agent for event in run.events(events.Landed)) == dict.fromkeys([*names, "planner"], 1)
    depths = Counter((e.spec.role, e.depth) for e in run.events(events.TaskOpened) if not e.spec.chore)
    assert depths == {("planner", 1): 1, ("planner", 2): 5, ("planner", 3): 10, ("worker", 4): 100}
    paid = [event.key for event in run.events(events.Replied)]
    assert len(paid) == len(set(paid))
    assert run.report["health"]["lines_per_passing_test"] == 1
    assert run.report["health"]["lenses"]["diff"]["reviews"] in range(15, 36)
    project.git("fsck", "--strict")


def test_the_team_s_defaults_give_way_to_the_user_s_and_last_through_a_resume(project):
    with project.commit({}).serving(planner=steps()) as server:
        config = project.config_file(server, team="tree")
        project.command("run", "--config", config, "--set", "decisions=false", "--set", "Gate=before")
        assert json.loads(project.command("resume", "--json").stdout)["status"] == "incomplete"

    for session in project.outcome().events(events.SessionStarted):
        on = {name for name, table in session.config.items() if isinstance(table, dict) and table.get("enabled")}
        assert (session.config["gate"], on) == ("before", {"guide", "megafiles", "breakage", "review"})
    assert "decide" not in server.turns[0].tools
    assert not re.search("decision:", server.turns[0].system)


@pytest.mark.parametrize("path", ["./a.py", "app/[id]/page.tsx", "pages/[user-id].js", "src\\", "!"])
def test_a_path_covers_itself_whether_or_not_it_is_a_valid_pattern(project, path):
    run = tree(project.commit({}), planner=steps(delegate("w", files=[path])), worker=steps(write(path, "x")))
    assert run.files() == {path.removeprefix("./")}


def test_a_rename_does_not_turn_a_planner_s_doc_into_code(project):
    edited, moved = threading.Event(), threading.Event()
    sketching = steps(
        bash("echo 'mine = 1' >> docs/decisions/a.md"), lambda turn: edited.set() or after(moved, FINISH)(turn)
    )
    run = tree(
        project.commit({"docs/decisions/a.md": "".join(f"line_{n} = {n}\n" for n in range(30))}),
        planner=each(Do=steps(delegate("sub", role="planner") + delegate("w")), sub=sketching),
        worker=steps(after(edited, bash("mv docs/decisions/a.md app.py"))),
        listener=lambda event: isinstance(event, events.Landed) and moved.set(),
    )
    assert "mine" not in run.file("app.py")


def test_raising_the_budget_raises_the_ceilings_that_are_shares_of_it(project):
    job = {
        "team": "tree",
        "review": OFF,
        "model": DEAR,
        "planner": each(Do=steps(at_once("a", "b", "c", role="planner")), **dict.fromkeys("abc", steps(delegate("w")))),
        "worker": lambda turn: spend(turn) if turn.step < 14 else FINISH,
    }
    assert project.commit({}).run(**job, budget=0.4).status == "budget"
    run = project.resume(**job, budget=50)

    assert [event.handoff.problem for event in run.events(events.TaskClosed)] == [""] * 7
    assert "No file was changed" not in run.handoff("a").note
