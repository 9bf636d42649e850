"""One lead has the goal and delegates. Each worker sees only its own task, and returns one report."""

import re
from pathlib import Path

from shoal.run.team import Crew, Role, TaskSpec, Team, plain_list
from shoal.teams.lead.options import Options
from shoal.teams.lead.tools import SEND_MESSAGE, Leading

_MOST_PATHS_SHOWN = 200


def roles(options: Options) -> list[Role]:
    leading = Leading(options)
    lead = Role("lead", "lead", leading.tools(), follows_trunk=True, before_finish=leading.unmet_size)
    worker = Role("worker", "worker", [SEND_MESSAGE] if options.messages else [])
    return [worker] if options.tasks else [lead, worker]


async def play(crew: Crew, options: Options) -> None:
    if not options.tasks and crew.uses_tools("lead"):
        brief = crew.feedback or crew.goal
        await crew.work("lead", TaskSpec("lead", brief, "lead", title=crew.goal, workspace=options.shared_workspace))
        return
    briefs = _still_to_do(crew, options.tasks) if options.tasks else await _plan(crew, options)
    briefs = await crew.decide("tasks", briefs)
    specs = [TaskSpec("worker", brief, workspace=options.shared_workspace) for brief in briefs]
    await crew.together(crew.work(f"task-{number}", spec) for number, spec in enumerate(specs, 1))


async def _plan(crew: Crew, options: Options) -> list[str]:
    """A lead that cannot call tools gives its plan as a list, and the team hands out the items."""
    files = (await crew.editable_files())[:_MOST_PATHS_SHOWN]
    failures = "\n".join(crew.opening.describe().splitlines()[:12]) if crew.opening and not crew.opening.green else ""
    question = crew.prompt("lead", "plan", goal=crew.goal, paths=files, failures=failures, workers=options.workers)
    answer = await crew.work("plan", TaskSpec("lead", question, "lead", title="Plan the work", output="answer"))
    items = _still_to_do(crew, plain_list(answer.summary) or [crew.goal])
    # Items past the team's size go to the same workers.
    return ["\n".join(items[first :: options.workers]) for first in range(min(len(items), options.workers))]


def _still_to_do(crew: Crew, tasks: list[str]) -> list[str]:
    """After a red round: the tasks whose files have failing tests or, if none can be told apart, all of them."""
    if not crew.feedback or not (verdict := crew.opening):
        return tasks
    red = [task for task in tasks if verdict.failures_about(re.findall(r"[\w./-]+\.\w+", task))] or tasks
    return [f"{task}\n\n{crew.feedback}" for task in red] if crew.uses_tools("worker") else red


def _settle(options: Options, agents: int | None) -> Options:
    return options.model_copy(update={"max_workers": options.max_workers or agents})


LEAD = Team(
    name="lead",
    summary="A lead splits the goal and delegates to workers; it may use a stronger model than they do.",
    options=Options,
    prompts=[Path(__file__).parent / "prompts"],
    roles=roles,
    play=play,
    places=lambda options: options.workers,
    settle=_settle,
)
