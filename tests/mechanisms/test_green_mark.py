"""`gate = "after"`, and licensed breakage."""

import threading

import pytest

from shoal.journal import events
from tests.runs.test_cost import DEAR, spend
from tests.support.project import FINISH, bash, delegate, steps, write
from tests.support.server import call
from tests.support.swarms import CASES, OFF, after, at_once, each, heard, in_turn, setting, suite, tree

START = {"x": "", "y": ""} | suite(x="test -e x", y="test -e y", goal="test -e goal")
REASON = "# [[breaking: the unit is now\n# milliseconds, so multiply by 1000]]\n"
LIBRARY = {"core.sh": "unit=s\n", "user.sh": "wants=s\n"} | suite(user=". ./core.sh; . ./user.sh; test $unit = $wants")
BREAK = write("core.sh", f"{REASON}unit=ms\n") + call("land_breaking_change", paths=["core.sh"])


def own_file(turn):
    return write(turn.first.split()[0], "") + FINISH


def repairs(run):
    return [event.spec for event in run.events(events.TaskOpened) if event.spec.chore == "regression"]


def repair(turn):
    return write("x" if "cases::x" in turn.first else "y", "") + FINISH


@pytest.mark.parametrize("gate", ["off", "after"])
def test_each_regression_is_traced_to_its_landing_and_becomes_one_task(project, gate):
    """The check is slow enough for all the landings to come between two of its runs."""
    tasks = [f"w{n}" for n in range(4)] + ["kills-x"] + [f"v{n}" for n in range(3)] + ["kills-y", "goal"]
    scripts = {"kills-x": steps(bash("rm x")), "kills-y": steps(bash("rm y")), "Repair": repair}
    run = tree(
        project.commit(START),
        planner=steps(in_turn(*tasks)),
        worker=lambda turn: scripts.get(turn.first.split()[0], own_file)(turn),
        check={"command": f"test -e w0 -a ! -e w1 && sleep 1; {CASES['command']}"},
        gate=gate,
        limits={"rounds": 1},
    )

    blamed = {event.agent: event.tests for event in run.events(events.Regressed)}
    if gate == "off":
        assert (run.status, blamed, run.report["tests"]["passed"]) == ("failed", {}, 1)
    else:
        assert (run.status, blamed, len(repairs(run))) == (
            "passed",
            {"kills-x": ["cases::x"], "kills-y": ["cases::y"]},
            2,
        )
        health = run.report["health"]
        assert (health["green_mark"], health["regressions"], health["regressions_standing"]) == (
            run.report["commit"],
            2,
            0,
        )


def test_agents_that_notice_a_regression_are_told_that_it_is_in_hand(project):
    traced, all_told = threading.Event(), threading.Barrier(4)

    def wait_for_all(answer):
        return lambda turn: [all_told.wait(60), answer][1]

    notices = steps(bash("test -e x"), bash("test -e x"), wait_for_all(FINISH))
    worker = each(
        kills=steps(bash("rm x")),
        Repair=steps(setting(traced, bash("true")), wait_for_all(write("x", ""))),
        n1=notices,
        n2=notices,
        n3=notices,
    )
    planner = steps(delegate("kills") + FINISH, after(traced, at_once("n1", "n2", "n3")))
    run = tree(project.commit(START | {"goal": ""}), planner=planner, worker=worker, check=CASES)

    assert (run.status, len(repairs(run))) == ("incomplete", 1), "the repair only undid the one landing"
    for name in ("n1", "n2", "n3"):
        assert sum("cases::x. worker-2 is repairing them" in e.text for e in run.events(events.Prompted, name)) == 1


@pytest.mark.parametrize("check", [CASES, {"command": "test -e x"}], ids=["by test", "exit code"])
def test_the_branch_stops_at_the_green_mark_if_nobody_can_mend_the_trunk(project, check):
    worker = each(good=own_file, kills=steps(bash("rm x")), later=own_file)
    run = tree(
        project.commit(START),
        planner=steps(in_turn("good", "kills", "later")),
        worker=worker,
        check=check,
        limits={"rounds": 1},
    )

    assert {"good", "x", "later"} & run.files() == {"good", "x"}
    assert {"good", "x", "later"} & run.files(run.kept("_trunk")) == {"good", "later"}
    assert len(repairs(run)) == 3
    assert "stops at the green mark, before 2 landings" in " ".join(run.report["caveats"])


def test_at_a_limit_the_branch_is_no_worse_than_the_mark_and_a_resume_mends_the_rest(project):
    job = {"team": "tree", "review": OFF, "check": CASES, "model": DEAR, "planner": steps(in_turn("goal", "kills"))}
    stopped = project.commit(START).run(
        **job, worker=each(goal=own_file, kills=steps(bash("rm x")), Repair=spend), budget=0.3
    )
    assert (stopped.status, stopped.report["tests"]["passed"]) == ("budget", 3)

    run = project.resume(**job, worker=each(Repair=repair), budget=5)
    assert (run.status, len(repairs(run)), run.report["kept"]) == ("passed", 1, {})


def test_a_flaky_failure_is_no_regression(project):
    """The test fails only the first time that it sees the new file; without a sandbox it can remember that."""
    seen = project.root.parent / "seen"
    start = suite(flaky=f"test ! -e w || test -e {seen} || ! touch {seen}")
    run = tree(project.commit(start), planner=steps(delegate("w")), worker=own_file, check=CASES, sandbox="none")

    assert (run.status, seen.exists(), repairs(run)) == ("passed", True, [])


@pytest.mark.parametrize("gate", ["before", "after"])
@pytest.mark.parametrize("enabled", [False, True])
def test_a_licensed_change_lands_outside_its_task_and_what_it_breaks_becomes_a_task(project, gate, enabled):
    own = steps(write("mine", "") + BREAK, FINISH, bash("git checkout core.sh"))
    worker = each(own=own, Repair=steps(write("user.sh", "wants=ms\n")))
    run = tree(
        project.commit(LIBRARY),
        planner=steps(delegate("own", files=["mine"])),
        worker=worker,
        check=CASES,
        gate=gate,
        breakage={"enabled": enabled},
    )

    assert (run.status, "mine" in run.files()) == ("passed", True)
    assert run.file("core.sh") == (f"{REASON}unit=ms\n" if enabled else "unit=s\n")
    if enabled:
        assert list(run.events(events.Landed)[0].files) == ["core.sh"]
        assert "the unit is now milliseconds, so multiply by 1000" in heard(run, "worker", "Repair")
    else:
        assert "Your task covers mine, and not core.sh" in heard(run, "worker")


def test_whoever_then_fails_is_shown_the_reason(project):
    began, broken = threading.Event(), threading.Event()
    older = steps(
        setting(began, write("other", "")),
        after(broken, write("cases/late", "true") + write("late.sh", "wants=s\n") + FINISH),
        write("late.sh", "wants=ms\n"),
    )
    start = {"core.sh": "unit=s\n"} | suite(
        late="true", user=". ./core.sh; test ! -e late.sh || { . ./late.sh; test $unit = $wants; }"
    )
    worker = each(breaks=steps(after(began, BREAK), setting(broken, FINISH)), older=older)
    run = tree(
        project.commit(start), planner=steps(at_once("breaks", "older")), worker=worker, check=CASES, gate="before"
    )

    refused = next(turn.last for turn in run.server.turns if "It breaks tests" in turn.last)
    assert "breaks broke other code on purpose" in refused and "multiply by 1000" in refused
    assert (run.status, run.file("late.sh")) == ("passed", "wants=ms\n")


@pytest.mark.parametrize(
    ("attempt", "refusal"),
    [
        (write("core.sh", "unit=ms # [[breaking: because]]\n"), "State the reason in the code"),
        (write("core.sh", REASON + "".join(f"x{n}=1\n" for n in range(300))), "must be focused"),
        (write("check.sh", REASON), "protected"),
        (bash("true"), "You have not changed"),
    ],
)
def test_a_licence_needs_a_reason_and_a_focus_and_lifts_no_protection(project, attempt, refusal):
    path = "check.sh" if refusal == "protected" else "core.sh"
    worker = steps(attempt + call("land_breaking_change", paths=path), bash("git checkout ."))
    check = CASES | {"protect": ["check.sh"]}
    run = tree(project.commit(LIBRARY), planner=steps(delegate("w")), worker=worker, check=check)

    assert (refusal in heard(run, "worker"), run.report["landed"]) == (True, 0)


def test_a_test_is_repaired_however_often_new_work_breaks_it(project):
    mended = threading.Semaphore(1)

    def planner(turn):
        assert turn.step > 3 or mended.acquire(timeout=60)
        return delegate("kills") + FINISH if turn.step < 4 else FINISH

    run = tree(
        project.commit({"x": ""}),
        planner=planner,
        worker=each(kills=steps(bash("rm x")), Repair=steps(write("x", ""))),
        check={"command": "test -e x"},
        listener=lambda event: isinstance(event, events.Mended) and mended.release(),
    )
    assert (run.status, len(repairs(run))) == ("incomplete", 4), "the repairs only undid the landings"


def test_repairs_that_break_each_other_s_tests_come_to_an_end(project):
    worker = each(kills=steps(bash("rm x")), Repair=steps(bash("if test -e x; then mv x y; else mv y x; fi")))
    run = tree(
        project.commit(START), planner=steps(delegate("kills")), worker=worker, check=CASES, limits={"rounds": 1}
    )

    assert (len(repairs(run)), "is left to the team" in run.notes()) == (3, True)


def test_a_start_that_was_green_is_no_pass_for_a_trunk_that_stays_broken(project):
    worker = each(kills=steps(bash("rm x")), goal=own_file)
    start = {"x": ""} | suite(x="test -e x")
    run = tree(project.commit(start), planner=steps(in_turn("kills", "goal")), worker=worker, check=CASES)

    assert (run.status, "x" in run.files(), "FAILED cases::x" in heard(run, "planner")) == ("failed", True, True)


def test_the_mark_outlasts_a_resume_with_the_other_gate(project):
    job = {"team": "tree", "review": OFF, "check": CASES, "model": DEAR, "planner": steps(in_turn("goal", "kills"))}
    project.commit(START).run(**job, worker=each(goal=own_file, kills=steps(bash("rm x")), Repair=spend), budget=0.2)

    assert "x" in project.resume(**job, worker=spend, budget=0.25, gate="before", breakage=OFF).files()
