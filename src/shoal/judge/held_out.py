"""Checks that no agent can read. Only counts leave this module: no name of a test, and nothing that one printed."""

import asyncio
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from hashlib import sha1
from pathlib import Path

from shoal.core.config import Config
from shoal.core.errors import ToolError, UsageError
from shoal.core.protocols import Workspace, Workspaces
from shoal.core.text import counted, encode, one_line
from shoal.core.work import Change
from shoal.gitstore.store import Store
from shoal.gitstore.tree import Tree
from shoal.journal.codec import dump
from shoal.journal.events import HeldOutScored, Noted
from shoal.journal.writer import Journal
from shoal.judge.cases.suite import Suite
from shoal.judge.held_out_files import hidden_paths, read_files, require_unseen
from shoal.judge.trial import Trial, Trials, promises_report
from shoal.workspace.reference import Reference

__all__ = ["HeldOut", "hidden_paths"]

_PLACE = "/tmp/shoal-held-out"
"""In a copy's scratch folder, as the sandbox shows it."""
_NOT_FOUND = (126, 127)
_SETTINGS_THAT_MATTER = {"cases", "reference", "setup", "share", "read", "env"}


class HeldOut:
    def __init__(
        self,
        config: Config,
        journal: Journal,
        store: Store,
        workspaces: Workspaces,
        reference: Reference | None,
        start: str,
    ) -> None:
        """`workspaces` have no network."""
        self._config, self._journal, self._store, self._start = config, journal, store, start
        folder, command = Path(config.held_out.path or ""), config.held_out.command
        if not command and not config.cases.program:
            raise UsageError(
                f"Nothing says how to run the held-out checks in {folder}.",
                'Set held_out.command, as in "pytest -q {held_out}", or cases.program if they are cases.',
            )
        files = read_files(folder)
        require_unseen(files, store.path, start)
        self._suite = None if command else Suite(config.cases, files, str(folder), reference, config.check.timeout)
        if command:
            workspaces = _Supplied(workspaces, files, [path for path in files if os.access(folder / path, os.X_OK)])
        check = config.check.model_copy(update={"command": command and command.replace("{held_out}", _PLACE)})
        self._trials = Trials(check, workspaces, self._suite)
        self._turn = asyncio.Lock()

        settings = config.model_dump(mode="json", include=_SETTINGS_THAT_MATTER)
        contents = {path: sha1(data).hexdigest() for path, data in files.items()}
        self._version = sha1(encode(dump([command, config.check.timeout, settings, contents]))).hexdigest()[:12]
        self._last = journal.last(HeldOutScored)
        self._scored: dict[str, HeldOutScored] = {}
        roster = ""
        for event in journal.events(HeldOutScored):
            if event.key.startswith(f"{self._version}/"):
                _, tree, roster = event.key.split("/")
                self._scored[tree] = event
        self._roster = set(store.read(roster).decode().split()) if roster else set()
        """A digest of the name of each test that the command has ever reported. One that vanishes still counts."""

    async def score(self, commit: str, tree: Tree) -> None:
        """Leave a `HeldOutScored` for `commit` as the journal's last."""
        async with self._turn:
            if known := self._scored.get(tree.oid):
                passed, total, problem = known.tests_passed, known.tests_total, known.problem
            else:
                passed, total, problem = await self._measure(tree, commit == self._start)
            roster = self._store.save("\n".join(sorted(self._roster)).encode()) if self._roster else ""
            key, total = f"{self._version}/{tree.oid}/{roster}", max(total, len(self._roster))
            if not self._last or (self._last.commit, self._last.key) != (commit, key):
                event = HeldOutScored(key=key, commit=commit, tests_passed=passed, tests_total=total, problem=problem)
                self._last = self._scored[tree.oid] = event
                await self._journal.commit(event)

    async def follow(self, best: Callable[[], tuple[str, Tree]]) -> None:
        """Score what `best` gives from time to time, until cancelled."""
        while True:
            await asyncio.sleep(self._config.held_out.every)
            await self.score(*best())

    async def _measure(self, tree: Tree, is_start: bool) -> tuple[int, int, str]:
        """How many pass, of how many, and what else the user should know."""
        if is_start:  # Nothing else is going on yet, and it can take minutes.
            self._journal.add(Noted(text="Scoring the held-out checks."))
        try:
            trial = await self._trials.check(Change(self._start, self._store.tree(self._start).diff(tree)), True)
        except ToolError:  # Its text may name a held-out file.
            trial = Trial(1, "", "the checks could not be put in place")
        if is_start and not self._last:
            self._require_runnable(trial)
        results = trial.results
        if self._suite:
            return len(results.passing) if results else 0, len(self._suite.names), trial.problem
        if results is None:
            if trial.problem or self._roster or promises_report(self._config.held_out.command or ""):
                return 0, 1, trial.problem or f"the command exits with {trial.code} and writes no test report"
            return int(trial.code == 0), 1, "the command gives only an exit code"
        names = results.passing | results.failing.keys() | results.skipped
        self._roster |= _digests(names - results.unloaded - {"(unnamed)"})
        problem = trial.problem
        if results.unloaded:
            problem = f"{counted(len(results.unloaded), 'module')} could not be loaded, so the total may be too low"
        elif missing := len(self._roster - _digests(names - results.skipped)):
            problem = f"{counted(missing, 'test')} did not run"
        elif not problem and not results.failing and (trial.code or not names):
            problem = f"the command exits with {trial.code}" if names else "no test ran"
        return len(results.passing), max(len(names), 1), problem

    def _require_runnable(self, trial: Trial) -> None:
        ending = one_line(" ".join(trial.output.strip().splitlines()[-3:]), 400)
        if trial.problem.startswith("the setup command"):
            raise UsageError(
                f"The setup command fails where the held-out checks run: {ending or trial.problem}",
                "There is never a network there. Install what it fetches beforehand, and `share` that folder.",
            )
        missing = trial.code in _NOT_FOUND or re.search(r"No module named '?pytest\b", trial.output)
        if missing and not trial.results and not self._config.check.may_be_missing:
            raise UsageError(
                f"The held-out command cannot be run: {ending}",
                "Put it on PATH. If the agents are meant to create it, add --set check.may_be_missing=true.",
            )


class _Supplied:
    """Workspaces that get the held-out files in their scratch folder, which is removed with them."""

    def __init__(self, workspaces: Workspaces, files: Mapping[str, bytes], programs: list[str]) -> None:
        self._workspaces, self._files, self._programs = workspaces, files, programs

    async def open(self, owner: str, change: Change, shared: bool = False, setup: bool = True) -> Workspace:
        copy = await self._workspaces.open("", change, shared, setup)
        try:
            for path, data in self._files.items():
                await copy.write(f"{_PLACE}/{path}", data)
            if self._programs:
                lines = (f"chmod +x {shlex.quote(f'{_PLACE}/{path}')}" for path in self._programs)
                await copy.run("\n".join(lines), 300, 1000)
        except BaseException:
            await copy.remove()
            raise
        return copy


def _digests(names: Iterable[str]) -> set[str]:
    return {sha1(encode(name)).hexdigest()[:16] for name in names}
