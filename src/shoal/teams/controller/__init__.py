"""A controller assesses, proposes, evaluates and dispatches, until other workers have checked every claim."""

from pathlib import Path

from pydantic import BaseModel, Field

from shoal import Call, Count, Crew, Role, Section, TaskSpec, Team, Tool, ToolError
from shoal.teams.common import PROMPTS
from shoal.teams.common.asking import UnusableError, require_tools
from shoal.teams.common.tools import title_of
from shoal.teams.controller.results import WorkLog
from shoal.teams.controller.stages import Action, ActionChoice, Assessment, Proposal, ask

_MOST_PATHS_SHOWN = 100


class Options(Section):
    """The table `[teams.controller]`."""

    cycles: Count = Field(12, description="The most cycles in one round.")


class _Ruling(BaseModel):
    claim: str = Field(max_length=20, description="The result that you checked, such as R1.")
    holds: bool
    evidence: str = Field(min_length=1, max_length=1000, description="What you ran, and what it showed.")


async def _give_verdict(call: Call, ruling: _Ruling) -> str:
    if call.task.spec.label != "check":
        raise ToolError("Only a worker that was sent to check can give a verdict.")
    await call.keep(ruling.model_dump())
    return "Recorded."


async def play(crew: Crew, options: Options) -> None:
    require_tools(crew, "controller", "worker")
    results = WorkLog()
    files = await crew.decide("files", (await crew.editable_files())[:_MOST_PATHS_SHOWN])
    judged = crew.feedback or (crew.opening.describe() if crew.opening else "There is no check.")
    results.add("start", f"{judged}\nFiles: {', '.join(files)}")
    cycles = await crew.decide("cycles", options.cycles)
    ending, has_stopped = f"reached its limit on cycles ({cycles})", False
    try:
        for cycle in range(1, cycles + 1):
            if await _cycle(crew, cycle, cycles, results):
                ending, has_stopped = f"stopped in cycle {cycle}", True
                break
    except UnusableError as error:
        ending = f"could not go on: {error}"
    states = {"Confirmed by another worker": True, "Refuted": False, "Never checked by another worker": None}
    told = [f"The controller {ending}."]
    for state, holds in states.items():
        if names := results.claims(holds):
            told.append(f"{state}: {', '.join(f'{name} ({results.by_name[name].agent})' for name in names)}.")
    report = crew.note if has_stopped and not results.ends_refuted else crew.undone
    await report("end", " ".join(told))


async def _cycle(crew: Crew, cycle: int, cycles: int, results: WorkLog) -> bool:
    """Play one cycle. Returns whether the controller has stopped."""
    findings = (await ask(crew, cycle, "assess", Assessment, results)).findings
    facts: dict[str, object] = {"findings": findings, "obstacle": results.against_stopping()}
    actions = (await ask(crew, cycle, "propose", Proposal, results, 0, **facts)).actions
    # Only this stage learns what is left. It answers in numbers, so it cannot pass that on to the next proposal.
    facts |= {"actions": actions, "left": await crew.left(f"cycle-{cycle}-left"), "cycles": cycles - cycle}
    choice = await ask(crew, cycle, "evaluate", ActionChoice, results, len(actions), **facts)
    if choice.stop:
        if obstacle := results.against_stopping():
            results.add("refusal", f"The controller asked to stop and was refused: {obstacle}.")
        return not obstacle
    chosen = {number: actions[number - 1] for number in choice.run}
    handoffs = await crew.together(
        crew.work(f"cycle-{cycle}-action-{number}", _spec(crew, action, results)) for number, action in chosen.items()
    )
    for action, handoff in zip(chosen.values(), handoffs, strict=True):
        results.add_work(action.kind, title_of(action.task), action.given, handoff, await crew.kept(handoff))
    return False


def _spec(crew: Crew, action: Action, results: WorkLog) -> TaskSpec:
    brief = crew.prompt("worker", "controller-action", action=action, goal=crew.goal, **results.shown(action.given))
    spec = TaskSpec("worker", brief, action.agent or "", title_of(action.task), action.kind, supervised=True)
    return spec if action.kind == "build" else spec.but(output="report")


_VERDICT = Tool("give_verdict", "Say whether a claim that you were sent to check holds.", _Ruling, _give_verdict)

CONTROLLER = Team(
    name="controller",
    summary="A controller assesses, proposes, evaluates and dispatches, and stops only when each claim is checked.",
    options=Options,
    prompts=[Path(__file__).parent / "prompts", PROMPTS],
    roles=lambda options: [Role("controller", "controller"), Role("worker", "controller-worker", [_VERDICT])],
    play=play,
)
