"""The tools that the mechanisms give to agents."""

from typing import Annotated

from pydantic import BaseModel, Field

from shoal.agents.tools.base import Call, Result, Tool
from shoal.config.schema.fields import Strings, Word
from shoal.core.errors import ToolError
from shoal.core.text import listed
from shoal.core.work import Decision
from shoal.mechanisms.decisions.design_docs import ID


class Deciding(BaseModel):
    id: Annotated[str, Field(pattern=f"^{ID}$", description="A short name that never changes: row-format."), Word]
    question: str = Field(min_length=1, max_length=300)
    answer: str = Field(min_length=1, max_length=20_000, description="What holds, exactly enough to code to, and why.")
    related: Strings = Field([], max_length=50, description="The ids of decisions that you have read and keep to.")


class Dispute(BaseModel):
    ids: Strings = Field(min_length=1, max_length=10)
    why: str = Field(min_length=1, description="What contradicts what, or what is wrong, with the evidence.")


class Flag(BaseModel):
    path: str
    why: str = ""


class BreakingChange(BaseModel):
    paths: Strings = Field(
        min_length=1, max_length=1000, description="The files to land now, as they are in your copy."
    )
    summary: str = Field("", description="A line for the commit.")


async def _decide(call: Call, deciding: Deciding) -> Result:
    if call.task.spec.output != "land":
        raise ToolError("Nothing lands from this task, so put the decision in your report.")
    related = tuple(name.strip().lower() for name in deciding.related)
    decision = Decision(deciding.id, deciding.question, deciding.answer, related)
    landing = await call.hub.record_decision(call.key, call.task.key, decision)
    if landing.outcome not in ("landed", "empty"):
        return Result(f"Not decided. {landing.detail}", "failed")
    await call.working_copy.follow()
    return Result(f"Decided. Code that depends on it says [[decision: {decision.id}]] in a comment.")


async def _dispute(call: Call, dispute: Dispute) -> str:
    agent = await call.hub.dispute(call.key, call.task.key, dispute.ids, dispute.why)
    return f"{agent} is reconciling this. Go on with the decisions as they stand: code that refers to one is updated."


async def _flag(call: Call, flag: Flag) -> str:
    agent = await call.hub.flag_megafile(call.key, call.task.key, flag.path, flag.why)
    return f"{agent} is splitting it. Go on with your task: your edits to it will be carried over when you finish."


async def _land_breaking(call: Call, breaking: BreakingChange) -> Result:
    if call.task.spec.output != "land":
        raise ToolError("Nothing lands from this task, so describe the change in your report.")
    await call.working_copy.save()
    paths = {await call.hub.rooted(path): path for path in breaking.paths}
    unchanged = [written for path, written in paths.items() if path not in call.working_copy.change.files]
    if unchanged and not await call.hub.was_offered(call.key):
        raise ToolError(f"You have not changed {listed(unchanged)}. Give paths from the working folder.")
    landing = await call.working_copy.land(call.key, call.task, breaking.summary, licensed=paths)
    if landing.outcome != "landed":
        return Result(f"Not landed. {landing.detail}", "failed")
    return Result(f"{landing.detail} Whatever it breaks will be given to others. Go on with your task.")


DECIDE = Tool("decide", "Record a design decision on the trunk, or change one of yours.", Deciding, _decide)
DISPUTE = Tool("dispute_decision", "Have decisions that contradict, or are wrong, reconciled.", Dispute, _dispute)
FLAG = Tool("flag_megafile", "Have a file that is too large to work in split by another agent.", Flag, _flag)
BREAK = Tool(
    "land_breaking_change",
    "Land a focused change outside your task now, even if it breaks other code.",
    BreakingChange,
    _land_breaking,
)
