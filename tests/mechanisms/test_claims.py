"""Claims under odd names, odd settings and resumes."""

import re

import pytest
from msgspec.structs import replace

from shoal.core.work import Outlook
from shoal.journal import events
from shoal.teams.flat import wants_a_peer
from shoal.teams.flat.options import Options
from tests.runs.test_cost import DEAR, spend
from tests.support.project import FINISH, bash, steps, together, write
from tests.support.server import call, say
from tests.support.swarms import CASES, heard, suite
from tests.teams.test_flat import by_peer, claim, flat, take_the_first_open_task


def test_a_duty_that_cannot_be_hired_does_not_hang_the_run(project):
    duties = {"flat": {"duties": ["docs"]}}
    run = flat(project.commit({}), peer=steps(), agents=3, limits={"total_agents": 2}, teams=duties, time=60)
    assert (run.status, "Raise limits.total_agents" in run.reason) == ("error", True)


def test_a_duty_can_be_given_its_own_model_on_resume(project):
    def peer(turn):
        return spend(turn) if "standing duty" in turn.first else write("a", "") + FINISH

    settings = {"team": "flat", "agents": 2}
    first = project.commit({}).run(peer=peer, model=DEAR, budget=0.3, teams={"flat": {"duties": ["docs"]}}, **settings)
    assert first.status == "budget"

    def resumed(turn):
        return write("c" if "standing duty" in turn.first else "b", "") + FINISH

    run = project.resume(
        peer=resumed, lead=steps(), teams={"flat": {"duties": {"docs": {"model": "lead"}}}}, time=60, **settings
    )
    assert run.status == "finished"


def test_a_plain_model_is_not_called_for_ever_on_a_test_with_two_spaces_in_its_name(project):
    files = suite(**{"a  b": "false"}) | {"code.py": "x = 1\n"}
    peer = lambda turn: say("```\nx = 1\n```")  # noqa: E731
    run = flat(project.commit(files), peer=peer, model={"mode": "files"}, check=CASES, agents=1, time=60)
    assert run.status == "failed", len(run.events(events.TaskOpened))


@pytest.mark.parametrize("gate", ["before", "after", "off"])
def test_a_group_that_is_half_fixed_is_reissued(project, gate):
    def peer(turn):
        if tests := re.search(r"Its tests: cases::(\w+)", turn.last):
            return write(f"made/{tests[1]}", "") + FINISH
        return take_the_first_open_task(turn)

    files = suite(**{name: f"test -e made/{name}" for name in "abcd"})
    run = flat(project.commit(files), peer=peer, check=CASES, agents=1, gate=gate)
    briefs = [turn.first for turn in run.server.turns if not turn.step]
    assert run.status == "passed", (len(briefs), briefs[1][-300:])


def test_a_listed_task_on_which_nothing_landed_is_open_again(project):
    def peer(turn):
        return claim("parser") if not turn.step else write("parser", "") + FINISH if "Claimed" in turn.last else FINISH

    giving_up = steps(
        call("add_task", name="parser", text="Write it.") + claim("parser"), call("finish", summary="I could not.")
    )
    run = flat(project.commit(suite(old="true")), peer=by_peer(peer, p1=giving_up), check=CASES, agents=1)
    assert "parser" in run.files(), (run.status, run.results("peer-1"))


def test_release_works_by_the_name_that_was_claimed(project):
    peer = by_peer(p1=steps(claim("cases"), call("release_task", name="cases", why="Too hard.")))
    run = flat(project.commit(suite(a="false")), peer=peer, check=CASES, agents=1, limits={"rounds": 1})
    assert run.events(events.ClaimEnded)[0].how == "dropped", run.results("peer-1")


def test_whoever_takes_a_released_task_is_told_why(project):
    giving_up = together(
        claim(name) + call("release_task", name=name, why=why)
        for name, why in [("cases::a", "Regexes do not work."), *((f"other {n}", "No.") for n in range(5))]
    )
    peer = by_peer(steps(claim("cases::a")), p1=steps(giving_up))
    run = flat(project.commit(suite(a="false")), peer=peer, check=CASES, agents=1, limits={"rounds": 1})
    assert "Regexes do not work." in heard(run, "peer")


def test_a_budget_ends_a_run_with_idle_peers_and_it_resumes_with_fewer(project):
    files = suite(**{f"t{n:02}": f"test -e made/t{n:02}" for n in range(20)})
    peer = lambda turn: take_the_first_open_task(turn) if not turn.step else spend(turn)  # noqa: E731
    slow = by_peer(p3=peer, p4=peer)
    assert flat(project.commit(files), peer=slow, check=CASES, agents=4, model=DEAR, budget=1).status == "budget"
    run = project.resume(team="flat", peer=take_the_first_open_task, check=CASES, agents=1, time=60)
    assert run.status == "passed"


def test_a_resume_with_another_check_still_offers_the_failing_tests(project):
    def dawdle(turn):
        return bash(f"echo {turn.step}").with_(output_tokens=1000)

    files = suite(a="test -e made/a")
    assert flat(project.commit(files), peer=dawdle, check=CASES, agents=1, model=DEAR, budget=0.3).status == "budget"

    run = project.resume(
        team="flat", peer=take_the_first_open_task, check=CASES | {"timeout": 99}, agents=1, limits={"rounds": 1}
    )
    assert run.status == "passed", run.server.turns[-1].first[-100:]


@pytest.mark.parametrize("name", ["a\0b", "---", "x\ud800", "{{ 1 }}\nShoal-Agent: x"], ids=list("abcd"))
def test_odd_names_land(project, name):
    run = flat(project.commit({}), peer=by_peer(p1=steps(claim(name), write("a", ""))), agents=1, strict=False)
    assert (run.status, run.files()) == ("finished", {"a"}), run.reason


def test_culprits_are_claimed_and_mended(project):
    files = {f"parts/{name}.txt": f"{name}\n" for name in "abcd"} | {"bad/a": "", "bad/c": ""}
    oracle = {
        "parts": ["parts/*.txt"],
        "with_oracle": "cat {part} > {out}",
        "with_candidate": "if test -e bad/$(basename {part} .txt); then echo bad; else echo ok; fi > {out}",
        "test": "! grep bad {outs}",
    }

    def peer(turn):
        if part := re.search(r"^Claimed parts/(\w)", turn.last):
            return bash(f"rm bad/{part[1]}") + FINISH
        return take_the_first_open_task(turn)

    run = flat(project.commit(files), peer=peer, agents=2, oracle=oracle, time=60)
    assert (run.status, len(run.events(events.Claimed))) == ("finished", 2)
    assert not any(path.startswith("bad/") for path in run.files())


@pytest.mark.parametrize("spelling", ["cases::a  b", " `cases::a  b` "])
def test_an_open_task_is_claimed_by_its_name_as_it_was_shown(project, spelling):
    peer = by_peer(p1=steps(claim(spelling), write("a", "")))
    run = flat(project.commit(suite(**{"a  b": "test -e a"})), peer=peer, check=CASES, agents=1)
    assert [event.things for event in run.events(events.Claimed)] == [("test cases::a  b",)]


def test_a_landing_wakes_one_peer_while_looking_for_work_does_not_pay():
    quiet = Outlook(0, 0, "", 0, 100, True, False, False, 0, finds=0, landings=5, landings_since={})
    assert [wants_a_peer(Options(), replace(quiet, choosing=n)) for n in (0, 1)] == [True, False]
    assert [wants_a_peer(Options(), replace(quiet, choosing=n, finds=8)) for n in (7, 8)] == [True, False]
