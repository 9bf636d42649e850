"""Which parts of the user's checkout, outside git, every workspace borrows, and which it may not see."""

import posixpath
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.core.work import SUBMODULE
from shoal.git.checkout import ignored_paths
from shoal.git.tree import Tree
from shoal.judge.held_out.files import hidden_paths
from shoal.run.start.submodules import secrets_in_submodules
from shoal.run.start.uncommitted import included_paths

_DEPENDENCY_FOLDERS = (".venv", "venv", "node_modules", ".tox")
_OF_YARN = (".pnp.cjs", ".pnp.loader.mjs", ".pnp.data.json", ".yarn/cache", ".yarn/unplugged", ".yarn/install-state.gz")


def shared_paths(config: Config, root: Path, subfolder: str, start: Tree) -> list[str]:
    submodules = [path for path, entry in start.walk() if entry.mode == SUBMODULE and (root / path / ".git").exists()]
    if config.share is not None:
        return [*submodules, *dict.fromkeys(_checked(path, root, subfolder, start) for path in config.share)]
    if config.setup:  # It will want to make these folders itself.
        return submodules
    nearby = [posixpath.join(folder, name) for folder in ("", subfolder) for name in _DEPENDENCY_FOLDERS]
    ignored = [path for path in ignored_paths(root) if posixpath.basename(path) in _DEPENDENCY_FOLDERS]
    found = (path for path in dict.fromkeys(nearby + ignored) if (root / path).is_dir() and not _tracked(path, start))
    above = dict.fromkeys(map(str, (PurePosixPath(subfolder), *PurePosixPath(subfolder).parents)))
    yarns = (posixpath.normpath(f"{folder}/{name}") for folder in above for name in _OF_YARN)
    return [*submodules, *found, *(path for path in yarns if (root / path).exists() and not _tracked(path, start))]


def paths_to_hide(checkout: Path, subfolder: str, home: Path, config: Config, shared: Sequence[str]) -> list[Path]:
    """What no command of a run may see: Shoal's home, the held-out files, and secrets in shared submodules."""
    secrets = secrets_in_submodules(checkout, shared, included_paths(checkout, subfolder, config))
    return [home, *hidden_paths(config, checkout), *secrets]


def _checked(given: str, root: Path, subfolder: str, start: Tree) -> str:
    spellings = [posixpath.normpath(posixpath.join(folder, given.strip())) for folder in (subfolder, "")]
    path = next((path for path in spellings if (root / path).exists()), None)
    if path is None:
        raise UsageError(f"share names {given}, which is not in {root}.")
    if path.startswith("/") or path.split("/")[0] in ("..", ".", ".git"):
        raise UsageError(f"share names {given}, which is not a path inside the checkout.", "For that, use --read.")
    if _tracked(path, start):
        raise UsageError(f"share names {given}, which git tracks or which holds tracked files.", "Name ignored paths.")
    return path


def _tracked(path: str, start: Tree) -> bool:
    return start.file(path) is not None or start.blocks(path)
