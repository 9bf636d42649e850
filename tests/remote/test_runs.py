import asyncio
import os
import socket
from contextlib import nullcontext

import pytest
from typer.testing import CliRunner

from shoal.cli.app import app
from shoal.cluster import connection
from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.journal import events
from shoal.run.session import Session
from shoal.sandbox.resources.machine import Machine
from shoal.teams import find_team
from tests.programs.stand_ins import cast, claude
from tests.remote.stand_in import StandIn
from tests.runs.test_steering import steer
from tests.support.gpus import gpu_seconds, stand_in_gpus, uuid_of
from tests.support.project import Project, bash, steps, write
from tests.support.sandboxes import running, unique_sleep, until
from tests.support.server import KEY, say

CHECK = {"command": "test -f b.txt"}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "repo").commit({"a.txt": "a"})


def run_on(cluster, project, worker=None, resume=False, **settings):
    with project.serving(worker=worker or steps(write("b.txt", "b"))) as server:
        config = Config.model_validate(project.settings(server, **{"check": CHECK} | settings))
        environ = os.environ | {"TEST_KEY": KEY}
        project.conduct(Session(config, find_team(config.team), environ, lambda _: None, cluster=cluster), resume)
    return project.outcome(server)


def test_a_run_outlives_a_node_and_sends_no_key(project, tmp_path):
    cluster = StandIn(tmp_path)
    cluster.die_after("run", "late.txt")
    outcome = run_on(cluster, project, steps(bash("echo b >b.txt"), bash("touch late.txt"), bash("ls")))
    assert (outcome.status, outcome.files()) == ("passed", {"a.txt", "b.txt"})
    assert [each.outcome for each in outcome.events(events.CallReturned)][1] == "interrupted"
    assert (outcome.notes().count("joined"), outcome.notes().count("was lost")) == (2, 1)
    assert not [text for text in (KEY, "http://127") if cluster.nodes_that_got(text)]
    assert not list(tmp_path.glob("node*/nodes/*"))


@pytest.mark.parametrize("call", ["run", pytest.param("read", marks=pytest.mark.thorough)])
def test_a_trial_on_a_lost_node_starts_again_and_is_no_verdict(project, tmp_path, call):
    cluster = StandIn(tmp_path)
    cluster.die_after(call, skip=call == "run")
    outcome = run_on(cluster, project)
    assert (outcome.status, len(cluster.alive), len(outcome.events(events.Judged))) == ("passed", 1, 5)
    assert len(cluster.nodes_that_got(CHECK["command"], "run")) == 5


def test_a_run_moves_to_a_cluster_and_back(project, tmp_path):
    def worker(turn):
        return steps(*(bash(f"echo {turn.step} >>b.txt"),) * 3)(turn)

    cluster = StandIn(tmp_path)
    assert run_on(None, project, worker, limits={"tokens": 1}).status == "budget"
    outcome = run_on(cluster, project, worker, resume=True)
    assert (outcome.status, outcome.file("b.txt")) == ("passed", "0\n1\n2\n")
    assert cluster.nodes_that_got("echo 2", "run")
    assert run_on(None, project, worker, resume=True).status == "passed"


def test_an_agent_that_is_stopped_on_a_node_keeps_its_edits_and_its_command_ends(project, tmp_path, monkeypatch):
    monkeypatch.setattr("shoal.run.control.limits._TICK", 0.02)
    sleep, watchers = unique_sleep(), []

    async def stop_it():
        await until(lambda: running(sleep))
        steer(project, "pause")
        steer(project, "stop-agent", "worker-1")
        await until(lambda: not running(sleep))
        steer(project, "unpause")

    def listener(event):
        if isinstance(event, events.CallStarted):
            watchers.append(asyncio.create_task(stop_it()))

    with project.serving(worker=steps(bash(f"echo b >b.txt; {sleep}"))) as server:
        config = Config.model_validate(project.settings(server))
        environ = os.environ | {"TEST_KEY": KEY}
        project.conduct(Session(config, find_team("solo"), environ, listener, cluster=StandIn(tmp_path, 1)))
    outcome = project.outcome()
    assert outcome.handoff("worker-1").problem == "the user stopped it" and not running(sleep)
    assert "b.txt" in outcome.files(outcome.kept("worker-1"))


def test_a_run_is_continued_and_merged_on_a_node_that_has_the_branch(project, tmp_path, monkeypatch):
    cluster = StandIn(tmp_path, 1)
    monkeypatch.setattr("shoal.cli.commands.run.connected", lambda _: nullcontext(cluster))
    monkeypatch.setenv("TEST_KEY", KEY)
    monkeypatch.chdir(project.root)

    def shoal(*arguments):
        result = CliRunner().invoke(app, [*arguments, "--ray", "head:1"], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return project.outcome()

    def merger(turn):
        return steps(bash(f"git show {tip}:a.txt >seen && git show HEAD:a.txt >>seen && mv seen a.txt"))(turn)

    with project.serving(worker=steps(bash("printf b >>a.txt")), merger=merger) as server:
        shoal("run", "--config", project.config_file(server))
        tip = shoal("continue", "More.").events(events.SessionEnded)[-1].commit
        project.put({"a.txt": "c"}).git("commit", "-qam", "Moved")
        assert shoal("merge", "--onto", "main").file("a.txt") == "abbc"


@pytest.mark.thorough
def test_a_check_that_would_wait_for_ever_for_an_outside_program_is_refused(project, tmp_path):
    asked = {"check": {"cores": len(Machine().physical_cores()[: Machine().cores])}}
    with pytest.raises(UsageError, match="asks for every core"):
        run_on(StandIn(tmp_path, 1, cores=1024), project, **cast(worker=claude("end()")), resources=asked)


def test_requests_are_held_on_a_node_that_can_meet_them(project, tmp_path):
    cluster = StandIn(tmp_path, 1)
    cluster.add("large", memory=2**31)
    assert run_on(cluster, project, resources={"check": {"memory": "1GiB"}}).status == "passed"
    assert set(cluster.held) == {("large", "1.0 GiB of memory")}


@pytest.mark.thorough
def test_gpu_hours_on_a_node_are_journalled_and_capped(project, tmp_path, monkeypatch):
    worker = steps(bash("echo $CUDA_VISIBLE_DEVICES"), bash("sleep 600"))
    with stand_in_gpus(monkeypatch):
        cluster, asked = StandIn(tmp_path, 1, gpus=1), {"worker": {"gpus": 1}}
        outcome = run_on(cluster, project, worker, resources=asked, limits={"gpu_hours": 2 / 3600})
    assert (outcome.status, outcome.results("worker-1")) == ("budget", [f"{uuid_of(0)}\n"])
    assert cluster.held == [("node0", "1 GPU")] * 2
    assert sum(gpu_seconds(outcome).values()) >= 1.99


@pytest.mark.thorough
def test_an_outside_program_reaches_its_model_and_starts_again_after_a_loss(project, tmp_path):
    cluster = StandIn(tmp_path)
    cluster.die_after("send", "HTTP/1.1 200")
    program = claude("begin(); think(); put('b.txt', 'b'); say('Done.'); end()")
    outcome = run_on(cluster, project, lambda _: say("Yes."), **cast(worker=program))
    assert (outcome.status, len(cluster.alive), len(outcome.events(events.ProgramStarted))) == ("passed", 1, 2)
    assert not cluster.nodes_that_got(KEY)


def test_a_login_is_lent_to_no_node(project, tmp_path):
    with pytest.raises(UsageError, match="no login or key is sent"):
        run_on(StandIn(tmp_path), project, **cast(worker=claude("end()", login=True)), network=True)


@pytest.mark.thorough
def test_held_out_files_reach_no_node(project, tmp_path):
    (hidden := tmp_path / "hidden").mkdir()
    (hidden / "answer").write_text("forty-two")
    cluster = StandIn(tmp_path, 1)
    outcome = run_on(cluster, project, held_out={"path": str(hidden), "command": "ls b.txt {held_out}"})
    assert (outcome.status, len(outcome.events(events.HeldOutScored))) == ("passed", 2)
    assert not cluster.nodes_that_got("forty-two")


def test_a_node_without_the_check_s_program_gets_one_note_and_no_work(project, tmp_path, monkeypatch):
    cluster = StandIn(tmp_path)
    cluster.environs["node0"] = {"PATH": os.environ["PATH"]}
    (tool := tmp_path / "tools/bin/checker").parent.mkdir(parents=True)
    tool.write_text("#!/bin/sh\ntest -f b.txt\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tool.parent}:{os.environ['PATH']}")
    outcome = run_on(cluster, project, check={"command": "checker"})
    assert outcome.status == "passed"
    assert outcome.notes().count("node0 at 192.0.2.1 gets no work. Commands there cannot find checker") == 1
    assert "node0" not in cluster.nodes_that_got("", "open")


@pytest.mark.thorough
def test_kept_outputs_keep_the_judge_at_home(project, tmp_path):
    cluster, check = StandIn(tmp_path, 1), {"command": "test -f b.txt && touch out.bin"}
    outcome = run_on(cluster, project, check=check, outputs={"paths": ["out.bin"]})
    assert outcome.status == "passed" and outcome.events(events.OutputsKept)
    assert "checks stay on this machine" in outcome.notes() and not cluster.nodes_that_got("touch out.bin")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"resources": {"worker": {"gpus": 1}}}, "resources.worker asks for 1 GPU"),
        ({"env": ["TEST_KEY"]}, "holds a model provider's key"),
        ({"reference": {"program": "od"}}, "cannot use a cluster"),
        ({"read": ["/nowhere"]}, "No node of the cluster can take this run.*/nowhere"),
    ],
)
def test_what_no_node_can_do_is_refused_at_the_start(project, tmp_path, settings, cause):
    with pytest.raises(UsageError, match=cause):
        run_on(StandIn(tmp_path), project, **settings)
    assert project.runs() == []


@pytest.mark.parametrize("address", ["", "local", "ray://head:10001", "head", "head:port", "head:99999"])
def test_a_bad_address_is_refused(address):
    with pytest.raises(UsageError, match="not an address"), connection.connected(address):
        pass


@pytest.mark.parametrize(("has_ray", "cause"), [(True, "No Ray cluster answers"), (False, "its `ray` extra")])
def test_no_ray_and_no_cluster_are_named(monkeypatch, has_ray, cause):
    monkeypatch.setattr(connection, "find_spec", lambda _: has_ray)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(UsageError, match=cause), connection.connected(f" 127.0.0.1:{deaf.getsockname()[1]}/"):
            pass
