"""The moments at which a mechanism has its say."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from shoal.core.work import Change, Task
from shoal.git.tree import Tree
from shoal.mechanisms.context import MechanismContext
from shoal.mechanisms.edits import Edit, edits_between
from shoal.trunk.trunk import Draft


@dataclass(frozen=True)
class Submission:
    """A change on its way to the trunk."""

    key: str
    task: Task
    """Its author's. A merger has the author's rights, and no more."""
    change: Change
    summary: str
    written_on: str
    """The commit that its author worked on."""
    licensed: bool = False
    by_merger: bool = False
    is_last: bool = False
    """Its author's task ends once it has landed."""


@dataclass(frozen=True)
class MergedSubmission:
    """A submission as it came out of the merge with the trunk."""

    submission: Submission
    draft: Draft
    before: Tree
    _context: MechanismContext

    @property
    def commit(self) -> str:
        return self.draft.commit.oid

    @cached_property
    def edits(self) -> dict[str, Edit]:
        return edits_between(self._context, self.before, self.draft.files)


class Mechanism:
    """Its state must follow from the journal and the trunk, so that a resumed run has the same.

    What `landed` and `closed` add to the journal becomes durable with the event itself, so it happens exactly once.
    """

    def __init__(self, context: MechanismContext) -> None:
        self._context = context

    def check_static(self, submission: Submission) -> str:
        """Why the change is refused, without running anything."""
        return ""

    async def check_async(self, submission: Submission) -> str:
        """The same, where that takes a check or an agent."""
        return ""

    def checks_async(self, task: Task) -> bool:
        """Whether `examine` could refuse the task's work, which may then not be delivered without it."""
        return False

    def check_merged(self, merged: MergedSubmission) -> str:
        """The same, for what shows only after the merge. Unless its parent is the head, it is asked again later."""
        return ""

    def landed(self, merged: MergedSubmission) -> None:
        pass

    def closed(self, task: Task) -> None:
        pass

    def briefing(self, task: Task) -> str:
        """What an agent is told with its task."""
        return ""

    def notices(self, task: Task, base: str) -> Mapping[str, str]:
        """What an agent is told, once for each key, when something fails on files that are based on `base`."""
        return {}
