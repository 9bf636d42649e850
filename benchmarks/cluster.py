"""The same run on one machine and on a three-node Ray cluster on that machine. The model is simulated."""

import argparse
import asyncio
import json
import math
import os
import statistics
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from benchmarks.swarm import _CONFIG, Figures, _scratch
from benchmarks.swarm_meter import _own_cpu, measure
from benchmarks.swarm_server import Script, part, written
from shoal.git.command import git
from shoal.journal.events import CallReturned, Landed, Reserved
from shoal.journal.reader import JournalReader
from tests.support.cluster import Cluster, enclose, is_enclosed

_NODES = 3
_ASSUMED = {
    "agents": 10_000,
    "seconds_a_step": 20,
    "command_cpu_seconds_a_step": 2,
    "cores_a_node": 32,
    "busy_share_of_a_node": 0.7,
    "coordinator_mb_an_agent": 0.45,
}


@contextmanager
def _node_cpu(cluster: Cluster) -> Iterator[dict[int, float]]:
    """The CPU seconds that each of Ray's processes on the nodes uses meanwhile. Commands are left out."""
    used: dict[int, float] = {}
    is_over = threading.Event()

    def read() -> dict[int, float]:
        clocks = {}
        for pid in (pid for node in cluster.living for pid in node.processes()):
            with suppress(OSError), open(f"/proc/{pid}/comm") as name:
                if name.read().startswith(("ray", "python")):
                    clocks[pid] = _own_cpu(pid)
        return clocks

    def watch(before: dict[int, float]) -> None:
        while not is_over.wait(0.5):  # An actor's clock goes with it when the run ends.
            used.update({pid: now - before.get(pid, 0) for pid, now in read().items()})

    watcher = threading.Thread(target=watch, args=(read(),))
    watcher.start()
    try:
        yield used
    finally:
        is_over.set()
        watcher.join()


def run_once(script: Script, flags: list[str], variables: dict[str, str]) -> Figures:
    with _scratch("repo") as folder:
        repo, config = folder / "repo", folder / "config.toml"
        git(repo, "init", "--quiet")
        git(repo, "add", ".")
        git(repo, "-c", "user.name=User", "-c", "user.email=user@example.com", "commit", "--quiet", "-m", "Start")

        def argv(url: str) -> list[str]:
            config.write_text(_CONFIG.format(agents=script.workers, url=url))
            return [sys.executable, "-m", "shoal", "run", f"--repo={repo}", f"--config={config}", "--json", *flags]

        run = asyncio.run(measure(script, argv, folder, {"SHOAL_HOME": str(folder / "state"), **variables}))
        report = json.loads(run.output)
        assert (report["status"], report["landed"]) == ("finished", script.workers), report["reason"]
        git(repo, "checkout", "--quiet", report["branch"])
        for worker in range(script.workers):
            assert (repo / part(worker)).read_text() == written(worker, script.steps)
        (journal,) = folder.glob("state/repos/*/runs/*/journal.db")
        with JournalReader(journal) as reader:
            failed = [event.text for event in reader.events(CallReturned) if event.outcome != "ok"]
            times = [event.time for event in reader.events(Reserved, Landed)]
        assert not failed, failed[0]
    return {**run.figures, "working_seconds": round(times[-1] - times[0], 1)}


def run_on(cluster: Cluster, script: Script) -> Figures:
    with _node_cpu(cluster) as used:
        figures = run_once(script, ["--ray", cluster.address], cluster.variables)
    del figures["commands_cpu_ms_per_step"]  # They are no children of the coordinator's.
    return figures | {"nodes_cpu_ms_per_step": round(sum(used.values()) / figures["steps"] * 1000, 2)}


def compare(cluster: Cluster, script: Script, rounds: int) -> dict[str, object]:
    """The two take turns, and take turns at going first. Each figure is a median."""
    runs: dict[str, list[Figures]] = {"local": [], "cluster": []}
    for number in range(rounds):
        for place in sorted(runs, reverse=number % 2 == 0):
            runs[place].append(run_on(cluster, script) if place == "cluster" else run_once(script, [], {}))
    local, spread = ({key: statistics.median(run[key] for run in each) for key in each[0]} for each in runs.values())
    for figures in (local, spread):
        figures["steps_a_second"] = round(1000 / figures["cpu_ms_per_step"])
    return {
        "latency": script.latency,
        "local": local,
        "cluster": spread,
        "overhead_percent": round(100 * (spread["seconds"] / local["seconds"] - 1), 1),
        "working_overhead_percent": round(100 * (spread["working_seconds"] / local["working_seconds"] - 1), 1),
    }


def estimate(measured: Figures) -> dict[str, object]:
    """From the run with latency, where a step costs the most."""
    agents, seconds = _ASSUMED["agents"], _ASSUMED["seconds_a_step"]
    wanted, possible = agents / seconds, measured["steps_a_second"]
    step_cpu = _ASSUMED["command_cpu_seconds_a_step"] + measured["nodes_cpu_ms_per_step"] / 1000
    node = _ASSUMED["cores_a_node"] * _ASSUMED["busy_share_of_a_node"]
    return {
        "assumed": _ASSUMED,
        "steps_a_second_wanted": wanted,
        "steps_a_second_of_one_coordinator": possible,
        "seconds_a_step_under_one_coordinator": round(max(seconds, agents / possible)),
        "nodes_that_one_coordinator_fills": math.ceil(min(wanted, possible) * step_cpu / node),
        "coordinator_gb": round((measured["peak_mb"] + agents * _ASSUMED["coordinator_mb_an_agent"]) / 1024, 1),
        "agents_a_coordinator_at_full_pace": possible * seconds,
        "separate_runs_for_full_pace": math.ceil(wanted / possible),
        "nodes_for_full_pace": math.ceil(wanted * step_cpu / node),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=32, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=6, help="commands for each agent; default: %(default)s")
    parser.add_argument("--latency", type=float, default=2, help="mean seconds a reply; default: %(default)s")
    parser.add_argument("--rounds", type=int, default=1, help="runs of each kind; default: %(default)s")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if min(options.agents, options.steps, options.rounds) < 1 or not 0 < options.latency <= 60:
        parser.error("it takes at least one agent, step and round, and a latency above 0 and up to 60 seconds")
    if not is_enclosed():
        sys.exit(enclose([sys.executable, "-m", "benchmarks.cluster", *sys.argv[1:]]))
    with Cluster() as cluster:
        cluster.resize(_NODES)
        paced, unpaced = (
            compare(cluster, Script(options.agents, options.steps, latency), options.rounds)
            for latency in (options.latency, 0)
        )
    figures = {
        "model": "simulated",
        "nodes": _NODES,
        "cores_shared_by_all": len(os.sched_getaffinity(0)),
        "with_latency": paced,
        "without_latency": unpaced,
        "estimate": estimate(paced["cluster"]),
    }
    print(json.dumps(figures, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
