"""Finding and reading the user's checkout. Nothing here writes to it."""

import os
from contextlib import suppress
from pathlib import Path

from shoal.core.errors import UsageError
from shoal.core.folders import current_folder
from shoal.git.command import GitError, git, resolve, top_level

_OPERATIONS = {
    "rebase-merge": "a rebase",
    "rebase-apply/applying": "git am",
    "rebase-apply": "a rebase",
    "MERGE_HEAD": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
    "sequencer": "a cherry-pick or revert",
    "BISECT_LOG": "a bisection",
}


def locate(folder: Path) -> tuple[Path, str]:
    """The root of the repository that holds `folder`, and the way from there to it. A plain folder is its own root."""
    if not (folder.expanduser().is_absolute() or current_folder()):
        raise UsageError("The current folder has been removed.", "Change to another, or give --repo a full path.")
    folder = folder.expanduser().resolve()
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder.")
    try:
        root = top_level(folder)
    except GitError as error:
        if "not a git repository (or any" in error.message:
            return folder, ""
        bare = " For a bare repository, `git worktree add FOLDER` makes one." * ("in a work tree" in error.message)
        raise UsageError(error.message, f"Shoal needs a checkout that git can read.{bare}") from error
    if not folder.is_relative_to(root) or not (root / ".git").exists():
        raise UsageError(
            f"The repository at {folder} keeps its files in {root} (core.worktree), and Shoal works only in a "
            "checkout that has its own .git.",
            "Make one with `git worktree add FOLDER`, and run Shoal there.",
        )
    return root, "/".join(folder.relative_to(root).parts)


def uncommitted_paths(root: Path) -> tuple[list[str], list[str]]:
    """Tracked paths that differ from HEAD, and untracked ones. A nested repository ends in a slash."""
    status = git(root, "status", "--porcelain", "-z", "--untracked-files=all", "--no-renames", "--ignore-submodules")
    rows = [row for row in status.split("\0") if row]
    return [row[3:] for row in rows if row[:2] != "??"], [row[3:] for row in rows if row[:2] == "??"]


def ignored_paths(root: Path) -> list[str]:
    """Ignored files and folders, without what is inside the folders."""
    listing = git(root, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    outermost: list[str] = []
    for path in sorted(listing.split("\0")):
        if path and not (outermost and outermost[-1].endswith("/") and path.startswith(outermost[-1])):
            outermost.append(path)
    return [path.removesuffix("/") for path in outermost]


def conflicted_paths(root: Path) -> list[str]:
    return [row.partition("\t")[2] for row in git(root, "ls-files", "-z", "--unmerged").split("\0") if row]


def submodule_paths(root: Path) -> list[str]:
    """The submodules that are checked out, at any depth."""
    rows = git(root, "ls-files", "-z", "--stage").split("\0")
    paths = dict.fromkeys(row.partition("\t")[2] for row in rows if row.startswith("160000 "))
    modules = [path for path in paths if (root / path / ".git").exists() and not (root / path).is_symlink()]
    return [*modules, *(f"{path}/{inner}" for path in modules for inner in submodule_paths(root / path))]


def operation_in_progress(root: Path) -> str:
    """The operation that git has not finished, such as "a rebase". Empty if there is none."""
    folder = git(root, "rev-parse", "--absolute-git-dir")
    for name, words in _OPERATIONS.items():
        # With reftable, some of these are refs and no files.
        if os.path.exists(f"{folder}/{name}") or (name.endswith("_HEAD") and resolve(root, name)):
            return words
    return ""


def current_branch(root: Path) -> str:
    """The name of the branch that is checked out. Empty if HEAD is detached."""
    with suppress(GitError):
        return git(root, "symbolic-ref", "--quiet", "HEAD").removeprefix("refs/heads/")
    return ""


def checked_out_branches(root: Path) -> set[str]:
    lines = git(root, "worktree", "list", "--porcelain").splitlines()
    return {line.removeprefix("branch refs/heads/") for line in lines if line.startswith("branch ")}
