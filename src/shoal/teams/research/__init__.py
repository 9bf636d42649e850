"""No planner. Each researcher picks a result from the memory, changes one thing, and publishes what came of it."""

import re
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Annotated, Literal, TypedDict

from pydantic import Field

from shoal import Call, Count, Crew, Role, Section, TaskSpec, Team, Tool, Word, is_gain, plain_list
from shoal.teams.common import PROMPTS
from shoal.teams.common.experiments import CHECKOUT, EVALUATE, PUBLISH, SETTINGS, SHOW
from shoal.teams.common.tools import NoArguments

RESEARCHER, PLANNER = "researcher", "planner"
_MOST_IDLE_TURNS = 2


class Options(Section):
    """The table `[teams.research]`."""

    arm: Annotated[Literal["memory", "isolated", "log", "planner"], Word] = Field(
        "memory",
        description="The others are controls: no sharing, a flat log of the latest records, a central planner.",
    )
    turns: Count | None = Field(None, description="The most turns for each researcher.")
    patience: Count = Field(
        10, description="A researcher stops after this many turns in which the best did not improve."
    )


class _PlannedTurn(TypedDict):
    parent: str
    brief: str
    gains: int
    published: int


def empty_spec(options: Options, name: str) -> TaskSpec:
    is_apart = options.arm == "isolated"
    return TaskSpec(RESEARCHER, "", name, output="explore", fresh=True, group=name if is_apart else "", apart=is_apart)


async def analyze(options: Options, call: Call, _: NoArguments) -> str:
    if options.arm == "memory":
        return call.prompt("analysis", analysis=await call.research.analyze())
    return call.prompt("log", survey=await call.research.survey())


async def plan_turn(crew: Crew, options: Options, name: str, number: int, assignment: str = "") -> _PlannedTurn:
    """A researcher's next turn. `assignment` is a planner's, and may name a record."""
    survey, slot = await crew.survey(empty_spec(options, name)), ""
    parent = survey.best[0] if survey.best and is_gain(survey.best[0].record, survey.start.record) else survey.start
    if options.arm == "memory":
        slot, parent = await crew.suggest(number)
        view = crew.prompt(RESEARCHER, "analysis", analysis=await crew.analyze())
    else:
        parent = next(
            (each for each in (*survey.best, *survey.recent) if each.id[:10] in assignment and each.record.code), parent
        )
        view = "" if assignment else crew.prompt(RESEARCHER, "log", survey=survey)
    if crew.uses_tools(RESEARCHER):
        brief = crew.prompt(
            RESEARCHER, "research-turn", goal=crew.goal, view=view, slot=slot, each=parent, order=assignment
        )
    else:
        brief = crew.prompt(
            RESEARCHER, "plain-turn", goal=crew.goal, parent=parent, variant=re.sub(r"\[\w+\]", "", assignment)
        )
    return _PlannedTurn(parent=parent.id, brief=brief, gains=survey.gains, published=survey.published)


async def researcher(crew: Crew, options: Options, index: int) -> None:
    name, earlier = f"{RESEARCHER}-{index + 1}", list[_PlannedTurn]()
    for number in islice(count(1), options.turns):
        assignment = await assignment_for(crew, options, number, index) if options.arm == "planner" else ""
        key, rotation = f"{name}/{number}", (number - 1) * (crew.agents + 1) + index
        turn = await crew.once(key, partial(plan_turn, crew, options, name, rotation, assignment))
        if has_stalled(earlier, turn, options.patience):
            return
        earlier.append(turn)
        spec = empty_spec(options, name)
        if not (await crew.work(key, spec.but(brief=turn["brief"], title=crew.goal, builds_on=turn["parent"]))).task:
            return


def has_stalled(earlier: list[_PlannedTurn], turn: _PlannedTurn, patience: int) -> bool:
    no_gain = len(earlier) >= patience and earlier[-patience]["gains"] == turn["gains"]
    is_idle = len(earlier) >= _MOST_IDLE_TURNS and earlier[-_MOST_IDLE_TURNS]["published"] == turn["published"]
    return no_gain or is_idle


async def assignment_for(crew: Crew, options: Options, number: int, index: int) -> str:
    """The central planner's assignment to a researcher. It plans a turn for all when the first needs it."""

    async def question() -> str:
        view = crew.prompt(PLANNER, "log", survey=await crew.survey(empty_spec(options, PLANNER)))
        return crew.prompt(PLANNER, "orders", goal=crew.goal, view=view)

    brief = await crew.once(f"plan/{number}", question)
    answer = await crew.work(f"plan/{number}", TaskSpec(PLANNER, brief, title=f"Plan turn {number}", output="answer"))
    assignments = plain_list(answer.summary) or [""]
    return assignments[index % len(assignments)]


def roles(options: Options) -> list[Role]:
    analysing = Tool(
        "analyze",
        "See what is known: the leaders, what failed, and what to build on.",
        NoArguments,
        partial(analyze, options),
    )
    researching = Role(RESEARCHER, "researcher", [EVALUATE, PUBLISH, analysing, CHECKOUT, SHOW])
    return [Role(PLANNER, "researcher"), researching] if options.arm == "planner" else [researching]


async def play(crew: Crew, options: Options) -> None:
    await crew.together(researcher(crew, options, index) for index in range(crew.agents))


RESEARCH = Team(
    name="research",
    summary="For a score: researchers build on each other's results in a memory that outlives the run.",
    options=Options,
    prompts=[Path(__file__).parent / "prompts", PROMPTS],
    roles=roles,
    play=play,
    needs_check=True,
    competes=True,
    inherits=lambda options: options.arm != "isolated",
    settings=SETTINGS,
)
