"""Licensed breakage: a focused change goes past the gate, for a reason that stays in the code."""

import re
from collections.abc import Mapping

from shoal.core.text import listed, one_line
from shoal.core.work import Task
from shoal.journal.events import Licensed
from shoal.mechanisms.base import Mechanism, MergedSubmission, Submission
from shoal.mechanisms.context import MechanismContext
from shoal.mechanisms.edits import Edit, edits_between

_MARK = re.compile(r"\[\[\s*breaking\s*:(.{1,2000}?)\]\]", re.IGNORECASE | re.DOTALL)
_COMMENT_START = re.compile(r"\n\s*(?:#+|/{2,}|--|;+|\*|%+)?")
_FEWEST_WORDS = 4
_MOST_NOTICES = 5


class Breakage(Mechanism):
    def __init__(self, context: MechanismContext) -> None:
        super().__init__(context)
        self._licences = list(context.journal.events(Licensed))

    def between(self, after: int, through: int) -> list[Licensed]:
        """Those that landed between two positions of the trunk."""
        return [each for each in self._licences if after < self._context.trunk.position(each.key) <= through]

    def describe(self, licence: Licensed) -> str:
        context = self._context
        paths = [context.local(path) for path in licence.paths]
        return context.prompt(
            "licence", agent=licence.agent, commit=licence.key[:12], paths=paths, reason=licence.reason
        )

    def check_static(self, submission: Submission) -> str:
        if not submission.licensed:
            return ""
        context, change, settings = self._context, submission.change, self._context.config.breakage
        edits = edits_between(context, context.store.tree(change.base), change.files)
        if not _reasons(edits):
            return (
                "State the reason in the code, in a new comment of four words or more where you made the change: "
                "[[breaking: what changed, why, and what callers should do now]]."
            )
        if sum(each.task == submission.task.key for each in self._licences) >= settings.per_task:
            return f"One task may land {settings.per_task} breaking changes, and yours has. Report what else is needed."
        lines = sum(edit.added.total() + edit.removed.total() for edit in edits.values())
        if len(edits) > settings.files or lines > settings.lines:
            return (
                f"A breaking change must be focused: at most {settings.files} files and {settings.lines} lines. "
                f"This has {lines:,} in {listed(map(context.local, edits))}."
            )
        return ""

    def landed(self, merged: MergedSubmission) -> None:
        if merged.submission.licensed:
            task, reasons = merged.submission.task, _reasons(merged.edits)
            reason = " ".join(dict.fromkeys(reasons.values()))
            licence = Licensed(key=merged.commit, agent=task.agent, task=task.key, reason=reason, paths=list(reasons))
            self._context.journal.add(licence)
            self._licences.append(licence)

    def notices(self, task: Task, base: str) -> Mapping[str, str]:
        """Of those that landed since the task was written. Older ones are told of for as long as they break a test."""
        landed = self.between(0, self._context.trunk.position(base))
        news = [each for each in landed if each.time >= task.opened and each.agent != task.agent]
        return {f"licence/{each.key}": self.describe(each) for each in news[-_MOST_NOTICES:]}


def _reasons(edits: dict[str, Edit]) -> dict[str, str]:
    """For each file, the reason that is new in it."""
    stale = {reason for edit in edits.values() for reason in _MARK.findall(edit.old)}
    return {
        path: one_line(_COMMENT_START.sub(" ", reason), 1000)
        for path, edit in edits.items()
        for reason in _MARK.findall(edit.new)
        if reason not in stale and len(reason.split()) >= _FEWEST_WORDS
    }
