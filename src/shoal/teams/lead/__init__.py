"""One lead has the goal and delegates. Each worker does one task, and returns one report."""

from pathlib import Path

from shoal import Crew, Role, TaskSpec, Team
from shoal.teams.common import PROMPTS
from shoal.teams.common.task_lists import hand_out, plan_as_list, still_to_do
from shoal.teams.common.tools import SEND_MESSAGE
from shoal.teams.lead.options import Options
from shoal.teams.lead.tools import LeadTools


def roles(options: Options) -> list[Role]:
    lead_tools = LeadTools(options)
    lead = Role("lead", "lead", lead_tools.tools(), follows_trunk=True, before_finish=lead_tools.unmet_size)
    worker = Role("worker", "worker", [SEND_MESSAGE] if options.messages else [])
    return [worker] if options.tasks else [lead, worker]


async def play(crew: Crew, options: Options) -> None:
    if not options.tasks and crew.uses_tools("lead"):
        brief = crew.feedback or crew.goal
        await crew.work("lead", TaskSpec("lead", brief, "lead", title=crew.goal, workspace=options.shared_workspace))
        return
    briefs = await (still_to_do(crew, options.tasks) if options.tasks else plan_as_list(crew, "lead", options.workers))
    await hand_out(crew, briefs, options.shared_workspace)


def _settle(options: Options, agents: int | None) -> Options:
    return options.model_copy(update={"max_workers": options.max_workers or agents})


LEAD = Team(
    name="lead",
    summary="A lead splits the goal and delegates to workers; it may use a stronger model than they do.",
    options=Options,
    prompts=[Path(__file__).parent / "prompts", PROMPTS],
    roles=roles,
    play=play,
    shares_workspace=lambda options: bool(options.shared_workspace),
    places=lambda options: options.workers,
    settle=_settle,
)
