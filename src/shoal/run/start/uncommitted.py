import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.core.folders import current_folder
from shoal.core.text import counted, listed, one_line
from shoal.git.checkout import conflicted_paths, ignored_paths, uncommitted_paths
from shoal.git.command import git
from shoal.run.start.secret_files import looks_secret
from shoal.sandbox.mounts.paths import is_folder
from shoal.workspace.checkout.ignore import ALWAYS_IGNORED, Ignores

_MOST_INCLUDED = 20_000


@dataclass
class UncommittedChoice:
    """The user's uncommitted files that go into a run, and those that do not, by their paths from the root."""

    included: list[str] = field(default_factory=list)
    left: list[str] = field(default_factory=list)
    secrets: list[str] = field(default_factory=list)
    """The files that were asked for and look like secrets. Each is in `included` only if it was named itself."""


def choose(root: Path, subfolder: str, home: Path, config: Config, takes_all: bool) -> UncommittedChoice:
    tracked, untracked = uncommitted_paths(root)
    candidates = dict.fromkeys([*tracked, *_without_clutter(untracked, root, home, config)])
    named = _named_paths(root, subfolder, config.include)
    files = {path for path in named if path in candidates or _is_file(root / path)}
    folders = tuple(f"{path}/".lstrip("/") for path in named if path not in files or is_folder(root / path))
    # A file that git ignores is taken by its own name, and so is one whose changes git was told to overlook.
    candidates |= dict.fromkeys(path for path in sorted(files) if not _is_in_submodule(root, path))
    _refuse_unusable(root, folders, list(candidates))
    choice, in_head = UncommittedChoice(), set(tracked)
    for path in candidates:
        is_large = _is_file(root / path) and (root / path).lstat().st_size > config.limits.file_size
        if is_large and path in files:
            raise UsageError(f"--include names {path}, which is over limits.file_size.", "Raise that, or use --read.")
        is_wanted = (takes_all or path in files or path.startswith(folders)) and not (is_large or path.endswith("/"))
        if is_wanted and looks_secret(root, path, path in in_head):
            choice.secrets.append(path)
            is_wanted = path in files
        (choice.included if is_wanted else choice.left).append(path)
        if len(choice.included) > _MOST_INCLUDED:
            raise UsageError(
                f"{root} has over {counted(_MOST_INCLUDED, 'uncommitted file')}, such as {listed(choice.included, 3)}.",
                "Commit them, ignore them, or take fewer with --set uncommitted=leave and --include.",
            )
    return choice


def private_files(root: Path, subfolder: str, include: Sequence[str]) -> list[str]:
    """The files among `include` that go in only because they are named: secrets, and what git ignores."""
    files = [path for path in _named_paths(root, subfolder, include) if _is_file(root / path)]
    ignored = tuple(f"{path}/" for path in ignored_paths(root)) if files and (root / ".git").exists() else ()
    return [path for path in files if f"{path}/".startswith(ignored) or looks_secret(root, path, is_tracked=True)]


def refuse_conflicts(root: Path, choice: UncommittedChoice) -> None:
    if choice.included and (conflicted := sorted(set(conflicted_paths(root)).intersection(choice.included))):
        raise UsageError(
            f"These files have conflicts that are not resolved, so they cannot be included: {listed(conflicted)}.",
            "Resolve them first, or start from your last commit with --set uncommitted=leave.",
        )


def included_paths(root: Path, subfolder: str, config: Config) -> list[str]:
    """What `include` names, less what has gone since the run began."""
    paths = []
    for name in config.include:
        with suppress(UsageError):
            paths += _named_paths(root, subfolder, [name])
    return paths


def _without_clutter(untracked: list[str], root: Path, home: Path, config: Config) -> list[str]:
    own = [f"/{home.relative_to(root)}/"] if home.is_relative_to(root) else []
    shared = [f"/{path.removeprefix('./')}" for path in config.share or ()]
    environments = [f"/{path.removesuffix('pyvenv.cfg')}" for path in untracked if path.endswith("/pyvenv.cfg")]
    clutter = Ignores().within("", [*ALWAYS_IGNORED, *config.ignore, *own, *shared, *environments])
    return [path for path in untracked if not clutter.cover(path)]


def _named_paths(root: Path, subfolder: str, given: Sequence[str]) -> list[str]:
    """The paths of `given`, looked for from the run's folder, from the root, and from where Shoal was started."""
    paths = []
    for name in given:
        if not name.strip() or "\0" in name:
            raise UsageError("--include is empty, or holds a zero byte.", "Give it a path, or leave it out.")
        places = [_real(base / os.path.expanduser(name)) for base in (root / subfolder, root, current_folder() or root)]
        inside = ["/".join(place.relative_to(root).parts) for place in places if place.is_relative_to(root)]
        found = next((path for path in inside if os.path.lexists(root / path) or _is_committed(root, path)), None)
        if found is None or ".git" in found.lower().split("/"):
            raise UsageError(
                f"--include names {one_line(name)}, which is not a file or folder of the checkout {root}.",
                "For a path outside it, use --read.",
            )
        paths.append(found)
    return paths


def _refuse_unusable(root: Path, folders: Sequence[str], candidates: list[str]) -> None:
    for folder in filter(None, folders):
        if folder in candidates:
            raise UsageError(f"--include names {folder}, which is a repository of its own.", "Use --read for it.")
        if not any(path.startswith(folder) for path in candidates) and not _is_committed(root, folder):
            raise UsageError(
                f"--include names {folder}, which is empty or holds only ignored files.",
                "To show it to agents without committing it, use the `share` setting.",
            )


def _real(path: Path) -> Path:
    """`path` with links followed, except that a link which is named stays a link."""
    path = Path(os.path.normpath(path))
    return Path(os.path.realpath(path.parent), path.name)


def _is_file(path: Path) -> bool:
    return os.path.islink(path) or os.path.isfile(path)


def _is_in_submodule(root: Path, path: str) -> bool:
    return any((root / folder / ".git").exists() for folder in Path(path).parents[:-1])


def _is_committed(root: Path, path: str) -> bool:
    """Whether HEAD has `path`, even if it has been deleted since."""
    if not (root / ".git").exists():
        return False
    names = git(root, "cat-file", "--batch-check=%(objecttype)", stdin=os.fsencode(f"HEAD:{path}\n"))
    return names in ("blob", "tree", "commit")
