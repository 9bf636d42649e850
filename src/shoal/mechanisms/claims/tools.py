"""The tools for claiming, releasing and listing work."""

from typing import Annotated

from pydantic import BaseModel, Field

from shoal.agents.tools.base import Call, Tool
from shoal.mechanisms.claims.mechanism import Claims

_Name = Annotated[str, Field(pattern=r"\S", max_length=500)]


class _Claim(BaseModel):
    name: _Name = Field(description="An open task's name, or a short name for work that you have chosen yourself.")


class _Release(BaseModel):
    name: _Name
    why: str = Field("", max_length=2000, description="What you tried, for whoever takes it next.")


class _NewTask(BaseModel):
    name: _Name
    text: str = Field(min_length=1, max_length=4000, description="All that a fresh agent needs to do it.")


class _Nothing(BaseModel):
    pass


async def _claim(call: Call, claim: _Claim) -> str:
    said = call.hub.mechanism(Claims).claim(call.key, call.task, claim.name)
    await call.working_copy.follow()  # What landed while it was choosing may be what it now has to build on.
    return said


async def _release(call: Call, release: _Release) -> str:
    call.hub.mechanism(Claims).release(call.task, release.name, release.why)
    return f"You do not hold {release.name} now. Undo any edits for it that should not land."


async def _add(call: Call, task: _NewTask) -> str:
    call.hub.mechanism(Claims).add(call.key, call.task, task.name, task.text)
    return "Listed. Any agent can claim it."


async def _list(call: Call, _: _Nothing) -> str:
    return call.hub.mechanism(Claims).overview()


CLAIM_TOOLS = (
    Tool(
        "claim_task", "Take a piece of work, so that nobody else does. Do this before you start on it.", _Claim, _claim
    ),
    Tool("release_task", "Give up a claim without having done the work.", _Release, _release),
    Tool("add_task", "List work that you will not do yourself, for another agent to claim.", _NewTask, _add),
    Tool("list_tasks", "See open tasks, others' claims and recent failures.", _Nothing, _list),
)
