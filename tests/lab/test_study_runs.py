"""Whole studies on scripted models."""

import asyncio
import json
import os
import signal
import threading
from pathlib import Path

import pytest

from shoal.core.errors import UsageError
from shoal.lab.measure import measure
from tests.lab.studying import FILES, Lab, add_task, compared, toml, write_study
from tests.support.project import FINISH, PYTEST, bash, delegate, steps, wait_until
from tests.support.server import call, hang, http_error, raw_call
from tests.support.swarms import suite

SOLVE = steps(bash("touch a b c"))


def spend(turn):
    return bash(f"echo {turn.step}").with_(output_tokens=500)


def table(outcome):
    return [(each.arm, each.task, each.repeat, each.status, each.reward) for each in outcome.results]


def lasting(results):
    """All of results.json but times, places, and what follows from the cost of the arm `half`."""
    costs = {"usd", "tokens", "gain_for_extra", "share_of_extra_cost", "saving"}
    rows = (
        {
            key: row[key]
            for key in row.keys() - {"seconds", "folder", "curve"} - (costs if row["arm"] == "half" else set())
        }
        for row in (*results["arms"], *results["runs"])
    )
    return [*rows, results["conclusions"], [[point["reward"] for point in run["curve"]] for run in results["runs"]]]


def rewards_shown(printed):
    return [line.split()[:5] for line in printed.splitlines() if line.startswith(("  good", "  half", "  last"))]


def test_only_original_tests_count_and_a_second_invocation_does_nothing(project, monkeypatch):
    add_task(project)
    padded = steps(bash("touch a; for n in 1 2 3 4; do echo true > cases/new$n; done"))
    with project.serving(good=SOLVE, padded=padded) as server:
        write_study(project, server, {"good": {}, "padded": {}})
        outcome = Lab(project).run()
        calls = len(server.turns)
        assert Lab(project).run() == outcome
        assert len(server.turns) == calls
    good, other = outcome.results
    assert (good.status, good.reward, other.status, other.reward) == ("passed", 1, "failed", 0.5)
    assert [point.reward for point in good.curve] == [0.25, 1, 1]
    assert (good.curve[0].usd, good.curve[-1].usd) == (0, good.usd)
    assert good.tokens + other.tokens == server.input_tokens + server.output_tokens
    assert outcome.spent == pytest.approx(server.dollars())
    monkeypatch.setenv("SHOAL_HOME", f"{good.folder}/home")
    assert "touch a b c" in project.command("log", "--repo", f"{good.folder}/repo", "", "worker-1").stdout


def test_a_changed_arm_runs_afresh_and_its_old_spend_counts(project):
    add_task(project)
    with project.serving(first=SOLVE, second=SOLVE) as server:
        write_study(project, server, {"first": {}})
        Lab(project).run()
        write_study(project, server, {"first": {}, "second": {}})
        assert [cell.arm.name for cell in Lab(project).conductor.waiting] == ["second"]
        write_study(project, server, {"first": {"limits": {"steps": 9}}})
        outcome = Lab(project).run()
    assert len(server.turns) == 4
    assert outcome.spent == pytest.approx(server.dollars())
    assert outcome.results[0].usd == pytest.approx(server.dollars() / 2)


def test_the_overall_cap_holds_in_parallel_and_across_a_kill(project):
    add_task(project)
    is_killed = threading.Event()

    def script(turn):
        return hang().with_(output_tokens=500) if turn.step == 1 and not is_killed.is_set() else spend(turn)

    with project.serving(strict=False, arm=script) as server:
        write_study(project, server, {"arm": {}}, repeats=6, parallel=3, budget=0.05, each={"budget": 0.02})
        most = json.loads(project.command("compare", "study.toml", "--dry-run", "--json").stdout)["most_usd"]
        assert not Path(os.environ["SHOAL_HOME"], "studies").exists()
        with project.shoal("compare", "study.toml") as process:
            wait_until(lambda: sum(turn.step == 1 for turn in server.turns) == 2)
            process.kill()
            process.wait()
        is_killed.set()
        outcome = Lab(project).run()
    assert 0.015 < server.dollars() <= outcome.spent <= most == 0.05
    assert [each.status for each in outcome.results[:2]] == ["budget", "budget"]
    assert all(each.usd <= 0.02 for each in outcome.results[:2])
    assert (outcome.results[-1].status, outcome.results[-1].reward) == ("not run", None)


@pytest.mark.parametrize("number", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.thorough)])
@pytest.mark.slow
def test_a_study_ended_midway_resumes_to_the_same_table(project, monkeypatch, capsys, number):
    monkeypatch.setattr("shoal.lab.report.page.plots", lambda analysis: [])
    add_task(project)
    is_held = threading.Event()
    half = steps(bash("touch a"), lambda turn: hang() if is_held.is_set() else FINISH)
    with project.serving(strict=False, good=SOLVE, half=half, last=SOLVE) as server:
        write_study(project, server, {"good": {}, "half": {}, "last": {}}, parallel=1)
        project.put({"whole.toml": (project.root / "study.toml").read_text()})
        whole, whole_table = compared(project, "whole"), capsys.readouterr().out
        expected = [(turn.model, turn.step) for turn in server.turns]
        server.turns.clear()
        is_held.set()
        with project.shoal("compare", "study.toml") as process:
            wait_until(lambda: len(server.turns) == 4)
            with pytest.raises(UsageError, match="already running"):
                compared(project)
            process.send_signal(number)
            process.communicate(timeout=60)
            assert process.returncode == (3 if number == signal.SIGINT else -9)
        assert [each.reward for each in Lab(project).outcome().results] == [1, None, None]
        is_held.clear()
        resumed, resumed_table = compared(project), capsys.readouterr().out
    assert [arm["reward"] for arm in resumed["arms"]] == [1, 0.5, 1]
    # The call that was cut off stays charged, so only that arm may cost more.
    assert resumed["arms"][1]["usd"] > whole["arms"][1]["usd"]
    assert lasting(resumed) == lasting(whole)
    assert rewards_shown(resumed_table) == rewards_shown(whole_table)
    assert rewards_shown(whole_table)[1] == ["half", "1", "0", "0.500", "-"]
    assert sorted((turn.model, turn.step) for turn in server.turns) == sorted([*expected, ("half", 1)])


def test_a_journal_that_a_kill_left_blank_does_not_block_the_study(project):
    add_task(project)
    with project.serving(arm=SOLVE) as server:
        write_study(project, server, {"arm": {}})
        blank = Lab(project).cells[0].home / "repos/repo/runs/991231-000000-000/journal.db"
        blank.parent.mkdir(parents=True)
        blank.touch()
        assert Lab(project).run().results[0].reward == 1


def test_runs_see_nothing_of_each_other_and_fire_no_hook_of_the_users(project, monkeypatch):
    hook = project.root / "hook-fired"
    home = project.root / "tools/home"
    project.put({"tools/home/config.toml": toml(hooks={"on_end": f"touch {hook}"}), "tools/marker": "shown-marker"})
    monkeypatch.setenv("SHOAL_HOME", str(home))
    # Sandboxes show what is on PATH.
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{project.root}/tools:{project.root}/tasks")
    for name in ("one", "two"):
        add_task(project, name, held_out={"path": "secret", "command": "sh {held_out}/run"})
        project.put({f"tasks/{name}/secret/run": f"test -f a # hidden-marker of {name}\n"})
    look = bash(f"grep -rahoE '(shown|hidden|first)-marker' . '{project.root}'; echo first-mark''er > a; touch b c")
    with project.serving(arm=steps(look)) as server:
        write_study(project, server, {"arm": {}}, parallel=1)
        lab = Lab(project)
        outcome = lab.run()
    seen = [turn.last for turn in server.turns if turn.step == 1]
    assert [("shown-" in each, "hidden-" in each, "first-" in each) for each in seen] == [(True, False, False)] * 2
    assert len({cell.run.memory for cell in lab.cells}) == 2
    assert [[point.reward for point in each.curve] for each in outcome.results] == [[0, 1, 1]] * 2
    assert not hook.exists()


@pytest.mark.parametrize(("each", "status"), [({"tokens": 12_000}, "budget"), ({"time": 1}, "time")])
def test_runs_can_be_matched_on_tokens_or_time(project, each, status):
    add_task(project)
    with project.serving(arm=spend if "tokens" in each else steps(bash("sleep 60"))) as server:
        write_study(project, server, {"arm": {}}, each=each)
        (result,) = Lab(project).run().results
    assert (result.status, result.reward) == (status, 0.25)
    assert result.tokens == server.input_tokens + server.output_tokens <= 12_000


def test_crashes_and_refusals_are_results_and_rank_last(project):
    add_task(project, "bad", check="no-such-program")
    add_task(project, "low", {"n": "9\n"}, check={"score": "cat n", "minimize": True, "repeats": 1})
    with project.serving(strict=False, good=steps(bash("echo 4 > n")), down=lambda turn: http_error(401)) as server:
        write_study(project, server, {"good": {}, "down": {}})
        results = Lab(project).run().results
    assert [(each.status, each.reward) for each in results[:2]] == [("refused", 0)] * 2
    assert "no-such-program" in results[0].reason
    assert [each.reward for each in results[2:]] == [-4, -9]
    assert (results[3].status, "Scripted failure" in results[3].reason) == ("error", True)


def test_a_listed_reward_and_the_teams_behaviour(project):
    folder = add_task(
        project,
        files=FILES | suite(e="true"),
        reward={"tests": "tests.txt"},
        reference={"program": "/usr/bin/factor"},
    )
    (folder / "tests.txt").write_bytes(b"\xef\xbb\xbfcases::a\r\n\r\n cases::b \r\ncases::c\r\ncases::gone")
    lead = steps(
        delegate("Make a."),
        delegate("Make b and c.", agent="worker-1"),
        raw_call("no_such_tool", "{}"),
        bash("reference 6 > d; cat reference.md"),
    )
    worker = steps(
        bash("reference 4 > a && reference 9 >> a"),
        call("send_message", to="lead", text="Half way."),
        FINISH,
        bash("echo > b; touch c"),
    )
    with project.serving(lead=lead, worker=worker) as server:
        models = {name: server.model_table("chat", name) for name in ("lead", "worker")}
        options = {"lead": {"wait": "blocking", "prompt": "minimal", "messages": True}}
        arm = {"team": "lead", "teams": options, "roles": {"default": "lead", "worker": "worker"}}
        write_study(project, server, {"team": arm}, {"models": models})
        lab = Lab(project)
        (result,) = lab.run().results
    assert result == measure(lab.cells[0])
    assert result.reward == 0.75
    assert result.behaviour.pop("brief length, characters") >= 10
    assert result.behaviour == {
        "delegations": 2,
        "new workers": 1,
        "resumed workers": 1,
        "report length, characters": 5,
        "messages": 1,
        "messages, worker to lead": 1,
        "tool calls": 10,
        "rejected calls": 1,
        "malformed calls": 1,
        "reference runs": 3,
        "reference runs, lead": 1,
        "reference runs, worker": 2,
        "share of code, lead": 0.25,
        "share of code, worker": 0.75,
    }


def test_a_stop_during_the_last_scoring_leaves_the_run_open(project):
    add_task(project, held_out={"path": "secret", "command": "sh {held_out}/run"})
    project.put({"tasks/one/secret/run": "test -f a && sleep 1\n"})

    async def stop_once_delivered(conductor):
        running = asyncio.create_task(conductor.run())
        while not (running.done() or any(live.branch for _, live in conductor.running.values())):
            await asyncio.sleep(0.01)
        conductor.stop()
        await running

    with project.serving(arm=SOLVE) as server:
        write_study(project, server, {"arm": {}})
        asyncio.run(stop_once_delivered(Lab(project).conductor))
        assert table(Lab(project).outcome()) == [("arm", "one", 1, "passed", None)]
        assert table(Lab(project).run()) == [("arm", "one", 1, "passed", 1)]
    assert len(server.turns) == 2


def test_a_module_that_pytest_could_not_load_earns_its_share(project):
    tests = "from m import X\ndef test_a(): assert X > 0\ndef test_b(): assert X > 1\n"
    add_task(project, files={"m.py": "", "test_m.py": tests, "test_ok.py": "def test_ok(): pass\n"}, check=PYTEST)
    with project.serving(arm=steps(bash("echo X=1 > m.py; echo 'def test_x(): pass' > test_new.py"))) as server:
        write_study(project, server, {"arm": {}})
        (result,) = Lab(project).run().results
    assert [point.reward for point in result.curve] == [0.5, 0.75, 0.75]
