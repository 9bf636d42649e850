from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field

from shoal import Call, Survey, Tool, ToolError, is_gain, likeness
from shoal.teams.common import experiments
from shoal.teams.common.experiments import CHECKOUT, EVALUATE, PUBLISH, SHOW, Publication, RecordId
from shoal.teams.common.tools import NoArguments
from shoal.teams.discover.options import Options

_SAME_DIRECTION = 0.6
LAST_ROUND = "last round"


class _Direction(BaseModel):
    text: str = Field(min_length=1, max_length=200, description="The family of approaches, in a few words.")


class _Adoption(RecordId):
    difference: str = Field(min_length=1, max_length=200, description="The one real thing that you will do otherwise.")


class ExplorerTools:
    """An explorer's tools, and the rules on directions and adoption that they enforce."""

    def __init__(self, options: Options) -> None:
        self._options = options

    def tools(self) -> list[Tool[Any]]:
        own: list[Tool[Any]] = [
            replace(EVALUATE, run=self._evaluate),
            replace(PUBLISH, run=self._publish),
            Tool(
                "declare_direction",
                "Say what you will try. It must differ from the others'.",
                _Direction,
                self._declare,
            ),
            Tool(CHECKOUT.name, "Go back to one of your own results, or to the start.", RecordId, self._check_out),
            Tool(
                "findings", "See your group's directions, best results and latest records.", NoArguments, self._findings
            ),
            SHOW,
        ]
        adopt = Tool("adopt", "Take up another's result, once the judge has run it again.", _Adoption, self._adopt)
        return [*own, adopt] if self._options.communication else own

    async def _evaluate(self, call: Call, arguments: NoArguments) -> str:
        survey = await call.research.survey()
        if survey.past_directions and self._is_stuck(survey):
            raise ToolError(call.prompt("plateau", misses=survey.misses))
        return await experiments.evaluate(call, arguments) + await self._news(call)

    async def _publish(self, call: Call, publication: Publication) -> str:
        said, survey = await experiments.publish(call, publication), await call.research.survey()
        advice = f"\n{call.prompt('plateau', misses=survey.misses)}" if self._is_stuck(survey) else ""
        return said + advice + await self._news(call)

    async def _declare(self, call: Call, direction: _Direction) -> str:
        survey, text = await call.research.survey(), " ".join(direction.text.split())
        taken = {text: agent for agent, text in survey.directions.items() if agent != call.task.agent}
        if self._is_stuck(survey):
            taken |= dict.fromkeys(survey.past_directions, "you, to no gain")
        if same := next((other for other in taken if likeness(other, text) >= _SAME_DIRECTION), None):
            raise ToolError(f'"{same}" is taken by {taken[same]}. Choose a family of approaches that nobody is on.')
        await call.research.take_direction(text)
        return "That direction is yours."

    async def _check_out(self, call: Call, wanted: RecordId) -> str:
        listing, survey = await call.research.look_up(wanted.record), await call.research.survey()
        is_own = (listing.record.author, listing.record.group) == (call.task.agent, call.task.spec.group)
        if not (is_own or listing.record.kind == "setup" or listing.id == survey.start.id):
            raise ToolError("That is another's result. To take it up, use adopt.")
        return await experiments.check_out(call, wanted)

    async def _adopt(self, call: Call, adoption: _Adoption) -> str:
        listing, survey = await call.research.look_up(adoption.record), await call.research.survey()
        own = survey.own_best or survey.start
        may_settle = self._is_stuck(survey) or call.task.spec.label == LAST_ROUND
        if not listing.record.passed or not (is_gain(listing.record, own.record) or may_settle):
            raise ToolError(
                "It is not clearly better than your own best, and you are not stuck. Keep to your direction."
            )
        if listing.status != "confirmed":
            rerun = await call.research.publish("verification", "", [listing.id])
            if rerun.record.finding != "confirmed":
                raise ToolError(f"It did not hold up: {call.prompt('listing', each=rerun)}")
        await call.research.take_direction(f"as {listing.id[:10]}, but {' '.join(adoption.difference.split())}")
        return await experiments.check_out(call, adoption)

    async def _findings(self, call: Call, _: NoArguments) -> str:
        return call.prompt("group", survey=await call.research.survey())

    async def _news(self, call: Call) -> str:
        news = await call.research.news()
        return f"\n{call.prompt('listings', sections={'New in your group': news})}" if news else ""

    def _is_stuck(self, survey: Survey) -> bool:
        return survey.misses >= self._options.plateau
