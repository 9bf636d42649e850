"""Whole runs on overlays, and on a disk that is too small."""

import os
from types import SimpleNamespace

import pytest

from shoal.core.errors import UsageError
from tests.support.project import ADD, NEG, PYTEST, STUBS, bash, by_task, delegate, steps, write
from tests.support.server import call
from tests.support.workspaces import allow_overlays


@pytest.mark.parametrize("workspace", ["private", "shared"])
def test_a_team_works_with_overlays_on(project, monkeypatch, workspace):
    allow_overlays(monkeypatch)
    lead = steps(delegate("add") + delegate("neg"), call("wait_for_updates"))
    worker = by_task({"add": steps(write("add.py", ADD), bash("rm -r old")), "neg": steps(write("neg.py", NEG))})
    run = project.commit(STUBS | {"old/notes.txt": ""}).run(
        lead=lead,
        worker=worker,
        team="lead",
        teams={"lead": {"workspace": workspace}},
        check=PYTEST,
        workspaces="overlay",
    )

    assert (run.status, run.files(), run.file("add.py"), run.file("neg.py")) == ("passed", set(STUBS), ADD, NEG)


def test_overlays_need_the_sandbox(project):
    with pytest.raises(UsageError, match="bubblewrap mounts the overlays"):
        project.commit({}).run(workspaces="overlay", sandbox="none")


@pytest.mark.parametrize(
    ("blocks", "inodes", "complaint"),
    [(19, 0, "50 checkouts would take 10.0 GB, .* has 1.9 GB free"), (10**6, 19, "would take 100 inodes")],
)
def test_a_run_that_would_not_fit_is_refused_at_the_start(project, monkeypatch, blocks, inodes, complaint):
    disk = SimpleNamespace(f_frsize=10**8, f_bavail=blocks, f_blocks=0, f_bfree=0, f_files=inodes, f_favail=inodes)
    monkeypatch.setattr(os, "statvfs", lambda path: disk)
    project.commit({"data/file": "x"})

    with pytest.raises(UsageError, match=complaint) as refusal:
        project.run(team="lead", agents=50)
    assert "at most 9 at once" in refusal.value.hint
    assert project.runs() == []
    assert project.run(lead=steps(), team="lead", agents=9).server.turns
