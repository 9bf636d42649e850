import asyncio
from collections.abc import Coroutine
from typing import Any

from shoal.core.errors import UsageError
from shoal.core.verdict import Verdict
from shoal.git.tree import Tree
from shoal.judge.judge import Judge
from shoal.research.recorder import ResultRecorder
from shoal.research.research import Research
from shoal.run.modes.base import Ending, RoundResult, RunMode, findings
from shoal.run.wiring import RunServices
from shoal.trunk.trunk import Draft


class ContestMode(RunMode):
    """A run whose candidates become records in the memory and never land. The best verified one is delivered."""

    research: Research

    def __init__(self, services: RunServices, judge: Judge) -> None:
        super().__init__(services)
        context, created = services.context, services.created
        recorder = ResultRecorder(
            context.config, context.store, judge, services.protection, context.memory, created.start, created.run
        )
        self.research = Research(context, judge, recorder, services.held_out, self.rules.objection)
        self.refusal_of_tasks = (
            f"The {services.plan.team.name} team takes no added task, since its candidates compete and nothing lands; "
            "send its agents a message instead."
        )

    def require_room_to_improve(self, baseline: Verdict) -> None:
        if baseline.green and not self._services.plan.config.check.score:
            raise UsageError(
                "The check passes already and there is no score, so no candidate could do better than the start.",
                "Give --score, or a check that fails until the goal is met.",
            )

    async def open(self) -> Ending | None:
        plan = self._services.plan
        await self.research.open(plan.team.inherits(plan.options))
        return (await self.after_round(0, True)).ending if self.research.contest.solved.is_set() else None

    async def play(self, round_: Coroutine[Any, Any, None]) -> None:
        """The round ends early once a candidate has solved the job."""
        async with asyncio.TaskGroup() as group:
            rivals = group.create_task(round_), group.create_task(self.research.contest.solved.wait())
            await asyncio.wait(rivals, return_when=asyncio.FIRST_COMPLETED)
            for each in rivals:
                each.cancel()

    async def after_round(self, number: int, is_last: bool) -> RoundResult:
        """The result, which is final: the team has read in the memory all that the judge could say."""
        await self.research.last_look()
        if shortfall := await self.research.contest.shortfall():
            return RoundResult(Ending("failed", findings(shortfall)), shortfall, is_final=True)
        await self._services.journal.flush()
        if causes := self.undone().causes(self._services.trunk.head):
            return RoundResult(Ending("incomplete", "\n".join(causes)), undone=causes, is_final=True)
        return RoundResult(Ending("passed", "The judge passed the delivered commit."))

    def best_as_delivered(self) -> tuple[str, Tree]:
        return self.research.contest.best

    async def salvage(self) -> None:
        await self.research.last_look()

    async def drafts(self) -> list[Draft]:
        return await self.research.contest.lineage()

    def caveats(self) -> list[str]:
        return self.research.contest.caveats()
