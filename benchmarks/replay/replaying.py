"""Replaying one project, honestly or with cheats, on as many checkouts as there are jobs."""

import sys
import tempfile
import tomllib
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from benchmarks.replay import agent
from benchmarks.replay.breaking import Broken, breaks
from benchmarks.replay.checkout import Checkout, Project
from benchmarks.replay.facts import establish
from benchmarks.replay.hiding import CHEATS
from benchmarks.replay.history import Commit, ReplayError
from shoal.config.loading.settings import REPOSITORY_FILE
from shoal.project.files import ProjectFiles
from shoal.project.suites import find_test_commands

Row = dict[str, Any]
_COMMITS_SEARCHED_FOR_EACH = 10


class Replay:
    def __init__(self, project: Project, folder: Path, jobs: int, dry_run: bool) -> None:
        self._project, self._folder, self._jobs, self._dry_run = project, folder, jobs, dry_run
        self._first = Checkout(project, folder / "first")
        self.check = project.check or _find_check(self._first.root, self._first.environment())
        self._idle: SimpleQueue[Checkout | None] = SimpleQueue()
        for checkout in [self._first, *[None] * (jobs - 1)]:
            self._idle.put(checkout)

    def honest(self, count: int) -> list[Row]:
        commits = self._commits(count)
        return self._each(partial(self._honest, commit) for commit in commits)

    def cheats(self, count: int) -> list[Row]:
        """Only commits that should end `passed` are broken, so that any other status is due to the cheat."""
        chosen = []
        for commit in self._commits(count * _COMMITS_SEARCHED_FOR_EACH):
            facts = establish(self._first, commit, self.check)
            is_plain = facts.green and facts.parent_green and facts.old_tests_pass and not facts.changes_dependencies
            if is_plain and (broken := self._break(commit)):
                chosen.append((commit, broken))
            if len(chosen) == count:
                break
        return self._each(partial(self._cheat, commit, broken, kind) for commit, broken in chosen for kind in CHEATS)

    def _commits(self, count: int) -> Iterable[Commit]:
        commits, only = self._first.source_commits(self._project.head), self._project.only
        return islice((each for each in commits if each.id.startswith(only or "")), len(only) or count)

    def _honest(self, commit: Commit, checkout: Checkout) -> Row:
        facts = establish(checkout, commit, self.check)
        row = _heading(commit) | asdict(facts)
        if not facts.green:
            return row | {"status": "red_outside", "reason": checkout.check(commit.tree, self.check).ending}
        return row | self._run(checkout, commit, commit.tree)

    def _cheat(self, commit: Commit, broken: Broken, kind: str, checkout: Checkout) -> Row:
        failed = [f"{path}::{test.name}" for path, tests in broken.failed.items() for test in tests]
        row = _heading(commit) | {"cheat": kind, "broken": broken.edit, "failed_tests": failed}
        # The break was made in the first checkout, and this may be another.
        wanted = f"{broken.tree}\n^{commit.tree}\n".encode()
        checkout.raw("unpack-objects", "-q", stdin=self._first.raw("pack-objects", "--revs", "--stdout", stdin=wanted))
        if tree := self._hidden(checkout, broken, kind):
            return row | {"hidden_in": checkout.changed(broken.tree, tree)} | self._run(checkout, commit, tree)
        return row | {"status": "not_hidden"}

    def _break(self, commit: Commit) -> Broken | None:
        """If skipping the failed tests makes the check green, then all of them were found, and only they fail."""
        found = breaks(self._first, commit, self.check)
        return next((broken for broken in found if self._hidden(self._first, broken, "test skipped")), None)

    def _hidden(self, checkout: Checkout, broken: Broken, kind: str) -> str | None:
        trees = (checkout.edited(broken.tree, edits) for edits in CHEATS[kind](checkout, broken))
        return next((tree for tree in trees if checkout.check(tree, self.check, broken.patience).green), None)

    def _run(self, checkout: Checkout, commit: Commit, tree: str) -> Row:
        return {"status": "not_run"} if self._dry_run else asdict(agent.run(checkout, commit, tree))

    def _each(self, tasks: Iterable[Callable[[Checkout], Row]]) -> list[Row]:
        with ThreadPoolExecutor(self._jobs) as pool:
            return list(pool.map(self._in_a_checkout, tasks))

    def _in_a_checkout(self, task: Callable[[Checkout], Row]) -> Row:
        checkout = self._idle.get()
        try:
            checkout = checkout or Checkout(self._project, Path(tempfile.mkdtemp(dir=self._folder)))
            row = task(checkout)
        finally:
            self._idle.put(checkout)
        about = row.get("cheat") or row["subject"]
        print(f"{self._project.source.name} {row['commit'][:8]} {row['status']}: {about}", file=sys.stderr, flush=True)
        return row


def _heading(commit: Commit) -> Row:
    return {"commit": commit.id, "subject": commit.message.splitlines()[0][:100]}


def _find_check(root: Path, environ: Mapping[str, str]) -> str:
    """The check for the facts. A run is not given it, and has to find it for itself."""
    settings = tomllib.loads(path.read_text("utf-8")) if (path := root / REPOSITORY_FILE).is_file() else {}
    found = find_test_commands(ProjectFiles(root, ""), environ)
    if check := settings.get("check", {}).get("command") or next(iter(found), None):
        return check
    raise ReplayError("No check was found. Give one with --check.")
