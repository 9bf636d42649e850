"""One agent does the whole job. Every other team is measured against this one."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from shoal import Crew, Role, Section, TaskSpec, Team, Word


class Options(Section):
    """The table `[teams.solo]`."""

    prompt: Annotated[Literal["piv", "minimal"], Word] = Field(
        "piv", description="piv asks the agent to probe and plan, implement, then verify; minimal just gives the goal."
    )


async def play(crew: Crew, options: Options) -> None:
    await crew.work("solo", TaskSpec("worker", crew.feedback or crew.goal, agent="worker-1", title=crew.goal))


SOLO = Team(
    name="solo",
    summary="One worker does the whole job.",
    options=Options,
    prompts=[Path(__file__).parent / "prompts"],
    roles=lambda options: [Role("worker", "solo")],
    play=play,
    places=lambda options: 1,
)
