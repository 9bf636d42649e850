"""The mechanisms that a run has on, as one."""

from collections.abc import Mapping

from shoal.core.work import Task
from shoal.journal.events import GreenMarked
from shoal.mechanisms.base import Mechanism, MergedSubmission, Submission
from shoal.mechanisms.board.mechanism import NoteBoard
from shoal.mechanisms.breakage.mechanism import Breakage
from shoal.mechanisms.check.mechanism import Checks
from shoal.mechanisms.claims.mechanism import Claims
from shoal.mechanisms.context import MechanismContext
from shoal.mechanisms.decisions.mechanism import Decisions
from shoal.mechanisms.decisions.reconciling import Reconciling
from shoal.mechanisms.green.mechanism import GreenMark
from shoal.mechanisms.guide.mechanism import FieldGuide
from shoal.mechanisms.line_count.mechanism import LineCount
from shoal.mechanisms.megafiles.mechanism import Megafiles
from shoal.mechanisms.review.mechanism import Review
from shoal.mechanisms.scope.mechanism import Scope
from shoal.trunk.trunk import Draft


class Mechanisms(Mechanism):
    def __init__(self, context: MechanismContext) -> None:
        super().__init__(context)
        config, judge = context.config, context.judge
        # These three are there even when off, for what a run did before it was resumed without them.
        self.megafiles, breakage, review = Megafiles(context), Breakage(context), Review(context)
        self.decisions = Decisions(context) if config.decisions.enabled else None
        self.reconciling = Reconciling(context, self.decisions) if self.decisions else None
        may_be_broken = config.breakage.enabled or context.journal.last(GreenMarked)
        lands_unchecked = config.gate == "after" or (config.gate == "before" and may_be_broken)
        self.green = GreenMark(context, judge, breakage) if judge and lands_unchecked else None
        guide = FieldGuide(context) if config.guide.enabled else None
        self.claims = Claims(context, self.green) if config.claims.enabled else None
        self.notes = NoteBoard(context, self._claims_of) if config.board.enabled else None
        self.checks = Checks(context, judge) if judge else None
        every = (
            *(Scope(context, self.megafiles.splits.origins), breakage, self.decisions, self.reconciling, guide),
            *(self.megafiles, review, self.green, LineCount(context), self.claims, self.notes, self.checks),
        )
        self._all = [each for each in every if each]
        context.task_tree.on_closed.append(self.closed)

    def _claims_of(self, task: Task) -> list[str]:
        leases = self.claims.leases.held_by(task.key) if self.claims else []
        return [thing.partition(" ")[2] for lease in leases for thing in lease.things[:20]]

    def merged(self, submission: Submission, draft: Draft) -> MergedSubmission:
        return MergedSubmission(submission, draft, draft.parent.tree, self._context)

    def check_static(self, submission: Submission) -> str:
        return next(filter(None, (each.check_static(submission) for each in self._all)), "")

    async def check_async(self, submission: Submission) -> str:
        for each in self._all:
            if objection := await each.check_async(submission):
                return objection
        return ""

    def checks_async(self, task: Task) -> bool:
        return any(each.checks_async(task) for each in self._all)

    def check_merged(self, merged: MergedSubmission) -> str:
        return next(filter(None, (each.check_merged(merged) for each in self._all)), "")

    def landed(self, merged: MergedSubmission) -> None:
        for each in self._all:
            each.landed(merged)

    def closed(self, task: Task) -> None:
        for each in self._all:
            each.closed(task)

    def briefing(self, task: Task) -> str:
        return "\n\n".join(filter(None, (each.briefing(task) for each in self._all)))

    def notices(self, task: Task, base: str) -> Mapping[str, str]:
        return {key: text for each in self._all for key, text in each.notices(task, base).items()}
