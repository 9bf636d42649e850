"""Explorers take distinct directions and share what they find, in groups that exchange reports between rounds."""

from pathlib import Path
from typing import Any

from shoal import Crew, Role, TaskSpec, Team, is_gain
from shoal.teams.common import PROMPTS
from shoal.teams.common.experiments import PUBLISH, SETTINGS, SHOW
from shoal.teams.discover.options import ExplorerGroup, Options, form_groups
from shoal.teams.discover.tools import LAST_ROUND, ExplorerTools

EXPLORER, CONSOLIDATOR = "explorer", "consolidator"
_PLACES = 4


async def explore(crew: Crew, options: Options, group: ExplorerGroup, name: str, number: int) -> bool:
    """Play one explorer's turn. Returns whether it published anything."""
    is_apart, label = not options.communication, LAST_ROUND if number == options.rounds > 1 else ""
    seen = name if is_apart else group.name
    spec = TaskSpec(EXPLORER, "", name, crew.goal, label, "explore", fresh=True, group=seen, apart=is_apart)

    async def plan() -> tuple[str, str, int]:
        survey = await crew.survey(spec)
        own = survey.own_best
        parent = own if own and is_gain(own.record, survey.start.record) else survey.start
        if crew.uses_tools(EXPLORER):
            facts = {"name": name, "survey": survey, "each": parent, "round": number}
            brief = crew.prompt(EXPLORER, "discover-turn", goal=crew.goal, variant=group.variant, **facts)
        else:
            # It cannot adopt for itself, so it is given verified progress.
            parent = next(
                (e for e in survey.best if e.status == "confirmed" and is_gain(e.record, parent.record)), parent
            )
            brief = crew.prompt(EXPLORER, "plain-turn", goal=crew.goal, parent=parent, variant=group.variant)
        return brief, parent.id, survey.published

    brief, parent, published = await crew.once(f"{name}/{number}", plan)
    await crew.work(f"{name}/{number}", spec.but(brief=brief, builds_on=parent))
    return await crew.decide(f"{name}/{number}/published", (await crew.survey(spec)).published > published)


async def consolidate(crew: Crew, group: ExplorerGroup, number: int) -> None:
    name, key = group.name.replace("group", CONSOLIDATOR), f"{group.name}/{number}"
    spec = TaskSpec(CONSOLIDATOR, "", name, f"Report on {group.name}", output="report", fresh=True, group=group.name)
    spec = spec if crew.uses_tools(CONSOLIDATOR) else spec.but(output="answer")

    async def brief() -> str:
        return crew.prompt(
            CONSOLIDATOR, "consolidate", goal=crew.goal, variant=group.variant, survey=await crew.survey(spec)
        )

    report = await crew.work(key, spec.but(brief=await crew.once(key, brief)))
    if report.summary.strip() and not report.problem:
        await crew.broadcast(key, spec, report.summary)


async def play(crew: Crew, options: Options) -> None:
    # Who can see what must not change when the run is resumed.
    formed: list[Any] = [[*each] for each in form_groups(options, crew.agents)]
    groups = [ExplorerGroup(*each) for each in await crew.decide("groups", formed)]
    options = options.model_copy(update={"communication": await crew.decide("communication", options.communication)})
    for number in range(1, options.rounds + 1):
        turns = (explore(crew, options, group, name, number) for group in groups for name in group.members)
        if not any(await crew.together(turns)):
            return
        if options.communication and len(groups) > 1 and number < options.rounds:
            await crew.together(consolidate(crew, group, number) for group in groups)


def roles(options: Options) -> list[Role]:
    return [
        Role(EXPLORER, "explorer", ExplorerTools(options).tools()),
        Role(CONSOLIDATOR, "consolidator", [PUBLISH, SHOW], borrows_model=True),
    ]


DISCOVER = Team(
    name="discover",
    summary="For a score or a single hard check: explorers take distinct directions and adopt only verified progress.",
    options=Options,
    prompts=[Path(__file__).parent / "prompts", PROMPTS],
    roles=roles,
    play=play,
    places=lambda options: sum(kind.size or _PLACES for kind in options.groups) or _PLACES,
    needs_check=True,
    competes=True,
    inherits=lambda options: options.communication,
    settings=SETTINGS,
)
