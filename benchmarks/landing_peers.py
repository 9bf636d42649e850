"""The first changes of a workload, landed by the git command line and by libgit2."""

import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import pygit2

from benchmarks.workload import Edit, Workload

_ENVIRONMENT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
_SETTINGS = ("-c", "user.name=peer", "-c", "user.email=peer@shoal.invalid", "-c", "gc.auto=0")


def _git(folder: Path, *arguments: str, check: bool = True) -> bool:
    environment = {"PATH": os.environ["PATH"], **_ENVIRONMENT}
    done = subprocess.run(
        ["git", *_SETTINGS, *arguments], cwd=folder, env=environment, capture_output=True, check=check
    )
    return done.returncode == 0


def _edits(workload: Workload, count: int) -> Iterator[Edit]:
    """As in the main run, every submitter's first change is made on the starting commit."""
    return (workload.next_edit(0) for _ in range(count))


def git_cli_rate(start: Path, workload: Workload, count: int, folder: Path) -> float:
    """Commit, pull --rebase, push. Putting the clone back on the stale base is not timed."""
    _git(folder, "clone", "--quiet", "--bare", str(start), "cli.git")
    _git(folder, "clone", "--quiet", "cli.git", "cli")
    clone, seconds, landed = folder / "cli", 0.0, 0
    _git(clone, "tag", "start")
    for edit in _edits(workload, count):
        _git(clone, "reset", "--quiet", "--hard", "start")
        began = time.perf_counter()
        for path, data in edit.files.items():
            (clone / path).write_bytes(data)
        _git(clone, "commit", "--quiet", "--message=Change", "--", *edit.files)
        if _git(clone, "pull", "--quiet", "--rebase", check=False):
            landed += _git(clone, "push", "--quiet")
        else:
            _git(clone, "rebase", "--abort")
        seconds += time.perf_counter() - began
    assert landed == workload.landed
    return landed / seconds


def libgit2_rate(start: Path, workload: Workload, count: int, folder: Path) -> float:
    """`merge_trees`, then a loose commit, with no fsync."""
    _git(folder, "clone", "--quiet", "--bare", str(start), "libgit2.git")
    repository = pygit2.Repository(str(folder / "libgit2.git"))
    who = pygit2.Signature("peer", "peer@shoal.invalid")
    base, landed = repository.head.peel(pygit2.Tree), 0
    began = time.perf_counter()
    for edit in _edits(workload, count):
        theirs = base
        for path, data in edit.files.items():
            theirs = _with_file(repository, theirs, path, repository.create_blob(data))
        head = repository.head.peel(pygit2.Commit)
        merged = repository.merge_trees(base, head.tree, theirs)
        if not merged.conflicts:
            repository.create_commit("HEAD", who, who, "Change", merged.write_tree(repository), [head.id])
            landed += 1
    seconds = time.perf_counter() - began
    assert landed == workload.landed
    return landed / seconds


def _with_file(repository: pygit2.Repository, tree: pygit2.Tree, path: str, blob: pygit2.Oid) -> pygit2.Tree:
    name, _, rest = path.partition("/")
    builder = repository.TreeBuilder(tree)
    if rest:
        builder.insert(name, _with_file(repository, tree[name], rest, blob).id, pygit2.enums.FileMode.TREE)
    else:
        builder.insert(name, blob, pygit2.enums.FileMode.BLOB)
    return repository[builder.write()]
