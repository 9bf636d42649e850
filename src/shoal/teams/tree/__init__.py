"""Planners split the goal, to any depth, and never write code. Workers write code and never plan."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from shoal import Call, Crew, Role, Section, Share, Strings, TaskSpec, Team, Tool, ToolError, Word
from shoal.teams.common import PROMPTS
from shoal.teams.common.task_lists import hand_out, plan_as_list
from shoal.teams.common.tools import LIST_AGENTS, SEND_MESSAGE, WAIT_FOR_UPDATES, title_of

PLANNER, WORKER = "planner", "worker"
_PLACES = 16


class Options(Section):
    """The table `[teams.tree]`."""

    subtree_share: Annotated[Share, Field(gt=0)] = Field(
        0.5, description="A sub-planner's ceiling, as a share of its planner's, unless that planner gives one."
    )
    handoff: Annotated[int, Field(ge=500)] = Field(
        4000, description="The bytes of one handoff that a planner is shown. The rest is in a file."
    )


class _Delegation(BaseModel):
    task: str = Field(min_length=1, description="All that the agent needs to know. Start with a one-line title.")
    agent: str | None = Field(None, description="A name for a new agent, or an earlier one to resume with its context.")
    role: Annotated[Literal["worker", "planner"] | None, Word] = Field(
        None, description="A worker by default. A planner, for a part that needs splitting again."
    )
    after: Strings = Field([], max_length=200, description="Agents of yours whose tasks must finish first.")
    files: Strings = Field([], max_length=200, description="Patterns, as in .gitignore, of all that it may change.")
    attach: Strings = Field([], max_length=20, description="Paths of text files to show it, in place of copying them.")
    budget: float | None = Field(None, gt=0, allow_inf_nan=False, description="The most dollars for it and its own.")


async def delegate(options: Options, call: Call, delegation: _Delegation) -> str:
    name, own = (delegation.agent or "").strip(), await call.workers()
    role = delegation.role or (own[name].spec.role if name in own else WORKER)
    if role == PLANNER and call.task.depth + 2 > call.limits.depth:
        raise ToolError(f"Tasks nest only {call.limits.depth} deep, so this has to go to workers.")
    if unknown := [agent for agent in delegation.after if agent.strip() not in own]:
        raise ToolError(f"`after` names agents that you have not given a task: {', '.join(unknown[:10])}.")
    ceiling, allowance = delegation.budget, await call.allowance()
    if ceiling is None and role == PLANNER and allowance is not None:
        ceiling = allowance * options.subtree_share
    spec = TaskSpec(
        role,
        call.prompt("assignment", task=delegation.task, ceiling=ceiling if role == PLANNER else None),
        agent=name,
        title=title_of(delegation.task),
        notify=True,
        after=tuple(own[agent.strip()].key for agent in delegation.after),
        scope=tuple(delegation.files),
        attach=tuple(delegation.attach),
        ceiling=delegation.budget,
        share=options.subtree_share if role == PLANNER else None,
    )
    task, note = await call.delegate(spec)
    return f"{'Resumed' if name in own else 'Started'} {task.agent}. {note}".strip()


def roles(options: Options) -> list[Role]:
    description = "Give an agent a task. Returns at once."
    delegating = Tool("delegate_agent", description, _Delegation, partial(delegate, options), waits_for_commands=True)
    planner = Role(
        PLANNER,
        "planner",
        [delegating, WAIT_FOR_UPDATES, LIST_AGENTS, SEND_MESSAGE],
        follows_trunk=True,
        lands_only_docs=True,
        wakes=True,
        letter_bytes=options.handoff,
    )
    return [planner, Role(WORKER, "tree-worker")]


async def play(crew: Crew, options: Options) -> None:
    if crew.uses_tools(PLANNER):
        await crew.work(PLANNER, TaskSpec(PLANNER, crew.feedback or crew.goal, PLANNER, title=crew.goal))
    else:
        await hand_out(crew, await plan_as_list(crew, PLANNER, crew.agents))


TREE = Team(
    name="tree",
    summary="Planners split the goal to any depth and workers write the code, with every coherence mechanism on.",
    options=Options,
    prompts=[Path(__file__).parent / "prompts", PROMPTS],
    roles=roles,
    play=play,
    places=lambda options: _PLACES,
    settings={
        "gate": "after",
        "limits": {"depth": 16, "steps": 1000},
        **{name: {"enabled": True} for name in ("decisions", "guide", "megafiles", "breakage", "review")},
    },
)
