"""Checks that no agent can read. Only numbers leave this module: no name of a test, and nothing that one printed."""

import asyncio
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from hashlib import sha1
from pathlib import Path
from statistics import mean

from shoal.config.schema.run import Config
from shoal.core.errors import ToolError, UsageError
from shoal.core.protocols import Workspace, Workspaces
from shoal.core.text import counted, encode, one_line
from shoal.core.work import Change
from shoal.git.store import Store
from shoal.git.tree import Tree
from shoal.journal.events import HeldOutScored, Noted
from shoal.journal.writer import Journal
from shoal.judge.cases.suite import Suite
from shoal.judge.held_out.files import read_files, require_unseen
from shoal.judge.held_out.score import HeldOutScore, as_test_data
from shoal.judge.verdicts.check_run import CheckRun, CheckRunner, promises_report
from shoal.judge.verdicts.scores import beats
from shoal.judge.verdicts.store import settings_digest
from shoal.workspace.reference.program import Reference

_PLACE = "/tmp/shoal-held-out"
"""In a copy's scratch folder, as the sandbox shows it."""
_NOT_FOUND = (126, 127)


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
        if not (command or config.held_out.score or config.cases.program):
            raise UsageError(
                f"Nothing says how to run the held-out checks in {folder}.",
                'Set held_out.command, as in "pytest -q {held_out}", or held_out.score, or cases.program.',
            )
        files = read_files(folder)
        score = (config.held_out.score or "").replace("{held_out}", _PLACE)
        self._has_tests = bool(command or not score)
        require_unseen(files if self._has_tests else as_test_data(files), store.path, start)
        needs = config.resources.get("check")
        self._suite = (
            None
            if command or score
            else Suite(config.cases, files, str(folder), reference, config.check.timeout, needs)
        )
        supplied = _Supplied(workspaces, files, [path for path in files if os.access(folder / path, os.X_OK)])
        self._scorer = HeldOutScore(config, score, supplied, workspaces) if score else None
        check = config.check.model_copy(update={"command": command and command.replace("{held_out}", _PLACE)})
        self._trials = CheckRunner(
            config.model_copy(update={"check": check}), supplied if command else workspaces, self._suite
        )
        self._turn = asyncio.Lock()

        contents = {path: sha1(data).hexdigest() for path, data in files.items()}
        scoring = score and [score, config.check.repeats, config.artifact.model_dump()]
        more = [command, config.check.timeout, scoring, contents]
        self._version = settings_digest(config, "cases", "reference", more=more)[:12]
        self._last = journal.last(HeldOutScored)
        self._scored: dict[str, HeldOutScored] = {}
        roster = ""
        for event in journal.events(HeldOutScored):
            if event.key.startswith(f"{self._version}/"):
                _, tree, roster, *_ = event.key.split("/")
                self._scored[tree] = event
        self._roster = set(store.read(roster).decode().split()) if roster else set()
        """A digest of the name of each test that the command has ever reported. One that vanishes still counts."""

    async def score(self, commit: str, tree: Tree) -> None:
        """Leave a `HeldOutScored` for `commit` as the journal's last."""
        async with self._turn:
            if known := self._scored.get(tree.oid):
                passed, total, problem = known.tests_passed, known.tests_total, known.problem
                scores = _scores_in(known)
            else:
                is_start = commit == self._start
                passed, total, problem = await self._measure(tree, is_start) if self._has_tests else (0, 0, "")
                scores, unscored = await self._measure_score(tree, is_start)
                problem = "; ".join(dict.fromkeys(filter(None, (problem, unscored))))
            roster = self._store.save("\n".join(sorted(self._roster)).encode()) if self._roster else ""
            key, total = f"{self._version}/{tree.oid}/{roster}", max(total, len(self._roster))
            # In the key and not in the store, whose objects agents can read.
            key += "".join(f"/{score!r}" for score in scores)
            if not self._last or (self._last.commit, self._last.key) != (commit, key):
                score = mean(scores) if scores else None
                event = HeldOutScored(
                    key=key, commit=commit, tests_passed=passed, tests_total=total, problem=problem, score=score
                )
                self._last = self._scored[tree.oid] = event
                await self._journal.commit(event)

    async def confirms(self, commit: str, tree: Tree) -> bool:
        """Whether `tree` beats the starting commit's score, if one is set, and passes all tests or more than it."""
        start_tree = self._store.tree(self._start)
        for each, its_tree in ((self._start, start_tree), (commit, tree)):
            if its_tree.oid not in self._scored:
                await self.score(each, its_tree)
        before, after = self._scored[start_tree.oid], self._scored[tree.oid]
        passes_all = after.tests_passed == max(after.tests_total, len(self._roster))
        if not passes_all and after.tests_passed <= before.tests_passed:
            return False
        ours, theirs = _scores_in(after), _scores_in(before)
        return not self._scorer or (bool(ours) and (not theirs or beats(ours, theirs, self._config.check.minimize)))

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
            trial = CheckRun(1, "", "the checks could not be put in place")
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

    async def _measure_score(self, tree: Tree, is_start: bool) -> tuple[list[float], str]:
        if not self._scorer:
            return [], ""
        scores, trial = await self._scorer.measure(Change(self._start, self._store.tree(self._start).diff(tree)))
        if is_start and not self._last and not scores:
            self._require_runnable(trial)
        return scores, trial.problem

    def _require_runnable(self, trial: CheckRun) -> None:
        ending = one_line(" ".join(trial.output.strip().splitlines()[-3:]), 400)
        if trial.problem.startswith("the setup command"):
            raise UsageError(
                f"The setup command fails where the held-out checks run: {ending or trial.problem}",
                "There is never a network there, only a copy of the judge's package cache: see docs/network.md.",
            )
        missing = trial.code in _NOT_FOUND or re.search(r"No module named '?pytest\b|can't open file", trial.output)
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


def _scores_in(event: HeldOutScored) -> list[float]:
    return [float(score) for score in event.key.split("/")[3:]]


def _digests(names: Iterable[str]) -> set[str]:
    return {sha1(encode(name)).hexdigest()[:16] for name in names}
