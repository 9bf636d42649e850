"""Commits, as the edits that they made and the trailers that say whose they are."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pygit2

from shoal.core.work import Entry
from shoal.git.command import git, git_path

_TRAILER = re.compile(r"^Shoal-([\w-]+): (.+)$", re.MULTILINE)


class Edit(NamedTuple):
    """One file before and after a change."""

    old: Entry | None
    new: Entry | None


@dataclass
class CommitEdits:
    """One commit, with its edits by path and its trailers."""

    commit: str
    message: str
    edits: dict[str, Edit]

    def __post_init__(self) -> None:
        # Only the last paragraph is Shoal's own. An agent wrote those above it.
        above, _, last = self.message.strip().rpartition("\n\n")
        self.trailers: dict[str, str] = dict(_TRAILER.findall(last)) if above else {}
        self.subject, _, body = (above if self.trailers else self.message).partition("\n")
        self.body = body.strip()


def read_steps(repo: Path, after: str, tip: str) -> list[CommitEdits]:
    """The commits of `after..tip` but for merges, parents first. Plumbing only, so no driver of the user's runs."""
    commits = git(repo, "rev-list", "--no-merges", "--topo-order", "--reverse", tip, f"^{after}", "--").split()
    options = ("--stdin", "-r", "-z", "--raw", "--root", "--no-renames", "--no-abbrev", "--ignore-submodules=none")
    fields = iter(git(repo, "diff-tree", *options, stdin="".join(f"{each}\n" for each in commits).encode()).split("\0"))
    edits: dict[str, dict[str, Edit]] = {commit: {} for commit in commits}
    commit = ""
    for field in fields:
        if field.startswith(":"):
            old_mode, new_mode, old, new, _ = field[1:].split()
            edits[commit][next(fields)] = Edit(_entry(old_mode, old), _entry(new_mode, new))
        else:
            commit = field
    objects = pygit2.Odb(str(git_path(repo, "objects")))
    messages = (objects.read(commit)[1].partition(b"\n\n")[2].decode(errors="replace") for commit in commits)
    return [CommitEdits(commit, message, edits[commit]) for commit, message in zip(commits, messages, strict=True)]


def edits_by_path(steps: Iterable[CommitEdits]) -> dict[str, list[Edit]]:
    """Each path's edits, joined where they follow each other. It has several only if others changed it in between."""
    found: dict[str, list[Edit]] = {}
    for step in steps:
        for path, edit in step.edits.items():
            earlier = found.setdefault(path, [])
            joined = Edit(earlier.pop().old, edit.new) if earlier and earlier[-1].new == edit.old else edit
            if joined.old != joined.new:
                earlier.append(joined)
    return {path: edits for path, edits in found.items() if edits}


def _entry(mode: str, oid: str) -> Entry | None:
    return Entry(int(mode, 8), oid) if int(mode, 8) else None
