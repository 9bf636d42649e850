"""The tools for making and disputing decisions."""

from typing import Annotated

from pydantic import BaseModel, Field

from shoal.agents.tools.base import Call, Result, Tool
from shoal.config.schema.fields import Strings, Word
from shoal.core.errors import ToolError
from shoal.mechanisms.decisions.design_docs import ID, Decision
from shoal.mechanisms.decisions.mechanism import Decisions
from shoal.mechanisms.decisions.reconciling import Reconciling


class _Deciding(BaseModel):
    id: Annotated[str, Field(pattern=f"^{ID}$", description="A short name that never changes: row-format."), Word]
    question: str = Field(min_length=1, max_length=300)
    answer: str = Field(min_length=1, max_length=20_000, description="What holds, exactly enough to code to, and why.")
    related: Strings = Field([], max_length=50, description="The ids of decisions that you have read and keep to.")


class _Dispute(BaseModel):
    ids: Strings = Field(min_length=1, max_length=10)
    why: str = Field(min_length=1, description="What contradicts what, or what is wrong, with the evidence.")


async def _decide(call: Call, deciding: _Deciding) -> Result:
    if call.task.spec.output != "land":
        raise ToolError("Nothing lands from this task, so put the decision in your report.")
    related = tuple(name.strip().lower() for name in deciding.related)
    decision = Decision(deciding.id, deciding.question, deciding.answer, related)
    change, title = call.hub.mechanism(Decisions).as_change(decision), f"Decide {decision.id}"
    landing = await call.hub.trunk.land(call.key, call.task.key, change, decision.question, title=title)
    if landing.outcome not in ("landed", "empty"):
        return Result(f"Not decided. {landing.detail}", "failed")
    await call.working_copy.follow()
    return Result(f"Decided. Code that depends on it says [[decision: {decision.id}]] in a comment.")


async def _dispute(call: Call, dispute: _Dispute) -> str:
    agent = call.hub.mechanism(Reconciling).dispute(call.key, call.task, dispute.ids, dispute.why)
    return f"{agent} is reconciling this. Go on with the decisions as they stand: code that refers to one is updated."


DECIDE = Tool(
    "decide",
    "Record a design decision on the trunk, or change one of yours.",
    _Deciding,
    _decide,
    waits_for_commands=True,
)
DISPUTE = Tool("dispute_decision", "Have decisions that contradict, or are wrong, reconciled.", _Dispute, _dispute)
