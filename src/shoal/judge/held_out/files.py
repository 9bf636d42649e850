"""The files of held-out checks, and making sure that agents have no other way to them."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.core.text import listed
from shoal.git.command import git, resolve
from shoal.git.objects import BLOB, make_object

MEGABYTES = 256
MOST_FILES = 20_000
_CLUTTER = (".git", "__pycache__", ".pytest_cache")
# Helpers and fixtures may rightly be the same as the repository's.
_HOLDS_TESTS = re.compile(r"(?<!conf)(?<!py)test|spec|\.slt$|(?<!pyproject)(?<!cargo)\.toml$", re.IGNORECASE)
_MOVE = "Keep held-out checks in a folder outside the repository, or in one that git ignores."


def hidden_paths(config: Config, checkout: Path) -> list[Path]:
    """What no sandbox may show. Raises UsageError if agents could read it all the same."""
    if not config.held_out.path:
        if config.held_out.score:
            raise UsageError("held_out.score has no data to measure on.", "Name its folder as held_out.path.")
        if config.held_out.command:
            raise UsageError("held_out.command has no files to run.", "Name their folder as held_out.path.")
        return []
    folder, checkout = Path(os.path.realpath(config.held_out.path)), checkout.resolve()
    if not folder.is_dir():
        raise UsageError(f"held_out.path names {folder}, which is not a folder.", "Name the folder of the checks.")
    if config.sandbox == "none":
        raise UsageError(
            'With sandbox = "none", agents could read the held-out checks.',
            "Use the sandbox, or remove [held_out] and run those checks yourself afterwards.",
        )
    if checkout.is_relative_to(folder):
        raise UsageError(f"held_out.path names {folder}, which holds the repository.", _MOVE)
    for key, entries in (("read", config.read), ("share", config.share or [])):
        if shown := [entry for entry in entries if Path(os.path.realpath(checkout / entry)).is_relative_to(folder)]:
            raise UsageError(f"`{key}` names {listed(shown)}, which is held out.", f"Remove it from `{key}`.")
    if folder.is_relative_to(checkout):
        _require_ignored(checkout, str(folder.relative_to(checkout)))
    # Another repository around the folder may be shown, and its history may hold the files.
    return [folder, *(above / ".git" for above in folder.parents if above != checkout and (above / ".git").exists())]


def _require_ignored(checkout: Path, inner: str) -> None:
    literal = {"GIT_LITERAL_PATHSPECS": "1"}
    for option, verb in (("--cached", "tracks"), ("--others", "does not ignore")):
        if names := git(checkout, "ls-files", "-z", option, "--exclude-standard", "--", inner, env=literal):
            files = listed(filter(None, names.split("\0")), 3)
            raise UsageError(f"Agents could read the held-out checks, because git {verb} {files}.", _MOVE)
    if resolve(checkout, "HEAD") and (
        commit := git(checkout, "rev-list", "-1", "--full-history", "HEAD", "--", inner, env=literal)
    ):
        raise UsageError(
            f"Agents could read the held-out checks, because {inner} is in the history, at commit {commit[:10]}.",
            "Hold out checks that were never committed, in another folder.",
        )


def read_files(folder: Path) -> dict[str, bytes]:
    """The held-out files, by their paths in `folder`."""
    files: dict[str, bytes] = {}
    room = MEGABYTES * 2**20
    try:
        for path in _walk(folder):
            room -= path.stat().st_size
            if room < 0 or len(files) == MOST_FILES:
                limit = f"{MEGABYTES} MB and {MOST_FILES:,} files"
                raise UsageError(f"The held-out checks in {folder} are beyond the limit of {limit}.", "Use fewer.")
            files[str(path.relative_to(folder))] = path.read_bytes()
    except OSError as error:
        raise UsageError(f"The held-out file {error.filename} cannot be read: {error.strerror}.") from None
    if not files:
        raise UsageError(f"held_out.path names {folder}, which holds no file.", "Name the folder of the checks.")
    return files


def _walk(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name in _CLUTTER:
            continue
        if path.is_symlink() or not (path.is_dir() or path.is_file()):
            raise UsageError(
                f"The held-out {path} is a symlink or a special file, and what it leads to would not be hidden.",
                "Put the real file in its place.",
            )
        yield from _walk(path) if path.is_dir() else [path]


def require_unseen(files: Mapping[str, bytes], repository: Path, start: str) -> None:
    """Refuse checks that the history of `start` holds under any name, as it does after they were moved out."""
    names = {
        make_object(BLOB, data).oid: path
        for path, data in files.items()
        if data.strip() and _HOLDS_TESTS.search(Path(path).name)
    }
    found = git(repository, "cat-file", "--batch-check", stdin="".join(f"{oid}\n" for oid in names).encode())
    if " blob " not in found:  # The usual case, which spares a walk through all of history.
        return
    for line in git(repository, "rev-list", "--objects", "--missing=allow-any", start).split("\n"):
        oid, _, path = line.partition(" ")
        if oid in names:
            raise UsageError(
                f"Agents could read the held-out {names[oid]}: the repository or its history has it as {path}.",
                "Hold out only checks that were never in the repository.",
            )
