"""Finding and reading the user's checkout. Nothing here writes to it."""

from pathlib import Path

from shoal.core.errors import UsageError
from shoal.gitstore.command import GitError, git


def locate(folder: Path) -> tuple[Path, str]:
    """The root of the repository that holds `folder`, and the way from there to it. A plain folder is its own root."""
    folder = folder.expanduser().resolve()
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder.")
    try:
        root = Path(git(folder, "rev-parse", "--show-toplevel"))
    except GitError as error:
        if "not a git repository (or any" in error.message:
            return folder, ""
        raise UsageError(error.message, "Shoal needs a checkout that git can read.") from error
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


def checked_out_branches(root: Path) -> set[str]:
    lines = git(root, "worktree", "list", "--porcelain").splitlines()
    return {line.removeprefix("branch refs/heads/") for line in lines if line.startswith("branch ")}
