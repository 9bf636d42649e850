"""Whole runs that ask for stand-in GPUs."""

import asyncio
import os
import signal

import pytest

from shoal.cli.commands.doctor import examine
from shoal.config.loading.settings import Flags
from shoal.config.schema.run import Config
from shoal.core.conversation import Reply
from shoal.core.errors import UsageError
from shoal.journal import events
from shoal.journal.writer import Journal
from shoal.mechanisms.claims.leases import Leases
from shoal.run.plan import Plan
from shoal.sandbox.resources import waits
from shoal.sandbox.resources.gpu_hours import GpuHours, OutOfGpuHoursError
from shoal.teams import TEAMS, find_team
from tests.support.contests import SCORE, START, records, trying
from tests.support.gpus import gpu_seconds, stand_in_gpus, uuid_of
from tests.support.project import FINISH, bash, steps, wait_until, write
from tests.support.sandboxes import put
from tests.support.swarms import WAIT, at_once, each

ONE = {"gpus": 1}
SHOW = 'echo "[$CUDA_VISIBLE_DEVICES]"'


@pytest.fixture
def devices(monkeypatch):
    with stand_in_gpus(monkeypatch) as folder:
        yield folder


def plan(team="solo", **settings):
    model = {"id": "openai:m", "base_url": "http://127.0.0.1:1/v1", "price": {"input": 0, "output": 0}}
    config = Config(goal="Go.", roles={"default": "m"}, models={"m": model}, check=SCORE, **settings)
    return Plan(config, find_team(team), {})


def test_a_name_that_means_nothing_is_refused_and_another_teams_role_is_not():
    for name, remedy in {"wroker": "Did you mean worker", "gpu": "Use one of", "check": "resources.score"}.items():
        with pytest.raises(UsageError, match=remedy):
            plan(resources={name: ONE})
    assert plan(resources={role: ONE for team in TEAMS for role in plan(team).roles})
    assert "researcher" not in plan(resources={"researcher": ONE}).roles


def test_only_a_role_with_resources_hears_of_them():
    role_setups = plan("lead", resources={"worker": {"gpus": 2, "cores": 1}}).role_setups("", ())
    for role, is_told in {"worker": True, "lead": False}.items():
        assert ("light" in role_setups[role].mode.tools["bash"].schema().parameters["properties"]) == is_told
        assert (
            "has 2 GPUs and 1 core to itself" in role_setups[role].templates.render(role_setups[role].role.prompt)
        ) == is_told


def test_a_wait_is_shown_trips_no_time_limit_and_holds_up_no_light_command(project, devices, monkeypatch):
    monkeypatch.setattr(waits, "_SECONDS_UNTIL_SHOWN", 0.3)
    device = devices / "nvidia0"

    def once_it_is_held(turn):
        wait_until(device.read_text)
        return bash(SHOW, light=True) + bash(f"cat {device}; {SHOW}", timeout=2)

    def release_later(event):
        if isinstance(event, events.Waiting) and (event.agent, event.on) == ("second", "machine"):
            asyncio.get_running_loop().call_later(2.1, device.write_text, "free\n")

    holder = steps(bash(f"echo held > {device}; until grep -q free {device}; do sleep 0.2; done"))
    run = project.commit(START).run(
        team="lead",
        lead=steps(at_once("first", "second"), WAIT, WAIT),
        worker=each(first=holder, second=steps(once_it_is_held)),
        resources={"worker": ONE},
        listener=release_later,
    )

    assert [text.split() for text in run.results("second")[:2]] == [["[]"], ["free", f"[{uuid_of(0)}]"]]
    story = run.events(events.Waiting | events.CallStarted, "second")
    at = max(n for n, event in enumerate(story) if getattr(event, "on", "") == "machine")
    assert (story[at].detail, story[at + 1].name, story[at + 1].key) == ("1 GPU", "bash", story[at - 1].key)


def test_a_lease_does_not_run_while_its_holder_waits_for_the_machine_or_the_judge(tmp_path):
    async def play():
        journal, now = Journal(tmp_path / "journal"), [0]
        leases = Leases(journal, 10, lambda: now[0])
        leases.grant(events.Claimed(key="k", agent="a", task="t", name="n", things=("n",), was_listed=False))
        asking = events.Reserved(agent="a", number=1, role="peer", model="m", usd=0, tokens=1)
        lapsed = []
        for last in (events.Replied(agent="a", reply=Reply("")), events.Waiting(agent="a", on="machine"), asking):
            await journal.commit(asking, last)
            now[0] += 1000
            lapsed.append(len(leases.expire()))
        await journal.close()
        return lapsed

    assert asyncio.run(play()) == [0, 0, 1]


def test_the_cap_stops_the_judge_without_a_verdict_and_the_best_result_is_delivered(project, devices):
    scorer = f"while [ $(cat x) = 9 ] && ! grep -q go {devices}/nvidia0; do sleep 0.2; done; cat x\n"
    settings = {"team": "research", "agents": 1, "teams": {"research": {"turns": 1}}, "resources": {"score": ONE}}
    settings |= {"check": SCORE | {"repeats": 1}, "researcher": steps(trying(2), trying(9))}
    run = project.commit(START | {"score.sh": scorer}).run(limits={"gpu_hours": 3 / 3600}, **settings)

    assert (run.status, run.file("x"), [each.score for each in records(run)]) == ("budget", "2\n", [2])
    assert "limits.gpu_hours" in run.reason
    assert sum(gpu_seconds(run).values()) >= 2.99

    put(devices / "nvidia0", "go")
    run = project.resume(limits={"gpu_hours": 1}, **settings)
    assert (run.status, run.file("x")) == ("passed", "9\n")


def test_agents_are_stopped_in_time_for_their_work_to_be_judged(project, devices):
    run = project.commit(START | {"score.sh": "sleep 0.1; cat x"}).run(
        worker=steps(write("x", "5\n"), bash("sleep 60")),
        check=SCORE,
        resources={"worker": ONE, "score": ONE},
        limits={"gpu_hours": 4 / 3600},
    )
    assert (run.status, run.report["score"], run.file("x")) == ("budget", 5, "5\n")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_cap_holds_across_a_kill(project, devices):
    settings, device = {"resources": {"worker": ONE}, "limits": {"gpu_hours": 10 / 3600}}, devices / "nvidia0"
    script = lambda turn: bash(f"echo ran >> {device}; sleep 60") if turn.step < 2 else FINISH  # noqa: E731
    with project.commit(START).serving(worker=script) as server:
        if not (child := os.fork()):
            try:
                project.conduct(project.session(server, **settings))
            finally:
                os._exit(0)
        try:
            wait_until(device.read_text)
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    run = project.resume(worker=script, **settings)
    assert (run.status, device.read_text()) == ("budget", "ran\n")


def test_commands_that_run_together_share_what_is_left():
    async def hold(hours, gpus):
        async with hours.counting("", gpus):
            await asyncio.sleep(30)

    async def play():
        hours = GpuHours(0.3 / 3600)
        return await asyncio.gather(hold(hours, 1), hold(hours, 2), return_exceptions=True)

    assert [type(each) for each in asyncio.run(play())] == [OutOfGpuHoursError] * 2


def test_held_out_cases_get_what_the_check_asks_for(project, devices, tmp_path):
    put(tmp_path / "hidden/a.slt", f"query T nosort\nSELECT gpu\n----\n{uuid_of(0)}\n")
    engine = 'while read -r sql; do echo "[[\\"$CUDA_VISIBLE_DEVICES\\"]]"; done\n'
    run = project.commit({"engine.sh": engine}).run(
        worker=steps(),
        cases={"program": "sh engine.sh"},
        held_out={"path": str(tmp_path / "hidden")},
        resources={"check": ONE},
    )
    assert [(each.tests_passed, each.tests_total) for each in run.events(events.HeldOutScored)] == [(1, 1)]


def test_doctor_names_the_gpus_and_what_cannot_be_had(project, devices, tmp_path, capsys):
    config = put(tmp_path / "mine.toml", "[resources.Score]\ngpus = 2\n")
    assert examine(project.commit(START).root, Flags(config_file=config)) == 1
    shown = " ".join(capsys.readouterr().out.split())
    assert f"ok GPUs Stand-in, {uuid_of(0)}, {devices}/nvidia0" in shown
    assert "FAIL resources resources.score asks for 2 GPUs, and Shoal finds 1." in shown
