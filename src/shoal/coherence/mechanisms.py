"""The mechanisms that a run has on, as one."""

from collections.abc import Mapping

from shoal.coherence.breakage import Breakage
from shoal.coherence.checks import Checks
from shoal.coherence.claims import Claims
from shoal.coherence.commons import Commons
from shoal.coherence.decisions import Decisions
from shoal.coherence.green import GreenMark
from shoal.coherence.guide import FieldGuide
from shoal.coherence.measure import LineCount
from shoal.coherence.mechanism import Arrival, Mechanism, Submission
from shoal.coherence.megafiles import Megafiles
from shoal.coherence.notes import Notes
from shoal.coherence.reconciling import Reconciling
from shoal.coherence.review import Review
from shoal.coherence.scope import Scope
from shoal.core.work import Task
from shoal.journal.events import GreenMarked
from shoal.trunk.trunk import Draft


class Mechanisms(Mechanism):
    def __init__(self, commons: Commons) -> None:
        super().__init__(commons)
        config, judge = commons.config, commons.judge
        # These three are there even when off, for what a run did before it was resumed without them.
        self.megafiles, breakage, review = Megafiles(commons), Breakage(commons), Review(commons)
        self.decisions = Decisions(commons) if config.decisions.enabled else None
        self.reconciling = Reconciling(commons, self.decisions) if self.decisions else None
        may_be_broken = config.breakage.enabled or commons.journal.last(GreenMarked)
        lands_unchecked = config.gate == "after" or (config.gate == "before" and may_be_broken)
        self.green = GreenMark(commons, judge, breakage) if judge and lands_unchecked else None
        guide = FieldGuide(commons) if config.guide.enabled else None
        self.claims = Claims(commons, self.green) if config.claims.enabled else None
        self.notes = Notes(commons, self._claims_of) if config.board.enabled else None
        self.checks = Checks(commons, judge) if judge else None
        every = (
            *(Scope(commons, self.megafiles.splits.origins), breakage, self.decisions, self.reconciling, guide),
            *(self.megafiles, review, self.green, LineCount(commons), self.claims, self.notes, self.checks),
        )
        self._all = [each for each in every if each]
        commons.board.on_closed.append(self.closed)

    def _claims_of(self, task: Task) -> list[str]:
        leases = self.claims.leases.held_by(task.key) if self.claims else []
        return [thing.partition(" ")[2] for lease in leases for thing in lease.things[:20]]

    def arrival(self, submission: Submission, draft: Draft) -> Arrival:
        return Arrival(submission, draft, draft.parent.tree, self._commons)

    def objection(self, submission: Submission) -> str:
        return next(filter(None, (each.objection(submission) for each in self._all)), "")

    async def examine(self, submission: Submission) -> str:
        for each in self._all:
            if objection := await each.examine(submission):
                return objection
        return ""

    def examines(self, task: Task) -> bool:
        return any(each.examines(task) for each in self._all)

    def vet(self, arrival: Arrival) -> str:
        return next(filter(None, (each.vet(arrival) for each in self._all)), "")

    def landed(self, arrival: Arrival) -> None:
        for each in self._all:
            each.landed(arrival)

    def closed(self, task: Task) -> None:
        for each in self._all:
            each.closed(task)

    def briefing(self, task: Task) -> str:
        return "\n\n".join(filter(None, (each.briefing(task) for each in self._all)))

    def notices(self, task: Task, base: str) -> Mapping[str, str]:
        return {key: text for each in self._all for key, text in each.notices(task, base).items()}
