"""Exporting in this process, reading the result back, and journals written event by event."""

import asyncio
import json
import os

import pytest
from atif import Trajectory

from shoal.cli.commands.export import export_run
from shoal.core.folders import shoal_home
from shoal.core.work import TaskSpec
from shoal.journal import events as e
from shoal.journal.writer import Journal
from shoal.stored.home import new_run


def trajectories(project):
    """By agent, with the run's under "". Each is valid, is reached from the top, and has totals that are its sums."""
    out = project.root.parent / "out"
    export_run(project.root, None, "atif", out)
    found, paths = {}, ["trajectory.json"]
    for path in paths:
        one = Trajectory.model_validate_json((out / path).read_bytes())
        found[(one.agent.extra or {}).get("agent", "")] = one
        paths += {ref.trajectory_path for step in one.steps for ref in references(step)} - set(paths)
    assert sorted(paths) == sorted(path.name for path in out.glob("trajectory*"))
    for agent, one in found.items():
        metrics = [step.metrics for each in ([one] if agent else found.values()) for step in each.steps if step.metrics]
        for name in ("prompt_tokens", "completion_tokens", "cached_tokens", "cost_usd"):
            total = getattr(one.final_metrics, f"total_{name}")
            assert (total or 0) == pytest.approx(sum(getattr(each, name) or 0 for each in metrics))
        assert one.final_metrics.total_steps == len(one.steps)
    return found


def lines(project):
    out = project.root.parent / "out"
    export_run(project.root, None, "events", out)
    return [json.loads(line) for line in (out / "events.jsonl").read_bytes().decode().splitlines()]


def results(step):
    return step.observation.results if step.observation else []


def references(step):
    return [ref for result in results(step) for ref in result.subagent_trajectory_ref or ()]


def turns(trajectory):
    return [step for step in trajectory.steps if step.source == "agent"]


def session(**config):
    return e.SessionStarted(config={"goal": "The goal.", **config}, budget=None, agents=1, models={})


def opened(key, agent, **spec):
    return e.TaskOpened(key=key, agent=agent, spec=TaskSpec("worker", "Work.", agent, **spec), depth=1)


def reserved(number, key, usd=0.5, tokens=900):
    return e.Reserved(agent="w", key=key, number=number, role="worker", model="m", usd=usd, tokens=tokens)


def paid(number, key, usd, usage):
    tokens = usage.input + usage.output if usage else 900
    return reserved(number, key), e.Settled(agent="w", key=key, number=number, usd=usd, tokens=tokens, usage=usage)


def journalled(project, *events, **config):
    """A run in which the agent `w` has the task `t`, and then these things happen."""
    run = new_run(shoal_home(os.environ), project.commit({}).root)
    created = e.RunCreated(run=run.name, repo=str(project.root), subfolder="", start="", head="")

    async def write():
        with Journal(run.journal) as journal:
            for event in (created, session(**config), opened("t", "w"), *events):
                journal.add(event)
            await journal.flush()

    asyncio.run(write())
    return run
