import re
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel, Field

from shoal.agents.tools.base import Call, Result, Role, Tool
from shoal.config.schema.fields import Strings
from shoal.config.schema.run import Config
from shoal.core.errors import ToolError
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
    """Lets a focused change go past the gate, for a reason that stays in the code."""

    order = 20

    @classmethod
    def tools(cls, config: Config, role: Role, decides: bool) -> Iterable[Tool[Any]]:
        return [BREAK] if config.breakage.enabled and not role.lands_only_docs else []

    def __init__(self, context: MechanismContext) -> None:
        super().__init__(context)
        self._licences = list(context.journal.events(Licensed))

    def between(self, after: int, through: int) -> list[Licensed]:
        """The licensed changes that landed between two positions of the trunk."""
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
        """Licensed changes since the task was written. Older ones are told of for as long as they break a test."""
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


class _BreakingChange(BaseModel):
    paths: Strings = Field(
        min_length=1, max_length=1000, description="The files to land now, as they are in your copy."
    )
    summary: str = Field("", description="A line for the commit.")


async def _land_breaking(call: Call, breaking: _BreakingChange) -> Result:
    if call.task.spec.output != "land":
        raise ToolError("Nothing lands from this task, so describe the change in your report.")
    await call.working_copy.save()
    paths = {await call.hub.trunk.rooted(path): path for path in breaking.paths}
    unchanged = [written for path, written in paths.items() if path not in call.working_copy.change.files]
    if unchanged and not await call.hub.trunk.was_offered(call.key):
        raise ToolError(f"You have not changed {listed(unchanged)}. Give paths from the working folder.")
    landing = await call.working_copy.land(call.key, call.task, breaking.summary, licensed=paths)
    if landing.outcome != "landed":
        return Result(f"Not landed. {landing.detail}", "failed")
    return Result(f"{landing.detail} Whatever it breaks will be given to others. Go on with your task.")


BREAK = Tool(
    "land_breaking_change",
    "Land a focused change outside your task now, even if it breaks other code.",
    _BreakingChange,
    _land_breaking,
    waits_for_commands=True,
)
