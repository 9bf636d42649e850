"""The team of `shoal merge`. The engine brings the branch in; this mends what the two sides break together."""

from pathlib import Path

from shoal import Crew, Role, Section, TaskSpec, Team


async def play(crew: Crew, options: Section) -> None:
    if crew.feedback:
        brief = crew.prompt("merger", "mend-merge", goal=crew.goal, feedback=crew.feedback)
        await crew.work("mend", TaskSpec("merger", brief, title="Make the two sides work together"))


MERGE = Team(
    name="merge",
    summary="A merger resolves conflicts, and mends what the two sides break together.",
    prompts=[Path(__file__).parent / "prompts"],
    roles=lambda options: [Role("merger", "merger")],
    play=play,
    places=lambda options: 1,
)
