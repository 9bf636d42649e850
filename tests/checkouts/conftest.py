import os
import subprocess
from itertools import count

import pytest

from shoal.config.schema.run import Config
from shoal.core.folders import shoal_home
from shoal.run.start.snapshot import take_start
from tests.support.project import Project


@pytest.fixture(autouse=True)
def identity(scrubbed_environment, monkeypatch):
    for who in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{who}_NAME", "Test")
        monkeypatch.setenv(f"GIT_{who}_EMAIL", "test@example.com")


@pytest.fixture
def shell(project):
    def run(script, succeeds=True):
        done = subprocess.run(["bash", "-ec", script], cwd=project.root, capture_output=True, stdin=subprocess.DEVNULL)
        assert succeeds in (None, done.returncode == 0), (script, done.stdout, done.stderr)
        return os.fsdecode(done.stdout).strip()

    return run


@pytest.fixture
def start(project, tmp_path):
    """Takes a run's start from the project, with no run. The result has the run's repository as `store`."""
    numbers = count()

    def take(from_ref=None, folder="", **settings):
        store = Project(tmp_path / f"{next(numbers)}.git")
        config = Config.model_validate(settings)
        intake = take_start(project.root, shoal_home(os.environ), store.root, config, from_ref, folder, is_job=True)
        intake.store, intake.told = store, "\n".join(intake.notes)
        intake.files = set(store.git("ls-tree", "-rz", "--name-only", intake.start).split("\0")) - {""}
        return intake

    return take
