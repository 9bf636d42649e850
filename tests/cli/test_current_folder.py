"""Commands that are typed outside the repository, or in a folder that is removed."""

import json
import shlex
import subprocess

import pytest

from shoal.stored.branch import Delivery
from tests.support.project import steps, write


@pytest.mark.parametrize("is_gone_at_start", [True, False])
def test_a_run_outlives_the_current_folder(project, tmp_path, monkeypatch, is_gone_at_start):
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    if is_gone_at_start:
        here.rmdir()

    def remove(turn):
        if here.exists():
            here.rmdir()
        return write("a", "")

    run = project.commit({}).put({"b": ""}).run(worker=steps(remove), check={}, include=["b"])
    assert (run.status, run.files()) == ("finished", {"a", "b"})
    assert run.report["take"].startswith(f"git -C {shlex.quote(str(project.root))} ")


def test_a_removed_folder_is_named_as_the_cause(shoal, tmp_path, monkeypatch):
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    here.rmdir()
    result = shoal("status")
    assert result.code == 2 and "current folder has been removed" in result.err


def test_a_failure_after_the_branch_is_set_names_the_branch_and_not_the_disk(project, monkeypatch):
    set_branch = Delivery.set_branch

    async def failing(self, commit):
        await set_branch(self, commit)
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(Delivery, "set_branch", failing)
    run = project.commit({}).run(worker=steps(write("a", "")))
    assert run.status == "error" and f"The branch shoal/{run.folder.name} has" in run.reason
    assert "disk" not in run.reason and "No branch" not in run.reason


def test_git_commands_are_for_the_folder_that_they_are_read_in(project, shoal, repo, monkeypatch):
    monkeypatch.chdir(project.commit({}).put({"b": ""}).root)
    run = project.run(worker=steps(write("a", "")), include=["b"])
    inside = json.loads(shoal("status", "--json").out)["take"]
    assert " && git merge" in inside and "-C" not in inside

    subprocess.run(["git", "init", "-q", "nested"], check=True)
    for folder in (project.root / "nested", repo):
        monkeypatch.chdir(folder)
        take = json.loads(shoal("status", "--repo", project.root, "--json").out)["take"]
        assert take.count("git -C") == inside.count("git ") and take in shoal("status", "--repo", project.root).out
    subprocess.run(take, shell=True, check=True, capture_output=True)
    assert project.git("rev-parse", "main") == run.report["commit"]
