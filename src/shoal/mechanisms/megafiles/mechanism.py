import asyncio
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import Any

from pathspec import GitIgnoreSpec
from pydantic import BaseModel

from shoal.agents.tools.base import Call, Role, Tool
from shoal.config.schema.run import Config
from shoal.core.errors import ToolError, UsageError
from shoal.core.text import excerpt, listed, one_line
from shoal.core.work import Change, Rebased, Task, TaskSpec
from shoal.git.tree import Tree
from shoal.journal.events import NotLanded
from shoal.mechanisms.base import Hold, Mechanism, MergedSubmission, Submission
from shoal.mechanisms.check.mechanism import CHECK
from shoal.mechanisms.context import MechanismContext
from shoal.mechanisms.edits import lines_of
from shoal.mechanisms.generated import is_data, is_generated
from shoal.mechanisms.megafiles.splits import Splits

CHORE = "split"
SPLITTER = "splitter"
_SMALLEST_SHARE = 0.1
"""A share of `megafiles.lines`. Conflicts in a smaller file are not a matter of size."""
_GROWTH = 1.25
"""A file that was large at the start, or that a splitter has had, is left alone until it has grown by this much."""
_LARGEST_PART = 2 / 3


class Megafiles(Mechanism):
    """Finds files that have grown too large to share, and holds landings on them while they are split."""

    order = 60

    @classmethod
    def tools(cls, config: Config, role: Role, decides: bool) -> Iterable[Tool[Any]]:
        return [FLAG] if config.megafiles.enabled else []

    @classmethod
    def roles(cls, config: Config) -> Iterable[tuple[Role, bool]]:
        return [(Role(SPLITTER, "splitter", [CHECK] if config.is_judged else []), config.megafiles.enabled)]

    def __init__(self, context: MechanismContext) -> None:
        super().__init__(context)
        self.splits = Splits(context)
        self._settings = context.config.megafiles
        try:
            self._exempt = GitIgnoreSpec.from_lines(self._settings.exempt)
        except (ValueError, re.error) as error:
            raise UsageError(f"megafiles.exempt holds a pattern that is not valid: {error}.") from error
        self._latest: dict[str, Task] = {}
        self._conflicts: Counter[str] = Counter()
        self._landing: Counter[str] = Counter()
        self._quieter = asyncio.Event()
        for task in context.chores(CHORE):
            self._latest[task.spec.subject] = task
            if task.handoff and task.handoff.commit:
                self.splits.add(task.spec.subject, task.handoff.commit)
        for event in context.journal.events(NotLanded):
            for path in event.landing.conflict.conflicts if event.landing.conflict else ():
                self._conflicts[path] += path not in self._latest or event.time > self._latest[path].opened

    def flag(self, key: str, task: Task, written: str, why: str) -> str:
        context = self._context
        path = context.rooted(written)
        if splitter := context.task_tree.tasks.get(key) or self._splitter_of(path):
            return splitter.agent
        if reason := self._reason_to_leave(path):
            raise ToolError(f"{one_line(written)} will not be split: {reason}.")
        if not (splitter := self._split(key, path, f"{task.agent} flagged it. {excerpt(why, 2000)}")):
            raise ToolError("No splitter can be started.")
        return splitter.agent

    def hold(self, task: Task, paths: Collection[str]) -> Hold | None:
        # Splitters would wait for each other, and agents that share a copy wait for it without giving up their places.
        if task.spec.chore == CHORE or task.spec.workspace:
            return None
        splitter = next(filter(None, map(self._splitter_of, paths)), None)
        return Hold(splitter, "split", self._context.local(splitter.spec.subject)) if splitter else None

    def under_way(self, paths: Collection[str], count: int) -> None:
        self._landing.update(dict.fromkeys(paths, count))
        self._quieter.set()

    async def before_start(self, task: Task, on_wait: Callable[[], None]) -> None:
        """A splitter starts after the landings that are under way, to have the file as they leave it."""
        if task.spec.chore != CHORE or not self._landing[task.spec.subject]:
            return
        on_wait()
        while self._landing[task.spec.subject]:
            self._quieter.clear()
            await self._quieter.wait()

    async def prepare(self, change: Change) -> Rebased | None:
        return await self.splits.carry_over(change) if self.splits.since(change) else None

    def rebase(self, change: Change, first: Rebased | None) -> Rebased | None:
        if not self.splits.since(change):
            return None
        return self.splits.rebase(change, by_hand=bool(first and self.splits.left_to_a_merger(change, first)))

    def conflicted(self, key: str, paths: Collection[str]) -> None:
        for number, path in enumerate(paths):
            self._conflicts[path] += 1
            if self._settings.enabled and self._conflicts[path] >= self._settings.conflicts and self._is_due(path):
                self._split(f"{key}/{CHORE}/{number}", path, f"{self._conflicts[path]} changes have conflicted in it.")

    def landed(self, merged: MergedSubmission) -> None:
        context = self._context
        if not self._settings.enabled or merged.submission.task.spec.chore == CHORE:
            return
        start = context.start.tree
        for number, (path, edit) in enumerate(merged.edits.items()):
            lines = len(lines_of(edit.new))
            if lines > self._settings.lines and lines > self._lines(start, path) * _GROWTH and self._is_due(path):
                self._split(f"{CHORE}/{merged.commit}/{number}", path, f"It has grown to {lines:,} lines.")

    def checks_async(self, task: Task) -> bool:
        return task.spec.chore == CHORE

    async def check_async(self, submission: Submission) -> str:
        context, spec = self._context, submission.task.spec
        if spec.chore != CHORE or (rebased := context.trunk.rebase(submission.change)).conflicts:
            return ""  # What its merger makes of it is examined.
        before, after = context.store.tree(rebased.change.base), context.store.tree_with(rebased.change)
        most = int(self._lines(before, spec.subject) * _LARGEST_PART)
        parts = {spec.subject, *(path for path in rebased.change.files if not before.file(path))}
        if large := sorted(context.local(path) for path in parts if self._lines(after, path) > most):
            return f"That is no split: no part may have over {most:,} lines, and {listed(large)} has."
        return await self._lost_tests(before, after) and await self._lost_tests(before, after, again=True)

    def closed(self, task: Task) -> None:
        if task.spec.chore != CHORE or not (handoff := task.handoff):
            return
        if handoff.commit:
            self.splits.add(task.spec.subject, handoff.commit)
        else:
            why = one_line(handoff.problem or handoff.summary, 200)
            self._context.note(f"{task.agent} did not split {self._context.local(task.spec.subject)}: {why}")

    async def _lost_tests(self, before: Tree, after: Tree, again: bool = False) -> str:
        """Why a split loses tests. The gate lets agents drop their own, but here a test may only change its module."""
        if not (judge := self._context.judge):
            return ""
        old, new = await judge.verdict(before), await judge.verdict(after, again)
        lost, found = (
            Counter(test.rpartition("::")[2] for test in tests)
            for tests in (old.passing - new.passing, new.passing - old.passing)
        )
        gone = sorted(test for test in old.passing - new.passing if test.rpartition("::")[2] in lost - found)
        return (
            f"It loses tests that pass on the trunk.\n{new.describe(gone)}"
            if gone
            else await judge.regression(before, after)
        )

    def _splitter_of(self, path: str) -> Task | None:
        task = self._latest.get(path)
        return task if task and not task.handoff else None

    def _is_due(self, path: str) -> bool:
        return not self._splitter_of(path) and not self._reason_to_leave(path)

    def _reason_to_leave(self, path: str) -> str:
        context, earlier = self._context, self._latest.get(path)
        text = context.text(context.trunk.head.tree.file(path))
        lines = len(lines_of(text))
        if not text:
            return "the trunk has no such text file"
        if path in context.protected or context.is_doc(path) or self._exempt.match_file(context.local(path)):
            return "it is protected or exempt"
        if is_generated(path, text) or is_data(path):
            return "it is a generated, lock or data file"
        if lines < self._settings.lines * _SMALLEST_SHARE:
            return f"it has only {lines:,} lines on the trunk"
        if earlier and earlier.handoff and not earlier.handoff.commit and lines < int(earlier.spec.label) * _GROWTH:
            return f"{earlier.agent} has tried, and failed"
        return ""

    def _split(self, key: str, path: str, why: str) -> Task | None:
        context = self._context
        lines, local = self._lines(context.trunk.head.tree, path), context.local(path)
        most = min(int(lines * _LARGEST_PART), self._settings.lines)
        brief = context.prompt("split", path=local, lines=lines, most=most, why=why)
        spec = TaskSpec(SPLITTER, brief, title=f"Split {local}", label=str(lines), chore=CHORE, subject=path)
        if task := context.open_chore(key, spec):
            self._latest[path] = task
        del self._conflicts[path]
        return task

    def _lines(self, tree: Tree, path: str) -> int:
        return len(lines_of(self._context.text(tree.file(path))))


class _Flag(BaseModel):
    path: str
    why: str = ""


async def _flag(call: Call, flag: _Flag) -> str:
    agent = call.hub.mechanism(Megafiles).flag(call.key, call.task, flag.path, flag.why)
    return f"{agent} is splitting it. Go on with your task: your edits to it will be carried over when you finish."


FLAG = Tool("flag_megafile", "Have a file that is too large to work in split by another agent.", _Flag, _flag)
