"""Nodes and coordinators that die, freeze and arrive."""

import os
import threading
from collections import Counter

import pytest

from shoal.journal import events
from tests.cluster.playing import (
    LONG_SLEEP,
    ON_A_NODE,
    ended,
    journalled,
    landings,
    leading,
    number,
    persisting,
    started,
    stuck_on,
    while_running,
)
from tests.runs.test_cost import DEAR
from tests.support.project import FINISH, bash, steps, wait_until, write
from tests.support.server import hang
from tests.support.swarms import after


@pytest.mark.thorough
def test_three_nodes_finish_64_agents_through_a_killed_node(project, cluster):
    nodes = cluster.resize(3)
    victim, all_at_work, half_landed = nodes[-1], threading.Barrier(64), threading.Event()

    def first(turn):
        all_at_work.wait(120)
        return bash(f"uname -n > {number(turn)}.txt")

    def second(turn):
        command = f"uname -n >> {number(turn)}.txt"
        if number(turn) < 32:
            return bash(command)
        assert half_landed.wait(120)
        return stuck_on(victim, command)

    def worker(turn):
        return persisting(first, second)(turn).with_(output_tokens=1000)

    settings = {"team": "lead", "agents": 64, "model": DEAR, "budget": 5.5, "check": {"command": ON_A_NODE}}
    with (
        project.commit({"a": "1"}).serving(lead=leading(project, 64), worker=worker) as server,
        started(project, cluster, server, **settings) as process,
    ):
        while_running(process, lambda: len(server.turns) > 64 and len(landings(project)) >= 24)
        half_landed.set()
        while_running(process, lambda: victim.runs(*LONG_SLEEP))
        acknowledged = {event.commit for event in landings(project)}
        victim.kill()
        run = ended(project, process, server)

    assert (run.status, run.report["landed"], run.report["kept"]) == ("passed", 64, {})
    assert acknowledged < set(project.git("rev-list", run.branch).split())
    assert set(Counter(event.agent for event in run.events(events.Landed)).values()) == {1}
    places = [run.file(f"{n}.txt").split() for n in range(64)]
    assert {len(each) for each in places} == {2}
    assert {began for began, _ in places} == {node.name for node in nodes}
    assert victim.name in {began for began, _ in places[32:]} - {went_on for _, went_on in places[32:]}
    assert 4 < server.dollars(1, 20) <= run.report["cost_usd"] + 1e-6 <= 5.5
    project.git("fsck", "--strict")


@pytest.mark.thorough
def test_the_cap_stops_agents_that_never_finish_though_their_node_dies(project, cluster):
    victim, was_noticed = cluster.resize(2)[-1], threading.Event()

    def worker(turn):
        if "interrupted" in turn.last:
            was_noticed.set()
        assert turn.step < 2 or was_noticed.wait(120)  # Or the others would spend it all before that.
        return stuck_on(victim, f"touch {number(turn)}-{turn.step}").with_(output_tokens=1000)

    with (
        project.commit({}).serving(lead=leading(project, 8), worker=worker) as server,
        started(project, cluster, server, team="lead", agents=8, model=DEAR, budget=1) as process,
    ):
        while_running(process, lambda: victim.runs(*LONG_SLEEP))
        victim.kill()
        run = ended(project, process, server)

    assert run.status == "budget"
    assert 0.7 < server.dollars(1, 20) <= run.report["cost_usd"] + 1e-6 <= 1


def test_an_agent_and_a_check_outlive_the_only_node_and_go_on_when_another_comes(project, cluster):
    (first,) = cluster.resize(1)
    worker = persisting(
        write("written", "kept"),
        bash("echo saved > log; chmod +x log; ln -s log link; rm old"),
        stuck_on(first, "uname -n >> log"),
    )
    next_name = f"node{len(cluster.nodes) + 1}"
    check = {"command": f"test -e log || exit 0; [ $(uname -n) != {next_name} ] || {' '.join(LONG_SLEEP)}"}
    with (
        project.commit({"old": "1"}).serving(worker=worker) as server,
        started(project, cluster, server, check=check) as process,
    ):
        while_running(process, lambda: first.runs(*LONG_SLEEP))
        first.kill()
        second = cluster.add()
        while_running(process, lambda: second.runs(*LONG_SLEEP))
        second.kill()
        cluster.add()
        run = ended(project, process, server)

    assert (run.status, run.files()) == ("passed", {"written", "log", "link"})
    assert (run.file("written"), run.file("log")) == ("kept", f"saved\n{second.name}\n")
    modes = project.git("ls-tree", "--format=%(objectmode)", run.branch, "link", "log").split()
    assert modes == ["120000", "100755"]
    assert ["interrupted" in turn.last for turn in server.turns] == [False, False, False, True, False]
    assert {event.passed for event in run.events(events.Judged)} == {True}


@pytest.mark.thorough
def test_a_frozen_node_that_returns_lands_nothing_twice(project, cluster):
    sound, victim = cluster.resize(2)
    has_returned = threading.Event()

    def second(turn):
        # On the frozen node it ends by itself, so its answer is ready as soon as the node thaws.
        return bash(f"uname -n >> {number(turn)}; [ $(uname -n) != {victim.name} ] || sleep 4")

    def lead(turn):
        answer = leading(project, 6)(turn)
        return after(has_returned, answer)(turn) if answer is FINISH else answer

    worker = persisting(lambda turn: bash(f"echo saved > {number(turn)}"), second)
    with (
        project.commit({}).serving(lead=lead, worker=worker) as server,
        started(project, cluster, server, team="lead", agents=6) as process,
    ):
        while_running(process, lambda: victim.runs("sleep", "4"))
        victim.freeze()
        while_running(process, lambda: len(landings(project)) == 6)
        victim.thaw()
        wait_until(lambda: not any(name.startswith((b"ray::", b"raylet")) for name in victim.read_each("comm")))
        has_returned.set()
        run = ended(project, process, server)

    assert run.status == "finished"
    assert sorted(Counter(event.agent for event in run.events(events.Landed)).values()) == [1] * 6
    assert [run.file(str(n)) for n in range(6)] == [f"saved\n{sound.name}\n"] * 6
    assert any("interrupted" in turn.last for turn in server.turns)


@pytest.mark.thorough
def test_a_new_node_takes_work(project, cluster):
    (old,) = cluster.resize(1)
    has_joined, all_at_work = threading.Event(), threading.Barrier(8)

    def lead(turn):
        if turn.step == 0:
            return bash("uname -n")
        assert has_joined.wait(120)
        return leading(project, 8, at_step=1)(turn)

    def wait_for_the_others(turn):
        all_at_work.wait(120)
        return FINISH

    worker = steps(lambda turn: bash(f"uname -n > {number(turn)}"), wait_for_the_others)
    with (
        project.commit({}).serving(lead=lead, worker=worker) as server,
        started(project, cluster, server, team="lead", agents=8) as process,
    ):
        while_running(process, lambda: len(server.turns) == 2)
        new = cluster.add()
        while_running(process, lambda: sum("joined" in note.text for note in journalled(project, events.Noted)) == 2)
        has_joined.set()
        run = ended(project, process, server)

    assert run.status == "finished"
    assert {run.file(str(n)).strip() for n in range(8)} == {old.name, new.name}


def test_a_killed_coordinator_leaves_nothing_on_its_node_and_resumes(project, cluster):
    (node,) = cluster.resize(1)
    worker = steps(bash("echo saved > telltale"), stuck_on(node, "echo unsaved >> telltale"), bash("cp telltale copy"))
    with project.commit({}).serving(worker=worker) as server:
        with started(project, cluster, server) as process:
            while_running(process, lambda: node.runs(*LONG_SLEEP))
            assert list(node.folder.rglob("telltale"))
        wait_until(lambda: not node.runs(*LONG_SLEEP))
        wait_until(lambda: not any("telltale" in files for _, _, files in os.walk(node.folder)))
        project.command("resume", "--ray", cluster.address)
    run = project.outcome(server)

    assert (run.status, run.file("copy")) == ("finished", "saved\n")
    assert [turn.step for turn in server.turns] == [0, 1, 2, 3]
    assert "interrupted" in server.turns[2].last


@pytest.mark.thorough
def test_a_run_moves_from_one_machine_to_the_cluster_and_back(project, cluster):
    (node,) = cluster.resize(1)
    here = os.uname().nodename

    def worker(turn):
        is_new = sum(each.step == turn.step for each in server.turns) == 1
        if is_new and turn.step in (1, 2):
            return hang()
        return bash("uname -n >> log") if turn.step < 3 else FINISH

    with project.commit({}).serving(worker=worker) as server:
        with project.shoal("run", "--config", project.config_file(server)) as process:
            while_running(process, lambda: len(server.turns) == 2)
        with project.shoal("resume", "--ray", cluster.address) as process:
            while_running(process, lambda: len(server.turns) == 4)
        project.command("resume")
    run = project.outcome(server)

    assert (run.status, run.file("log").split()) == ("finished", [here, node.name, here])
