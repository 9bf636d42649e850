"""Several agents each do the whole job, apart. The judge picks one."""

from pydantic import Field

from shoal import Count, Crew, Role, TaskSpec, Team
from shoal.teams import solo

_ATTEMPTS = 4


class Options(solo.Options):
    """The table `[teams.best-of]`."""

    attempts: Count | None = Field(None, description=f"How many attempts. By default --agents, or else {_ATTEMPTS}.")


async def play(crew: Crew, options: Options) -> None:
    brief = f"{crew.goal}\n\n{crew.feedback}".strip()
    spec = TaskSpec("worker", brief, title=crew.goal, output="propose")
    count = await crew.decide("attempts", options.attempts or crew.agents)
    attempts = await crew.together(crew.work(f"attempt-{n}", spec) for n in range(count))
    verdicts = await crew.together(crew.judge(attempt) for attempt in attempts)
    judged = [(verdict.rank(crew.minimize), a) for verdict, a in zip(verdicts, attempts, strict=True) if verdict]
    # Of equals, one that finished goes first. If the gate refuses the best, the next is offered.
    for rank, attempt in sorted(judged, key=lambda pair: (pair[0], not pair[1].problem), reverse=True):
        if crew.opening and rank < crew.opening.rank(crew.minimize):
            return
        if (await crew.accept(attempt)).outcome == "landed":
            return


BEST_OF = Team(
    name="best-of",
    summary="Several workers each do the whole job, apart, and the judge picks one.",
    options=Options,
    prompts=solo.SOLO.prompts,
    roles=lambda options: [Role("worker", "solo")],
    play=play,
    places=lambda options: options.attempts or _ATTEMPTS,
    needs_check=True,
)
