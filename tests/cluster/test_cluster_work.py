"""What runs on a node, and what is sent there."""

import os
import random
import threading
from pathlib import Path

import pytest

from shoal.journal import events
from tests.cluster.playing import ON_A_NODE, ended, leading, number, play, started, while_running
from tests.lab.studying import Lab, add_task, write_study
from tests.programs.stand_ins import cast, claude
from tests.support.cluster import GPU
from tests.support.filters import SECRET, sealing
from tests.support.project import FINISH, bash, steps, wait_until, write
from tests.support.server import KEY, call, say
from tests.support.swarms import CASES, after, suite


def contents(folder):
    files = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return [file.read_bytes() for file in files if file.is_file() and not file.is_symlink()]


def test_an_agent_and_the_judge_work_on_a_node_that_sees_no_other_folder(project, cluster):
    node, other = cluster.resize(2)
    files = suite(made="test -f made", where=ON_A_NODE)
    worker = steps(
        write("made", "one"),
        call("edit", path="made", old="one", new="two"),
        bash("uname -n > where; git log --format=%s; git status --short"),
    )
    run = play(project.commit(files), cluster, {"worker": worker}, check=CASES)

    assert (run.status, run.file("made")) == ("passed", "two")
    assert run.file("where").strip() in (node.name, other.name)
    assert "Start\n?? made\n?? where" in run.results("worker-1")[2]
    assert [event.tests_passed for event in run.events(events.HeadJudged)][:2] == [1, 2]
    assert node.sees(cluster.root / "start.log")
    assert not any(node.sees(path) for path in (project.root, os.environ["HOME"], run.folder.path, other.folder))
    wait_until(lambda: not any("check.sh" in names for _, _, names in os.walk(cluster.folder)))


def test_a_background_command_on_a_node_is_fed_and_ended_before_its_files_land(project, cluster):
    cluster.resize(2)
    start = bash("read line; echo $line > fed; sleep 60", background=True)
    feed = bash("echo food > /shoal/jobs/1/input; until test -s fed; do sleep 0.05; done")
    run = play(project.commit({"a": "1"}), cluster, {"worker": steps(start, feed)})

    assert "changed fed while" in run.results("worker-1")[2]
    assert (run.status, run.file("fed")) == ("finished", "food\n")


def test_a_program_on_a_node_reaches_its_model_and_tools_and_the_key_stays_behind(project, cluster, monkeypatch):
    nodes = cluster.resize(2)
    monkeypatch.setenv("NAMED", "named-value-81c2")
    monkeypatch.setenv("UNNAMED", "unnamed-secret-55d0")
    has_looked = threading.Event()
    code = """
        begin(); put("seen", str(os.environ)); put("made", os.uname().nodename)
        think(); team("finish", summary=team("check"))
    """
    settings = cast(worker=claude(code)) | {"env": ["NAMED"], "check": {"command": "test -f made"}}
    with (
        project.commit({"a": "1"}).serving(worker=after(has_looked, say("Go."))) as server,
        started(project, cluster, server, **settings) as process,
    ):
        while_running(process, lambda: server.turns)
        environments = [text for node in nodes for text in node.read_each("environ")]
        held = [*environments, *contents(cluster.folder), *(t for node in nodes for t in node.read_each("cmdline"))]
        has_looked.set()
        run = ended(project, process, server)
    held += [*contents(cluster.folder), *contents(cluster.head_folder)]

    assert (run.status, len(server.turns)) == ("passed", 1)
    assert run.file("made") in [node.name for node in nodes]
    assert any(b"NAMED=named-value-81c2" in text for text in environments)
    assert list(cluster.head_folder.glob("session_latest/logs/python-core-driver-*"))
    for secret in (KEY, "unnamed-secret-55d0", server.base_url("anthropic")):
        assert not any(secret.encode() in text for text in held), secret
    assert cluster.variables["RAY_AUTH_TOKEN"] not in run.file("seen")


@pytest.mark.thorough
def test_a_node_fetches_only_what_it_lacks(project, cluster):
    (node,) = cluster.resize(1)
    size = 8_000_000
    noise = random.Random(0).randbytes(size)
    files = {f"noise/{n}": noise[n::16] for n in range(16)}
    worker = steps(lambda turn: bash(f"cat noise/* | wc -c > {number(turn)}"))
    before = node.bytes_received()
    scripts = {"lead": leading(project, 6), "worker": worker}
    run = play(project.commit(files), cluster, scripts, team="lead", agents=6, check={"command": "test -s noise/0"})

    assert (run.status, [int(run.file(str(n))) for n in range(6)]) == ("passed", [size] * 6)
    assert size < node.bytes_received() - before < 1.25 * size


@pytest.mark.thorough
def test_a_request_for_a_gpu_goes_to_the_node_that_has_one(project, cluster):
    cluster.resize(1)
    node = cluster.add(gpus=1)
    worker = steps(lambda turn: bash(f"echo $(uname -n) $CUDA_VISIBLE_DEVICES /dev/nvidia0* > {number(turn)}"))
    settings = {
        "resources": {"worker": {"gpus": 1}, "check": {"gpus": 1}},
        "check": {"command": "test -e /dev/nvidia0"},
    }
    scripts = {"lead": leading(project, 4), "worker": worker}
    run = play(project.commit({}), cluster, scripts, team="lead", agents=4, **settings)

    assert run.status == "passed"
    assert [run.file(str(n)) for n in range(4)] == [f"{node.name} {GPU} /dev/nvidia0\n"] * 4
    assert {event.agent for event in run.events(events.GpuUsed)} >= {f"worker-{n}" for n in range(1, 5)}


@pytest.mark.thorough
def test_a_node_without_a_sandbox_gets_one_note_and_no_work(project, cluster):
    (sound,) = cluster.resize(1)
    cluster.add(lacks="bwrap")
    scripts = {"lead": leading(project, 6), "worker": steps(lambda turn: bash(f"uname -n > {number(turn)}"))}
    run = play(project.commit({}), cluster, scripts, team="lead", agents=6)

    assert (run.status, {run.file(str(n)).strip() for n in range(6)}) == ("finished", {sound.name})
    assert sum("bwrap" in event.text for event in run.events(events.Noted)) == 1


@pytest.mark.thorough
def test_compare_spreads_its_runs(project, cluster):
    nodes = cluster.resize(2)
    add_task(project, files=suite(a="test -f a", b="test -f b", where=ON_A_NODE))
    good, half = steps(bash("touch a b; uname -n")), steps(bash("touch a; uname -n"), FINISH)
    with project.serving(good=good, half=half) as server:
        write_study(project, server, {"good": {}, "half": {}}, repeats=3, parallel=2)
        done = project.command("compare", "study.toml", "--ray", cluster.address)

    assert done.returncode == 0, done.stderr
    rewards = sorted((each.arm, round(each.reward, 2)) for each in Lab(project).outcome().results)
    assert rewards == [("good", 1)] * 3 + [("half", 0.67)] * 3
    heard = {word for turn in server.turns if turn.step == 1 for word in turn.last.split()}
    assert heard >= {node.name for node in nodes}


def test_a_node_converts_and_ignores_files_as_the_checkout_does(project, cluster):
    cluster.resize(1)
    project.commit({"a": "1\n", ".git/info/exclude": "tags\n"}).git("config", "core.autocrlf", "true")
    project.put({"a": b"1\r\n"})
    run = play(project, cluster, {"worker": steps(bash("cat -A a; cp a b; touch tags"))})
    assert (run.results("worker-1")[0].strip(), run.file("b"), run.files()) == ("1^M$", "1\n", {"a", "b"})


def test_filtered_files_are_refused(project, cluster):
    sealing(project, {"vault/a": SECRET})
    with project.serving() as server:
        done = project.command("run", "--ray", cluster.address, "--config", project.config_file(server))
    assert done.returncode == 2 and "vault/a" in done.stderr and "Leave out --ray" in done.stderr
