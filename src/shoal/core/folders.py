"""Shoal's home, and the folder that the user works in."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from platformdirs import user_state_path


def shoal_home(environ: Mapping[str, str]) -> Path:
    """The folder that holds all runs and memories."""
    return Path(environ.get("SHOAL_HOME") or user_state_path("shoal")).expanduser().resolve()


def current_folder() -> Path | None:
    """The current folder, or None if it has been removed."""
    try:
        return Path.cwd()
    except FileNotFoundError:
        return None


def is_current(repo: Path | str) -> bool:
    """Whether a command that is typed here would find `repo`, and not another repository inside it or none."""
    here = current_folder()
    above = (here, *here.parents) if here else ()
    return next((each for each in above if each == Path(repo) or os.path.lexists(each / ".git")), None) == Path(repo)


def git_from_anywhere(repo: Path | str) -> str:
    """The start of a git command that works on `repo` wherever it is typed."""
    return f"git -C {shlex.quote(os.fspath(repo))}"


def git_from_here(repo: Path | str) -> str:
    """The shortest start of a git command that works on `repo` if it is typed in the current folder."""
    return "git" if is_current(repo) else git_from_anywhere(repo)
