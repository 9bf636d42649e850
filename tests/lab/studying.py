"""Tasks and studies on the disk, played in this process against the loopback server."""

import asyncio
import json
import os
from unittest import mock

from shoal.cli.commands.lab.compare import run_study
from shoal.config.loading.settings import Flags
from shoal.core.folders import shoal_home
from shoal.lab.cells import plan_cells, study_folder
from shoal.lab.conductor import Conductor
from shoal.lab.measure import outcome_of
from shoal.lab.study import read_study
from tests.support.project import _toml
from tests.support.server import KEY
from tests.support.swarms import CASES, suite

FILES = suite(a="test -f a", b="test -f b", c="test -f c", d="true")


def toml(**table):
    return "".join(f"{key} = {_toml(value)}\n" for key, value in table.items())


def add_task(project, name="one", files=FILES, **settings):
    project.put({f"tasks/{name}/repo/{path}": text for path, text in files.items()})
    project.put({f"tasks/{name}/task.toml": toml(**{"goal": "Do the job.", "check": CASES} | settings)})
    return project.root / "tasks" / name


def write_study(project, server, arms, settings=None, **keys):
    """Every arm is solo, on the scripted model of its own name, unless it says otherwise."""
    models = {name: server.model_table("chat", name, max_output=500) for name in arms}
    table = {
        "tasks": "tasks",
        "each": {"budget": 1},
        "settings": {"team": "solo", "limits": {"rounds": 1}, "models": models} | (settings or {}),
        "arms": {name: {"roles": {"default": name}} | arm for name, arm in arms.items()},
    }
    project.put({"study.toml": toml(**table | keys)})


def compared(project, name="study"):
    """`shoal compare` in this process, which spares its imports. The result is its results.json."""
    out = project.root / f"{name}-report"
    with mock.patch.dict(os.environ, TEST_KEY=KEY):
        assert run_study(str(project.root / f"{name}.toml"), {}, Flags(), out, "run", False) == 0
    return json.loads((out / "results.json").read_text())


class Lab:
    def __init__(self, project, path="study.toml", flags=None, **overrides):
        self.environ = os.environ | {"TEST_KEY": KEY}
        self.study = read_study(project.root / path, overrides, flags or Flags(), self.environ)
        self.folder = study_folder(shoal_home(self.environ), self.study)
        self.cells = plan_cells(self.study, self.folder, self.environ)
        self.conductor = Conductor(self.study, self.cells, self.folder, self.environ, lambda cell: None)

    def outcome(self):
        return outcome_of(self.study, self.cells, self.folder)

    def run(self):
        asyncio.run(self.conductor.run())
        return self.outcome()
