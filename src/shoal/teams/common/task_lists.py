"""Working from a list of tasks: the user's own, or one from a model that cannot call tools and so cannot delegate."""

import re

from shoal import Crew, TaskSpec, plain_list

_MOST_PATHS_SHOWN = 200


async def plan_as_list(crew: Crew, role: str, workers: int) -> list[str]:
    files = (await crew.editable_files())[:_MOST_PATHS_SHOWN]
    failures = "\n".join(crew.opening.describe().splitlines()[:12]) if crew.opening and not crew.opening.green else ""
    question = crew.prompt(role, "plan", goal=crew.goal, paths=files, failures=failures, workers=workers)
    answer = await crew.work("plan", TaskSpec(role, question, role, title="Plan the work", output="answer"))
    items = await still_to_do(crew, plain_list(answer.summary) or [crew.goal])
    # Items past the team's size go to the same workers.
    return ["\n".join(items[first::workers]) for first in range(min(len(items), workers))]


async def still_to_do(crew: Crew, tasks: list[str]) -> list[str]:
    """The tasks for this round: in a later one, those unfinished or with failing tests, or else all."""
    if not crew.feedback:
        return tasks
    unfinished: list[str] = await crew.earlier("unfinished") or []

    def is_left(task: str) -> bool:
        is_red = crew.opening and crew.opening.failures_about(re.findall(r"[\w./-]+\.\w+", task))
        return bool(is_red) or any(f"\n{task}\n" in f"\n{brief}\n" for brief in unfinished)

    left = [task for task in tasks if is_left(task)] or tasks
    return [f"{task}\n\n{crew.feedback}" for task in left] if crew.uses_tools("worker") else left


async def hand_out(crew: Crew, briefs: list[str], workspace: str = "") -> None:
    specs = [TaskSpec("worker", brief, workspace=workspace) for brief in await crew.decide("tasks", briefs)]
    handoffs = await crew.together(crew.work(f"task-{number}", spec) for number, spec in enumerate(specs, 1))
    await crew.decide("unfinished", [spec.brief for spec, end in zip(specs, handoffs, strict=True) if end.problem])
