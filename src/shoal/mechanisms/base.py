"""The class that every mechanism extends, with a method for each moment at which it has a say."""

from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from shoal.agents.tools.base import Role, Tool
from shoal.config.schema.run import Config
from shoal.core.work import Change, Outlook, Rebased, Task
from shoal.git.tree import Tree
from shoal.journal.events import Wait
from shoal.mechanisms.context import MechanismContext
from shoal.mechanisms.edits import Edit, edits_between
from shoal.trunk.trunk import Commit, Draft


@dataclass(frozen=True)
class Submission:
    """A change on its way to the trunk."""

    key: str
    task: Task
    """The author's task. A merger has the author's rights, and no more."""
    change: Change
    summary: str
    written_on: str
    """The commit that its author worked on."""
    licensed: bool = False
    """It states why it breaks things, and goes past the gate."""
    by_merger: bool = False
    is_last: bool = False
    """Its author's task ends once it has landed."""


@dataclass(frozen=True)
class MergedSubmission:
    """A submission as it came out of the merge with the trunk."""

    submission: Submission
    draft: Draft
    _context: MechanismContext

    @property
    def before(self) -> Tree:
        return self.draft.parent.tree

    @property
    def commit(self) -> str:
        return self.draft.commit.oid

    @cached_property
    def edits(self) -> dict[str, Edit]:
        return edits_between(self._context, self.before, self.draft.files)


class Hold(NamedTuple):
    """A task that must end before a change may land, and what the views show meanwhile."""

    task: Task
    on: Wait
    detail: str


class Mechanism:
    """A rule or service that acts beside the team. Each method does nothing unless it is overridden.

    Its state must follow from the journal and the trunk, so that a resumed run has the same. What `landed` and
    `closed` add to the journal becomes durable with the event itself, so it happens exactly once.
    """

    order: ClassVar[int] = 1000
    """Mechanisms are built and asked in rising order."""

    def __init__(self, context: MechanismContext) -> None:
        self._context = context

    # Setting up.

    @classmethod
    def is_needed(cls, context: MechanismContext) -> bool:
        """Whether the run gets an instance. One that is switched off may have to end what it began before a resume."""
        return True

    @classmethod
    def tools(cls, config: Config, role: Role, decides: bool) -> Iterable[Tool[Any]]:
        """The tools for one of the team's roles. A tool gets the instance from `call.hub.mechanism`."""
        return ()

    @classmethod
    def roles(cls, config: Config) -> Iterable[tuple[Role, bool]]:
        """The roles of the agents that it starts, each with whether this config can lead to one."""
        return ()

    @classmethod
    def remarks(cls, context: MechanismContext, checkout: Path) -> Iterable[str]:
        """What the user should know of its settings. Raises UsageError for what cannot work."""
        return ()

    # A round of the team.

    async def before_round(self) -> None:
        """Get ready for the team to play."""

    def background(self) -> Iterable[Coroutine[Any, Any, None]]:
        """Work that goes on beside the team, and is cancelled when the round ends."""
        return ()

    async def settle(self) -> None:
        """Catch up now that no agent works. The round goes on if this starts one."""

    def is_settled(self) -> bool:
        return True

    async def outlook(self, after: int) -> Outlook | None:
        """How the work stands, once the version is another than `after`. None if it does not keep track."""
        return None

    # A task.

    def task_added(self, task: Task, text: str) -> None:
        """Hear that the user has added a task."""

    async def before_start(self, task: Task, on_wait: Callable[[], None]) -> None:
        """Keep a task from starting for as long as this takes."""

    def briefing(self, task: Task) -> str:
        """What an agent is told with its task."""
        return ""

    def news(self, task: Task, paths: Collection[str]) -> str:
        """What an agent that has changed `paths` is told with a tool's result."""
        return ""

    def notices(self, task: Task, base: str) -> Mapping[str, str]:
        """What an agent is told, once for each key, when something fails on files that are based on `base`."""
        return {}

    def closed(self, task: Task) -> None:
        """Hear that a task has ended."""

    # A landing, in the order in which these are asked.

    def title(self, task: Task) -> str:
        """A better subject for the task's commit than its own title."""
        return ""

    def check_right(self, submission: Submission) -> str:
        """Why nothing more of this task may land. The task then ends."""
        return ""

    def check_static(self, submission: Submission) -> str:
        """Why the change is refused, without running anything."""
        return ""

    async def check_async(self, submission: Submission) -> str:
        """Why the change is refused, where that takes a check or an agent."""
        return ""

    def checks_async(self, task: Task) -> bool:
        """Whether `check_async` could refuse the task's work, which may then not be delivered without it."""
        return False

    def hold(self, task: Task, paths: Collection[str]) -> Hold | None:
        """What a change to `paths` must wait for."""
        return None

    def under_way(self, paths: Collection[str], count: int) -> None:
        """Hear that a landing is past the hold (1), or over (-1)."""

    async def prepare(self, change: Change) -> Rebased | None:
        """The change on the trunk's head, where a plain merge would get it wrong."""
        return None

    def rebase(self, change: Change, first: Rebased | None) -> Rebased | None:
        """As `prepare`, without running anything. `first` is the conflict that a merger is about to be given."""
        return None

    def check_merged(self, merged: MergedSubmission) -> str:
        """Why the merged change is refused. Unless its parent is the head, it is asked again later."""
        return ""

    def conflicted(self, key: str, paths: Collection[str]) -> None:
        """Hear that a change has conflicted with the trunk."""

    def landed(self, merged: MergedSubmission) -> None:
        """Hear that a change has landed."""

    # The result.

    async def last_look(self) -> None:
        """Do what little is possible as a limit ends the run."""

    def deliverable_head(self) -> Commit | None:
        """The newest commit that may be delivered, if the trunk's head may not always be."""
        return None

    def undone(self) -> Iterable[str]:
        """Why the job is not done, although every task that was started is."""
        return ()

    def caveats(self, delivered: Commit) -> Iterable[str]:
        """Lines for the closing summary."""
        return ()
