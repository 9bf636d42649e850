"""A new run's starting commit, taken from the user's checkout into the run's own repository."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from shoal.core.config import Config
from shoal.core.errors import UsageError
from shoal.core.text import counted, listed
from shoal.gitstore.command import GitError, git, resolve
from shoal.gitstore.objects import make_commit
from shoal.gitstore.store import TRUNK_REF, create_repository
from shoal.run.checkout import uncommitted_paths
from shoal.workspace.ignore import ALWAYS_IGNORED, Ignores

_MOST_FILES_IN_PLAIN_FOLDER = 2000
_MOST_UNCOMMITTED = 20_000
_LIKELY_SECRETS = (".env", ".env.*", "!.env.example", "!.env.sample", "*.pem", "id_rsa", "id_ed25519", ".netrc")


@dataclass
class Intake:
    start: str
    head: str
    notes: list[str] = field(default_factory=list)


def ensure_repository(root: Path) -> bool:
    """Make a plain folder a repository, because a branch needs one. Whether that was necessary."""
    if (root / ".git").exists():
        return False
    if root == Path.home() or next(islice(_project_files(root), _MOST_FILES_IN_PLAIN_FOLDER, None), None):
        raise UsageError(
            f"{root} is not a git repository, and holds too much to be taken for a new project.",
            "Run `git init` there, or point --repo at the project.",
        )
    git(root, "init", "--quiet")
    return True


def take_start(root: Path, home: Path, store: Path, config: Config, from_ref: str | None) -> Intake:
    if git(root, "rev-parse", "--show-object-format") != "sha1":
        raise UsageError(f"{root} uses SHA-256 object ids, and Shoal reads only SHA-1 repositories.")
    head = resolve(root, from_ref or "HEAD") or ""
    if from_ref and not head:
        raise UsageError(f"--from {from_ref} is not a commit of {root}.")
    create_repository(store)
    if head:
        try:
            git(store, "fetch", "--quiet", "--no-tags", "--update-shallow", str(root), f"{head}:{TRUNK_REF}")
        except GitError as error:
            raise UsageError(error.message, "In a partial clone, fetch the missing objects first.") from error
    intake = Intake(head, head)
    included = _choose_uncommitted(root, home, config, intake, leave=bool(from_ref) or config.uncommitted == "leave")
    if included or not head:
        intake.start = _commit_files(root, store, head, included)
    if included and intake.start != head:
        intake.notes.append(f"Your uncommitted changes are the branch's first commit: {listed(included)}.")
    return intake


def _choose_uncommitted(root: Path, home: Path, config: Config, intake: Intake, leave: bool) -> list[str]:
    tracked, untracked = uncommitted_paths(root)
    own = [f"/{home.relative_to(root)}/"] if home.is_relative_to(root) else []
    shared = [f"/{path.removeprefix('./')}" for path in config.share or ()]
    environments = [f"/{path.removesuffix('pyvenv.cfg')}" for path in untracked if path.endswith("/pyvenv.cfg")]
    clutter = Ignores().within("", [*ALWAYS_IGNORED, *config.ignore, *own, *shared, *environments])
    secrets = Ignores().within("", _LIKELY_SECRETS)
    included: list[str] = []
    left: list[str] = []
    for path in dict.fromkeys([*tracked, *(path for path in untracked if not clutter.cover(path))]):
        is_large = (root / path).is_file() and (root / path).lstat().st_size > config.limits.file_size
        is_secret = secrets.cover(path) and path not in tracked
        (left if leave or is_large or is_secret or path.endswith("/") else included).append(path)
    if left:
        intake.notes.append(f"These uncommitted files are not part of the run: {listed(left)}.")
    if len(included) > _MOST_UNCOMMITTED:
        raise UsageError(
            f"{root} has {counted(len(included), 'uncommitted file')}, such as {listed(included, 3)}.",
            "Commit them, ignore them, or use --set uncommitted=leave.",
        )
    return included


def _commit_files(root: Path, store: Path, head: str, paths: list[str]) -> str:
    """Git reads the files as the user's config says, but writes only to the run's repository."""
    index = store / "intake-index"
    env = {"GIT_INDEX_FILE": str(index), "GIT_OBJECT_DIRECTORY": str(store / "objects")}
    plain = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false")
    git(root, *plain, "read-tree", head or "--empty", env=env)
    # What is gone goes first, so that a file can take a folder's place.
    ordered = sorted(paths, key=lambda path: (root / path).is_symlink() or (root / path).is_file())
    names = b"".join(os.fsencode(path) + b"\0" for path in ordered)
    git(root, *plain, "update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=names, env=env)
    tree = git(root, *plain, "write-tree", env=env)
    index.unlink()
    if head and tree == git(store, "rev-parse", f"{head}^{{tree}}"):
        return head
    message = "Uncommitted changes at the start of the run" if head else "Files at the start of the run"
    commit = make_commit(tree, head, "shoal", int(time.time()), message)
    git(store, "hash-object", "-w", "-t", "commit", "--stdin", stdin=commit.data)
    git(store, "update-ref", TRUNK_REF, commit.oid)
    git(store, "repack", "-d", "-n", "--quiet", "--no-write-bitmap-index")
    return commit.oid


def _project_files(root: Path) -> Iterator[str]:
    for _, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name not in (".venv", "venv", "node_modules")]
        yield from names
