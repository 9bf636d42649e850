"""What `continue` and `merge` take from an earlier run, and the Python functions for them and for a paused run."""

import asyncio
import json
import os
from contextlib import closing

import pytest

import shoal
from shoal.api.launch import Launcher
from shoal.config.loading.settings import Flags, with_defaults
from shoal.journal import events
from shoal.journal.reader import connect
from shoal.run.control.requests import steer
from tests.support.project import steps, write
from tests.support.server import KEY


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("TEST_KEY", KEY)


def continued(project, team):
    launch = Launcher(os.environ).continue_run(project.root, None, Flags({"goal": "More", "team": team}), None)
    return with_defaults(launch.config, launch.team.settings)


def forget_what_was_given(project):
    with closing(connect(project.runs()[-1].journal)) as journal:
        journal.execute("UPDATE events SET data = json_remove(data, '$.given') WHERE kind = 'SessionStarted'")


@pytest.mark.parametrize("is_recorded", [True, False])
def test_another_team_gets_its_own_defaults_and_the_users_settings(project, is_recorded):
    project.commit({}).run(team="lead", lead=steps(), limits={"rounds": 2}, review={"enabled": False})
    if not is_recorded:
        forget_what_was_given(project)
    config = continued(project, "tree")
    assert (config.limits.depth, config.limits.steps, config.gate) == (16, 1000, "after")
    assert (config.limits.rounds, config.check.command, config.roles["lead"]) == (2, "", "lead")
    assert config.review.enabled is not is_recorded  # Only the record shows that the user chose a default's value.


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_teams_defaults_stay_with_it(project, is_recorded):
    project.commit({}).run(team="tree", planner=steps(), limits={"depth": 3})
    if not is_recorded:
        forget_what_was_given(project)
    same, other = continued(project, None), continued(project, "lead")
    assert (same.team, same.limits.steps, same.limits.depth, same.guide.enabled) == ("tree", 1000, 3, True)
    assert (other.limits.steps, other.limits.depth, other.guide.enabled, other.gate) == (500, 3, False, "before")


def test_python_resumes_continues_and_merges(project):
    project.commit({})
    worker = lambda turn: steps(write("b" if "Write b." in turn.first else "a", ""))(turn)  # noqa: E731
    with project.serving(worker=worker) as server:
        file = project.config_file(server, programs={"claude": {"env": {"PIN": "1234"}}})
        first = shoal.start("Write a.", repo=project.root, config=file, settings={"limits.tokens": 1})
        first = shoal.resume(first, settings={"limits": {"tokens": 10**6, "steps": 500}, "time": "1h"})
        config = continued(project, "tree")
        assert (config.limits.tokens, config.limits.steps, config.limits.depth, config.time) == (10**6, 500, 16, 3600)

        heard = []
        second = shoal.continue_run("Write b.", first, on_event=heard.append)
        project.commit({"c": ""})
        merged = shoal.merge(onto="main", repo=project.root)
    assert (second.continues, merged.continues, merged.status) == (first.run, second.run, "finished")
    assert project.outcome().files() == {"a", "b", "c"}
    assert heard == list(second.events())
    given = next(event["data"]["given"] for event in heard if event["kind"] == "SessionStarted")
    assert (
        given["goal"] == "Write b." and "depth" not in given["limits"] and "1234" not in json.dumps(given["programs"])
    )


def test_resume_lets_a_paused_run_go_on(project):
    worker = steps(lambda turn: steer(project.runs()[-1], "pause") and write("a", ""))

    async def main(file):
        paused = asyncio.Event()

        def hear(event):
            if event["kind"] == "Paused":
                paused.set()

        going = asyncio.create_task(shoal.start_async(repo=project.root, config=file, on_event=hear))
        await asyncio.wait_for(paused.wait(), 60)
        with pytest.raises(shoal.UsageError, match="is paused"):
            await shoal.resume_async(repo=project.root, settings={"limits.steps": 9})
        assert not (await shoal.resume_async(repo=project.root, settings={"budget": 7})).paused
        return await going

    with project.commit({}).serving(worker=worker) as server:
        run = asyncio.run(main(project.config_file(server)))
    assert (run.status, run.budget_usd, len(project.outcome().events(events.SessionStarted))) == ("finished", 7, 1)
