"""The user's checked-out submodules, which workspaces borrow as they are on disk."""

import os
import shlex
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path

from shoal.core.errors import UsageError
from shoal.core.text import listed
from shoal.git.checkout import ignored_paths, submodule_paths, uncommitted_paths
from shoal.git.command import git, resolve
from shoal.run.start.secret_files import has_secret_name, looks_secret
from shoal.workspace.checkout.ignore import ALWAYS_IGNORED, Ignores

_MOST_FILES_READ = 2000
"""How many files of one ignored folder are read. The rest go by their names."""
_LARGEST_READ = 2**20
_INSTALLED = Ignores().within("", [*ALWAYS_IGNORED, "node_modules/", "site-packages/"])
"""Packages ship certificates and sample keys, and break without them."""


def submodule_notes(root: Path, commit: str, named: Collection[str]) -> list[str]:
    """Notes on the submodules. Raises unless each is as `commit` has it: a check would pass on what a result lacks."""
    notes, shown, hidden = [], [], []
    for module, recorded in _recorded(root, commit):
        folder, there = root / module, f"git -C {shlex.quote(str(root / module))}"
        if (found := resolve(folder, "HEAD") or "no commit") != recorded:
            raise UsageError(
                f"The submodule {module} is at {found[:12]}, and the run's starting commit records {recorded[:12]}. "
                "Checks would use files that the result does not have.",
                f"Commit the submodule as it is, or run `{there} checkout {recorded}`.",
            )
        tracked, untracked = ([f"{module}/{path}" for path in paths] for paths in uncommitted_paths(folder))
        if edited := [path for path in tracked if path not in named]:
            raise UsageError(
                f"The submodule {module} has uncommitted edits, which checks would use and the result would not have: "
                f"{listed(edited)}.",
                f"Commit them there and then commit the submodule, or run `{there} stash`. "
                "To use one all the same, add --include PATH.",
            )
        secrets = [path for path in (f"{module}/{each}" for each in _secrets(folder)) if path not in named]
        hidden += secrets
        shown += [path for path in (*tracked, *untracked) if path not in secrets]
    if shown:
        notes.append(f"Agents see submodules as they are on disk, with uncommitted files: {listed(shown)}.")
    if hidden:
        notes.append(
            f"These look like secrets, and are hidden from agents: {listed(hidden)}. --include PATH shows one."
        )
    return notes


def secrets_in_submodules(root: Path, shared: Iterable[str], named: Collection[str]) -> list[Path]:
    """The untracked and ignored files that a sandbox must hide."""
    outer = [path for path in shared if (root / path / ".git").exists()]
    modules = [*outer, *(f"{path}/{inner}" for path in outer for inner in submodule_paths(root / path))]
    paths = (f"{module}/{path}" for module in modules for path in _secrets(root / module))
    return [root / path for path in paths if path not in named]


def _recorded(root: Path, commit: str) -> Iterator[tuple[str, str]]:
    """The path and commit of each that is checked out. One is yielded before those inside it are looked for."""
    for row in git(root, "ls-tree", "-rdz", commit).split("\0"):
        about, _, path = row.partition("\t")
        if about.startswith("160000 ") and (root / path / ".git").exists() and not (root / path).is_symlink():
            yield path, (recorded := about.split()[2])
            yield from ((f"{path}/{inner}", oid) for inner, oid in _recorded(root / path, recorded))


def _secrets(module: Path) -> Iterator[str]:
    # The settings of a clone that has its own .git can hold a password.
    for top in (*uncommitted_paths(module)[1], *ignored_paths(module), ".git/config"):
        files = _files(module, top.removesuffix("/"))
        for path in islice(files, _MOST_FILES_READ):
            is_small = (module / path).stat().st_size <= _LARGEST_READ
            if has_secret_name(path) or (is_small and looks_secret(module, path, is_tracked=False)):
                yield path
        yield from filter(has_secret_name, files)


def _files(module: Path, top: str) -> Iterator[str]:
    """The regular files at and below `top`."""
    place = module / top
    if os.path.islink(place) or _INSTALLED.cover(f"{top}/" if os.path.isdir(place) else top):
        return
    if os.path.isfile(place):
        yield top
    elif os.path.isdir(place) and os.access(place, os.R_OK):
        for name in sorted(os.listdir(place)):
            yield from _files(module, f"{top}/{name}")
