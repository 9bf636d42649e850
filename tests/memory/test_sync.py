import os
import shutil

import pytest

from shoal.core.folders import shoal_home
from shoal.stored.home import memory_of
from tests.support.memory_cli import FILES, SCORE, Commands
from tests.support.project import Project

REFS = "refs/shoal/memory/*"


@pytest.fixture
def clones(project, tmp_path):
    remote, other = tmp_path / "the remote.git", Project(tmp_path / "other clone")
    project.commit(FILES).git("clone", "-q", "--bare", ".", str(remote))
    project.git("remote", "add", "origin", str(remote))
    other.git("clone", "-q", "--depth=1", remote.as_uri(), ".")
    return Commands(project), Commands(other)


def test_two_clones_both_publish(clones, tmp_path):
    ada, bob = clones
    claim = ada.result(5, *SCORE)
    bob("publish", "insight", "Bob's first")
    assert len(ada("sync", "origin")["pushed"]) == 1
    assert [len(each) for each in map(bob("sync", "origin").get, ("received", "stored", "pushed"))] == [1, 1, 1]
    verified = bob("verify", claim["id"], "--author", "bob")
    assert (verified["score"], verified["finding"]) == (5, "confirmed")
    branch = bob("checkout", claim["id"])["branch"]
    assert bob.project.git("show", f"{branch}:value") == "5"
    # Each is now ahead of the remote on its own ref.
    ada("publish", "insight", "Ada's second")
    bob("sync", "../the remote.git")
    ada("sync", (tmp_path / "the remote.git").as_uri())
    bob("sync", "origin")
    assert ada("search") == bob("search")
    assert ada("show", claim["id"])["status"] == "confirmed"
    again = ada("sync", "origin")
    assert again == {"received": [], "stored": [], "pushed": [], "skipped": {}, "records": 5, "unreadable": 0}
    assert ada.project.git("branch", "--format=%(refname)") == "refs/heads/main"


def test_plain_push_and_fetch(clones):
    for clone, word in zip(clones, "ab", strict=True):
        clone("publish", "insight", word)
        clone("sync")
        clone.project.git("push", "origin", REFS)
    for clone in clones:
        clone.project.git("fetch", "origin", f"{REFS}:{REFS}")
        assert len(clone("sync")["received"]) == 1
        assert clone.texts() == ["a", "b"]


def test_a_copied_memory_writes_under_its_own_name(clones):
    ada, bob = clones
    ada("publish", "insight", "shared")
    shutil.copytree(*(memory_of(shoal_home(os.environ), clone.project.root) for clone in clones))
    ada("publish", "insight", "a")
    bob("publish", "insight", "b")
    for clone in (ada, bob, ada):
        clone("sync", "origin")
    assert ada.texts() == bob.texts() == ["a", "b", "shared"]


def test_nothing_is_forced(clones):
    ada, _ = clones
    ada("publish", "insight", "a")
    (ref,) = ada("sync")["stored"]
    ada.project.git("push", "origin", f"main:{ref}")
    done = ada("sync", "origin", code=1)
    assert (list(done["skipped"]), done["pushed"], done["records"]) == ([ref], [], 1)
    assert ada.project.git("ls-remote", "origin", ref).split()[0] == ada.project.git("rev-parse", "main")


def test_a_wrong_remote(clones):
    ada, _ = clones
    missing = ada.text("sync", "./nowhere")
    assert (missing.code, missing.out) == (1, "")
    assert "git ls-remote failed" in missing.err
    assert "not the name" in ada.refusal("sync", " ")
