"""Finding the installed reference program under all its names, and refusing one that cannot be hidden."""

import filecmp
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import pygit2

from shoal.core.errors import UsageError
from shoal.core.text import one_line
from shoal.git.command import GitError, git_path

_SYSTEM_FOLDERS = ("/usr/local/bin", "/usr/local/sbin", "/usr/bin", "/usr/sbin", "/bin", "/sbin")
_NEEDED = ("bash", "sh", "/bin/sh", "env", "git", "bwrap", "cat", "chmod", "cp", "mkdir", "rm", "timeout")


def find_original(program: str, checkout: Path, environ: Mapping[str, str]) -> list[Path]:
    """The real path of the program, then those of its hard links and exact copies in the folders of programs."""
    folders = [folder for folder in environ.get("PATH", os.defpath).split(":") if os.path.isabs(folder)]
    real = _locate(program, folders)
    for name in (*_NEEDED, sys.executable):
        if (needed := shutil.which(name, path=":".join(folders))) and _is_same(real, needed):
            raise UsageError(
                f"The reference program {program} cannot be hidden from agents: it is the same file as {needed}, "
                "which the shell or Shoal needs.",
                "Choose another program, or name a separate build of it by its absolute path.",
            )
    if real.is_relative_to(checkout.resolve()) or _is_in_history(real, checkout):
        raise UsageError(
            f"The reference program {real} is in the repository or its git history, where agents could read it.",
            "Keep it outside, and start from a repository that never held it.",
        )
    return list(dict.fromkeys([real, *_twins(real, [*folders, *_SYSTEM_FOLDERS, str(real.parent)])]))


def _locate(program: str, folders: list[str]) -> Path:
    places = [program] if os.path.isabs(program) else [os.path.join(folder, program) for folder in folders]
    files = [place for place in places if os.path.isfile(place)]
    if not files:
        where = "a file" if os.path.isabs(program) else "on PATH"
        raise UsageError(
            f"The reference program {one_line(program)!r} is not {where}.",
            "Install it, and give reference.program its name or absolute path, with no arguments.",
        )
    found = next((file for file in files if os.access(file, os.X_OK)), None)
    if not found:
        raise UsageError(f"The reference program {files[0]} is not executable.", "Run `chmod +x` on it.")
    if not os.access(found, os.R_OK):
        raise UsageError(f"The reference program {found} cannot be read.", "Shoal runs a copy, so it must read it.")
    return Path(found).resolve()


def _twins(real: Path, folders: list[str]) -> Iterator[Path]:
    for folder in sorted(set(map(os.path.realpath, folders))):
        with suppress(OSError):
            yield from (Path(item).resolve() for item in list(os.scandir(folder)) if _is_same(real, item.path))


def _is_same(real: Path, other: str) -> bool:
    try:
        return real.samefile(other) or filecmp.cmp(real, other, shallow=False)
    except OSError:
        return False


def _is_in_history(real: Path, checkout: Path) -> bool:
    try:
        # Only the objects are opened, since libgit2 refuses a repository with reftable or a newer extension.
        return pygit2.hashfile(str(real)) in pygit2.Odb(str(git_path(checkout, "objects")))
    except (GitError, pygit2.GitError):
        return False
